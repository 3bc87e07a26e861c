"""OpenAI's Responses API, where an assistant's turn is a run of items: reasoning, a message, calls."""

from typing import Any

from chatplate.conversation.decoders.fields import (
    Body,
    assistant_message,
    content_of,
    fault,
    function_tool,
    image_part,
    objects,
    openai_tool_choice,
    optional,
    request_of,
    required,
    response_schema,
    text_part,
    tool_call,
)
from chatplate.conversation.request import Intent, Request

_NO_STATE = "nothing is stored here, so send the whole conversation in input"


def decode_responses(body: Body, intent: Intent = "reply") -> Request:
    for key in ("previous_response_id", "conversation", "prompt"):
        if body.get(key):
            raise fault(key, _NO_STATE)
    items = required(body, "input", str, list)
    history = _History()
    if instructions := optional(body, "instructions", str):
        history.add("instructions", {"role": "system", "content": instructions})
    if isinstance(items, str):
        history.add("input", {"role": "user", "content": items})
    else:
        for at, item in objects(items, "input"):
            history.read(item, at)
        history.end_turn()
    tools = [_tool(tool, at) for at, tool in objects(optional(body, "tools", list), "tools")]
    effort = optional(optional(body, "reasoning", dict) or {}, "effort", str, at="reasoning")
    form = optional(optional(body, "text", dict) or {}, "format", dict, at="text")
    choice, schema = openai_tool_choice(body), response_schema(form, "text.format")
    return request_of(body, intent, history.messages, tools, choice, effort, schema, history.places)


class _History:
    def __init__(self) -> None:
        self.messages: list[dict[str, Any]] = []
        self.places: list[str] = []
        # The assistant's turn that is being gathered, and the place of its first item.
        self._parts: list[dict[str, Any]] = []
        self._reasoning: list[str] = []
        self._calls: list[dict[str, Any]] = []
        self._start = ""

    def add(self, at: str, message: dict[str, Any]) -> None:
        self.end_turn()
        self.messages.append(message)
        self.places.append(at)

    def end_turn(self) -> None:
        if self._start:
            self.messages.append(assistant_message(self._parts, self._reasoning, self._calls))
            self.places.append(self._start)
            self._parts, self._reasoning, self._calls, self._start = [], [], [], ""

    def read(self, item: dict[str, Any], at: str) -> None:
        kind = item.get("type") or ("item_reference" if item.keys() - {"type"} == {"id"} else "message")
        if kind == "function_call":
            id, name = required(item, "call_id", str, at=at), required(item, "name", str, at=at)
            self._calls.append(tool_call(id, name, required(item, "arguments", str, dict, at=at)))
            self._start = self._start or at
        elif kind == "function_call_output":
            id, content = required(item, "call_id", str, at=at), content_of(_parts(item, "output", at))
            self.add(at, {"role": "tool", "tool_call_id": id, "content": content})
        elif kind == "message":
            self._read_message(item, at)
        elif kind == "reasoning":
            # One that holds only `encrypted_content` is another model's, and has nothing to read.
            key = "content" if item.get("content") else "summary"
            parts = objects(optional(item, key, list, at=at), f"{at}.{key}")
            if texts := [required(part, "text", str, at=place) for place, part in parts]:
                self._go_on(at)
                self._reasoning += texts
        elif kind == "item_reference":
            raise fault(at, _NO_STATE)
        else:
            served = "message, reasoning, function_call and function_call_output"
            raise fault(f"{at}.type", f"{kind!r:.60} is not supported; the items are {served}")

    def _read_message(self, item: dict[str, Any], at: str) -> None:
        role, parts = required(item, "role", str, at=at), _parts(item, "content", at)
        if item.get("tool_calls") or role == "tool":
            raise fault(at, "is a chat message: send function_call and function_call_output items")
        if role == "assistant":
            self._go_on(at)
            self._parts += [part for part in parts if part.get("text") != ""]
        else:
            self.add(at, {"role": role, "content": content_of(parts)})

    def _go_on(self, at: str) -> None:
        """An answer ends a turn, but calls keep it open, so that their results follow them."""
        if self._parts and not self._calls:
            self.end_turn()
        self._start = self._start or at


def _parts(item: dict[str, Any], key: str, at: str) -> list[dict[str, Any]]:
    content = required(item, key, str, list, at=at)
    if isinstance(content, str):
        return [text_part(content)]
    return [_part(part, place) for place, part in objects(content, f"{at}.{key}")]


def _part(part: dict[str, Any], at: str) -> dict[str, Any]:
    kind = part.get("type")
    if kind in ("input_text", "output_text", "text"):
        return text_part(required(part, "text", str, at=at))
    if kind == "refusal":
        return text_part(required(part, "refusal", str, at=at))
    if kind == "input_image":
        return image_part(required(part, "image_url", str, at=at))
    raise fault(f"{at}.type", f"{kind!r:.60} is not supported; send text, or an image as a data URL")


def _tool(tool: dict[str, Any], at: str) -> dict[str, Any]:
    if (kind := required(tool, "type", str, at=at)) != "function":
        raise fault(f"{at}.type", f"{kind!r:.60} is not supported; only function tools are")
    return function_tool(tool, "parameters", at)
