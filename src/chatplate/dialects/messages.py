"""Reads a request as engines do whose requests are typed: a value of the wrong type is refused."""

from collections.abc import Mapping
from typing import Any

from chatplate.errors import TemplateError
from chatplate.rendering import Message

_JSON_NAMES = {str: "a string", int: "an integer", list: "a list", dict: "an object", bool: "true or false"}


def member(owner: Mapping[str, Any], key: str, kind: type, default: Any) -> Any:
    value = owner.get(key)
    if type(value) is kind:
        return value
    if value is None:
        return default
    if kind is list and type(value) is tuple:
        return list(value)
    raise TemplateError(f"{key!r} must be {_JSON_NAMES[kind]}, not {value!r:.60}")


def text_of(message: Message, separator: str = "") -> str:
    """The content as one string. Media are refused rather than dropped."""
    parts = message.get("content")
    if not isinstance(parts, list | tuple):
        return str(member(message, "content", str, ""))
    for part in parts:
        if not (isinstance(part, dict) and isinstance(part.get("text"), str)):
            raise TemplateError(f"this template can only take text, not the part {part!r:.60}")
    return separator.join(part["text"] for part in parts)


def calls_of(message: Message) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Each tool call, with its function."""
    calls = [
        member({"tool call": call}, "tool call", dict, {}) for call in member(message, "tool_calls", list, ())
    ]
    return [(call, member(call, "function", dict, call)) for call in calls]
