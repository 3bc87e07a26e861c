"""Lines up rendered turns, to find what a prompt, a reply and each repeated item add."""

import re

from chatplate.conversation.samples import IDS, NAMES
from chatplate.probing.layout import SLOT
from chatplate.probing.markers import MARKER, atoms, shared_end, shared_start

# Slots in learned text.
NAME, ID, INDEX, KEY = "{{name}}", "{{id}}", "{{index}}", "{{key}}"
# For the parts of a header that a model chooses: one word, words with no marker, and any short text.
WORD, WORDS, ANY = "{{word}}", "{{words}}", "{{any}}"

_LONGEST_ATOM = 64
_SECOND = re.compile(r"\b1\b")


def slotted(text: str) -> str:
    """`text` with slots for the marked names and ids."""
    return re.sub("|".join(IDS), ID, re.sub("|".join(NAMES), NAME, text))


def between_slots(text: str) -> list[str]:
    return SLOT.split(text)[:: SLOT.groups + 1]


def first_atom(text: str) -> str:
    return next(iter(atoms(text.lstrip()[:_LONGEST_ATOM])), "")


def markers_in(text: str) -> list[str]:
    """What is spelled like a control token in learned text."""
    return [marker for part in between_slots(text) for marker in MARKER.findall(part)]


def beyond(text: str, prompt: str) -> str:
    """`text` without the start that it shares with `prompt`, whitespace aside."""
    for atom in atoms(prompt):
        rest = text if atom.isspace() else text.lstrip()
        if rest.startswith(atom) and (atom.isspace() or first_atom(rest) == atom):
            text = rest.removeprefix(atom)
        elif not atom.isspace():
            break
    return text


def repetition(lead: str, middle: str, trail: str) -> tuple[str, str, str, str, str]:
    """Splits the text around two items: opening, before each, after each, separator and closing."""
    size = len(shared_end(_unnumbered(lead), _unnumbered(middle)))
    opening, rest = lead[: len(lead) - size], middle[: len(middle) - size]
    before = _numbered(lead[len(opening) :], middle[len(rest) :])
    size = len(shared_start(_unnumbered(rest), _unnumbered(trail)))
    return opening, before, _numbered(rest[:size], trail[:size]), rest[size:], trail[size:]


def _unnumbered(text: str) -> str:
    return _SECOND.sub("0", text)


def _numbered(first: str, second: str) -> str:
    return "".join(ours if ours == theirs else INDEX for ours, theirs in zip(first, second, strict=True))
