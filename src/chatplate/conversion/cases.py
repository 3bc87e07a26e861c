"""The conversations on which two templates are compared, by area."""

from typing import Any, NamedTuple

from chatplate.conversation import Conversation, Message, plain_conversation
from chatplate.conversation.samples import ROLES
from chatplate.template import Template

BASIC_AREAS = ("plain chat", "system")
_MOST_PHRASES = 12
_AWKWARD = 'Marée "{}" <b> & 潮\n\n\n  it\'s {{x}}\r\n100% \\n.'
LONG_TEXT = "{} " + "goes on " * 2000 + "and ends."
LONG_CHAT = "UA" * 16 + "U"
_PADDED = "\n \t{}\r\n "


class Case(NamedTuple):
    area: str
    title: str
    chat: Conversation
    thinking: bool | None = None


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
    roles = "/".join(ROLES[letter] for letter in letters) if len(letters) < 6 else f"{len(letters)} messages"
    return Case(area, f"a chat of {roles}{kind}", plain_conversation(messages_of(letters, form)))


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
_AGAIN = {**CALLING, "tool_calls": [_call(2, "wind", at="noon")]}
_WITH_FLAG = {**CALLING, "tool_calls": [_call(1, "tide", port="Oslo", spring=True)]}
_THOUGHT = dict.fromkeys(("reasoning_content", "thinking"), "A thought.")

CASES = (
    *(_plain("plain chat", letters) for letters in ("U", "UAU", LONG_CHAT)),
    _plain("plain chat", "U", LONG_TEXT, ", with a long text"),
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
        "a list of tools": [_U],
        "tools with system text": [_S, _U],
        "a call and its result": [_S, _U, CALLING, _RESULT],
        "a user message after a call": [_U, CALLING, _RESULT, _A, _U2],
        "two calls": [_U, _BOTH, _RESULT, _result(2, "wind")],
        "text beside a call": [_U, {**CALLING, "content": "Wait."}, _RESULT],
        "a call's reasoning": [_U, {**CALLING, **_THOUGHT}, _RESULT],
        "a call after a result": [_U, CALLING, _RESULT, _AGAIN, _result(2, "wind")],
        "a user message straight after a result": [_U, CALLING, _RESULT, _U2],
    }.items()
)
_NESTED = _tool(
    "moor",
    berth={"type": "array", "description": "Where.", "items": {"type": "string"}},
    side={"type": "string", "description": "Which.", "enum": ["port", "starboard"]},
)
TOOL_CASES += (
    Case("tools", "a list or an enum in a schema", plain_conversation([_U], [_NESTED])),
    Case("tools", "a boolean argument", plain_conversation([_U, _WITH_FLAG, _RESULT], TOOLS)),
)
SWITCHED_TOOL_CASES = tuple(
    Case(
        "tools",
        f"a result with thinking {state}",
        plain_conversation([_U, CALLING, _RESULT], TOOLS),
        state == "on",
    )
    for state in ("on", "off")
)
REASONING_CASES = (
    Case("reasoning", "an earlier answer's reasoning", plain_conversation([_U, {**_A, **_THOUGHT}, _U2])),
    *(
        Case("reasoning", f"{name} with thinking {state}", plain_conversation(messages), state == "on")
        for state in ("on", "off")
        for name, messages in (("one message", [_U]), ("a longer chat", [_S, _U, _A, _U2]))
    ),
)


def cases_for(template: Template) -> list[Case]:
    """Those of the areas that the template has."""
    use, reasoning = template.tool_format.calls, template.format.reasoning
    cases = list(CASES)
    if use.lists_tools or use.writes_calls:
        cases += TOOL_CASES + SWITCHED_TOOL_CASES * bool(reasoning and reasoning.switch)
    sought = template.format.wording.sought
    if reasoning:
        cases += REASONING_CASES if reasoning.switch else REASONING_CASES[:1]
        if "reasoning_effort" in template.format.variables:
            chat = plain_conversation([_U], variables={"reasoning_effort": "high"})
            cases.append(Case("reasoning", "a high reasoning effort", chat))
        inline = {**_A, "content": f"{reasoning.open}A thought.{reasoning.close}Answer 1"}
        cases.append(
            Case("inline reasoning", "reasoning in an answer", plain_conversation([_U, inline, _U2]))
        )
        sought -= {reasoning.open.strip(), reasoning.close.strip()}
    for phrase in sorted(sought)[:_MOST_PHRASES]:
        messages = messages_of("SUAU", phrase.replace("{", "{{").replace("}", "}}").join(("", " {} ", "")))
        cases.append(Case("special phrases", repr(phrase), plain_conversation(messages)))
    return cases
