"""Typed reads of a body's fields, and the fields that mean the same in every protocol."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from chatplate.conversation.content import function_of
from chatplate.conversation.request import AUTO, Intent, Request, ToolChoice
from chatplate.errors import MessageError

type Body = Mapping[str, Any]
type Json = dict[str, Any]
type Kinds = type | tuple[type, ...]

CONTENT = (str, list)
_NAMES = {
    str: "a string",
    list: "a list",
    dict: "an object",
    bool: "a boolean",
    int: "an integer",
    float: "a number",
    type(None): "null",
}


def fault(field: str, cause: str) -> MessageError:
    """`field` is a key of the object being read. `each` and `within` put that object's place before it."""
    return MessageError(cause, field=field)


def _mistyped(key: str, value: Any, kinds: Kinds) -> MessageError:
    wanted = " or ".join(_NAMES[kind] for kind in (kinds if isinstance(kinds, tuple) else (kinds,)))
    return fault(key, f"must be {wanted}, not {_NAMES.get(type(value), type(value).__name__)}")


def optional(body: Body, key: str, kinds: Kinds) -> Any:
    value = body.get(key)
    if value is None or isinstance(value, kinds):
        return value
    raise _mistyped(key, value, kinds)


def required(body: Body, key: str, kinds: Kinds) -> Any:
    value = body.get(key)
    if isinstance(value, kinds):
        return value
    raise _mistyped(key, value, kinds) if key in body else fault(key, "is required")


def each[Read](read: Callable[[Json], Read], body: Body, key: str) -> list[Read]:
    """Reads each object in the list under `key`, if there is one."""
    done: list[Read] = []
    items = optional(body, key, list) or ()
    try:
        for item in items:
            if not isinstance(item, dict):
                raise _mistyped("", item, dict)
            done.append(read(item))
    except MessageError as error:
        error.field = f"{key}[{len(done)}].{error.field}".removesuffix(".")
        raise
    return done


def within[Read](read: Callable[[Json], Read], body: Body, key: str) -> Read | None:
    """Reads the object under `key`, if there is one."""
    if (inner := optional(body, key, dict)) is None:
        return None
    try:
        return read(inner)
    except MessageError as error:
        error.field = f"{key}.{error.field}".removesuffix(".")
        raise


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def content_of(parts: list[Json]) -> Any:
    """A lone text is a string, as chat clients send it."""
    return parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else parts or ""


def assistant_message(parts: list[Json], reasoning: list[str], calls: list[Json]) -> Json:
    message: Json = {"role": "assistant"}
    if parts or not calls:
        message["content"] = content_of(parts)
    if reasoning and (thought := "\n\n".join(filter(None, reasoning))):
        message["reasoning_content"] = thought
    if calls:
        message["tool_calls"] = calls
    return message


def tool_call(id: str, name: str, arguments: Any) -> Json:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def function_tool(tool: Body, parameters: Json | str | None) -> Json:
    """In chat's form and usual order, since templates print the whole object."""
    function = {"name": required(tool, "name", str)}
    if (description := optional(tool, "description", str)) is not None:
        function["description"] = description
    if parameters is not None:
        function["parameters"] = parameters
    if optional(tool, "strict", bool):
        function["strict"] = True
    return {"type": "function", "function": function}


def require_function(tool: Json) -> None:
    if (kind := tool.get("type", "function")) != "function":
        raise fault("type", f"{kind!r:.60} is not supported; only function tools are")


def effort_of(config: Json) -> Any:
    return optional(config, "effort", str)


def openai_tool_choice(body: Body, key: str = "tool_choice") -> ToolChoice:
    mode: Any = optional(body, key, (str, dict)) or "auto"
    if mode in ("auto", "none", "required"):
        choice = AUTO if mode == "auto" else ToolChoice(mode)
    elif isinstance(mode, str):
        raise fault(key, 'must be "auto", "none", "required", a function by name, or allowed_tools')
    else:
        choice = within(_chosen_tools, body, key) or AUTO
    return choice._replace(parallel=False) if optional(body, "parallel_tool_calls", bool) is False else choice


def _chosen_tools(choice: Json) -> ToolChoice:
    """Chat nests the details under the type's name, and Responses has them beside it."""
    if choice.get("type") == "allowed_tools":
        return within(_allowed_tools, choice, "allowed_tools") or _allowed_tools(choice)
    return ToolChoice("required", (_function_name(choice),), parallel=False)


def _allowed_tools(allowed: Json) -> ToolChoice:
    mode: Any = allowed.get("mode") or "auto"
    if mode not in ("auto", "required"):
        raise fault("mode", 'must be "auto" or "required"')
    if not (names := each(_function_name, allowed, "tools")):
        raise fault("tools", 'is empty: to allow no tool, choose "none"')
    return ToolChoice(mode, tuple(names))


def _function_name(item: Json) -> Any:
    require_function(item)
    return within(lambda function: required(function, "name", str), item, "function") or required(
        item, "name", str
    )


def schema_of(form: Json) -> Any:
    """What a response format holds the answer to. Chat nests the schema, and the others do not."""
    if not form or (kind := form.get("type")) == "text":
        return None
    if kind == "json_object":  # llama-server takes a schema here too
        return optional(form, "schema", dict) or {"type": "object"}
    if kind != "json_schema":
        raise fault("type", 'must be "text", "json_object" or "json_schema"')
    nested = within(lambda inner: required(inner, "schema", dict), form, kind)
    return required(form, "schema", dict) if nested is None else nested


def format_of(config: Json) -> Any:
    return within(schema_of, config, "format")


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
        given = within(
            lambda given: optional(given, "enable_thinking", (bool, int)), body, "chat_template_kwargs"
        )
        thinking = thinking if given is None else bool(given)
        variables = {name: value for name, value in variables.items() if name != "enable_thinking"}
    prompted = optional(body, "add_generation_prompt", bool)
    continued = optional(body, "continue_final_message", (bool, str))
    if intent == "reply":
        if continued is None:
            continued = prompted is None and is_prefill(messages)
            match messages[-1] if continued else None:
                # As in the other protocols. One of Llama 4's templates trims a part, but not a string.
                case {"content": [{"type": "text", "text": str(text)}]}:
                    messages = [*messages[:-1], {**messages[-1], "content": text}]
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
            if function["strict"]:
                if not isinstance(name := function.get("name"), str):
                    raise fault(f"tools[{index}]", "a strict tool needs a name")
                names.append(name)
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
