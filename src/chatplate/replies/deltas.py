"""Encodes events as OpenAI's deltas and messages."""

from collections.abc import Iterable
from typing import Any

from chatplate.replies.events import Arguments, CallStart, Event, Reasoning, Text

type Delta = dict[str, Any]
KEYS: dict[type, str] = {Text: "content", Reasoning: "reasoning_content"}


def deltas_of(events: Iterable[Event]) -> list[Delta]:
    deltas: list[Delta] = []
    for event in events:
        if isinstance(event, Text | Reasoning):
            deltas.append({KEYS[type(event)]: event.text})
        elif isinstance(event, CallStart):
            function = {"name": event.name, "arguments": ""}
            call = {"index": event.index, "id": event.id, "type": "function", "function": function}
            deltas.append({"tool_calls": [call]})
        elif isinstance(event, Arguments):
            if deltas and "tool_calls" in deltas[-1]:
                deltas[-1]["tool_calls"][0]["function"]["arguments"] += event.text
            else:
                deltas.append({"tool_calls": [{"index": event.index, "function": {"arguments": event.text}}]})
    return deltas


def message_from(deltas: list[Delta]) -> dict[str, Any]:
    """The assistant message that a client builds from the deltas."""
    parts: dict[int, list[dict[str, Any]]] = {}
    for delta in deltas:
        for part in delta.get("tool_calls", ()):
            parts.setdefault(part["index"], []).append(part)
    calls = [
        {
            "id": call[0]["id"],
            "type": "function",
            "function": {
                "name": call[0]["function"]["name"],
                "arguments": "".join(part["function"]["arguments"] for part in call),
            },
        }
        for call in parts.values()
    ]
    content = "".join([delta.get("content", "") for delta in deltas])
    reasoning = "".join([delta.get("reasoning_content", "") for delta in deltas])
    message: dict[str, Any] = {"role": "assistant", "content": content or (None if calls else "")}
    if reasoning:
        message["reasoning_content"] = reasoning
    if calls:
        message["tool_calls"] = calls
    return message
