"""Remembers plans by the shape of a chat, so that fitting an ordinary one costs a single pass over it."""

import marshal
from typing import Any

from chatplate.conversation import Message, is_plain, plain_message
from chatplate.conversation.content import is_blank
from chatplate.conversation.validation import validate
from chatplate.fitting.cuts import Cuts
from chatplate.fitting.marking import Marker

# A tree with an edge for each message's shape, so a growing chat adds only its new turns. A message that is
# just a role and some words has its role as its shape. Keys of other kinds lead to plans.
Node = dict[Any, Any]

_CAPACITY = 16_000_000  # bytes, roughly
ENTRY_SIZE = 300
_CONTEXTS = object()


def fingerprint(value: Any) -> bytes | None:
    """Equal only for values of exactly the same built-in types, contents and order."""
    try:
        return marshal.dumps(value)
    except ValueError:
        return None


def stable_fingerprint(plain: Any) -> bytes:
    """Slower than `fingerprint`, but it does not vary with what else refers to the value's parts."""
    return marshal.dumps(plain, 2)


class Memo:
    """It needs no lock: an entry that is lost in a race is only worked out again."""

    def __init__(self, cuts: Cuts) -> None:
        self.cuts = cuts
        self._sign = cuts.sign if cuts.tags else None
        self.root: Node = {}
        self.settings: dict[bytes | None, object] = {}
        self._size = 0

    def store(self, node: Node, key: Any, value: Any, size: int = ENTRY_SIZE) -> Any:
        self._size += size
        if self._size > _CAPACITY:
            self.root.clear()
            self.settings.clear()
            self._size = 0
        node[key] = value
        return value

    def context(self, messages: list[Any], opens: bool | None) -> dict[str, Any] | None:
        """The template's context, if these are just roles and words, in an order known to render whole."""
        node, sign = self.root, self._sign
        try:
            for message in messages:
                if type(message) is not dict or len(message) != 2:
                    return None
                role, text = message["role"], message["content"]
                if type(role) is not str or type(text) is not str or not text:
                    return None
                if sign is not None and sign in text and self.cuts.find(text):
                    return None
                node = node[role]
            context: dict[str, Any] = node[_CONTEXTS][opens].copy()
        except (KeyError, TypeError):
            return None
        context["messages"] = messages
        return context

    def store_context(self, node: Node, opens: bool | None, context: dict[str, Any]) -> None:
        self.store(node.setdefault(_CONTEXTS, {}), opens, {**context, "messages": None})

    def walk(self, messages: list[Any]) -> tuple[list[Message], Node]:
        """The messages as valid, plain data, and the node for their shape."""
        node, sign, find = self.root, self.cuts.sign, self.cuts.find
        ids: dict[str, int] = {}
        turns: list[Message] = []
        for message in messages:
            shape: Any = None
            if type(message) is dict and type(role := message.get("role")) is str:
                text = message.get("content")
                if text is None:
                    if "tool_calls" in message:
                        message = message.copy()
                        message.pop("content", None)
                        shape = _shape_of_calls(message, role, text, ids)
                elif type(text) is str and not (sign in text and find(text)):
                    if "tool_calls" in message:
                        shape = _shape_of_calls(message, role, text, ids)
                    elif text:
                        shape = role if len(message) == 2 else _shape_of_result(message, role, ids)
            child = node.get(shape)
            if child is None:
                message, child = self._step(node, shape, message, len(turns), ids)
            turns.append(message)
            node = child
        return turns, node

    def _step(
        self, node: Node, shape: Any, given: Any, index: int, ids: dict[str, int]
    ) -> tuple[Message, Node]:
        """The way for any message: its shape is its twin."""
        message = plain_message(given, index)
        validate(message, index)
        if shape is None:
            if len(message) == 2 and type(text := message.get("content")) is str and text:
                shape = None if self.cuts.find(text) else message["role"]
            if shape is None:
                marker = Marker(self.cuts, ids)
                twin = marker.message(message, index)
                shape = stable_fingerprint((twin, [mark.optional for mark in marker.marks]))
        child = node.get(shape)
        return message, self.store(node, shape, {}, ENTRY_SIZE + len(shape)) if child is None else child


# Shortcuts for the commonest shapes after plain text. Each gives None unless the message is plain data.


def _shape_of_result(message: Message, role: str, ids: dict[str, int]) -> tuple[Any, ...] | None:
    call_id, size = message.get("tool_call_id"), len(message)
    if type(call_id) is str and (
        size == 3 or (size == 4 and type(name := message.get("name")) is str and name)
    ):
        return role, size, len(call_id), call_id.isalnum(), ids.setdefault(call_id, len(ids))
    return None


def _shape_of_calls(
    message: Message, role: str, text: str | None, ids: dict[str, int]
) -> tuple[Any, ...] | None:
    calls = message["tool_calls"]
    if type(calls) is not list or len(message) != (2 if text is None else 3):
        return None
    shape: list[Any] = [role, text and True]
    for call in calls:
        if type(call) is not dict or type(function := call.get("function")) is not dict:
            return None
        call_id, kind, name, arguments = (
            call.get("id"),
            call.get("type"),
            function.get("name"),
            function.get("arguments"),
        )
        if not (type(call_id) is type(kind) is type(name) is str and name and len(call) + len(function) == 5):
            return None
        if not (
            is_plain(arguments)
            if type(arguments) is dict
            else type(arguments) is str and not is_blank(arguments)
        ):
            return None
        shape += (kind, type(arguments), len(call_id), call_id.isalnum(), ids.setdefault(call_id, len(ids)))
    return tuple(shape)
