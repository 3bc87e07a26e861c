"""The marked questions, tools, calls and results from which tools and reasoning are learned."""

from collections.abc import Sequence
from typing import Any

from chatplate.formats.prober import Prober
from chatplate.rendering import Message

QUESTION, ANSWER = "Uzqquestion", "Azqanswer"
ASKING: Message = {"role": "user", "content": QUESTION}
ANSWERING: Message = {"role": "assistant", "content": ANSWER}

NAMES = ("fzqfirst", "fzqsecond")
IDS = ("izqfirsta", "izqsecond")  # nine letters, which the strictest templates demand
RESULTS = ("Rzqfirst", "Rzqsecond")
# In alphabetical order, because some templates sort the keys.
ARGUMENTS: dict[str, Any] = {"kzqa": "Vzqa", "kzqb": "Vzqb", "kzqc": 75319, "kzqd": 86429}

_PARAMETERS = {
    "type": "object",
    "required": list(ARGUMENTS),  # in Ollama's order, so that its templates too write the schema unchanged
    "properties": {
        key: {"type": "string" if isinstance(value, str) else "integer", "description": "A value."}
        for key, value in ARGUMENTS.items()
    },
}
TOOLS: list[dict[str, Any]] = [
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


def after_question(prober: Prober, turns: Sequence[Message] = (), **options: Any) -> str:
    """What the template writes after a user's text when these turns follow; "" if it refuses."""
    _, found, rest = (prober.render([ASKING, *turns], **options) or "").rpartition(QUESTION)
    return rest if found else ""
