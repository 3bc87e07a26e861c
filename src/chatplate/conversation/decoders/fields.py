"""Typed reads of a body's fields, and the fields that mean the same in every protocol."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from chatplate.conversation.content import function_of
from chatplate.conversation.request import AUTO, Intent, Request, ToolChoice
from chatplate.errors import MessageError

Body = Mapping[str, Any]

_NAMES = {
    str: "a string",
    list: "a list",
    dict: "an object",
    bool: "a boolean",
    int: "a number",
    float: "a number",
}


def fault(place: str, cause: str) -> MessageError:
    return MessageError(cause, field=place)


def _mistyped(place: str, value: Any, *kinds: type) -> MessageError:
    wanted = " or ".join(_NAMES[kind] for kind in kinds)
    found = "null" if value is None else _NAMES.get(type(value), type(value).__name__)
    return fault(place, f"must be {wanted}, not {found}")


def optional(body: Body, key: str, *kinds: type, at: str = "") -> Any:
    """The field's value, or None. `at` is the place of `body` in the request."""
    value = body.get(key)
    if value is not None and not isinstance(value, kinds):
        raise _mistyped(f"{at}.{key}" if at else key, value, *kinds)
    return value


def required(body: Body, key: str, *kinds: type, at: str = "") -> Any:
    value = body.get(key)
    if not isinstance(value, kinds):
        place = f"{at}.{key}" if at else key
        raise _mistyped(place, value, *kinds) if key in body else fault(place, "is required")
    return value


