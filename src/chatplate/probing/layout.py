"""How a template writes a plain chat, as data that any dialect can be written from."""

import re
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

BOS = "{{bos_token}}"
EOS = "{{eos_token}}"
# A question's number in the chat, counted from 0 or from 1.
ROUNDS = ("{{round_from_0}}", "{{round_from_1}}")
SYSTEM_AGAIN = "{{system_again}}"
# What learned text leaves open, such as {{name}} or {{today:%Y}}. The groups are the name and a date format.
SLOT = re.compile(r"\{\{([a-z][a-z_01]*)(?::([^{}]+))?\}\}")
_OWN_SLOTS = {"bos_token", "eos_token", "today", "system_again", "round_from_0", "round_from_1"}

type Trim = Literal["none", "both", "left", "right", "newlines", "left_newlines"]
type SystemPlace = Literal["own_turn", "first_user", "last_user"]

TRIMS: dict[Trim, Callable[[str], str]] = {
    "none": str,
    "both": str.strip,
    "left": str.lstrip,
    "right": str.rstrip,
    "newlines": lambda text: text.strip("\n"),
    "left_newlines": lambda text: text.lstrip("\n"),
}


class Slot(NamedTuple):
    """What a layout's text leaves open until it is rendered."""

    name: str  # as it stands between the braces
    date_format: str = ""  # for strftime


def pieces(text: str) -> Iterator[str | Slot]:
    """A layout's text, cut into literal text and slots."""
    start = 0
    for slot in SLOT.finditer(text):
        if slot[1] not in _OWN_SLOTS:  # a template's own words may show braces
            continue
        if slot.start() > start:
            yield text[start : slot.start()]
        yield Slot(slot[1], slot[2] or "")
        start = slot.end()
    if text[start:]:
        yield text[start:]


def fill(text: str, special_tokens: Mapping[str, str]) -> str:
    """A layout's text as it is rendered today, in the first round, with these tokens."""
    return "".join(
        piece
        if isinstance(piece, str)
        else time.strftime(piece.date_format) or special_tokens.get(piece.name, "")
        for piece in pieces(_in_round(text, 0))
    )


def _in_round(text: str, earlier: int) -> str:
    return text.replace(ROUNDS[0], str(earlier)).replace(ROUNDS[1], str(earlier + 1))


class Turn(NamedTuple):
    """The text around one message, and the whitespace that is cut from the message."""

    open: str = ""
    close: str = ""
    trim: Trim = "none"

    def trimmed(self, text: str) -> str:
        return TRIMS[self.trim](text)


class Tail(NamedTuple):
    """What follows the last turn, with `add_generation_prompt` and without."""

    generation_prompt: str
    ending: str


class Layout(NamedTuple):
    """A prompt is `start`, the turns, and `generation_prompt` or `ending`. `write` is the definition.

    Any text may hold the slots `{{bos_token}}`, `{{eos_token}}` and `{{today:%Y-%m-%d}}`: see `pieces`.
    What opens a question may also hold one of `ROUNDS`, and what opens the system text `SYSTEM_AGAIN`.
    """

    system: Turn
    user: Turn
    assistant: Turn
    generation_prompt: str
    start: str = ""
    ending: str = ""
    default_system: str | None = None  # written untrimmed. "" is a system turn with nothing in it
    # In a user turn, the system turn follows that turn's `open`. A chat that does not end with a user
    # message has no "last_user", and takes the first.
    system_place: SystemPlace = "own_turn"
    later_system: Turn | None = None  # None: only the first message can be a system message

    # Each of these is None unless it differs from `user` or `assistant`.
    first_user: Turn | None = None  # when there is no system text before it or in it
    system_user: Turn | None = None  # the user turn that holds the system turn, or follows it
    last_assistant: Turn | None = None  # when it is the last message

    after_assistant: Tail | None = None  # None unless a final assistant message has a tail of its own

    def tail(self, role: str) -> Tail:
        """What follows a last message of this role."""
        return (role == "assistant" and self.after_assistant) or Tail(self.generation_prompt, self.ending)

    def write(self, messages: Sequence[Mapping[str, str]], generation_prompt: bool) -> str:
        """The prompt for a chat of system, user and assistant texts, with tokens and dates left as slots."""
        system = self.default_system
        if messages[0]["role"] == "system":
            system, messages = self.system.trimmed(messages[0]["content"]), messages[1:]
        opening = self.system.open.replace(SYSTEM_AGAIN, system or "")
        system_turn = "" if system is None else opening + system + self.system.close
        users = [index for index, message in enumerate(messages) if message["role"] == "user"]
        at_end = self.system_place == "last_user" and messages[-1]["role"] == "user"
        holder = None if system is None else users[-1 if at_end else 0]
        prompt = [_in_round(self.start + (system_turn if self.system_place == "own_turn" else ""), 0)]
        for index, message in enumerate(messages):
            if message["role"] == "assistant":
                turn = (index == len(messages) - 1 and self.last_assistant) or self.assistant
            elif message["role"] == "system":
                turn = self.later_system or self.system
            else:
                turn = (self.system_user if index == holder else index == 0 and self.first_user) or self.user
            held = system_turn if index == holder and self.system_place != "own_turn" else ""
            opening = _in_round(turn.open + held, bisect_left(users, index))
            prompt += opening, turn.trimmed(message["content"]), turn.close
        tail = self.tail(messages[-1]["role"])
        return "".join(prompt) + (tail.generation_prompt if generation_prompt else tail.ending)

    def to_dict(self) -> dict[str, Any]:
        return {
            name: value._asdict() if isinstance(value, Turn | Tail) else value
            for name, value in self._asdict().items()
        }
