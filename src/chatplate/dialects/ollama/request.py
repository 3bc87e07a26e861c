"""What Ollama makes of a request before any template runs."""

import json
from typing import Any

from chatplate.conversation import Message
from chatplate.dialects.go.printing import show, to_json
from chatplate.dialects.go.values import KIND, NIL_SLICE, Map, Slice, SliceOf, Struct, decoded, struct_of
from chatplate.dialects.typed import calls_of, member, text_of
from chatplate.errors import TemplateError

_TYPESCRIPT = {name: name for name in ("string", "number", "boolean", "null")}
_TYPESCRIPT |= {"integer": "number", "array": "any[]", "object": "Record<string, any>"}


class _Tools(Slice):
    nil = False

    def string(self) -> str:
        return to_json(self)

    def marshalled(self) -> Any:
        return None if self.nil else list(self)


class _PropertyType(Slice):
    def string(self) -> str:
        return show(self.marshalled()) if self else ""

    def marshalled(self) -> Any:
        return self[0] if len(self) == 1 else super().marshalled()


def typescript_type(value: Any) -> str:
    if struct_of(value) is not PROPERTY:
        return "any"
    if value["AnyOf"]:
        return " | ".join(map(typescript_type, value["AnyOf"]))
    return " | ".join(_TYPESCRIPT.get(name, "any") for name in value["Type"]) or "any"


_ANYTHING, _STRINGS = SliceOf(None), SliceOf(str)
PROPERTY = Struct(
    "api.ToolProperty",
    {"AnyOf": _ANYTHING, "Type": _STRINGS, "Items": None, "Description": str, "Enum": _ANYTHING}
    | {"Properties": None, "Required": _STRINGS},
    {"AnyOf": "anyOf?", "Type": "type?", "Items": "items?", "Description": "description?", "Enum": "enum?"}
    | {"Properties": "properties?", "Required": "required?"},
    {"ToTypeScriptType": typescript_type},
)
PARAMETERS = Struct(
    "template.templateToolFunctionParameters",
    {"Type": str, "Defs": None, "Items": None, "Required": _STRINGS, "Properties": None},
    {
        "Type": "type",
        "Defs": "$defs?",
        "Items": "items?",
        "Required": "required?",
        "Properties": "properties",
    },
)
FUNCTION = Struct(
    "template.templateToolFunction",
    {"Name": str, "Description": str, "Parameters": PARAMETERS},
    {"Name": "name", "Description": "description", "Parameters": "parameters"},
)
TOOL = Struct(
    "template.templateTool",
    {"Type": str, "Items": None, "Function": FUNCTION},
    {"Type": "type", "Items": "items?", "Function": "function"},
)
CALLED = Struct("template.templateToolCallFunction", {"Index": int, "Name": str, "Arguments": None})
CALL = Struct("template.templateToolCall", {"ID": str, "Function": CALLED})
MESSAGE = Struct(
    "*template.templateMessage",
    {
        "Role": str,
        "Content": str,
        "Thinking": str,
        "Images": _ANYTHING,
        "ToolCalls": SliceOf(CALL),
        "ToolName": str,
        "ToolCallID": str,
    },
)
_BLANK = MESSAGE("", "", "", NIL_SLICE, NIL_SLICE, "", "")
_NO_TOOLS, _NO_PROPERTIES = _Tools(), Map()
_NO_TOOLS.nil = _NO_PROPERTIES.nil = True


def go_messages(messages: list[Message]) -> tuple[str, list[dict[Any, Any]]]:
    """`.System` and `.Messages`. Of neighbours with one role, the later ones keep only their text."""
    system: list[str] = []
    merged: list[dict[Any, Any]] = []
    runs: dict[int, list[str]] = {}
    names: dict[str, str] = {}
    previous = None
    for message in messages:
        role, content = message.get("role"), message.get("content")
        role = (role if type(role) is str else member(message, "role", str, "")).lower()
        if type(content) is not str:
            content = text_of(message, "\n\n")
        if role == "system":
            system.append(content)
        if role == previous and role != "tool":
            runs.setdefault(len(merged) - 1, [merged[-1]["Content"]]).append(content)
            continue
        turn = _BLANK.copy()
        turn["Role"] = previous = role
        turn["Content"] = content
        if len(message) > 2 or "content" not in message:
            _add_details(turn, message, names)
        merged.append(turn)
    for place, texts in runs.items():
        merged[place]["Content"] = "\n\n".join(texts)
    return "\n\n".join(system), merged


