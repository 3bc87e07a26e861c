"""The conversations that the benchmarks render."""

import random
from typing import Any

_WORDS = (
    "the tide comes in twice a day and the harbour fills while gulls watch every boat that passes".split()
)


def sentence(chance: random.Random, words: int) -> str:
    return " ".join(chance.choices(_WORDS, k=words)).capitalize() + "."


def chat(length: int, seed: int = 0) -> list[dict[str, Any]]:
    """A system message, then turns of about 200 characters, ending with the user's."""
    chance = random.Random(seed)
    roles = ["system", *("assistant" if turn % 2 else "user" for turn in range(length - 1))]
    return [{"role": role, "content": sentence(chance, chance.randint(10, 70))} for role in roles]


def tools(count: int) -> list[dict[str, Any]]:
    chance = random.Random(1)
    return [
        {
            "type": "function",
            "function": {
                "name": f"look_up_{number}",
                "description": sentence(chance, 14),
                "parameters": {
                    "type": "object",
                    "properties": {
                        "port": {"type": "string", "description": sentence(chance, 6)},
                        "days": {"type": "integer", "description": sentence(chance, 6)},
                        "unit": {"type": "string", "description": sentence(chance, 3), "enum": ["m", "ft"]},
                    },
                    "required": ["port"],
                },
            },
        }
        for number in range(count)
    ]


def tool_chat(calls: int) -> list[dict[str, Any]]:
    """A question, then this many calls, each with its result."""
    chance = random.Random(2)
    messages = chat(2)
    for number in range(calls):
        name, call_id = f"look_up_{number}", f"call{number:05}"
        function = {"name": name, "arguments": {"port": "Oslo", "days": number, "unit": "m"}}
        call = {"id": call_id, "type": "function", "function": function}
        messages += (
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "name": name, "content": sentence(chance, 20)},
        )
    return messages
