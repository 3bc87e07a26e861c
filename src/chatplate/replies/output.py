"""Collects what the parser finds as events."""

import re
from hashlib import sha256
from itertools import groupby

from chatplate.replies.events import Arguments, CallStart, Event, Reasoning, Text

type TextKind = type[Text] | type[Reasoning]
_Part = Text | Reasoning | CallStart | Arguments

# A code fence opens a line, or ends one with at most a language after it.
_FENCE = re.compile(r"(?P<opens>^[ \t]*)?(?P<bar>`{3,}+|~{3,}+)(?P<ends>[\w+-]*[ \t]*\n)?", re.MULTILINE)
_OPEN_BACKTICK = re.compile(r"(?<![^\s(])`\Z")


class Output:
    """It drops the whitespace that only sets structure apart from text, and gives each call an id."""

    def __init__(self, prompt: str) -> None:
        self.is_writing = False  # text came last, rather than structure or nothing
        self.content: list[str] = []  # since `is_in_code` last looked
        self._seed = prompt  # of the next id
        self._ready: list[_Part] = []
        self._draft: list[_Part] | None = None
        self._begun: set[TextKind] = set()
        self._after_structure = False
        self._from_prompt = 0  # how many of the characters that come next are the prompt's
        self._ids: set[str] = set()
        self._calls = 0
        self._fence = ""

    def structure(self, text: str) -> None:
        self._from_prompt = max(0, self._from_prompt - len(text))
        self._after_structure, self.is_writing = True, False

    def text(self, kind: TextKind, text: str) -> None:
        if kind is Text:
            self.content.append(text)
        if self._from_prompt:
            own = text[self._from_prompt :]
            self._after_structure &= not text[: self._from_prompt].strip()
            self._from_prompt, text = max(0, self._from_prompt - len(text)), own
        if self._after_structure and (text := _without_gap(text)) and kind in self._begun:
            text = "\n" + text
        if text:
            self._ready.append(kind(text))
            self._begun.add(kind)
            self._after_structure, self.is_writing = False, True

    def call(self, name: str, id: str | None, is_short: bool) -> None:
        """`is_short` asks for an id of nine letters and digits, as Mistral's templates do."""
        if not id or id in self._ids:
            # The same for the same prompt and reply, and different in each turn of a chat.
            self._seed = sha256((self._seed + name).encode(errors="replace")).hexdigest()
            id = self._seed[:9] if is_short else f"call_{self._seed[:24]}"
        self._ids.add(id)
        self._add(CallStart(self._calls, id, name))
        self._calls += 1

    def arguments(self, text: str) -> None:
        if text:
            self._add(Arguments(self._calls - 1, text))

    def begin_draft(self) -> None:
        """Calls wait from here on, as they may prove to be only a part of the reasoning."""
        self._draft = []

    def end_draft(self, keep: bool) -> None:
        draft, self._draft = self._draft or [], None
        if keep:
            self._ready += draft
        else:
            self._calls -= sum(isinstance(event, CallStart) for event in draft)

    def is_in_code(self) -> bool:
        """Whether the content so far ends inside a Markdown code block, or opens a code span."""
        text = "".join(self.content)
        self.content[:] = ["."]  # what comes next is not at the start of a line
        for found in _FENCE.finditer(text):
            if self._fence:
                self._fence = "" if found["bar"].startswith(self._fence) else self._fence
            elif found["opens"] is not None or found["ends"]:
                self._fence = found["bar"]
        return bool(self._fence or _OPEN_BACKTICK.search(text[-2:]))

    def leave_out_prompt(self, unread: int, is_in_call: bool) -> None:
        """Drops what was found in a prefill, but for a call that the reply goes on with."""
        starts = [event for event in self._ready if isinstance(event, CallStart)]
        kept = self._ready[self._ready.index(starts[-1]) :] if is_in_call and starts else []
        for event in kept:
            if isinstance(event, CallStart | Arguments):
                event.index = 0
        self._ready, self._from_prompt = _joined(kept), unread
        self._calls -= len(starts) - bool(kept)

    def take(self) -> list[Event]:
        """The events so far, with those that continue one another joined."""
        ready, self._ready = self._ready, []
        return [*(_joined(ready) if len(ready) > 1 else ready)]

    def _add(self, event: _Part) -> None:
        (self._ready if self._draft is None else self._draft).append(event)


def _joined(events: list[_Part]) -> list[_Part]:
    joined = []
    for _, run in groupby(events, lambda event: (type(event), getattr(event, "index", 0))):
        first, *rest = run
        if not isinstance(first, CallStart):
            first.text += "".join(getattr(event, "text", "") for event in rest)
        joined.append(first)
    return joined


def _without_gap(text: str) -> str:
    """Drops leading whitespace, but not the indentation of a new line."""
    solid = text.lstrip()
    _, new_line, indentation = text[: len(text) - len(solid)].rpartition("\n")
    return indentation + solid if new_line and solid else solid
