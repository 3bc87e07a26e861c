"""Reads requests and configs as engines do whose data is typed: a value of the wrong type is refused."""

from collections.abc import Mapping
from typing import Any

from chatplate.conversation import Message
from chatplate.errors import SourceError, TemplateError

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


def setting(config: Mapping[str, Any], key: str, kind: type, default: Any, place: str) -> Any:
    """`member`, for a config file."""
    try:
        return member(config, key, kind, default)
    except TemplateError as error:
        raise SourceError(f"{place}: {error.cause}") from None


def strings(config: Mapping[str, Any], key: str, place: str) -> tuple[str, ...]:
    """A config's list of stop strings, which may be a single one."""
    given = config.get(key)
    items = [given] if type(given) is str else setting(config, key, list, [], place)
    for item in items:
        if type(item) is not str:
            raise SourceError(f"{place}: {key!r} must hold strings, not {item!r:.60}: put it in quotes")
    return tuple(filter(None, items))


def calls_of(message: Message) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Each tool call, with its function."""
    calls = [
        member({"tool call": call}, "tool call", dict, {}) for call in member(message, "tool_calls", list, ())
    ]
    return [(call, member(call, "function", dict, call)) for call in calls]