def objects(items: list[Any] | None, at: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each item of a list of objects, after its place."""
    for index, item in enumerate(items or ()):
        if not isinstance(item, dict):
            raise _mistyped(f"{at}[{index}]", item, dict)
        yield f"{at}[{index}]", item


def text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def image_part(url: str) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": url}}


def content_of(parts: list[dict[str, Any]]) -> Any:
    """A lone text is a string, as chat clients send it."""
    if not parts:
        return ""
    return parts[0]["text"] if len(parts) == 1 and parts[0]["type"] == "text" else parts


def assistant_message(parts: list[Any], reasoning: list[str], calls: list[Any]) -> dict[str, Any]:
    message = {"role": "assistant", "content": content_of(parts) if parts or not calls else None}
    if thought := "\n\n".join(filter(None, reasoning)):
        message["reasoning_content"] = thought
    if calls:
        message["tool_calls"] = calls
    return message


def tool_call(id: str, name: str, arguments: Any) -> dict[str, Any]:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def function_tool(tool: Body, schema_key: str, at: str) -> dict[str, Any]:
    """In chat's form and usual order, since templates print the whole object."""
    function = {"name": required(tool, "name", str, at=at)}
    if (description := optional(tool, "description", str, at=at)) is not None:
        function["description"] = description
    if (parameters := optional(tool, schema_key, dict, at=at)) is not None:
        function["parameters"] = parameters
    if optional(tool, "strict", bool, at=at):
        function["strict"] = True
    return {"type": "function", "function": function}


def openai_tool_choice(body: Body, key: str = "tool_choice") -> ToolChoice:
    """Chat nests the details under the choice's type, and Responses has them beside it."""
    choice: Any = optional(body, key, str, dict) or "auto"
    parallel = optional(body, "parallel_tool_calls", bool) is not False
    if choice in ("auto", "none", "required"):
        return AUTO if choice == "auto" and parallel else ToolChoice(choice, None, parallel)
    kind = None if isinstance(choice, str) else choice.get("type", "function")
    if kind == "function":
        return ToolChoice("required", (_function_name(choice, key),), parallel=False)
    if kind != "allowed_tools":
        raise fault(key, 'must be "auto", "none", "required", a function by name, or allowed_tools')
    allowed = optional(choice, kind, dict, at=key)
    allowed, at = (choice, key) if allowed is None else (allowed, f"{key}.{kind}")
    if (mode := allowed.get("mode") or "auto") not in ("auto", "required"):
        raise fault(f"{at}.mode", 'must be "auto" or "required"')
    tools = objects(required(allowed, "tools", list, at=at), f"{at}.tools")
    if not (names := tuple(_function_name(tool, place) for place, tool in tools)):
        raise fault(f"{at}.tools", 'is empty: to allow no tool, choose "none"')
    return ToolChoice(mode, names, parallel)


def _function_name(item: dict[str, Any], at: str) -> str:
    function = function_of(item)
    name: str = required(function, "name", str, at=at if function is item else f"{at}.function")
    return name


def response_schema(form: Body | None, at: str) -> dict[str, Any] | None:
    """Chat nests the schema under `json_schema`; the others have it beside the type."""
    if not form or (kind := form.get("type")) == "text":
        return None
    if kind == "json_object":  # llama-server takes a schema here too
        return optional(form, "schema", dict, at=at) or {"type": "object"}
    if kind != "json_schema":
        raise fault(f"{at}.type", 'must be "text", "json_object" or "json_schema"')
    if (inner := optional(form, kind, dict, at=at)) is not None:
        form, at = inner, f"{at}.{kind}"
    schema: dict[str, Any] = required(form, "schema", dict, at=at)
    return schema


def request_of(
    body: Body,
    intent: Intent,
    messages: list[Any],
    tools: list[Any] | None,
    tool_choice: ToolChoice,
    effort: str | None,
    schema: dict[str, Any] | None,
    places: Sequence[str] = (),
) -> Request:
    """Adds the fields that vLLM and llama-server brought to chat, which every protocol takes here."""
    if tool_choice is not AUTO:
        _check_choice(tool_choice, tools)
    if tools:
        tools, strict = _without_strict(tools)
        tool_choice = tool_choice._replace(strict=strict) if strict else tool_choice
    variables = optional(body, "chat_template_kwargs", dict)
    thinking = _thinking(body) if "thinking" in body else None
    if thinking is False and effort is None:  # as OpenAI's protocols say it
        thinking, effort = None, "none"
    if variables and "enable_thinking" in variables:
        given = optional(variables, "enable_thinking", bool, int, at="chat_template_kwargs")
        thinking = thinking if given is None else bool(given)
        variables = {name: value for name, value in variables.items() if name != "enable_thinking"}
    prompted = optional(body, "add_generation_prompt", bool)
    continued = optional(body, "continue_final_message", bool, str)
    if intent == "reply":
        if continued is None:
            continued = prompted is None and is_prefill(messages)
        prompted = not continued if prompted is None else prompted
    return Request(
        messages,
        tools or None,
        optional(body, "documents", list) or None,
        variables or None,
        prompted,
        continued or False,
        intent=intent,
        tool_choice=tool_choice,
        thinking=thinking,
        reasoning_effort=effort,
        response_schema=schema,
        places=places,
    )


def _without_strict(tools: list[Any]) -> tuple[list[Any], frozenset[str]]:
    """`strict` is an order to the server, not text for the model. Also gives the strict tools' names."""
    plain, names = [], []
    for index, tool in enumerate(tools):
        if type(tool) is dict and "strict" in (function := function_of(tool)):
            at = f"tools[{index}]" if function is tool else f"tools[{index}].function"
            if optional(function, "strict", bool, at=at):
                names.append(required(function, "name", str, at=at))
            rest = {key: value for key, value in function.items() if key != "strict"}
            tool = rest if function is tool else {**tool, "function": rest}
        plain.append(tool)
    return plain, frozenset(names)


def is_prefill(messages: list[Any]) -> bool:
    """Whether the last message is the start of the reply that is asked for."""
    last = messages[-1] if messages and type(messages[-1]) is dict else {}
    has_call = last.get("tool_calls") or last.get("function_call")
    return last.get("role") == "assistant" and bool(last.get("content")) and not has_call


def _thinking(body: Body) -> bool | None:
    """Anthropic's switch, which DeepSeek and GLM clients send in chat too."""
    thinking = body["thinking"]
    if not isinstance(thinking, dict):  # in a data set, a column of this name is text
        return thinking if isinstance(thinking, bool) else None
    kind = thinking.get("type")
    if kind not in ("enabled", "adaptive", "between_tools", "disabled"):
        raise fault("thinking.type", 'must be "enabled", "adaptive", "between_tools" or "disabled"')
    return bool(kind != "disabled")


def _check_choice(choice: ToolChoice, tools: list[Any] | None) -> None:
    if choice.mode == "required" and not tools:
        raise fault("tool_choice", "asks for a call, but the request has no tools")
    if choice.names:
        names = [
            function_of(tool).get("name") if isinstance(tool, dict) else getattr(tool, "__name__", None)
            for tool in tools or ()
        ]
        if unknown := set(choice.names).difference(name for name in names if isinstance(name, str)):
            raise fault("tool_choice", f"names {min(unknown)!r:.100}, which is not among the tools")
