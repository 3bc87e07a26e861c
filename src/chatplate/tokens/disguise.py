"""Copies of a chat in which the caller's text is changed but keeps its length and its shape."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from chatplate.conversation import Conversation, Message

Style = Callable[[str], str]
# Given a string, the key that it is under (None for a key itself) and its message's role.
Rewrite = Callable[[str, str | None, str | None], str]

_PLAIN = {chr(code): "x" for code in range(33, 127)} | {"x": "q", "X": "q"}
# Each of these becomes one that JSON escapes to the same length.
_ESCAPED = {'"': "\\", "\\": '"', "<": ">", ">": "&", "&": ">"}
_WIDE = re.compile(r"[^\0-\xa0\s]")


def _table(changes: dict[str, str]) -> bytes:
    return bytes.maketrans("".join(changes).encode(), "".join(changes.values()).encode())


_EVERYTHING = _table(_PLAIN | _ESCAPED | {" ": "x"})
_BUT_QUOTES = _table(_PLAIN | {char: char for char in "\"'\\&>"} | {"<": ">"})


def thoroughly(text: str) -> str:
    """All but line ends, and the space at either end, which the template may trim."""
    core = text.strip()
    return text.replace(core, _translate(core, _EVERYTHING), 1) if core else text


def gently(text: str) -> str:
    """For a template that handles spaces or quotes in a way of its own."""
    return _translate(text, _BUT_QUOTES)


def neighbour(char: str) -> str:
    """Another character that sorts beside this one."""
    return (
        chr(ord(char) + (-1 if char in "9Zz" else 1))
        if char.isascii() and char.isalnum()
        else thoroughly(char)
    )


def _translate(text: str, table: bytes) -> str:
    text = text.encode(errors="surrogatepass").translate(table).decode(errors="surrogatepass")
    return text if text.isascii() else _WIDE.sub(_other_wide, text)


def _other_wide(match: re.Match[str]) -> str:
    first, second = "一丁" if match[0] <= "\uffff" else "𠀀𠀁"
    return second if match[0] == first else first


def rewritten(chat: Conversation, rewrite: Rewrite) -> Conversation:
    return replace(
        chat,
        messages=[_message(message, rewrite) for message in chat.messages],
        tools=_value(chat.tools, "", None, rewrite),
        documents=_value(chat.documents, "", None, rewrite),
        variables=chat.variables and {k: _value(v, k, None, rewrite) for k, v in chat.variables.items()},
    )


def _message(message: Message, rewrite: Rewrite) -> Any:
    role = message.get("role")
    return _value(message, "", role if type(role) is str else "", rewrite)


def _value(value: Any, key: str, role: str | None, rewrite: Rewrite) -> Any:
    if type(value) is str:
        return rewrite(value, key, role)
    if type(value) is list or type(value) is tuple:
        return type(value)(_value(item, "text" if key == "content" else key, role, rewrite) for item in value)
    if type(value) is not dict:
        return value
    # Whatever its name, all that is inside a call's arguments is an argument.
    return {
        rewrite(name, None, role) if type(name) is str else name: _value(
            item, key if key == "arguments" else name, role, rewrite
        )
        for name, item in value.items()
    }
