"""Edits to the list of tools."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from chatplate.conversation import Conversation
from chatplate.conversation.content import function_of, with_function
from chatplate.fitting.edits.turns import empty_system_first

Tool = dict[str, Any]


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


def completed(tool: Tool) -> Tool:
    """With the optional fields that templates take for granted."""
    function = function_of(tool)
    schema = function.get("parameters") or function.get("input_schema") or {}
    if type(schema) is not dict or type(schema.get("properties", {})) is not dict:
        return tool
    properties = {name: _described(field) for name, field in schema.get("properties", {}).items()}
    schema = {**schema, "type": schema.get("type", "object"), "properties": properties}
    schema.setdefault("required", [])
    return with_function(tool, description=function.get("description") or "", parameters=schema)


def _described(field: Any) -> Any:
    return {**field, "description": field.get("description") or ""} if type(field) is dict else field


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
