"""Renders a twin, and says what the template did to it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from chatplate.conversation import Conversation, Message
from chatplate.conversation.content import has_parts, is_media, medium, part_type
from chatplate.errors import Error, LimitError, RefusalError
from chatplate.fitting.marking import MARK, ORIGIN, PART, Twin
from chatplate.renderer import Renderer

# Each pattern starts with plain text, which makes a search ten times as fast.
_PYTHON_VALUE = re.compile(r"'zq(?:(?<=': 'zq)|(?<=\['zq))(\d+)qz")
_ENCODED_TWICE = re.compile(r'\\"key\\": ?\\"zq(\d+)qz')
_NO_SUCH_ROLE = "zqrole"

FaultKind = Literal["refused", "crashed", "dropped", "python-value", "encoded-twice", "unknown-role"]


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    index: int | None  # of the message
    subject: str  # what was harmed, or the template's own words


class Verdict(NamedTuple):
    prompt: str | None
    faults: tuple[Fault, ...]
    reasoning_lost: tuple[int | None, ...] = ()  # by message; no fault, as that is the template's right

    @property
    def whole(self) -> bool:
        return not self.faults


def judge(renderer: Renderer, twin: Twin) -> Verdict:
    """`twin.chat` may have been reshaped since it was marked."""
    try:
        prompt = renderer.render(_shown(twin.chat))
    except LimitError:
        raise
    except Error as error:
        kind: FaultKind = "refused" if isinstance(error, RefusalError) else "crashed"
        return Verdict(None, (Fault(kind, None, getattr(error, "cause", str(error))),))
    found = set(MARK.findall(prompt.lower()))
    lost = [mark for number, mark in enumerate(twin.marks) if str(number) not in found]
    faults = (
        *(Fault("dropped", mark.index, mark.place) for mark in lost if not mark.optional),
        *_Contrast(renderer, twin.chat, prompt).faults(),
        *_misprints(prompt, twin),
    )
    return Verdict(prompt, faults, tuple(mark.index for mark in lost if mark.optional))


def _shown(chat: Conversation) -> Conversation:
    """As the template sees it: no origins, and on every part a key that shows if the part is printed raw."""
    messages = [message.copy() for message in chat.messages]
    for message in messages:
        message.pop(ORIGIN, None)
        if has_parts(message):
            message["content"] = [{**p, PART: 0} if type(p) is dict else p for p in message["content"]]
    return chat.with_messages(messages)


def _misprints(prompt: str, twin: Twin) -> Iterator[Fault]:
    patterns: dict[FaultKind, re.Pattern[str]] = {
        "python-value": _PYTHON_VALUE,
        "encoded-twice": _ENCODED_TWICE,
    }
    for kind, pattern in patterns.items():
        for number in map(int, pattern.findall(prompt)):
            # How tools and documents are spelled is the template's own business.
            if number < len(twin.marks) and twin.marks[number].index is not None:
                yield Fault(kind, twin.marks[number].index, twin.marks[number].place)


def media_of(chat: Conversation) -> Iterator[tuple[int, Message, dict[str, Any]]]:
    for position, message in enumerate(chat.messages):
        if has_parts(message):
            yield from ((position, message, part) for part in message["content"] if is_media(part))


def media_fault(message: Message, part: dict[str, Any]) -> Fault:
    return Fault("dropped", message.get(ORIGIN), f"content[{part[PART]}], a part of type {part_type(part)!r}")


class _Contrast:
    """Finds the faults that leave no mark, by changing one thing and comparing the prompts."""

    def __init__(self, renderer: Renderer, chat: Conversation, prompt: str) -> None:
        self.renderer = renderer
        self.chat = chat
        self.prompt = prompt

    def faults(self) -> Iterator[Fault]:
        yield from self._media()
        yield from self._printed_parts()
        yield from self._printed_nulls()
        yield from self._developer()

    def _render(self, messages: list[Message]) -> str | None:
        try:
            return self.renderer.render(_shown(self.chat.with_messages(messages)))
        except Error:
            return None

    def _media(self) -> Iterator[Fault]:
        """Trying only the first and the last of each kind keeps this linear."""
        kinds: dict[tuple[bool, bool, str | None], list[tuple[int, Message, dict[str, Any]]]] = {}
        for position, message, part in media_of(self.chat):
            kind = (message["role"] == "user", message["role"] == "assistant", medium(part))
            kinds.setdefault(kind, []).append((position, message, part))
        for first, *rest in kinds.values():
            for position, message, part in (first, *rest[-1:]):
                messages = list(self.chat.messages)
                messages[position] = {**message, "content": [p for p in message["content"] if p is not part]}
                without = self._render(messages)
                if PART in self.prompt or (without and without.split() == self.prompt.split()):
                    yield media_fault(message, part)

    def _printed_parts(self) -> Iterator[Fault]:
        empty = any(m.get("content") == [] for m in self.chat.messages)
        if PART in self.prompt or (empty and "[]" in self.prompt):
            yield Fault(
                "python-value", next(m.get(ORIGIN) for m in self.chat.messages if has_parts(m)), "content"
            )

    def _printed_nulls(self) -> Iterator[Fault]:
        if "None" not in self.prompt and "null" not in self.prompt:
            return
        if nulls := [m for m in self.chat.messages if m.get("content") is None]:
            filled = self._render([{**m, "content": m.get("content") or ""} for m in self.chat.messages])
            if filled and any(self.prompt.count(word) > filled.count(word) for word in ("None", "null")):
                yield Fault("python-value", nulls[0].get(ORIGIN), "content")

    def _developer(self) -> Iterator[Fault]:
        """A template that would write any name at all there has no such role, and nor has its model."""
        if first := next((m for m in self.chat.messages if m["role"] == "developer"), None):
            other = self._render(
                [{**m, "role": _NO_SUCH_ROLE} if m["role"] == "developer" else m for m in self.chat.messages]
            )
            if other and other.lower().replace(_NO_SUCH_ROLE, "developer") == self.prompt.lower():
                yield Fault("unknown-role", first.get(ORIGIN), "the role 'developer'")
