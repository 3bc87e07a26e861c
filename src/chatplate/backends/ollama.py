"""Ollama, by `/api/generate` in raw mode."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from chatplate.backends.base import Backend, Completion, Held, Listing, TokenLogprob, chat_body, decoded
from chatplate.backends.connection import BackendError, Connection, refusal, unsupported
from chatplate.backends.schemas import for_llama_cpp
from chatplate.conversation import Conversation
from chatplate.loading import from_text
from chatplate.model import AddedToken, Model, Vocabulary
from chatplate.template import Template

# The first release that does each.
_REFUSES_LONG_PROMPTS = (0, 12, 6)
_GIVES_LOGPROBS = (0, 12, 11)
_HIDES_CONTROL_TOKENS = (0, 30, 0)

_SLOW_TOKEN = 0.002  # seconds
_IMAGE_MARKER = r"\[img-\d+\]"
_UNKNOWN, _USER_DEFINED = 2, 4  # GGUF's token types; a control token is 3
# llama.cpp ends a reply at these, whatever the GGUF's end tokens are.
_ENDS = """<|eot_id|> <|eom_id|> <|im_end|> <|end|> <|return|> <|call|> <|endoftext|> <|end_of_text|>
    <end_of_turn> <end_of_utterance> <turn|> <EOT>""".split()


class _Listed(msgspec.Struct):
    name: str
    context_length: int | None = None


class _Models(msgspec.Struct):
    models: list[_Listed] | None = None


class _Version(msgspec.Struct):
    version: str


class _Facts(msgspec.Struct, rename=lambda name: f"tokenizer.ggml.{name}"):
    add_bos_token: bool | None = None
    bos_token_id: int = -1
    eos_token_id: int = -1
    eot_token_id: int = -1
    tokens: list[str] | None = None
    token_type: list[int] | None = None


class _Shown(msgspec.Struct):
    modelfile: str = ""
    template: str = ""
    capabilities: list[str] | None = None
    model_info: _Facts | None = None


class _Rendered(msgspec.Struct):
    debug_info: dict[str, Any] = msgspec.field(name="_debug_info")


class _Line(msgspec.Struct):
    response: str = ""
    done: bool = False
    done_reason: str = ""
    prompt_eval_count: int = 0
    eval_count: int = 0
    logprobs: list[TokenLogprob] | None = None
    error: Any = None


_LINE = msgspec.json.Decoder(_Line)


@dataclass(frozen=True)
class _Added(Vocabulary):
    tokens: tuple[AddedToken, ...] | None

    def added_tokens(self) -> tuple[AddedToken, ...] | None:
        return self.tokens


class Ollama(Backend):
    title = "Ollama"
    path = "/api/generate"
    own_options = frozenset(["repeat_last_n", "typical_p"])
    takes_grammars = False
    names_its_stop = False
    _release: tuple[int, ...]
    _shown: _Shown
    _loaded_length = 0  # of the context, once it is known

    @classmethod
    async def listing(cls, connection: Connection) -> Listing | None:
        if (held := await connection.get("/api/tags", _Models)) is None:
            return None
        loaded = await connection.get("/api/ps", _Models) or _Models()
        models = *(held.models or ()), *(loaded.models or ())
        return {one.name: Held(one.context_length, f"ollama://{one.name}") for one in models}

    @classmethod
    async def open(cls, connection: Connection, model: str) -> Self:
        self = cls(connection, model)
        said = await connection.get("/api/version", _Version)
        release = tuple(map(int, re.findall(r"\d+", said.version if said else "")[:3]))
        self._release = release if any(release) else _HIDES_CONTROL_TOKENS  # a build from source is 0.0.0
        self._shown = await connection.post("/api/show", {"model": model}, _Shown)
        if self._release >= _HIDES_CONTROL_TOKENS:
            own = await self._own_model()
            hidden = frozenset(token.text for token in own.added_tokens() or () if token.special)
            self.hidden = hidden.difference(own.end_tokens, _ENDS)
        return self

    async def _own_model(self) -> Model:
        shown = await self.connection.post("/api/show", {"model": self.model, "verbose": True}, _Shown)
        facts = shown.model_info or _Facts()
        texts = dict(enumerate(facts.tokens or ()))
        added = tuple(
            AddedToken(texts[number], number, kind != _USER_DEFINED)
            for number, kind in enumerate(facts.token_type or ())
            if _UNKNOWN <= kind <= _USER_DEFINED and number in texts
        )
        named = {"bos_token": facts.bos_token_id, "eos_token": facts.eos_token_id}
        return Model(
            self.model,
            special_tokens={name: texts[number] for name, number in named.items() if number in texts},
            end_tokens=tuple(texts[one] for one in (facts.eos_token_id, facts.eot_token_id) if one in texts),
            adds_bos=facts.add_bos_token,
            vocabulary=_Added(added or None),
        )

    async def own_prompt(self, chat: Conversation) -> str:
        asked = {"model": self.model, "stream": False, "truncate": False, "_debug_render_only": True}
        said = await self.connection.post("/api/chat", chat_body(chat) | asked, _Rendered)
        return str(said.debug_info.get("rendered_template", ""))

    async def own_template(self, given: str | None) -> Template:
        shown = self._shown
        # From 0.30 it may show the GGUF's Jinja. The Modelfile adds stop strings and system text.
        text = given or (shown.template if "{%" in shown.template else shown.modelfile)
        return await asyncio.to_thread(from_text, text, await self._own_model(), name=self.model)

    async def body(self, completion: Completion) -> dict[str, Any]:
        prompt, options = completion.prompt, completion.options
        if options.logit_bias:
            raise unsupported("logit_bias", "Ollama does not take it")
        if options.logprobs is not None and self._release < _GIVES_LOGPROBS:
            raise unsupported("logprobs", "Ollama gives them from 0.12.11")
        has_vision = "vision" in (self._shown.capabilities or ())
        if prompt.images and not has_vision:
            raise prompt.no_images(f"Ollama's {self.model} is not a vision model")
        text = completion.text_prompt(*[_IMAGE_MARKER] * has_vision)
        text, images = prompt.with_images(text, "[img-{}]".format)
        adds_bos = (self._shown.model_info or _Facts()).add_bos_token
        bos = prompt.model.special_tokens.get("bos_token", "")
        if (
            prompt.model.adds_bos is not False if adds_bos is None else adds_bos
        ) and text.lstrip().startswith(bos):
            text = text.replace(bos, "", 1)
        return {
            "model": self.model,
            "prompt": text,
            "images": images,
            # Otherwise it would apply its own template, take the reasoning out, and cut what is too long.
            "raw": True,
            "think": False,
            "truncate": False,
            "shift": False,
            "format": None if completion.schema is None else for_llama_cpp(completion.schema) or "json",
            "logprobs": options.logprobs is not None,
            "top_logprobs": options.logprobs or 0,
            "options": options.sampling(
                num_predict=await self._limit(completion),
                num_ctx=self.context_length,
                stop=completion.stop,
                repeat_penalty=options.repetition_penalty,
            ),
        }

    async def _limit(self, completion: Completion) -> int | None:
        """An old release drops the start of the prompt once the context is full, so it must never fill."""
        prompt, wanted = completion.prompt, completion.max_tokens
        if self._release >= _REFUSES_LONG_PROMPTS or completion.is_count:
            return wanted
        if wanted and not prompt.images and prompt.most_tokens() + wanted < self._loaded_length:
            return wanted
        count = await self.count(prompt)  # of what is left of it, if it is cut
        held = (await self.listing(self.connection) or {}).get(self.model, Held())
        self._loaded_length = held.context_length or 0
        if not self._loaded_length:
            raise BackendError(502, "this Ollama cuts long prompts, and does not show its limit: upgrade it")
        if count >= self._loaded_length:
            message = f"the prompt exceeds the context length of {self._loaded_length:,} tokens"
            raise BackendError(400, message, code="context_length_exceeded")
        return min(wanted or self._loaded_length, self._loaded_length - count)

    def read_line(self, line: bytes, completion: Completion) -> str:
        said = decoded(_LINE, line)
        if said.error:
            completion.error = refusal(said.error)
        elif said.done:
            completion.reason = "length" if said.done_reason == "length" else "stop"
            completion.prompt_tokens, completion.completion_tokens = said.prompt_eval_count, said.eval_count
        else:
            completion.completion_tokens += 1  # the count comes last, and we may hang up before that
        if said.logprobs:
            completion.logprobs += [one.event(completion.options.logprobs) for one in said.logprobs]
        return said.response

    async def before_hanging_up(self, batches: AsyncIterator[list[bytes]]) -> None:
        """If a token is queued inside Ollama when its client leaves, that model never answers again.

        So we read on until tokens are seen to come one at a time, which on a real model takes three.
        """
        slow, last = 0, time.monotonic()
        async for lines in batches:
            now = time.monotonic()
            slow, last = slow + 1 if len(lines) == 1 and now - last > _SLOW_TOKEN else 0, now
            if slow == 3:
                return

    def read_end(self, completion: Completion) -> None:
        """It gives up in this way after some 30 equal tokens. Had it died, the HTTP body would be cut."""
        completion.reason = "length"
