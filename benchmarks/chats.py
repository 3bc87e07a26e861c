"""The conversations that the benchmarks render."""

import json
import random
import string
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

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


def varied_chats(chance: random.Random) -> Iterator[Json]:
    """Eight chats of 1 to 64 messages. Most are short, and half have a system message."""
    for most in (1, 2, 3, 4, 6, 10, 16, 32):
        turns = chance.randint((most + 1) // 2, most)
        roles = ["system"] * chance.randint(0, 1) + ["user", "assistant"] * (turns - 1) + ["user"]
        messages = [{"role": role, "content": _prose(chance, 20, 500)} for role in roles]
        yield {"messages": messages, "tools": None, "add_generation_prompt": True}


def agent_session(chance: random.Random) -> Iterator[Json]:
    """An agent's eight requests, with 12 tools. Each adds calls and results, or an answer and a question."""
    offered = [_new_tool(chance) for _ in range(12)]
    messages = [_said(chance, "system", 1500), _said(chance, "user", 400)]
    for _ in range(8):
        if len(messages) > 2 and chance.random() < 0.25:
            messages += (_said(chance, "assistant", 600), _said(chance, "user", 400))
        messages += _calls_and_results(chance, offered, chance.choice((1, 1, 2, 3)))
        yield {"messages": list(messages), "tools": offered, "add_generation_prompt": True}


def data_set_rows(chance: random.Random) -> Iterator[Json]:
    """Eight whole exchanges, each with 1 to 8 tools that were never seen before."""
    for count in range(1, 9):
        offered = [_new_tool(chance) for _ in range(count)]
        messages = [_said(chance, "user", 300), *_calls_and_results(chance, offered, 1)]
        messages.append(_said(chance, "assistant", 400))
        yield {"messages": messages, "tools": offered, "add_generation_prompt": False}


_MORE_WORDS = [*_WORDS, "café", "1.8 m,", '"ebb"', "(12:40)", "it's"]
_TEXT = " ".join(random.Random(0).choices(_MORE_WORDS, [8] * len(_WORDS) + [1] * 5, k=50_000))


def _prose(chance: random.Random, least: int, most: int) -> str:
    start = chance.randrange(len(_TEXT) - most)
    return _TEXT[start : start + chance.randint(least, most)].strip() + "."


def _said(chance: random.Random, role: str, most: int) -> Json:
    return {"role": role, "content": _prose(chance, 20, most)}


def _word(chance: random.Random) -> str:
    return "".join(chance.choices(string.ascii_lowercase, k=chance.randint(4, 9)))


# Parameters as pydantic and zod write them, each with a value that a model might give it.
_PARAMETERS: list[tuple[Json, Any]] = [
    *[({"type": "string"}, "Oslo harbour")] * 4,
    ({"type": "string", "enum": ["m", "ft"]}, "ft"),
    ({"type": "string", "default": None}, "north pier"),
    ({"type": "integer", "minimum": 1}, 3),
    ({"type": "number", "default": 0.5}, 1.8),
    ({"type": "boolean"}, True),
    ({"type": "array", "items": {"type": "string"}}, ["ebb", "flood"]),
]


def _new_tool(chance: random.Random) -> Json:
    properties = {
        _word(chance): {**chance.choice(_PARAMETERS)[0], "description": _prose(chance, 15, 70)}
        for _ in range(chance.randint(1, 5))
    }
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:2]}
    name = f"{_word(chance)}_{_word(chance)}"
    function = {"name": name, "description": _prose(chance, 40, 160), "parameters": parameters}
    return {"type": "function", "function": function}


def _calls_and_results(chance: random.Random, offered: list[Json], count: int) -> list[Json]:
    calls, results = [], []
    for tool in chance.choices(offered, k=count):
        name, properties = tool["function"]["name"], tool["function"]["parameters"]["properties"]
        arguments = {
            key: next(value for kind, value in _PARAMETERS if kind["type"] == schema["type"])
            for key, schema in properties.items()
        }
        call_id = "".join(chance.choices(string.ascii_letters, k=9))
        calls.append({"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}})
        text = _prose(chance, 20, 800)
        content = chance.choice((text, json.dumps({"status": "ok", "output": text})))
        results.append({"role": "tool", "tool_call_id": call_id, "name": name, "content": content})
    beside = chance.choice(("", "", _prose(chance, 20, 120)))
    return [{"role": "assistant", "content": beside, "tool_calls": calls}, *results]
