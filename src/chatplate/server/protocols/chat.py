"""OpenAI's completions: for a chat, for a text and for an edit. Each answers with a list of choices."""

import time
from dataclasses import replace
from itertools import accumulate
from typing import Any, ClassVar

from msgspec.json import encode

from chatplate.backends import Logprob
from chatplate.conversation.decoders.chat import decode_chat, has_legacy_functions, response_schema
from chatplate.conversation.decoders.fields import (
    CONTENT,
    each,
    fault,
    optional,
    require_function,
    required,
    within,
)
from chatplate.replies.deltas import deltas_of, message_from
from chatplate.replies.events import Event, Finish, Text
from chatplate.server.failures import Failure
from chatplate.server.protocols.base import (
    COMMON_FIELDS,
    PROMPT_FIELDS,
    Batch,
    Defaults,
    Prompts,
    Protocol,
    logprob_entry,
    new_id,
)
from chatplate.server.served import Served


class Completions(Protocol):
    fields = COMMON_FIELDS | {"prompt", "response_format", "json_schema"}
    defaults: ClassVar[Defaults] = {"echo": (False,), "best_of": (1,), "suffix": ("",)}
    max_choices = 128
    prefix, kind, chunk_kind = "cmpl-", "text_completion", "text_completion"

    def __init__(self, body: dict[str, Any], model: str) -> None:
        super().__init__(body, model)
        self._streams_usage = within(lambda it: optional(it, "include_usage", bool), body, "stream_options")
        self._finishes: list[Finish] = []  # of the choices so far
        self._offset = 0  # in the text of the current choice
        self._is_unopened = True  # the stream has nothing of that choice yet

    def prompts(self, served: Served) -> Prompts:
        given, schema = required(self.body, "prompt", CONTENT), response_schema(self.body)
        texts = [given] if isinstance(given, str) else given
        if not all(isinstance(text, str) for text in texts):
            raise fault("prompt", "must be a text or a list of texts; token ids are not supported")
        if not 0 < len(texts) * self.choices() <= self.max_choices:
            raise fault("prompt", f"must ask for 1 to {self.max_choices} choices in all")
        return [replace(served.text_prompt("completion", text), schema=schema) for text in texts]

    def whole(self, events: Batch) -> dict[str, Any]:
        choices = []
        for said, tokens, finish in _by_choice(events):
            if finish:
                choices.append(self._choice(self._message(said), tokens, finish))
        return {**self._head(self.kind), "choices": choices, "usage": self._usage()}

    def start(self) -> bytes:
        # Most of every chunk is the same, so it is encoded once.
        self._opening = b"data: %s," % encode(self._head(self.chunk_kind))[:-1]
        return self._first_chunk()

    def feed(self, events: Batch) -> bytes:
        chunks = []
        for said, tokens, finish in _by_choice(events):
            if self._is_unopened:
                chunks.append(self._first_chunk())
            for part in self._deltas(said) or [self._nothing()] * bool(tokens):
                chunks.append(self._chunk(self._choice(part, tokens, None)))
                tokens = []
            if finish:
                chunks.append(self._chunk(self._choice(self._nothing(), [], finish)))
                self._is_unopened = True
        return b"".join(chunks)

    def end(self) -> bytes:
        if not self._streams_usage:
            return b"data: [DONE]\n\n"
        return b'%s"choices":[],"usage":%s}\n\ndata: [DONE]\n\n' % (self._opening, encode(self._usage()))

    def fail(self, failure: Failure) -> bytes:
        return b"data: %s\n\n" % encode(self.error(failure))

    def _head(self, kind: str) -> dict[str, Any]:
        return {"id": new_id(self.prefix), "object": kind, "created": int(time.time()), "model": self.model}

    def _chunk(self, choice: dict[str, Any]) -> bytes:
        return b'%s"choices":[%s]}\n\n' % (self._opening, encode(choice))

    def _first_chunk(self) -> bytes:
        self._is_unopened = False
        return b"".join(self._chunk(self._choice(part, [], None)) for part in self._first_deltas())

    def _choice(self, part: dict[str, Any], tokens: list[Logprob], finish: Finish | None) -> dict[str, Any]:
        choice = {
            "index": len(self._finishes),
            **part,
            "logprobs": self._logprobs(tokens) if tokens else None,
            "finish_reason": finish and self._reason(finish),
        }
        if finish:
            self._finishes.append(finish)
            self._offset = 0
        return choice

    def _usage(self) -> dict[str, Any]:
        """A prompt counts once, however many choices it has."""
        firsts = self._finishes[:: self.choices()]
        read = sum(finish.prompt_tokens for finish in firsts)
        written = sum(finish.completion_tokens for finish in self._finishes)
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": sum(finish.cached_tokens for finish in firsts)},
        }

    # Chat differs in what follows.

    def _message(self, events: list[Event]) -> dict[str, Any]:
        return {"text": "".join([event.text for event in events if isinstance(event, Text)])}

    def _first_deltas(self) -> list[dict[str, Any]]:
        return []

    def _deltas(self, events: list[Event]) -> list[dict[str, Any]]:
        return [self._message(events)] if events else []

    def _nothing(self) -> dict[str, Any]:
        return {"text": ""}

    def _reason(self, finish: Finish) -> str:
        return finish.reason

    def _logprobs(self, tokens: list[Logprob]) -> dict[str, Any]:
        *offsets, self._offset = accumulate((len(token.token) for token in tokens), initial=self._offset)
        return {
            "tokens": [token.token for token in tokens],
            "token_logprobs": [token.logprob for token in tokens],
            "top_logprobs": [{other.token: other.logprob for other in token.top} for token in tokens],
            "text_offset": offsets,
        }


