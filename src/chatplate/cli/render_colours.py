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
    shown = []
    for text, kind in segments:
        for index, part in enumerate(_UNSEEN.split(text)):
            if part == "\n":
                shown.append(click.style("↵", dim=True) + "\n")
            elif index % 2:
                shown.append(click.style(escaped(part), reverse=True))
            elif part:
                shown.append(click.style(part, fg=_COLOURS[kind], bold=kind == "control" or None))
    text = "".join(shown).removesuffix("\n")
    return click.unstyle(text) if os.environ.get("NO_COLOR") else text


def escaped(text: str) -> str:
    """`text` on one line, with nothing in it that a terminal would obey."""
    return _UNSEEN.sub(lambda match: ascii(match[0])[1:-1], text)
