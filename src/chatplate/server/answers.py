"""A model's output in OpenAI's shapes, whole or as events."""

import os
import time
from typing import Any

from msgspec.json import encode

from chatplate.replies import Delta
from chatplate.replies.deltas import message_from
from chatplate.server.engines import Generation
from chatplate.server.prompts import Prompt


class TextAnswer:
    """For `/v1/completions` and `/v1/edits`."""

    def __init__(
        self, prompt: Prompt, kind: str, chunk_kind: str | None = None, prefix: str = "cmpl"
    ) -> None:
        self._head = {
            "id": f"{prefix}-{os.urandom(12).hex()}",
            "created": int(time.time()),
            "model": prompt.served.name,
        }
        self._kind = kind
        self._chunk_head = {**self._head, "object": chunk_kind or kind}
        # Most of every event is the same, so it is encoded once.
        self._event_start = b"data: " + encode(self._chunk_head)[:-1] + b',"choices":[{"index":0,'
        self.is_complete = False  # the rest of the output is not wanted

    def first(self) -> list[Delta]:
        return []

    def feed(self, text: str) -> list[Delta]:
        return [{"content": text}]

    def finish(self) -> list[Delta]:
        return []

    def _finish_reason(self, generation: Generation) -> str | None:
        return generation.finish_reason

    def _whole(self, deltas: list[Delta]) -> dict[str, Any]:
        return {"text": "".join(delta["content"] for delta in deltas)}

    def _part(self, delta: Delta) -> bytes:
        return b'"text":' + encode(delta.get("content", ""))

    def whole(self, deltas: list[Delta], generation: Generation) -> bytes:
        choice = {
            "index": 0,
            **self._whole(deltas),
            "logprobs": None,
            "finish_reason": self._finish_reason(generation),
        }
        return encode({**self._head, "object": self._kind, "choices": [choice], "usage": _usage(generation)})

    def events(self, deltas: list[Delta]) -> bytes:
        start, part = self._event_start, self._part
        return b"".join([b'%s%s,"finish_reason":null}]}\n\n' % (start, part(delta)) for delta in deltas])

    def last_events(self, generation: Generation, with_usage: bool) -> bytes:
        reason = encode(self._finish_reason(generation))
        events = b'%s%s,"finish_reason":%s}]}\n\n' % (self._event_start, self._part({}), reason)
        if with_usage:
            events += event({**self._chunk_head, "choices": [], "usage": _usage(generation)})
        return events + b"data: [DONE]\n\n"


class ChatAnswer(TextAnswer):
    def __init__(self, prompt: Prompt, one_call: bool) -> None:
        super().__init__(prompt, "chat.completion", "chat.completion.chunk", "chatcmpl")
        self._parser = prompt.parser()
        self._begun = prompt.begun
        self._has_tools = bool(prompt.tools)
        self._one_call = one_call
        self._has_called = False

    def first(self) -> list[Delta]:
        return [{"role": "assistant", "content": ""}, *(self.feed(self._begun) if self._begun else ())]

    def feed(self, text: str) -> list[Delta]:
        deltas = self._parser.feed(text)
        return self._counted(deltas) if self._has_tools else deltas

    def finish(self) -> list[Delta]:
        return self._counted(self._parser.finish())

    def _counted(self, deltas: list[Delta]) -> list[Delta]:
        if self.is_complete:
            return []
        for place, delta in enumerate(deltas):
            if "tool_calls" in delta:
                self._has_called, self.is_complete = True, self._one_call
                if self._one_call:
                    return [*deltas[:place], {"tool_calls": delta["tool_calls"][:1]}]
        return deltas

    def _finish_reason(self, generation: Generation) -> str | None:
        is_cut = generation.finish_reason == "length" and not self.is_complete
        return "tool_calls" if self._has_called and not is_cut else generation.finish_reason

    def _whole(self, deltas: list[Delta]) -> dict[str, Any]:
        return {"message": message_from(deltas)}

    def _part(self, delta: Delta) -> bytes:
        return b'"delta":' + encode(delta)


def event(data: Any) -> bytes:
    return b"data: " + encode(data) + b"\n\n"


def _usage(generation: Generation) -> dict[str, int]:
    prompt, completion = generation.prompt_tokens, generation.completion_tokens
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
