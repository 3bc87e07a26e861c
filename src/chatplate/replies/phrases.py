"""Turns a template's own text into patterns that forgive whitespace and know when a text may still match."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from chatplate.probing.alignment import ID, INDEX, KEY, NAME, SLOT
from chatplate.probing.markers import atoms

# Two more slots, for the parts of a turn's header that a model chooses.
WORD, ANY = "{{word}}", "{{any}}"

# Every repetition is bounded, so deciding on a phrase never needs more than a fixed amount of text.
_GAP = r"\s{0,64}+"
_SLOTS = {
    NAME: r"[\w./:-]{1,128}",
    ID: r"[\w./:-]{1,160}",
    INDEX: r"\d{1,9}",
    KEY: r"[^<>\"/\n][^<>\"\n]{0,127}",
    WORD: r"\w{1,32}+",
}
_BARE_KEY = r"[\w.$@-]{1,128}+"
_NEVER = "(?!)"


class Phrase(NamedTuple):
    kind: str
    whole: re.Pattern[str]
    unfinished: str  # a pattern for text that more text could turn into a match, or into a longer one
    start: str  # its first character, or "" if that varies


class Found(NamedTuple):
    kind: str
    match: re.Match[str]


def phrase(kind: str, text: str) -> Phrase:
    """A slot becomes a group of its name. Whitespace at either end is not part of the phrase."""
    text = text.strip()
    whole, unfinished, named = [], [], {""}
    for pattern, slot in _steps(text):
        whole.append(pattern if slot in named else f"(?P<{slot.strip('{}')}>{pattern})")
        named.add(slot)
        unfinished.append(rf"(?:{pattern}|\Z)")
    if re.search(r"(\w|\}\})\Z", text):
        whole.append(r"(?!\w)")
    else:
        unfinished = unfinished[:-1]
    return Phrase(
        kind,
        re.compile("".join(whole)),
        "".join(unfinished) + r"\Z" if text else _NEVER,
        "" if SLOT.match(text) else text[:1],
    )


def _steps(text: str) -> Iterator[tuple[str, str]]:
    """A pattern for each character, gap and slot, and the slot that it is."""
    parts = [
        atom
        for part in SLOT.split(text)
        for atom in ([part] if SLOT.match(part) else atoms(part))
        if not atom.isspace()
    ]
    for place, part in enumerate(parts):
        if place and parts[place - 1] != "<":
            yield _GAP, ""
        if part == ANY and place + 1 < len(parts):
            yield f"(?:(?!{re.escape(parts[place + 1])}).){{0,64}}+", ""
        elif part == KEY and not re.search(r"[\"=<>]\Z", parts[place - 1] if place else ""):
            yield _BARE_KEY, part
        elif part in _SLOTS:
            yield _SLOTS[part], part
        else:
            yield from ((re.escape(character), "") for character in part)


class Choice:
    """Phrases of which the longest wins, and of two as long, the first."""

    def __init__(self, phrases: Iterable[Phrase]) -> None:
        self.phrases = tuple(dict.fromkeys(phrases))
        self.unfinished = re.compile("|".join(one.unfinished for one in self.phrases) or _NEVER)
        starts = re.escape("".join(sorted({one.start for one in self.phrases})))
        self.starts = re.compile(f"[{starts}]" if starts else _NEVER)

    def longest(self, text: str, position: int) -> Found | None:
        best = None
        for kind, whole, _, _ in self.phrases:
            if (match := whole.match(text, position)) and (best is None or match.end() > best.match.end()):
                best = Found(kind, match)
        return best


def any_of(*texts: str) -> Choice:
    return Choice(phrase("", text) for text in texts)
