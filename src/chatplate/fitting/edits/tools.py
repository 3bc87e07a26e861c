"""Edits to the list of tools."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from chatplate.conversation import Conversation
from chatplate.conversation.content import function_of, is_blank, with_function
from chatplate.errors import MessageError
from chatplate.fitting.edits.calls import parsed_arguments
from chatplate.fitting.edits.contents import without
from chatplate.fitting.edits.turns import empty_system_first

type Tool = dict[str, Any]
_SCALARS = ("string", "integer", "number", "boolean")
_DESCRIBED = {"type": "object", "description": "See the JSON Schema above."}
UNIONS = ("anyOf", "oneOf", "allOf")
_MAX_INLINED = 256  # references, for each tool: a few that name each other twice would fill the memory


def schema_of(function: Tool) -> Any:
    return function.get("parameters") or function.get("input_schema") or {}


def parts_of(schema: Any) -> dict[str, Any]:
    """Each parameter's schema. Under "", what is said of all: pydantic gives a recursive model as a $ref."""
    if type(schema) is not dict:
        return {}
    fields = schema.get("properties")
    whole = {key: schema[key] for key in ("$ref", *UNIONS) if key in schema}
    return {**(fields if type(fields) is dict else {}), **({"": whole} if whole else {})}


def no_empty_lists(chat: Conversation) -> Conversation:
    return replace(chat, tools=chat.tools or None, documents=chat.documents or None)


def each_tool(edit: Callable[[Tool], Tool], chat: Conversation) -> Conversation:
    return replace(chat, tools=list(map(edit, chat.tools))) if chat.tools else chat


def wrapped(tool: Tool) -> Tool:
    if function_of(tool) is not tool:
        return {"type": "function", **tool}
    if tool.get("type", "function") != "function":
        return tool
    return {"type": "function", "function": {key: value for key, value in tool.items() if key != "type"}}


def parsed_schema(tool: Tool) -> Tool:
    """Data sets in Parquet keep a schema as text, since Arrow would give each tool the others' parameters."""
    function = function_of(tool)
    if type(text := function.get("parameters")) is not str:
        return tool
    schema = {} if is_blank(text) else parsed_arguments(text)
    if schema is None:
        raise MessageError(f"the parameters of the tool {function.get('name')!r:.60} are not a JSON object")
    return with_function(tool, parameters=schema)


def completed(tool: Tool) -> Tool:
    """With the optional fields that templates take for granted."""
    function = function_of(tool)
    schema = schema_of(function)
    if type(schema) is not dict or type(schema.get("properties", {})) is not dict:
        return tool
    properties = {name: _described(field) for name, field in schema.get("properties", {}).items()}
    schema = {**schema, "type": schema.get("type", "object"), "properties": properties}
    schema.setdefault("required", [])
    return with_function(tool, description=function.get("description") or "", parameters=schema)


def _described(field: Any) -> Any:
    return {**field, "description": field.get("description") or ""} if type(field) is dict else field


def plain_schema(tool: Tool) -> Tool:
    """Without references, and with pydantic's and zod's spellings of an optional value as `nullable`."""
    root = schema_of(function_of(tool))
    if type(root) is not dict or not root:
        return tool
    budget = iter(range(_MAX_INLINED))

    def plain(node: Any, inside: tuple[str, ...]) -> Any:
        if type(node) is not dict:
            return node
        reference = node.get("$ref")
        if (
            type(reference) is str
            and reference not in inside
            and len(inside) < 8
            and next(budget, None) is not None
        ):
            target: Any = root
            for key in reference.split("/")[1:]:
                target = target.get(key) if type(target) is dict else None
            if type(target) is dict:
                return plain({**target, **without(node, "$ref")}, (*inside, reference))
        for key in UNIONS:
            if type(options := node.get(key)) is list:
                solid = [option for option in options if option != {"type": "null"}]
                if len(solid) == 1 and type(solid[0]) is dict:
                    nullable = {"nullable": True} if len(options) > 1 else {}
                    return plain({**solid[0], **without(node, key), **nullable}, inside)
                node = {**node, key: [plain(option, inside) for option in options]}
        if type(kinds := node.get("type")) is list and len(solid := [k for k in kinds if k != "null"]) == 1:
            node = {**node, "type": solid[0], **({"nullable": True} if len(kinds) > 1 else {})}
        if type(fields := node.get("properties")) is dict:
            node = {**node, "properties": {name: plain(field, inside) for name, field in fields.items()}}
        return {**node, "items": plain(node["items"], inside)} if "items" in node else node

    schema = plain(root, ("#",))
    inlined = without(without(schema, "$defs"), "definitions")
    return with_function(tool, parameters=schema if '"$ref"' in json.dumps(inlined) else inlined)


def with_schema_notes(lost: dict[int, list[str]], chat: Conversation) -> Conversation:
    """Says in a tool's description what the template leaves out of these parameters' schemas."""
    tools = list(chat.tools or ())
    for number, names in lost.items():
        function = function_of(tools[number])
        notes = [function.get("description") or ""]
        parts = parts_of(schema := schema_of(function))
        for name in names:
            text = json.dumps(parts[name], ensure_ascii=False)
            notes.append(f"JSON Schema of {name or 'the arguments'}: {text}")
        if '"$ref"' in "".join(notes[1:]):
            shared = {key: schema.get(key) for key in ("$defs", "definitions")}
            notes += [
                f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in shared.items() if value
            ]
        tools[number] = with_function(tools[number], description=" ".join(map(str, filter(None, notes))))
    return replace(chat, tools=tools)


def schemas_as_notes(chat: Conversation) -> Conversation:
    """For a template that fails on any schema but the simplest: the others are only described."""
    odd = {}
    for number, tool in enumerate(chat.tools or ()):
        schema = function_of(tool).get("parameters")
        if type(schema) is dict and type(fields := schema.get("properties")) is dict:
            odd[number] = [name for name, field in fields.items() if not _is_simple(field)]
    if not any(odd.values()):
        return chat
    tools = with_schema_notes({number: names for number, names in odd.items() if names}, chat).tools or []
    for number, names in odd.items():
        schema = function_of(tools[number])["parameters"]
        fields = {**schema["properties"], **dict.fromkeys(names, _DESCRIBED)}
        tools[number] = with_function(tools[number], parameters={**schema, "properties": fields})
    return replace(chat, tools=tools)


def _is_simple(field: Any) -> bool:
    return field == _DESCRIBED or (type(field) is dict and field.get("type") in _SCALARS)


def in_system_message(chat: Conversation) -> Conversation:
    if not chat.tools:
        return chat
    first, *rest = empty_system_first(chat.messages)
    return chat.with_messages([{**first, "tools": _as_json(chat.tools)}, *rest])


def with_system_message(chat: Conversation) -> Conversation:
    return replace(chat, messages=empty_system_first(chat.messages)) if chat.tools else chat


def as_variable(name: str, as_json: bool, chat: Conversation) -> Conversation:
    if not chat.tools or name in (chat.variables or ()):
        return chat
    tools = _as_json(chat.tools) if as_json else chat.tools
    return replace(chat, variables={**(chat.variables or {}), name: tools})


def _as_json(tools: list[Tool]) -> str:
    return json.dumps([function_of(tool) for tool in tools], ensure_ascii=False)
