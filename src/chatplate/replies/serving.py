"""What a server must know, before it asks an engine, to get a reply that can be parsed."""

from collections.abc import Iterable
from dataclasses import astuple

from chatplate.format import Format
from chatplate.probing.alignment import markers_in
from chatplate.replies.boundaries import Boundaries
from chatplate.replies.calls import is_readable


def calls_problem(format: Format) -> str | None:
    """Why the calls that this template writes cannot be parsed, or None."""
    if format.calls.writes_calls and not (format.tools and is_readable(format.calls.syntax)):
        return "this template writes tool calls in a way that cannot be parsed"
    return None


def needed_markers(format: Format, tokens: Iterable[str] = ()) -> list[str]:
    """The markers that an engine must not hide from the parser.

    `tokens` are the model's added tokens. They reveal markers with an unusual spelling.
    """
    boundaries = Boundaries(format)
    texts = [*boundaries.answer_openers, *boundaries.new_turns]
    if boundaries.reasoning:
        texts += [boundaries.reasoning.open, boundaries.reasoning.close]
    for calls in (format.calls.syntax, *format.calls.variants):
        texts += [
            calls.opening,
            calls.before,
            calls.after,
            calls.separator,
            calls.closing,
            calls.after_content or "",
        ]
        texts += [part for part in astuple(calls.arguments)[1:-1] if isinstance(part, str)]
    text = "\0".join(texts)
    spelled = {marker for one in texts for marker in markers_in(one)}
    return sorted(spelled.union(token for token in tokens if token.strip() and token in text))
