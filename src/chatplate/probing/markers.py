"""Cuts a template's own text into markers and words, so that no boundary falls inside one."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count, takewhile
from operator import ne

# A slot, or something spelled like a control token.
MARKER = re.compile(r"\{\{[^{}]+\}\}|<[^<>\s]{1,60}>|\[[^\[\]<\s]{2,60}\]")
_ATOM = re.compile(rf"{MARKER.pattern}|\w+|.", re.DOTALL)
_LONGEST_GAP = 200


def is_marker(text: str) -> bool:
    """Whether it is spelled like one control token. MiniMax's `[e~[` is one too."""
    odd = text[:1] in "<[]" and len(text.split()) == 1 and any(map(str.isalpha, text))
    return bool(MARKER.fullmatch(text) or (odd and not MARKER.search(text)))


def atoms(text: str) -> list[str]:
    """Markers, words and single characters."""
    return _ATOM.findall(text)


def agreement(first: Sequence[object], second: Sequence[object]) -> int:
    """For how many characters, or ids, two texts start alike."""
    return next(compress(count(), map(ne, first, second, strict=False)), min(len(first), len(second)))


def shared_start(*texts: str) -> str:
    return "".join(_shared(map(atoms, texts)))


def shared_end(*texts: str) -> str:
    return "".join(reversed(_shared(atoms(text)[::-1] for text in texts)))


def endings(text: str) -> Iterator[str]:
    """Its ends that start with a marker or a word, longest first, and then the empty one."""
    yield from (text[atom.start() :] for atom in _ATOM.finditer(text[:_LONGEST_GAP]) if atom[0].strip())
    yield ""


def _shared(texts: Iterable[list[str]]) -> list[str]:
    columns = zip(*texts, strict=False)
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