def _add_details(turn: dict[Any, Any], message: Message, names: dict[str, str]) -> None:
    turn["Thinking"] = member(message, "thinking", str, "")
    turn["ToolCalls"] = [_call(call, function) for call, function in calls_of(message)] or NIL_SLICE
    names.update((call["ID"], call["Function"]["Name"]) for call in turn["ToolCalls"] if call["ID"])
    turn["ToolCallID"] = member(message, "tool_call_id", str, "")
    turn["ToolName"] = member(message, "tool_name", str, "")
    if turn["Role"] == "tool" and not turn["ToolName"]:
        turn["ToolName"] = member(message, "name", str, "") or names.get(turn["ToolCallID"], "")


def _call(call: dict[str, Any], function: dict[str, Any]) -> dict[Any, Any]:
    name, arguments = member(function, "name", str, ""), function.get("arguments")
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments or "{}")
        except ValueError, RecursionError:
            raise TemplateError(f"the arguments of the call to {name!r} are not valid JSON") from None
    arguments = Map(decoded(member({"arguments": arguments}, "arguments", dict, {})))
    return CALL(member(call, "id", str, ""), CALLED(member(function, "index", int, 0), name, arguments))


def go_tools(tools: list[dict[str, Any]] | None) -> list[Any]:
    """`.Tools`: the parts of each schema that Ollama's structs have a field for."""
    return _NO_TOOLS if tools is None else _Tools(map(_tool, tools))


def _tool(tool: dict[str, Any]) -> dict[Any, Any]:
    function = member(tool, "function", dict, None)
    if function is None:  # a bare function, as transformers allows
        tool, function = {"type": "function"}, tool
    schema = member(function, "parameters", dict, {})
    properties = _properties(schema)
    parameters = PARAMETERS(
        member(schema, "type", str, ""),
        decoded(schema.get("$defs")),
        decoded(schema.get("items")),
        _strings(schema, "required"),
        _NO_PROPERTIES if properties is None else properties,
    )
    described = FUNCTION(
        member(function, "name", str, ""), member(function, "description", str, ""), parameters
    )
    return TOOL(member(tool, "type", str, ""), decoded(tool.get("items")), described)


def _strings(schema: dict[str, Any], key: str) -> list[str]:
    items: list[str] = member(schema, key, list, NIL_SLICE)
    if any(type(item) is not str for item in items):
        raise TemplateError(f"Ollama needs a schema's {key!r} to hold only strings")
    return items


def _properties(schema: dict[str, Any]) -> Map | None:
    given = member(schema, "properties", dict, None)
    return None if given is None else Map({str(name): _property(item) for name, item in given.items()})


def _property(given: Any) -> dict[Any, Any]:
    schema = member({"property": given}, "property", dict, {})
    if nested := _properties(schema):
        nested.ordered = True
    kind = schema.get("type")
    return {
        KIND: PROPERTY,
        "AnyOf": list(map(_property, member(schema, "anyOf", list, ()))) or NIL_SLICE,
        "Type": _PropertyType([kind] if type(kind) is str else _strings(schema, "type")),
        "Items": decoded(schema.get("items")),
        "Description": member(schema, "description", str, ""),
        "Enum": decoded(member(schema, "enum", list, NIL_SLICE)),
        "Properties": nested,
        "Required": _strings(schema, "required"),
    }


def received_tools(tools: list[dict[str, Any]], ordered: bool = False) -> list[dict[str, Any]]:
    """The tools as plain data again, as `json .Tools` shows them. A renderer gets parameters `ordered`."""
    given = go_tools(tools)
    for properties in (tool["Function"]["Parameters"]["Properties"] for tool in given if ordered):
        if properties:
            properties.ordered = True
    received: list[dict[str, Any]] = json.loads(to_json(given))
    return received


def received_messages(messages: list[Message]) -> list[Message]:
    """The messages as plain data again: merged, with sorted arguments, and without what Ollama drops."""
    return [_received(turn) for turn in go_messages(messages)[1]]


def _received(turn: dict[Any, Any]) -> Message:
    calls = [{"id": call["ID"]} if call["ID"] else {} for call in turn["ToolCalls"]]
    for plain, call in zip(calls, turn["ToolCalls"], strict=True):
        arguments = json.loads(to_json(call["Function"]["Arguments"]))
        plain.update(type="function", function={"name": call["Function"]["Name"], "arguments": arguments})
    details = dict.fromkeys(("thinking", "reasoning_content"), turn["Thinking"])
    details |= {"tool_calls": calls, "name": turn["ToolName"], "tool_call_id": turn["ToolCallID"]}
    return {"role": turn["Role"], "content": turn["Content"]} | {k: v for k, v in details.items() if v}
