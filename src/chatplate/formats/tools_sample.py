"""The marked tools, calls and results that probes render."""

from typing import Any

from chatplate.rendering import Message

NAMES = ("fzqfirst", "fzqsecond")
IDS = ("izqfirsta", "izqsecond")  # nine letters, which the strictest templates demand
RESULTS = ("Rzqfirst", "Rzqsecond")
# In alphabetical order, because some templates sort the keys.
ARGUMENTS: dict[str, Any] = {"kzqa": "Vzqa", "kzqb": "Vzqb", "kzqc": 75319, "kzqd": 86429}

_PARAMETERS = {
    "type": "object",
    "properties": {
        key: {"type": "string" if isinstance(value, str) else "integer", "description": "A value."}
        for key, value in ARGUMENTS.items()
    },
    "required": list(ARGUMENTS),
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": _PARAMETERS}}
    for name in NAMES
]


def calling(count: int, arguments: dict[str, Any] = ARGUMENTS, content: str = "") -> Message:
    calls = [
        {"id": IDS[place], "type": "function", "function": {"name": NAMES[place], "arguments": arguments}}
        for place in range(count)
    ]
    return {"role": "assistant", "content": content, "tool_calls": calls}


def results(count: int) -> list[Message]:
    return [
        {"role": "tool", "tool_call_id": IDS[place], "name": NAMES[place], "content": RESULTS[place]}
        for place in range(count)
    ]
