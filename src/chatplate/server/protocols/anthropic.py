"""Anthropic's Messages API."""

from typing import Any, ClassVar

import msgspec
from msgspec.json import encode

from chatplate.backends import Logprob
from chatplate.conversation.decoders.anthropic import INVALID_JSON, decode_anthropic
from chatplate.prompt import Prompt
from chatplate.replies.events import Arguments, Reasoning, Text
from chatplate.server.failures import Failure
from chatplate.server.protocols.base import PROMPT_FIELDS, Batch, new_id
from chatplate.server.protocols.blocks import Block, BlockProtocol
from chatplate.server.served import Served

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
_DELTAS = {
    Text: ("text_delta", "text"),
    Reasoning: ("thinking_delta", "thinking"),
    Arguments: ("input_json_delta", "partial_json"),
}
# A signature lets Anthropic check its own reasoning. We check none, but clients drop a block that has none.
_SIGNATURE = "unsigned"


class Messages(BlockProtocol):
    fields = PROMPT_FIELDS.union(
        """messages system output_config output_format context_management speed inference_geo diagnostics
        user_profile_id workspace_id billing_policy thread fallbacks server_timeout_minutes""".split()
    )
    aliases: ClassVar = {"stop_sequences": "stop"}
    defaults: ClassVar = {"mcp_servers": ([],)}

    def prompts(self, served: Served) -> list[Prompt]:
        request = decode_anthropic(self.body)
        if isinstance(thinking := self.body.get("thinking"), dict) and thinking.get("budget_tokens"):
            self.changes.append("unused-thinking-budget")
        return [served.prompt(request)]

    def whole(self, events: Batch) -> dict[str, Any]:
        self.read(events)
        content = [_content(block, block.text, _SIGNATURE) for block in self.blocks]
        return {**self._head(), "content": content, **self._stop(), "usage": self._usage()}

    def start(self) -> bytes:
        # Engines count tokens at the end, so `message_delta` brings the prompt's too.
        usage = {"input_tokens": 0, "output_tokens": 0}
        empty = {"content": (), "stop_reason": None, "stop_sequence": None, "usage": usage}
        return _event("message_start", message=self._head() | empty)

    def open(self, block: Block) -> bytes:
        return _event("content_block_start", index=block.index, content_block=_content(block, None, ""))

    def delta(self, block: Block, text: str, logprobs: list[Logprob]) -> bytes:
        kind, key = _DELTAS[block.kind]
        return _event("content_block_delta", index=block.index, delta={"type": kind, key: text})

    def close(self, block: Block) -> bytes:
        stop = _event("content_block_stop", index=block.index)
        if block.kind is not Reasoning:
            return stop
        signature = {"type": "signature_delta", "signature": _SIGNATURE}
        return _event("content_block_delta", index=block.index, delta=signature) + stop

    def end(self) -> bytes:
        last = _event("message_delta", delta=self._stop(), usage=self._usage())
        return self.close_last() + last + _event("message_stop")

    def fail(self, failure: Failure) -> bytes:
        return _event("error", error=self.error(failure)["error"])

    @staticmethod
    def error(failure: Failure) -> dict[str, Any]:
        other = "api_error" if failure.status >= 500 else "invalid_request_error"
        error: dict[str, Any] = {"type": _ERROR_TYPES.get(failure.status, other), "message": failure.message}
        if failure.param == "thread":  # on this code, the SDK's tool runner sends whole conversations instead
            error["details"] = {"error_code": "thread_unsupported_request"}
        return {"type": "error", "error": error}

    def _head(self) -> dict[str, Any]:
        return {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": self.model}

    def _stop(self) -> dict[str, Any]:
        reason, string = self.finish.reason, self.finish.stop_string
        if reason == "stop" and string:
            return {"stop_reason": "stop_sequence", "stop_sequence": string}
        return {"stop_reason": _STOP_REASONS[reason], "stop_sequence": None}

    def _usage(self) -> dict[str, int]:
        """Here, unlike at OpenAI, the input's count leaves out what was cached."""
        return {
            "input_tokens": self.finish.prompt_tokens - self.finish.cached_tokens,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": self.finish.cached_tokens,
            "output_tokens": self.finish.completion_tokens,
        }


def _event(kind: str, **fields: Any) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (kind.encode(), encode({"type": kind, **fields}))


def _content(block: Block, text: str | None, signature: str) -> dict[str, Any]:
    """With no text, the block as it opens."""
    if block.kind is Text:
        return {"type": "text", "text": text or ""}
    if block.kind is Reasoning:
        return {"type": "thinking", "thinking": text or "", "signature": signature}
    given = {} if text is None else _input(text)
    return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": given}


def _input(arguments: str) -> dict[str, Any]:
    """It has to be an object, and an empty one would pass for a call with no arguments."""
    try:
        return msgspec.json.decode(arguments, type=dict[str, Any])
    except msgspec.DecodeError, RecursionError:
        return {INVALID_JSON: arguments}
