"""ShareGPT's `from` and `value` turns, as OpenAI messages."""

import json
from typing import Any

from chatplate.errors import MessageError

_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "assistant", "model", "bard", "bing"), "assistant"),
    **dict.fromkeys(("observation", "tool", "function_response"), "tool"),
    "system": "system",
}


def sharegpt_messages(turns: list[Any]) -> list[Any]:
    """Turns that have a role already are left as they are."""
    return [
        _message(turn, index) if isinstance(turn, dict) and "from" in turn and "role" not in turn else turn
        for index, turn in enumerate(turns)
    ]


def _message(turn: dict[str, Any], index: int) -> dict[str, Any]:
    speaker = str(turn["from"]).strip().lower()
    if turn.get("value") is None:
        raise MessageError('a ShareGPT turn needs a "value"', index)
    if speaker == "function_call":
        return {"role": "assistant", "content": "", "tool_calls": _calls(turn["value"], index)}
    if speaker not in _ROLES:
        raise MessageError(f"unknown speaker {speaker!r:.40}: use system, human, gpt or tool", index)
    rest = {key: value for key, value in turn.items() if key not in ("from", "value")}
    return {**rest, "role": _ROLES[speaker], "content": turn["value"]}


def _calls(value: Any, index: int) -> list[dict[str, Any]]:
    try:
        given = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        given = None
    calls = given if isinstance(given, list) else [given]
    if not all(isinstance(call, dict) and "name" in call for call in calls):
        raise MessageError('a function_call must be JSON with a "name" and "arguments"', index)
    return [{"type": "function", "function": call} for call in calls]
