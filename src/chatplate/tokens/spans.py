"""Which of the caller's messages each token of a prompt belongs to."""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from chatplate.conversation import Message
from chatplate.tokens.mask import Reply
from chatplate.tokens.places import Tokens
from chatplate.tokens.tracer import Stretch


class Span(NamedTuple):
    """`ids[start:end]`, and whose they are."""

    start: int
    end: int
    message: int | None  # the index of the caller's message; None for the template's own text and for tools


def spans_of(tokens: Tokens, owned: Iterable[Stretch]) -> list[Span]:
    """Where stretches overlap, the one that starts later wins."""
    owners: list[int | None] = [None] * len(tokens.ids)
    for start, end, message in sorted(owned, key=lambda stretch: stretch.start):
        covered = tokens.covering(start, end)
        owners[covered.start : covered.stop] = [message] * len(covered)
    spans, end = [], 0
    for owner, run in groupby(owners):
        spans.append(Span(end, end := end + len(list(run)), owner))
    return spans


def owned_text(
    prompt: str,
    texts: list[Stretch],
    replies: list[Reply],
    origins: list[tuple[int, ...]],
    fitted: list[Message],
    given: list[Message],
) -> Iterator[Stretch]:
    """The characters of each `given` message, from where the `fitted` ones are."""
    bounds = {reply.message: (reply.start, reply.end) for reply in replies}
    for position, run in groupby(texts, key=lambda stretch: stretch.message):
        if position is not None and position not in bounds:
            stretches = list(run)
            bounds[position] = stretches[0].start, stretches[-1].end
    later, done = iter(replies), 0
    reply = next(later, None)
    for position, (message, indexes) in enumerate(zip(fitted, origins, strict=False)):
        while reply and reply.message <= position:
            reply = next(later, None)
        found, content = bounds.get(position), message.get("content")
        if message.get("role") == "tool" and not isinstance(content, str):
            found = _data_in(prompt, content, done, reply.start if reply else len(prompt)) or found
        if not (found and indexes):
            continue
        start, done = found
        yield Stretch(start, done, indexes[0])
        for index in indexes if len(indexes) > 1 else ():  # as a system text that leads a question
            own = own.strip() if type(own := given[index].get("content")) is str else ""
            if own and (place := prompt.find(own, start, done)) >= 0:
                yield Stretch(place, done, index)
                start = place + len(own)


def _data_in(prompt: str, data: Any, low: int, high: int) -> tuple[int, int] | None:
    """A result that is data may hold no string to trace, as `{"height": 1.8}`."""
    for spelling in (json.dumps(data, ensure_ascii=False), str(data)):
        if (place := prompt.find(spelling, low, high)) >= 0:
            return place, place + len(spelling)
    return None
