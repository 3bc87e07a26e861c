"""The conversations from which a template's repairs are chosen, and on which they are proved."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from chatplate.conversation import Conversation, Message, plain_conversation
from chatplate.conversation.samples import ROLES

_ROLES = {**ROLES, "D": "developer"}
_TEXTS = {"S": "Rule", "D": "Policy", "U": "Question", "A": "Answer"}
_NAMES = {**_ROLES, "C": "call", "B": "text and a call", "P": "two calls", "R": "result"}
_ARGUMENTS = {"port": "Oslo", "days": 2}
WITH_TOOLS = "tools and "  # leads the title of a plain chat's copy that has tools


@dataclass(frozen=True, eq=False)
class Case:
    area: str
    title: str
    chat: Conversation


def _tool(name: str, **properties: Any) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {
        "type": "function",
        "function": {"name": name, "description": f"The {name}.", "parameters": schema},
    }


_TEXT = {"type": "string", "description": "A name."}
TOOLS = [
    _tool("tide", port=_TEXT, days={"type": "integer", "description": "How many."}),
    _tool("wind", at=_TEXT),
]
_ODD_TOOLS = {
    "an optional parameter": _tool(
        "tide", port={"anyOf": [_TEXT, {"type": "null"}], "description": "A port."}
    ),
    "a tool with only a name": {"type": "function", "function": {"name": "tide"}},
}


def chat_of(letters: str) -> list[Message]:
    """A letter for each message: those of `_NAMES`. A result answers the first call that is waiting."""
    messages: list[Message] = []
    waiting: list[dict[str, Any]] = []
    for index, letter in enumerate(letters):
        if letter in _ROLES:
            messages.append({"role": _ROLES[letter], "content": f"{_TEXTS[letter]} {index}."})
        elif letter == "R":
            call = waiting.pop(0)
            link = {"tool_call_id": call["id"], "name": call["function"]["name"]}
            messages.append({"role": "tool", **link, "content": f"Result {index}."})
        else:
            functions = [
                {"name": "tide", "arguments": _ARGUMENTS},
                {"name": "wind", "arguments": {"at": "noon"}},
            ]
            calls = [
                {"id": f"call{index:04}{number}", "type": "function", "function": function}
                for number, function in enumerate(functions[: 1 + (letter == "P")])
            ]
            waiting = calls.copy()
            text = f"Wait {index}." if letter == "B" else ""
            messages.append({"role": "assistant", "content": text, "tool_calls": calls})
    return messages


def _edited(letters: str, index: int, **fields: Any) -> list[Message]:
    """None removes a field."""
    messages = chat_of(letters)
    messages[index] = {**messages[index], **fields}
    return messages


def _in_parts(letters: str, index: int) -> list[Message]:
    return _edited(letters, index, content=[{"type": "text", "text": f"Part {n}."} for n in (1, 2)])


def _calling(arguments: Any = _ARGUMENTS, call_id: str | None = "call00010") -> list[Message]:
    call = {"type": "function", "function": {"name": "tide", "arguments": arguments}}
    asking, calling, result = chat_of("UCR")
    calls = [{"id": call_id, **call} if call_id else call]
    return [asking, {**calling, "tool_calls": calls}, {**result, "tool_call_id": call_id}]


def _orders(chats: str) -> dict[str, list[Message]]:
    return {", ".join(_NAMES[letter] for letter in letters): chat_of(letters) for letters in chats.split()}


MEDIA = {
    kind: _edited("U", 0, content=[{"type": kind, kind: source}, {"type": "text", "text": "What is it?"}])
    for kind, source in {
        "image": "a.png",
        "image_url": {"url": "a.png"},
        "audio": "a.wav",
        "video": "a.mp4",
    }.items()
}
_PLAIN = {
    "plain chat": _orders("U UA UAU UAUAU"),
    "system role": _orders("SU SUA SUAU SSU SUASU UASU USU SUS US USAU SUSAU SUASUASU"),
    "developer role": _orders("DU DUAU SDU UADU"),
    "role order": _orders("UU SUU UAAU UAUU UUAU AU SAU AUAU"),
    "content parts": {
        f"parts from the {role}": _in_parts("SUAU", index)
        for index, role in enumerate(("system", "first user", "assistant", "last user"))
    }
    | {"parts from a lone user": _in_parts("U", 0), "parts from a second user": _in_parts("UU", 1)},
    "media": {f"a part of type {kind}": messages for kind, messages in MEDIA.items()},
    "reasoning": {
        "an earlier answer's reasoning": _edited("UAU", 1, reasoning_content="A thought."),
        "the last answer's reasoning": _edited("UA", 1, reasoning_content="A thought."),
        "an answer that mentions </think>": _edited("UAU", 1, content="The </think> tag ends it."),
    },
    "tool calls": {"an empty list of calls": _edited("UAU", 1, tool_calls=[])},
}
_CALLING = {
    "null content": {"a call with no content": _edited("UCR", 1, content=None)},
    "tool calls": _orders("UC UCR SUCR SUCRA SUCRAU UCRCR UPRR UPRRAU UACR UCRU SUCRSU")
    | _orders("UBR UBRA UBRU UBRBR UBRBRA UCRBR UBRAUCR UAUBR"),
    "call ids": {"a long id": _calling(call_id="call_0123456789abcdef"), "no id": _calling(call_id=None)},
    "arguments": {
        "arguments in a string": _calling('{"port": "Marée \\"潮\\"", "days": 2}'),
        "empty arguments": _calling(""),
        "arguments that are cut off": _calling('{"port": '),
    },
    "tool results": {
        "results out of order": [*chat_of("UP"), *reversed(chat_of("UPRR")[2:])],
        "a result in parts": _in_parts("UCR", 2),
        "a result with no name": _edited("UCR", 2, name=None),
        "an object as a result": _edited("UCR", 2, content={"tide": "high"}),
        "a list as a result": _edited("UCR", 2, content=[{"tide": "high"}]),
        "a number as a result": _edited("UCR", 2, content=75319),
    },
    "reasoning": {"a call's reasoning": _edited("UCR", 1, reasoning_content="A thought.")},
}


def _cases() -> Iterator[Case]:
    for area, chats in _PLAIN.items():
        for title, messages in chats.items():
            yield Case(area, title, plain_conversation(messages))
            yield Case("tools", WITH_TOOLS + title, plain_conversation(messages, TOOLS))
    yield Case("tools", "an empty list of tools", plain_conversation(chat_of("U"), []))
    for title, tool in _ODD_TOOLS.items():
        yield Case("tool schemas", title, plain_conversation(chat_of("U"), [tool]))
    for area, chats in _CALLING.items():
        for title, messages in chats.items():
            yield Case(area, title, plain_conversation(messages, TOOLS))
            yield Case(area, f"{title}, and no tools", plain_conversation(messages))


AREAS = [
    *list(_PLAIN)[:-2],
    "null content",
    "tools",
    "tool schemas",
    "tool calls",
    "call ids",
    "arguments",
    "tool results",
    "reasoning",
]
CASES = tuple(sorted(_cases(), key=lambda case: AREAS.index(case.area)))
TRAINING_CASES = tuple(
    Case(
        "training",
        title,
        plain_conversation(messages, TOOLS if "call" in title or "tools" in title else None),
    )
    for title, messages in {
        **_orders("UA UAUA SUAUA SUASUA UUA UCRAUA UPRRA UBRA UCRCRA UCRUA"),
        "tools and two answers": chat_of("UAUA"),
        "the last answer's reasoning": _edited("UAUA", 3, reasoning_content="A thought."),
        "a call's reasoning": _edited("UCRA", 1, reasoning_content="A thought."),
    }.items()
)
