"""The conversations that the page offers."""

from typing import Any

_SYSTEM = {"role": "system", "content": "You are a harbour pilot. Be brief."}
_ASKED = {"role": "user", "content": "How high is the tide in Oslo?"}
_PORT = {
    "type": "object",
    "properties": {"port": {"type": "string", "description": "A harbour."}},
    "required": ["port"],
}
_CALL = {"id": "call00001", "type": "function", "function": {"name": "tide", "arguments": '{"port": "Oslo"}'}}

EXAMPLES: dict[str, dict[str, Any]] = {
    "System": {"messages": [_SYSTEM, _ASKED]},
    "Turns": {
        "messages": [
            _ASKED,
            {"role": "assistant", "content": "1.8 m."},
            {"role": "user", "content": "And in Bergen?"},
        ]
    },
    "Tools": {
        "messages": [
            _ASKED,
            {"role": "assistant", "content": None, "tool_calls": [_CALL]},
            {"role": "tool", "tool_call_id": "call00001", "content": "1.8 m"},
        ],
        "tools": [
            {
                "type": "function",
                "function": {"name": "tide", "description": "The tide now.", "parameters": _PORT},
            }
        ],
    },
    "Reasoning": {
        "messages": [
            _ASKED,
            {"role": "assistant", "reasoning_content": "It is near noon.", "content": "About 1.8 m."},
            {"role": "user", "content": "And in Bergen?"},
        ]
    },
}
