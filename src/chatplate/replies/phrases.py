"""Turns a template's own text into patterns that forgive whitespace and know when a text may still match."""

import re
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from chatplate.probing.alignment import ANY, ID, INDEX, KEY, NAME, WORD, WORDS, between_slots
from chatplate.probing.layout import SLOT
from chatplate.probing.markers import atoms

END = "{{end}}"  # a slot for the end of the reply

# Every repetition is bounded, so deciding on a phrase never needs more than a fixed amount of text.
_GAP = r"\s{0,64}+"
_SLOTS = {
    NAME: r"[\w./:-]{1,128}",
    ID: r"[\w./:-]{1,160}",
    INDEX: r"\d{1,9}",
    KEY: r"[^<>\"/\n][^<>\"\n]{0,127}",
    WORD: r"\w{1,32}+",
    WORDS: r"[^<\n]{0,64}+",
    END: r"\Z",
}
_BARE_KEY = r"[\w.$@-]{1,128}+"
_NEVER = "(?!)"
_TAG_START = re.compile(r"<[/|]?\Z")  # no whitespace can follow it
_START = re.compile(r"(?:<[/|]?)?\w{1,6}|\S")


class Phrase(NamedTuple):
    kind: Hashable  # what a match means to the reader that looks for it
    whole: str  # a pattern
    unfinished: str  # a pattern for text that more text could turn into a match, or into a longer one
    start: str  # its first few characters, or "" if those vary


class PhraseMatch(NamedTuple):
    kind: Hashable
    match: re.Match[str]


def phrases(kind: Hashable, texts: Iterable[str]) -> list[Phrase]:
    """A slot becomes a group of its name. Whitespace at either end of a text is not part of its phrase."""
    return [_phrase(kind, text) for text in dict.fromkeys(map(str.strip, texts)) if text]


def _phrase(kind: Hashable, text: str) -> Phrase:
    whole, unfinished, named = [], [], {""}
    for pattern, slot in _steps(text):
        whole.append(pattern if slot in named else f"(?P<{slot.strip('{}')}>{pattern})")
        named.add(slot)
        unfinished.append(rf"(?:{pattern}|\Z)")
    if re.search(r"(\w|\}\})\Z", text):
        whole.append(r"(?!\w)")
    else:
        unfinished = unfinished[:-1]
    start = _START.match(between_slots(text)[0])
    return Phrase(kind, "".join(whole), "".join(unfinished) + r"\Z", start[0] if start else "")


def _steps(text: str) -> Iterator[tuple[str, str]]:
    """A pattern for each character, gap and slot, and the slot that it is."""
    slots = [slot[0] for slot in SLOT.finditer(text)]
    pieces = zip(between_slots(text), [*slots, ""], strict=True)
    parts = [part for fixed, slot in pieces for part in (*atoms(fixed), slot) if part.strip()]
    for place, part in enumerate(parts):
        if place and not _TAG_START.search("".join(parts[max(0, place - 2) : place])):
            yield _GAP, ""
        if part == ANY and place + 1 < len(parts):
            yield f"(?:(?!{re.escape(parts[place + 1])}).){{0,64}}+", ""
        elif part == KEY and not re.search(r"[\"=<>/]\Z", parts[place - 1] if place else ""):
            yield _BARE_KEY, part
        elif part in _SLOTS:
            yield _SLOTS[part], part
        else:
            yield from ((re.escape(character), "") for character in part)


class Choice:
    """Phrases of which the longest wins, and of two as long, the first. Patterns compile on first use."""

    def __init__(self, *groups: Iterable[Phrase]) -> None:
        self.phrases = tuple(dict.fromkeys(phrase for group in groups for phrase in group))

    @cached_property
    def unfinished(self) -> re.Pattern[str]:
        return re.compile("|".join(dict.fromkeys(one.unfinished for one in self.phrases)) or _NEVER)

    @cached_property
    def starts(self) -> re.Pattern[str]:
        """Finds where a phrase may start, even if the text breaks off there. Not for one led by a slot."""
        starts = sorted({one.start for one in self.phrases if one.start})
        patterns = (
            re.escape(start[0]) + "".join(rf"(?:{re.escape(character)}|\Z)" for character in start[1:])
            for start in starts
        )
        return re.compile("|".join(patterns) or _NEVER)

    @cached_property
    def _wholes(self) -> list[tuple[Hashable, re.Pattern[str]]]:
        return [(one.kind, re.compile(one.whole)) for one in self.phrases]

    def longest(self, text: str, position: int) -> PhraseMatch | None:
        best = None
        for kind, whole in self._wholes:
            if (match := whole.match(text, position)) and (best is None or match.end() > best.match.end()):
                best = PhraseMatch(kind, match)
        return best

    def find(self, text: str, position: int) -> int:
        """Where the first match starts, or -1."""
        starts = (start.start() for start in self.starts.finditer(text, position))
        return next((start for start in starts if self.longest(text, start)), -1)


def any_of(*texts: str) -> Choice:
    return Choice(phrases("", texts))
