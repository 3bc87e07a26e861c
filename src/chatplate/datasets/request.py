"""One conversation as people save it, and what is made from it."""

import json
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Literal

from chatplate.conversation import Conversation, Message, Request
from chatplate.conversation.decoders import decode as decode_body
from chatplate.conversation.request import Intent
from chatplate.datasets.sharegpt import sharegpt_messages
from chatplate.errors import SourceError
from chatplate.files import MAX_TEXT_BYTES, decode
from chatplate.fitting import Change
from chatplate.prompt import Prompt
from chatplate.template import Template

_JSON_COLUMNS = ("messages", "conversations", "tools", "documents", "chat_template_kwargs")


@dataclass(frozen=True)
class Job:
    """What to make of each request. An option that is set here overrules the request's own."""

    template: Template
    output: Literal["text", "ids", "mask"] = "text"
    tools: list[Any] | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    add_generation_prompt: bool | None = None
    continue_final_message: bool = False
    fit: bool = True

    def prompt(self, body: Any, more: Sequence[Message] = (), intent: Intent = "reply") -> Prompt:
        """`body` is a list of messages, a request or a ShareGPT row. `more` messages follow its own."""
        request = request_of(body, intent)
        request.tools = self.tools or request.tools
        request.variables = {**(request.variables or {}), **self.variables} or None
        request.fit = self.fit
        if more or self.add_generation_prompt is not None or self.continue_final_message:
            request.messages = [*request.messages, *more]
            request.add_generation_prompt = self.add_generation_prompt
            request.continue_final_message = self.continue_final_message
        return self.template.prompt(request)

    def prepare(self, body: Any) -> tuple[Conversation, tuple[Change, ...]]:
        prompt = self.prompt(body)
        return prompt.conversation, prompt.changes

    def run(self, prompt: Prompt) -> dict[str, Any]:
        """The result, under the names that trainers read."""
        if self.output == "mask":
            return {"input_ids": prompt.ids, "assistant_masks": prompt.mask}
        return {"text": prompt.text} if self.output == "text" else {"input_ids": prompt.ids}


def request_of(body: Any, intent: Intent = "reply") -> Request:
    if not isinstance(body, dict):
        return Request(sharegpt_messages(body) if isinstance(body, list) else body, intent=intent)
    # Data sets often hold a column of mixed shapes as JSON text.
    texts = {key: body[key] for key in _JSON_COLUMNS if isinstance(body.get(key), str)}
    body = body | {key: parse_json(text.strip() or "null", f'"{key}"') for key, text in texts.items()}
    if isinstance(turns := body.get("messages") or body.get("conversations"), list):
        body["messages"] = sharegpt_messages(turns)
    return decode_body(body, intent)


def parse_json(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text.rstrip() else ""
        hint = "; for one conversation a line, pass --jsonl" if line and error.msg == "Extra data" else ""
        raise SourceError(
            f"{name} is not valid JSON: {error.msg} ({line}column {error.colno}){hint}"
        ) from None
    except (RecursionError, ValueError):
        raise SourceError(f"{name} is nested too deeply, or a number in it is too long") from None


def open_input(name: str) -> AbstractContextManager[BinaryIO]:
    try:
        return nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb")
    except OSError as error:
        raise SourceError(f"{name}: {error.strerror}") from None


def input_label(name: str) -> str:
    return "standard input" if name == "-" else name


def read_json(name: str) -> Any:
    with open_input(name) as file:
        data = file.read(MAX_TEXT_BYTES + 1)
    label = input_label(name)
    if len(data) > MAX_TEXT_BYTES:
        raise SourceError(f"{label}: larger than the limit of {MAX_TEXT_BYTES:,} bytes")
    return parse_json(decode(data, label), label)


def read_tools(name: str) -> list[Any]:
    given = read_json(name)
    tools = given.get("tools", [given]) if isinstance(given, dict) else given
    if not isinstance(tools, list):
        raise SourceError(f"{input_label(name)}: expected a list of tools, not {type(tools).__name__}")
    return tools
