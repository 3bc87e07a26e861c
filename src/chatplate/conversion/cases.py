"""The conversations on which two templates are compared, by area."""

from typing import Any, NamedTuple

from chatplate.conversation import Conversation, Message, plain_conversation
from chatplate.conversation.samples import ROLES

BASIC_AREAS = ("plain chat", "system")
_AWKWARD = 'Marée "{}" <b> & 潮\n\n\n  it\'s {{x}}\r\n100% \\n.'
_PADDED = "\n \t{}\r\n "


class Case(NamedTuple):
    area: str
    title: str
    chat: Conversation


def messages_of(letters: str, form: str = "{}") -> list[Message]:
    """A letter for each message: "SUA" is system, user, assistant."""
    texts = {"S": "Rule", "U": "Question", "A": "Answer"}
    return [
        {
            "role": ROLES[letter],
            "content": form.format(f"{texts[letter]} {letters[: index + 1].count(letter)}"),
        }
        for index, letter in enumerate(letters)
    ]


def _plain(area: str, letters: str, form: str = "{}", kind: str = "") -> Case:
    roles = ", ".join(ROLES[letter] for letter in letters) if len(letters) < 6 else f"{len(letters)} messages"
    return Case(area, f"{roles}{kind}", plain_conversation(messages_of(letters, form)))


def _tool(name: str, **properties: Any) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    described = {"name": name, "description": f'The {name} < 2 m & "潮".', "parameters": schema}
    return {"type": "function", "function": described}


def _call(number: int, name: str, **arguments: Any) -> dict[str, Any]:
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def _result(number: int, name: str) -> Message:
    return {"role": "tool", "tool_call_id": f"call0000{number}", "name": name, "content": f"Result {number}"}


TOOLS = [
    _tool(
        "tide",
        port={"type": "string", "description": "A port."},
        days={"type": "integer", "description": "N."},
    ),
    _tool("wind", at={"type": "string", "description": "A time.", "default": "now"}),
]
_S, _U, _A, _U2 = messages_of("SUAU")
CALLING: Message = {"role": "assistant", "content": "", "tool_calls": [_call(1, "tide", port="Oslo", days=2)]}
_BOTH = {**CALLING, "tool_calls": [*CALLING["tool_calls"], _call(2, "wind", at="noon")]}
_RESULT = _result(1, "tide")
_THOUGHT = {"reasoning_content": "A thought."}

CASES = (
    *(_plain("plain chat", letters) for letters in ("U", "UAU", "UA" * 12 + "U")),
    _plain("plain chat", "UAU", _AWKWARD, ", with several lines"),
    *(_plain("system", letters) for letters in ("SU", "SUAU", "SUAUAU")),
    _plain("system", "SUAU", _AWKWARD, ", with several lines"),
    *(_plain("padded text", letters, _PADDED, ", padded") for letters in ("U", "SU", "UAUAU", "SUAU")),
    _plain("empty text", "SUAU", "", ", all empty"),
    _plain("Unicode spaces", "SUAU", "\u3000\xa0{}\x0c\u2003", ", padded with them"),
    *(_plain("role order", letters) for letters in ("UU", "SUASU", "AU")),
)
TOOL_CASES = tuple(
    Case("tools", title, plain_conversation(messages, TOOLS))
    for title, messages in {
        "a question": [_U],
        "system text and a question": [_S, _U],
        "a call and its result": [_S, _U, CALLING, _RESULT],
        "a question after a call": [_U, CALLING, _RESULT, _A, _U2],
        "two calls": [_U, _BOTH, _RESULT, _result(2, "wind")],
        "text beside a call": [_U, {**CALLING, "content": "Wait."}, _RESULT],
    }.items()
)


def reasoning_cases(tags: tuple[str, str], switch: tuple[str, bool] | None, with_tools: bool) -> list[Case]:
    """`switch` is the source's variable, and its value for on. Engines call it `enable_thinking`."""
    inline = {**_A, "content": f"{tags[0]}A thought.{tags[1]}Answer 1"}
    chats = {
        "an earlier answer's reasoning": plain_conversation([_U, {**_A, **_THOUGHT}, _U2]),
        "reasoning inside an answer's text": plain_conversation([_U, inline, _U2]),
    }
    if with_tools:
        chats["a call's reasoning"] = plain_conversation([_U, {**CALLING, **_THOUGHT}, _RESULT], TOOLS)
    for state in (True, False) if switch else ():
        assert switch
        variables = {"enable_thinking": state, switch[0]: switch[1] is state}
        chats[f"thinking {'on' if state else 'off'}"] = plain_conversation(
            [_S, _U, _A, _U2], variables=variables
        )
    cases = [Case("reasoning", title, chat) for title, chat in chats.items()]
    return [case._replace(area="inline reasoning") if "inside" in case.title else case for case in cases]


def phrase_cases(phrases: list[str]) -> list[Case]:
    """For text that a template looks for in a message."""
    return [
        Case("special phrases", f"{phrase!r} in each message", plain_conversation(messages_of("SUAU", form)))
        for phrase in phrases
        for form in [phrase.replace("{", "{{").replace("}", "}}").join(("", " {} ", ""))]
    ]
