"""A prompt as a terminal shows it."""

import os
import re
from collections.abc import Iterable

import click

from chatplate.tokens import Segment

_COLOURS = {"control": "magenta", "template": "cyan", "message": None}
# What a terminal would act on, or reorder text for, rather than show.
_UNSEEN = re.compile("([\0-\x08\n-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff])")


def coloured(segments: Iterable[Segment]) -> str:
    return _finished(_styled(text, _COLOURS[kind], bold=kind == "control") for text, kind in segments)


def coloured_mask(text: str, trained: Iterable[tuple[int, int]]) -> str:
    """What is trained is green, and between brackets for where there is no colour."""
    shown: list[str] = []
    at = 0
    for start, end in trained:
        shown += _styled(text[at:start], None), _styled(f"⟦{text[start:end]}⟧", "green", bold=True)
        at = end
    return _finished([*shown, _styled(text[at:], None)])


def _styled(text: str, colour: str | None, bold: bool = False) -> str:
    shown = []
    for index, part in enumerate(_UNSEEN.split(text)):
        if part == "\n":
            shown.append(click.style("↵", dim=True) + "\n")
        elif index % 2:
            shown.append(click.style(ascii(part)[1:-1], reverse=True))
        elif part:
            shown.append(click.style(part, fg=colour, bold=bold or None))
    return "".join(shown)


def _finished(shown: Iterable[str]) -> str:
    text = "".join(shown).removesuffix("\n")
    return click.unstyle(text) if os.environ.get("NO_COLOR") else text
