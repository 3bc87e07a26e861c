"""One conversation as people save it, and what is made from it."""

import json
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Literal

from chatplate.conversation import Conversation, Message
from chatplate.datasets.sharegpt import sharegpt_messages
from chatplate.errors import MessageError, SourceError
from chatplate.files import MAX_TEXT_BYTES, decode
from chatplate.fitting import Fitted
from chatplate.template import Template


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

    def prepare(self, request: Any, more: Sequence[Message] = ()) -> Fitted:
        """`request` is a list of messages, an OpenAI request or a ShareGPT row."""
        body = {"messages": request} if isinstance(request, list) else request
        messages = _messages(body)
        variables = {**_variables(body), **self.variables}
        prompted, continued = self.add_generation_prompt, self.continue_final_message
        if prompted is None and not continued:
            prompted = _field(body, "add_generation_prompt", bool)
        if not self.add_generation_prompt:
            continued = continued or _field(body, "continue_final_message", bool, str) or False
        return self.template.prepare(
            [*messages, *more] if more else messages,
            self.tools or _field(body, "tools", list) or None,
            _field(body, "documents", list),
            variables or None,
            prompted,
            continued,
            self.fit,
        )

    def run(self, chat: Conversation) -> dict[str, Any]:
        """The result, under the names that trainers read."""
        variant = self.template.variant(chat.tools)
        if self.output == "text":
            return {"text": variant.renderer.render(chat)}
        if self.output == "ids":
            return {"input_ids": variant.encoder.encode(chat)}
        ids, mask = variant.encoder.encode_with_mask(chat)
        return {"input_ids": ids, "assistant_masks": mask}


def _messages(body: Any) -> list[Any]:
    if isinstance(body, dict):
        for key in ("messages", "conversations"):
            if (turns := _field(body, key, list)) is not None:
                return sharegpt_messages(turns, _field(body, "system", str))
    raise MessageError('expected a list of messages, or an object with "messages" or "conversations"')


def _variables(body: dict[str, Any]) -> dict[str, Any]:
    effort = _field(body, "reasoning_effort", str)
    given = _field(body, "chat_template_kwargs", dict) or {}
    return {"reasoning_effort": effort, **given} if effort else given


def _field(body: dict[str, Any], key: str, *kinds: type) -> Any:
    value = body.get(key)
    if isinstance(value, str) and str not in kinds:
        # Data sets often hold a column of mixed shapes as JSON text.
        value = parse_json(value, f'"{key}"') if value.strip() else None
    if value is not None and not isinstance(value, kinds):
        raise MessageError(f'"{key}" must be a {kinds[0].__name__}, not {type(value).__name__}')
    return value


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
