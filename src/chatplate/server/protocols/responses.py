"""OpenAI's Responses API."""

import time
from functools import cached_property
from typing import Any, ClassVar

from msgspec import Raw
from msgspec.json import encode

from chatplate.backends import Logprob
from chatplate.conversation.decoders.fields import optional
from chatplate.conversation.decoders.responses import decode_responses
from chatplate.prompt import Prompt
from chatplate.replies.events import Arguments, Reasoning, Text
from chatplate.server.failures import Failure
from chatplate.server.protocols.base import PROMPT_FIELDS, Batch, logprob_entry, new_id
from chatplate.server.protocols.blocks import Block, BlockProtocol
from chatplate.server.served import Served

# For each kind of block: how its id starts, and its name in events.
_NAMES = {
    Text: ("msg", "output_text"),
    Reasoning: ("rs", "reasoning_text"),
    Arguments: ("fc", "function_call_arguments"),
}
# A response repeats these fields of its request.
_REPEATED: dict[str, Any] = {
    **dict.fromkeys(["instructions", "max_output_tokens", "temperature", "top_p", "reasoning", "metadata"]),
    "parallel_tool_calls": True,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
}


class Responses(BlockProtocol):
    fields = PROMPT_FIELDS.union(
        """input instructions parallel_tool_calls reasoning text previous_response_id conversation prompt
        include top_logprobs truncation context_management max_tool_calls storage_routing access_programs
        client_metadata image""".split()
    )
    aliases: ClassVar = {"max_output_tokens": "max_tokens"}
    defaults: ClassVar = {"background": (False,)}

    def __init__(self, body: dict[str, Any], model: str) -> None:
        super().__init__(body, model)
        self._id, self._created = new_id(""), int(time.time())
        self._sequence = -1

    def prompts(self, served: Served) -> list[Prompt]:
        return [served.prompt(decode_responses(self.body))]

    def logprobs(self) -> int | None:
        top = optional(self.body, "top_logprobs", int)
        is_wanted = top or "message.output_text.logprobs" in (optional(self.body, "include", list) or ())
        return top or 0 if is_wanted else None

    def whole(self, events: Batch) -> dict[str, Any]:
        self.read(events)
        return self._finished()

    def start(self) -> bytes:
        response = Raw(encode(self._response("in_progress", [])))
        return self._event("created", response=response) + self._event("in_progress", response=response)

    def open(self, block: Block) -> bytes:
        added = self._event(
            "output_item.added", output_index=block.index, item=self._item(block, "in_progress")
        )
        if block.kind is Arguments:
            return added
        return added + self._about(block, "content_part.added", part=_part(block, "", []))

    def delta(self, block: Block, text: str, logprobs: list[Logprob]) -> bytes:
        kind = f"{_NAMES[block.kind][1]}.delta"
        if block.kind is Text:
            return self._about(block, kind, delta=text, logprobs=list(map(logprob_entry, logprobs)))
        return self._about(block, kind, delta=text)

    def close(self, block: Block) -> bytes:
        kind, item = f"{_NAMES[block.kind][1]}.done", self._item(block, self._status(block))
        if block.kind is Arguments:
            done = self._about(block, kind, name=block.name, arguments=item["arguments"])
        else:
            (part,) = item["content"]
            done = self._about(block, kind, **{key: part[key] for key in ("text", "logprobs") if key in part})
            done += self._about(block, "content_part.done", part=part)
        return done + self._event("output_item.done", output_index=block.index, item=item)

    def end(self) -> bytes:
        response = self._finished()
        return self.close_last() + self._event(response["status"], response=response)

    def fail(self, failure: Failure) -> bytes:
        """The SDK's type has the error's fields at the top, but it raises only for those under `error`."""
        nested = self.error(failure)
        flat = {key: nested["error"][key] for key in ("code", "message", "param")}
        self._sequence += 1
        error = encode({"type": "error", **flat, **nested, "sequence_number": self._sequence})
        output = [
            self._item(block, "incomplete" if block is self.blocks[-1] else "completed")
            for block in self.blocks
        ]
        code = "server_error" if failure.status >= 500 else "invalid_prompt"
        response = self._response("failed", output, error={"code": code, "message": failure.message})
        return b"event: error\ndata: %s\n\n%s" % (error, self._event("failed", response=response))

    def _event(self, kind: str, **fields: Any) -> bytes:
        self._sequence += 1
        fields = {"type": f"response.{kind}", "sequence_number": self._sequence, **fields}
        return b"event: response.%s\ndata: %s\n\n" % (kind.encode(), encode(fields))

    def _about(self, block: Block, kind: str, **fields: Any) -> bytes:
        if block.kind is not Arguments:
            fields["content_index"] = 0
        return self._event(kind, item_id=self._item_id(block), output_index=block.index, **fields)

    def _item_id(self, block: Block) -> str:
        return f"{_NAMES[block.kind][0]}_{self._id}{block.index}"

    def _status(self, block: Block) -> str:
        return "incomplete" if block is self.blocks[-1] and self.finish.reason == "length" else "completed"

    def _item(self, block: Block, status: str) -> dict[str, Any]:
        item, is_empty = {"id": self._item_id(block), "status": status}, status == "in_progress"
        if block.kind is Arguments:
            call = {"call_id": block.call_id, "name": block.name, "arguments": "" if is_empty else block.text}
            return {"type": "function_call", **item, **call}
        content = [] if is_empty else [_part(block, block.text, block.logprobs)]
        if block.kind is Reasoning:
            return {"type": "reasoning", **item, "summary": [], "content": content}
        return {"type": "message", **item, "role": "assistant", "content": content}

    @cached_property
    def _head(self) -> dict[str, Any]:
        head = {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": self._created,
            "model": self.model,
        }
        repeated = {
            key: usual if self.body.get(key) is None else self.body[key] for key, usual in _REPEATED.items()
        }
        return head | repeated | {"store": False, "error": None, "incomplete_details": None, "usage": None}

    def _response(self, status: str, output: list[Any], **more: Any) -> dict[str, Any]:
        return {**self._head, "status": status, "output": output, **more}

    def _finished(self) -> dict[str, Any]:
        finish, output = self.finish, [self._item(block, self._status(block)) for block in self.blocks]
        usage = {
            "input_tokens": finish.prompt_tokens,
            "input_tokens_details": {"cached_tokens": finish.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": finish.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},  # engines do not count them apart
            "total_tokens": finish.prompt_tokens + finish.completion_tokens,
        }
        if finish.reason == "length":
            return self._response(
                "incomplete", output, usage=usage, incomplete_details={"reason": "max_output_tokens"}
            )
        return self._response("completed", output, usage=usage, completed_at=int(time.time()))


def _part(block: Block, text: str, logprobs: list[Logprob]) -> dict[str, Any]:
    if block.kind is Reasoning:
        return {"type": "reasoning_text", "text": text}
    return {
        "type": "output_text",
        "text": text,
        "annotations": [],
        "logprobs": list(map(logprob_entry, logprobs)),
    }
