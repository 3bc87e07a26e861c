"""Refuses messages that no template could make sense of."""

from typing import Any

from chatplate.conversation import Message
from chatplate.conversation.content import function_of, has_parts, is_media, part_type, words, words_key
from chatplate.errors import MessageError


def validate(message: Message, index: int) -> None:
    if cause := _role_fault(message) or _content_fault(message) or _calls_fault(message):
        raise MessageError(cause, index)


def _role_fault(message: Message) -> str | None:
    role = message.get("role")
    if role is None:
        return "it has no role"
    if type(role) is not str or not role.strip():
        return f"the role must be a name such as 'user', not {role!r:.40}"
    for key in ("name", "tool_call_id", "refusal"):
        if not isinstance(message.get(key), str | int | None):
            return f"{key} must be a string, not {type(message[key]).__name__}"
    return None


def _content_fault(message: Message) -> str | None:
    content, role = message.get("content"), message["role"]
    if content is None and role in ("system", "developer", "user") and message.keys() <= {"role", "name"}:
        return f"a {role} message needs content"
    if isinstance(content, int | float) and role not in ("tool", "function"):
        return f"content must be a string or a list of parts, not {type(content).__name__}"
    for place, part in enumerate(message["content"] if has_parts(message) else ()):
        if part_type(part) is None:
            return f"content[{place}] must be an object with a type, not {part!r:.40}"
        if not is_media(part) and type(words(part)) is not str:
            return f"content[{place}] needs a string under {words_key(part)!r}"
    return None


def _calls_fault(message: Message) -> str | None:
    calls = message.get("tool_calls", ())
    if not isinstance(calls, list | tuple):
        return f"tool_calls must be a list, not {type(calls).__name__}"
    for place, call in enumerate(calls):
        if cause := _call_fault(call):
            return f"tool_calls[{place}] {cause}"
    if "function_call" in message and (cause := _call_fault(message["function_call"])):
        return f"function_call {cause}"
    return None


def _call_fault(call: Any) -> str | None:
    if type(call) is not dict:
        return f"must be an object, not {type(call).__name__}"
    name = function_of(call).get("name")
    if type(name) is not str or not name:
        return "needs the name of a function"
    if not isinstance(call.get("id"), str | int | None):
        return f"needs a string as its id, not {type(call['id']).__name__}"
    return None
