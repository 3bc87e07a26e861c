"""Which of a model's tokens steer it, and so must never come from a message."""

import re
from collections.abc import Iterable
from itertools import groupby

from chatplate.format import Format
from chatplate.model import Model
from chatplate.probing.markers import MARKER, agreement

# These steer a model even if its template never writes them, as Qwen2-VL's never writes `<tool_call>`.
_STEERING = re.compile(r"<[|｜].+[|｜]>|</?(?:think|tool_\w+)>")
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


def answer_markers(format: Format, controls: ControlTokens) -> frozenset[str]:
    """The tokens that an answer's text may hold: those of the model's own reasoning and calls.

    A token that also makes a turn is not among them, so gpt-oss's `<|end|><|start|>` is only ever text.
    """
    turn, find = format.turn, controls.pattern.findall
    syntax, pairs = turn.calls.syntax, turn.calls.syntax.arguments
    own = [syntax.opening, syntax.before, syntax.after, syntax.separator, syntax.closing]
    own += pairs.before_text, pairs.after_text, pairs.before_other, pairs.after_other
    tags = find(f"{turn.reasoning.open} {turn.reasoning.close}") if turn.reasoning else []
    framing = {*find(f"{turn.header.text} {turn.header_after_result.text} {turn.past_close}"), *format.stop}
    framing.update([turn.end, turn.call_end], tags if len(tags) > 2 else ())
    return frozenset({*tags, *find(" ".join(own))} - framing)


def _is_marker(text: str, written: str) -> bool:
    """Other added tokens, such as runs of spaces or HTML tags, are ordinary words."""
    return bool(_STEERING.fullmatch(text) or (text in written and _PUNCTUATED.match(text)))


def any_of(texts: Iterable[str], depth: int = 0) -> str:
    """A pattern for the longest of `texts`, nested by prefix so that a thousand cost little more than one."""
    ordered = sorted(texts)
    if len(ordered) < 2 or depth == _MAX_BRANCHING:
        return f"(?:{'|'.join(map(re.escape, reversed(ordered)))})" if ordered else "(?!)"
    prefix = ordered[0][: agreement(ordered[0], ordered[-1])]
    rests = groupby((text[len(prefix) :] for text in ordered), key=lambda rest: rest[:1])
    branches = [any_of(group, depth + 1) for _, group in rests]
    return f"{re.escape(prefix)}(?:{'|'.join(reversed(branches))})"
