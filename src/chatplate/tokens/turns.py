"""The template's text that opens and ends an assistant's turn, learned from marked chats."""

import re
from typing import NamedTuple

from chatplate.conversation import Message
from chatplate.format import Format
from chatplate.model import Model
from chatplate.probing.markers import MARKER, shared_start
from chatplate.probing.prober import Prober
from chatplate.tokens.controls import ControlTokens, any_of

_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "tide",
            "description": "The tide.",
            "parameters": {
                "type": "object",
                "properties": {"port": {"type": "string", "description": "A port."}},
                "required": ["port"],
            },
        },
    }
]
_QUESTION, _ANSWER, _ARGUMENT, _RESULT, _AGAIN = (f"Qz{n}zq" for n in range(5))
_USER = {"role": "user", "content": _QUESTION}
_REPLY = [{"role": "assistant", "content": _ANSWER}, {"role": "user", "content": _AGAIN}]
_FUNCTION = {"name": "tide", "arguments": {"port": _ARGUMENT}}
_CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"id": "call12345", "type": "function", "function": _FUNCTION}],
}
_TOOL = {"role": "tool", "tool_call_id": "call12345", "name": "tide", "content": _RESULT}


class Frame(NamedTuple):
    header: re.Pattern[str]
    ending: re.Pattern[str]
    opening: re.Pattern[str]  # of anyone else's turn

    def end(self, text: str, start: int, limit: int) -> int | None:
        """The end of the last closing marker before the next turn, since reasoning may have one too."""
        ends = [match.end() for match in self.ending.finditer(text, start, self._opening(text, start, limit))]
        return ends[-1] if ends else None

    def next_turn(self, text: str, start: int, limit: int) -> int:
        """For a turn that has no closing marker."""
        return start + len(text[start : self._opening(text, start, limit)].rstrip())

    def _opening(self, text: str, start: int, limit: int) -> int:
        match = self.opening.search(text, start, limit)
        return match.start() if match else limit


def learn_frame(format: Format, model: Model, controls: ControlTokens) -> Frame:
    chats = _Chats(format.prober)
    headers = {chats.header([_USER], _QUESTION), chats.header([_USER, _CALL, _TOOL], _RESULT)}
    answer, call = chats.after([_USER, _REPLY[0]], _ANSWER), chats.after([_USER, _CALL], _ARGUMENT)
    to_user = chats.after([_USER, *_REPLY], _ANSWER).partition(_AGAIN)[0]
    to_tool = chats.after([_USER, _CALL, _TOOL], _ARGUMENT).partition(_RESULT)[0]

    marker = re.compile(f"{any_of(controls.texts)}|{MARKER.pattern}")
    stops = {stop for stop in (*format.stop, *model.end_tokens) if marker.fullmatch(stop)}
    endings: set[str] = set()
    openings = set()
    for last, between in ((answer, to_user), (call, to_tool)):
        closing = _closing(last, between, marker, stops)
        endings.update(marker.findall(closing)[-1:], stops.intersection(marker.findall(last)))
        # Up to the function's name, which changes from one result to the next.
        openings.add(between.removeprefix(closing).partition("tide")[0].strip())
    # What closes a call but not the turn, as </tool_call> may, is an ending only where no other follows.
    return Frame(*(re.compile(any_of(filter(str.strip, texts))) for texts in (headers, endings, openings)))


def _closing(last: str, between: str, marker: re.Pattern[str], stops: set[str]) -> str:
    """The part of `between` that ends a turn, given how the same turn ends when it is the `last`."""
    shared = shared_start(last, between)
    for match in marker.finditer(between):
        if match[0] in stops and (match.start() <= len(shared) or not between[: match.start()].strip()):
            return between[: match.end()]
    return shared


class _Chats:
    def __init__(self, prober: Prober) -> None:
        self._prober = prober

    def after(self, messages: list[Message], mark: str, generation_prompt: bool = False) -> str:
        tools = _TOOLS if _CALL in messages else None
        prompt = self._prober.render(messages, tools=tools, generation_prompt=generation_prompt) or ""
        return prompt.rpartition(mark)[2] if mark in prompt else ""

    def header(self, messages: list[Message], mark: str) -> str:
        """What the model is given after these messages, and an earlier answer has before it too."""
        given = shared_start(self.after(messages, mark, True), self.after([*messages, *_REPLY], mark))
        closing = shared_start(given, self.after(messages, mark))
        own = given.removeprefix(closing)
        return own.lstrip() if own.strip() else given.lstrip("\"'}]) \n")
