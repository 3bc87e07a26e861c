"""A sample conversation, short enough to read at a glance."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from chatplate.conversation import Message
from chatplate.conversation.content import function_of

_KEPT = 40  # characters, at each end of a long text


def conversation_lines(
    messages: Sequence[Message], tools: Sequence[dict[str, Any]] | None = None
) -> list[str]:
    offered = [f"tools: {', '.join(function_of(tool)['name'] for tool in tools)}"] if tools else []
    return [*offered, *(f"{message['role']}: {' '.join(_parts(message))}" for message in messages)]


def _parts(message: Mapping[str, Any]) -> list[str]:
    calls = message.get("tool_calls", ())
    parts = [f"(reasoning {_json(message['reasoning_content'])})"] if "reasoning_content" in message else []
    parts += [_json(message.get("content"))] if message.get("content") != "" or not calls else []
    return parts + [
        f"[{call['id']}: {function_of(call)['name']}({_json(function_of(call)['arguments'])})]"
        for call in calls
    ]


def _json(value: Any) -> str:
    return clipped(json.dumps(value, ensure_ascii=False))


def clipped(text: str) -> str:
    return text if len(text) <= 2 * _KEPT + 10 else f"{text[:_KEPT]} … {text[-_KEPT:]}"
