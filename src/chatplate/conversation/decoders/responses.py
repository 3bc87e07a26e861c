"""OpenAI's Responses API, where an assistant's turn is a run of items: reasoning, a message, calls."""

from chatplate.conversation.decoders.fields import (
    CONTENT,
    Body,
    Json,
    assistant_message,
    content_of,
    each,
    effort_of,
    fault,
    format_of,
    function_tool,
    image_part,
    openai_tool_choice,
    optional,
    request_of,
    require_function,
    required,
    text_part,
    tool_call,
    within,
)
from chatplate.conversation.request import Intent, Request

_NO_STATE = "nothing is stored here, so send the whole conversation in input"


def decode_responses(body: Body, intent: Intent = "reply") -> Request:
    for key in ("previous_response_id", "conversation", "prompt"):
        if body.get(key):
            raise fault(key, _NO_STATE)
    if isinstance(given := required(body, "input", CONTENT), str):
        messages, places = [{"role": "user", "content": given}], ["input"]
    else:
        each((history := _History()).read, body, "input")
        history.end_turn()
        messages, places = history.messages, [f"input[{index}]" for index in history.starts]
    if instructions := optional(body, "instructions", str):
        messages, places = [{"role": "system", "content": instructions}, *messages], ["instructions", *places]
    tools, choice = each(_tool, body, "tools"), openai_tool_choice(body)
    effort, schema = within(effort_of, body, "reasoning"), within(format_of, body, "text")
    return request_of(body, intent, messages, tools, choice, effort, schema, places)


class _History:
    def __init__(self) -> None:
        self.messages: list[Json] = []
        self.starts: list[int] = []  # each message's first item
        self._index = -1
        # The assistant's turn that is being gathered.
        self._is_open = False
        self._parts: list[Json] = []
        self._reasoning: list[str] = []
        self._calls: list[Json] = []

    def read(self, item: Json) -> None:
        self._index += 1
        kind = item.get("type") or ("item_reference" if "id" in item and "role" not in item else "message")
        if kind == "function_call":
            id, name = required(item, "call_id", str), required(item, "name", str)
            self._open_turn()
            self._calls.append(tool_call(id, name, required(item, "arguments", (str, dict))))
        elif kind == "function_call_output":
            id = required(item, "call_id", str)
            self._add({"role": "tool", "tool_call_id": id, "content": _content(item, "output")})
        elif kind == "message":
            self._read_message(item)
        elif kind == "reasoning":
            # One that holds only `encrypted_content` is another model's, and has nothing to read.
            key = "content" if item.get("content") else "summary"
            if texts := each(lambda part: required(part, "text", str), item, key):
                self._go_on()
                self._reasoning += texts
        elif kind == "item_reference":
            raise fault("", _NO_STATE)
        else:
            served = "message, reasoning, function_call and function_call_output"
            raise fault("type", f"{kind!r:.60} is not supported; the items are {served}")

    def _read_message(self, item: Json) -> None:
        role = required(item, "role", str)
        if role == "tool" or item.get("tool_calls"):
            raise fault("", "is a chat message: send function_call and function_call_output items")
        content = _content(item, "content")
        if role == "assistant":
            self._go_on()
            self._parts += [text_part(content)] if isinstance(content, str) else content
        else:
            self._add({"role": role, "content": content})

    def _add(self, message: Json) -> None:
        self.end_turn()
        self.messages.append(message)
        self.starts.append(self._index)

    def _go_on(self) -> None:
        """An answer ends a turn, but calls keep it open, so that their results follow them."""
        if self._parts and not self._calls:
            self.end_turn()
        self._open_turn()

    def _open_turn(self) -> None:
        if not self._is_open:
            self._is_open = True
            self.starts.append(self._index)

    def end_turn(self) -> None:
        if self._is_open:
            self.messages.append(assistant_message(self._parts, self._reasoning, self._calls))
            self._is_open, self._parts, self._reasoning, self._calls = False, [], [], []


def _content(item: Json, key: str) -> str | list[Json]:
    content: str | list[Json] = required(item, key, CONTENT)
    return content if isinstance(content, str) else content_of(each(_part, item, key))


def _part(part: Json) -> Json:
    kind = part.get("type")
    if kind in ("input_text", "output_text", "text"):
        return text_part(required(part, "text", str))
    if kind == "refusal":
        return text_part(required(part, "refusal", str))
    if kind == "input_image":
        return image_part(required(part, "image_url", str))
    raise fault("type", f"{kind!r:.60} is not supported; send text, or an image as a data URL")


def _tool(tool: Json) -> Json:
    require_function(tool)
    return function_tool(tool, optional(tool, "parameters", (dict, str)))
