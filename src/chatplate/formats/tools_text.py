"""Compares rendered text piece by piece, so that a marker is never cut in two."""

import re
from collections.abc import Sequence
from typing import Any

from chatplate.formats.prober import Prober
from chatplate.rendering import Message

# Slots in learned text.
NAME, ID, INDEX, KEY = "{{name}}", "{{id}}", "{{index}}", "{{key}}"
SLOT = re.compile(r"(\{\{(?:name|id|index|key)\}\})")

MARKER = re.compile(r"<[^<>\s{}]+>|\[/?[A-Z][A-Z_ ]+\]|\[\|\w+\|\]")
_PIECE = re.compile(rf"\{{\{{[a-z]+\}}\}}|{MARKER.pattern}|<[^<>\s{{=\"]+|[^\W\d]+|.", re.DOTALL)

QUESTION, ANSWER = "Uzqquestion", "Azqanswer"
ASKING: Message = {"role": "user", "content": QUESTION}
ANSWERING: Message = {"role": "assistant", "content": ANSWER}


def pieces(text: str) -> list[str]:
    """Slots, markers, words and single characters."""
    return _PIECE.findall(text)


def first_piece(text: str) -> str:
    found = _PIECE.match(text.lstrip())
    return found[0] if found else ""


def after_question(prober: Prober, turns: Sequence[Message] = (), **options: Any) -> str:
    """What the template writes after a user's text when these turns follow; "" if it refuses."""
    _, found, rest = (prober.render([ASKING, *turns], **options) or "").rpartition(QUESTION)
    return rest if found else ""


def beyond(text: str, prompt: str) -> str:
    """`text` without the start that it shares with `prompt`, whitespace aside."""
    own, cut = pieces(text), 0
    solid = (place for place, piece in enumerate(own) if not piece.isspace())
    for wanted in (piece for piece in pieces(prompt) if not piece.isspace()):
        place = next(solid, None)
        if place is None or own[place] != wanted:
            break
        cut = place + 1
    else:
        return "".join(own[cut:]).removeprefix(prompt[len(prompt.rstrip()) :])
    return "".join(own[cut:])


def shared_start(first: str, second: str) -> tuple[str, str, str]:
    """The common start, and the rest of each."""
    ours, theirs = pieces(first), pieces(second)
    shared = _shared(ours, theirs)
    return "".join(shared), "".join(ours[len(shared) :]), "".join(theirs[len(shared) :])


def shared_end(first: str, second: str) -> tuple[str, str, str]:
    """The common end, and the rest of each."""
    ours, theirs = pieces(first), pieces(second)
    shared = _shared(ours[::-1], theirs[::-1])[::-1]
    size = len(shared)
    return "".join(shared), "".join(ours[: len(ours) - size]), "".join(theirs[: len(theirs) - size])


def _shared(ours: list[str], theirs: list[str]) -> list[str]:
    shared = []
    for pair in zip(ours, theirs, strict=False):
        if pair[0] != pair[1] and pair != ("0", "1"):
            break
        shared.append(INDEX if pair == ("0", "1") else pair[0])
    return shared


def repetition(lead: str, middle: str, trail: str) -> tuple[str, str, str, str, str]:
    """Splits the text around two items: opening, before each, after each, separator and closing."""
    before, opening, middle = shared_end(lead, middle)
    after, closing, separator = shared_start(trail, middle)
    return opening, before, after, separator, closing
