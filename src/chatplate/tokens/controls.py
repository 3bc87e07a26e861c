"""Which of a model's tokens steer it, and so must never come from a message."""

import re
from collections.abc import Iterable
from itertools import groupby

from chatplate.model import Model
from chatplate.probing.markers import MARKER, agreement

_BARRED = re.compile(r"<[|｜].+[|｜]>")
_PUNCTUATED = re.compile(r"[^\w\s].*\w|\w.*[^\w\s]")
_MAX_BRANCHING = 16


class ControlTokens:
    def __init__(self, model: Model, written: str) -> None:
        """`written` is the template's own text."""
        added = model.added_tokens()
        special = {*model.special_tokens.values(), *model.end_tokens}
        if added is None:
            markers = {marker for marker in MARKER.findall(written) if not marker.startswith("{{")}
        else:
            special.update(token.text for token in added if token.special)
            markers = {token.text for token in added if _is_marker(token.text, written)}
        self.texts = frozenset(filter(str.strip, special | markers))
        self.pattern = re.compile(f"({any_of(self.texts)})")
        # Engines print the tokens that are not special, so tags such as <think> come back in a model's reply.
        closing = {text for text in markers - special if text[1:2] == "/" and text[0] + text[2:] in markers}
        self.spoken = frozenset(closing | {text[0] + text[2:] for text in closing}) - special


def _is_marker(text: str, written: str) -> bool:
    """Other added tokens, such as runs of spaces or HTML tags, are ordinary words."""
    return bool(_BARRED.fullmatch(text) or (text in written and _PUNCTUATED.match(text)))


def any_of(texts: Iterable[str], depth: int = 0) -> str:
    """A pattern for the longest of `texts`, nested by prefix so that a thousand cost little more than one."""
    ordered = sorted(texts)
    if len(ordered) < 2 or depth == _MAX_BRANCHING:
        return f"(?:{'|'.join(map(re.escape, reversed(ordered)))})" if ordered else "(?!)"
    prefix = ordered[0][: agreement(ordered[0], ordered[-1])]
    rests = groupby((text[len(prefix) :] for text in ordered), key=lambda rest: rest[:1])
    branches = [any_of(group, depth + 1) for _, group in rests]
    return f"{re.escape(prefix)}(?:{'|'.join(reversed(branches))})"
