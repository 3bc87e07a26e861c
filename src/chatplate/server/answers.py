"""A model's output in OpenAI's shapes, whole or as events."""

import os
import time
from typing import Any

from msgspec.json import encode

from chatplate.replies import Delta
from chatplate.replies.deltas import message_from
from chatplate.replies.events import Finish


class TextAnswer:
    """For `/v1/completions` and `/v1/edits`."""

    def __init__(self, model: str, kind: str, chunk_kind: str | None = None, prefix: str = "cmpl") -> None:
        self._head = {
            "id": f"{prefix}-{os.urandom(12).hex()}",
            "created": int(time.time()),
            "model": model,
        }
        self._kind = kind
        self._chunk_head = {**self._head, "object": chunk_kind or kind}
        # Most of every event is the same, so it is encoded once.
        self._event_start = b"data: " + encode(self._chunk_head)[:-1] + b',"choices":[{"index":0,'

    def first(self) -> list[Delta]:
        return []

    def _whole(self, deltas: list[Delta]) -> dict[str, Any]:
        return {"text": "".join(delta["content"] for delta in deltas)}

    def _part(self, delta: Delta) -> bytes:
        return b'"text":' + encode(delta.get("content", ""))

    def whole(self, deltas: list[Delta], finish: Finish) -> bytes:
        choice = {
            "index": 0,
            **self._whole(deltas),
            "logprobs": None,
            "finish_reason": finish.reason,
        }
        return encode({**self._head, "object": self._kind, "choices": [choice], "usage": _usage(finish)})

    def events(self, deltas: list[Delta]) -> bytes:
        start, part = self._event_start, self._part
        return b"".join([b'%s%s,"finish_reason":null}]}\n\n' % (start, part(delta)) for delta in deltas])

    def last_events(self, finish: Finish, with_usage: bool) -> bytes:
        reason = encode(finish.reason)
        events = b'%s%s,"finish_reason":%s}]}\n\n' % (self._event_start, self._part({}), reason)
        if with_usage:
            events += event({**self._chunk_head, "choices": [], "usage": _usage(finish)})
        return events + b"data: [DONE]\n\n"


class ChatAnswer(TextAnswer):
    def __init__(self, model: str) -> None:
        super().__init__(model, "chat.completion", "chat.completion.chunk", "chatcmpl")

    def first(self) -> list[Delta]:
        return [{"role": "assistant", "content": ""}]

    def _whole(self, deltas: list[Delta]) -> dict[str, Any]:
        return {"message": message_from(deltas)}

    def _part(self, delta: Delta) -> bytes:
        return b'"delta":' + encode(delta)


def event(data: Any) -> bytes:
    return b"data: " + encode(data) + b"\n\n"


def _usage(finish: Finish) -> dict[str, int]:
    prompt, completion = finish.prompt_tokens, finish.completion_tokens
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
