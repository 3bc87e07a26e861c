"""The one kit of sentinels and sample chats, for all that learns or tests a template by running it.

A sentinel is a word that no template holds, so wherever it is in a prompt, it came from the chat. Each has
"zq" in it, and only letters and digits, which no filter escapes.
"""

import re
from typing import Any

from chatplate.conversation.messages import Message

ROLES = {"S": "system", "U": "user", "A": "assistant"}
SENTINEL = re.compile(r"Qz(\d+)zq")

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


def sentinel(number: int) -> str:
    return f"Qz{number}zq"


def sample_chat(letters: str) -> list[Message]:
    """A message for each letter, with the sentinel of its index: "SUA" is system, user, assistant."""
    return [{"role": ROLES[letter], "content": sentinel(index)} for index, letter in enumerate(letters)]