class Edits(Completions):
    fields = COMMON_FIELDS | {"instruction", "input", "response_format", "json_schema"}
    kind = chunk_kind = "edit"

    def prompts(self, served: Served) -> Prompts:
        text, instruction = optional(self.body, "input", str) or "", required(self.body, "instruction", str)
        return [replace(served.text_prompt("edit", text, instruction), schema=response_schema(self.body))]


class Chat(Completions):
    fields = PROMPT_FIELDS.union(
        """messages system parallel_tool_calls functions function_call reasoning_effort reasoning
        response_format json_schema logprobs top_logprobs prediction""".split()
    )
    aliases: ClassVar = {"max_completion_tokens": "max_tokens"}
    defaults: ClassVar[Defaults] = {
        "modalities": (["text"],),
        "reasoning_format": ("auto", "deepseek"),  # llama-server's names for `reasoning_content`
        "include_reasoning": (True,),
    }
    prefix, kind, chunk_kind = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def prompts(self, served: Served) -> Prompts:
        each(require_function, self.body, "tools")
        return [served.prompt(decode_chat(self.body))]

    def logprobs(self) -> int | None:
        wanted, top = optional(self.body, "logprobs", (bool, int)), optional(self.body, "top_logprobs", int)
        if top and not wanted:
            raise fault("top_logprobs", "needs logprobs to be true")
        return top or 0 if wanted else None

    def _message(self, events: list[Event]) -> dict[str, Any]:
        # One at a time, or a long call's arguments would be copied again for each token.
        deltas = [delta for event in events for delta in deltas_of([event])]
        return {"message": self._for_client(message_from(deltas))}

    def _first_deltas(self) -> list[dict[str, Any]]:
        return [{"delta": {"role": "assistant", "content": ""}}]

    def _deltas(self, events: list[Event]) -> list[dict[str, Any]]:
        return [{"delta": self._for_client(delta)} for delta in deltas_of(events)]

    def _nothing(self) -> dict[str, Any]:
        return {"delta": {}}

    def _for_client(self, message: dict[str, Any]) -> dict[str, Any]:
        if "tool_calls" in message and has_legacy_functions(self.body):
            message["function_call"] = message.pop("tool_calls")[0]["function"]
        return message

    def _reason(self, finish: Finish) -> str:
        is_legacy = finish.reason == "tool_calls" and has_legacy_functions(self.body)
        return "function_call" if is_legacy else finish.reason

    def _logprobs(self, tokens: list[Logprob]) -> dict[str, Any]:
        return {"content": list(map(logprob_entry, tokens)), "refusal": None}


def _by_choice(events: Batch) -> list[tuple[list[Event], list[Logprob], Finish | None]]:
    """Choices come one after another, each ending with its `Finish`."""
    choices: list[tuple[list[Event], list[Logprob], Finish | None]] = []
    said: list[Event] = []
    tokens: list[Logprob] = []
    for event in events:
        if isinstance(event, Finish):
            choices.append((said, tokens, event))
            said, tokens = [], []
        elif isinstance(event, Logprob):
            tokens.append(event)
        else:
            said.append(event)
    return [*choices, (said, tokens, None)] if said or tokens else choices
