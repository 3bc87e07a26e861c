"""Learns how a template writes the results of calls."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from chatplate.conversation.samples import ARGUMENTS, RESULTS, calling, results
from chatplate.probing.alignment import beyond, repetition, slotted
from chatplate.probing.markers import shared_start

_LAST_VALUE = str(ARGUMENTS["kzqd"])


@dataclass(frozen=True)
class ResultFormat:
    """After a call turn: `opening`, results (`before + text + after`) with `separator`, and `closing`."""

    opening: str
    before: str
    after: str
    separator: str
    closing: str
    generation_prompt: str  # what asks for the next reply, after `closing`
    quoted: bool  # the text is escaped as in a JSON string
    call_end: str  # what stands for the call turn's `turn_end` when results follow it


def probe_results(render: Callable[..., str], calls: int, turn_end: str) -> ResultFormat | None:
    """None if the template writes no result. `render` gives the text of turns after a user's message."""
    call = calling(calls)
    for given in ([call, *results(2)], [call, *results(1)]):
        text = slotted(render(given))
        if RESULTS[0] in text:
            break
    else:
        return None
    lead, *middle, trail = re.split("|".join(RESULTS), text)
    call_trail = slotted(render([call])).rpartition(_LAST_VALUE)[2]
    lead = beyond(lead.rpartition(_LAST_VALUE)[2], call_trail.removesuffix(turn_end))
    call_end = shared_start(lead, turn_end)
    lead = lead.removeprefix(call_end)

    prompted = slotted(render(given, generation_prompt=True))
    quotes = [call, {**given[1], "content": f'{RESULTS[0]}"'}, *given[2:]]
    return ResultFormat(
        *(repetition(lead, middle[0], trail) if middle else ("", lead, trail, "", "")),
        generation_prompt=prompted.removeprefix(shared_start(prompted, text)),
        quoted=f'{RESULTS[0]}\\"' in render(quotes),
        call_end=call_end,
    )
