"""One reply, made of one or more requests to the engine. Its prefix cache makes the later ones cheap."""

import json
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any, Literal

from msgspec.structs import replace

from chatplate.backends.base import Backend, Completion, Logprob
from chatplate.backends.connection import BackendError
from chatplate.backends.options import Options
from chatplate.backends.raw import RawPrompt
from chatplate.probing.markers import agreement
from chatplate.replies.events import Event, Finish

type Batch = list[Event | Logprob]

# The end of a text that may be the start of a token: a word, or a marker such as <arg_key> or [ARGS].
_UNFINISHED = re.compile(r"(?:<[^<>]*|\[[A-Z_/]*| ?\w*)\Z")
_INTEGER = '"-"? ("0" | [1-9] [0-9]{0,17})'
_NUMBER = r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?"
_FRACTION = ' ("." [0-9]{1,17})? ([eE] [+-]? [0-9]{1,2})?'


class LimitReachedError(Exception):
    """The reply has used up its tokens, or the context."""


class Stages:
    def __init__(self, backend: Backend, prompt: RawPrompt, options: Options, shown: Sequence[str]) -> None:
        self.backend = backend
        self.prompt = prompt
        self.options = options
        self.stop = list(dict.fromkeys((*prompt.stop, *options.stop)))
        self.done: list[Completion] = []  # the last may be under way
        self.has_begun = False  # the engine has taken a request
        self._shown = shown

    def stage(self, prompt: RawPrompt, stop: Sequence[str] = (), **constraint: Any) -> Completion:
        limit = self.options.max_tokens
        if limit and (limit := limit - sum(one.completion_tokens for one in self.done)) <= 0:
            raise LimitReachedError
        # In JSON, no control token means anything, and one that is shown could be the end token.
        shown = () if constraint.get("schema") is not None else self._shown
        self.done.append(
            Completion(prompt, self.options, limit, stop, shown, is_later=self.has_begun, **constraint)
        )
        if self.done[1:] and not self.done[-2].reason:
            # The slot with our cache is still busy with what we hung up on, so another would be picked.
            self.done[-1].slot = next((one.slot for one in reversed(self.done) if one.reason), None)
        return self.done[-1]

    async def run(self, completion: Completion) -> AsyncGenerator[str]:
        try:
            async with aclosing(self.backend.complete(completion)) as texts:
                async for text in texts:
                    self.has_begun = True
                    yield text
        except BackendError as error:
            if completion.is_later and error.code == "context_length_exceeded":
                raise LimitReachedError from None
            raise
        if completion.reason == "length":
            raise LimitReachedError

    def logprobs(self) -> Batch:
        """Those that have come since the last call."""
        taken: Batch = [*self.done[-1].logprobs]
        self.done[-1].logprobs.clear()
        return taken

    async def json(self, prompt: RawPrompt, schema: Any, stop: Sequence[str] = ()) -> AsyncGenerator[str]:
        """The text of one value. Where the engine cannot compile the schema, only its type is held."""
        loose = {"type": schema["type"]} if "type" in schema else {}
        for attempt in (schema, loose):
            said, spaces = "", ""  # grammars allow spaces round a value
            try:
                async with aclosing(self.run(self.stage(prompt, stop, schema=attempt))) as texts:
                    async for text in texts:
                        text = spaces + text if said else text.lstrip()
                        spaces, text = text[len(text.rstrip()) :], text.rstrip()
                        said += text
                        yield text
                        # A model that wants to close the call, and may not, writes twenty tabs instead.
                        if spaces[2:] and self.backend.names_its_stop and is_whole(said):
                            break
                return
            except LimitReachedError:
                if is_whole(said):
                    return
                raise
            except BackendError as error:
                if error.status != 400 or error.code or attempt == loose or said:
                    raise
                self.done.pop()

    async def choose(self, prompt: RawPrompt, texts: Sequence[str], ends: Sequence[str] = ("",)) -> int:
        """Which of these texts the model goes on with. One of `ends` follows, which tells 1 from 10."""
        if len(texts) == 1:
            return 0
        shared = min(texts)[: agreement(min(texts)[:-1], max(texts))]
        shared = _UNFINISHED.sub("", shared, count=1)
        rests = [text[len(shared) :] for text in texts]
        said = await self._matching(prompt.extended(shared), f"{_either(rests)} {_either(ends)}")
        found = [
            (len(rest + end), place)
            for place, rest in enumerate(rests)
            for end in ends
            if said.startswith(rest + end)
        ]
        if not found:
            raise _ignored()
        return max(found)[1]

    async def number(self, prompt: RawPrompt, is_integer: bool, words: list[str], ends: Sequence[str]) -> str:
        """Or one of `words`. A schema's grammar would forbid the `,` after `days=5`, and force `days=50`."""
        number = _INTEGER + ("" if is_integer else _FRACTION)
        rule = f"({number} | {_either(words)})" if words else number
        said = await self._matching(prompt, f"{rule} {_either(ends)}")
        if not (found := re.match("|".join([_NUMBER, *map(re.escape, words)]), said)):
            raise _ignored()
        return found[0]

    async def _matching(self, prompt: RawPrompt, rule: str) -> str:
        completion = self.stage(prompt, grammar=f"root ::= {rule}")
        completion.options = replace(self.options, logprobs=None)
        return "".join([text async for text in self.run(completion)])

    async def finish(self, reason: Literal["stop", "length", "tool_calls"]) -> Finish:
        # Ollama gives no count to one who hangs up, so a later stage's is taken, less the reply so far.
        prompt_tokens = generated = 0
        for one in self.done:
            prompt_tokens = prompt_tokens or (one.prompt_tokens and one.prompt_tokens - generated)
            generated += one.completion_tokens
        if not prompt_tokens:
            prompt_tokens = await self.backend.count(self.prompt)
        stop = self.done[-1].stop_string if self.done and reason == "stop" else None
        cached = min(prompt_tokens, self.done[0].cached_tokens) if self.done else 0
        return Finish(reason, stop if stop in self.options.stop else None, prompt_tokens, cached, generated)


def is_whole(text: str) -> bool:
    """Whether this is a JSON object or array, to its end."""
    try:
        return text.endswith(("}", "]")) and json.loads(text) is not None
    except ValueError, RecursionError:
        return False


def _either(texts: Sequence[str]) -> str:
    """A string of GBNF is spelled as in JSON, but for two escapes that it lacks."""
    quoted = (json.dumps(text, ensure_ascii=False) for text in dict.fromkeys(texts))
    escapes = {"\\b": "\\x08", "\\f": "\\x0c"}
    return re.sub(r"\\.", lambda found: escapes.get(found[0], found[0]), f"({' | '.join(quoted)})")


def _ignored() -> BackendError:
    return BackendError(502, "the engine did not hold the model to the grammar that it was given")
