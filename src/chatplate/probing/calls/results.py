"""Learns how a template writes the results of calls."""

import re
from dataclasses import dataclass

from chatplate.conversation.samples import ARGUMENTS, RESULTS, TOOLS, calling, results
from chatplate.probing.alignment import beyond, repetition, slotted
from chatplate.probing.markers import shared_start
from chatplate.probing.prober import Prober, after_question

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


def probe_results(prober: Prober, calls: int, turn_end: str) -> ResultFormat | None:
    """None if the template writes no result."""
    call = calling(calls)
    for given in ([call, *results(2)], [call, *results(1)]):
        text = slotted(after_question(prober, given, tools=TOOLS))
        if RESULTS[0] in text:
            break
    else:
        return None
    lead, *middle, trail = re.split("|".join(RESULTS), text)
    call_trail = slotted(after_question(prober, [call], tools=TOOLS)).rpartition(_LAST_VALUE)[2]
    lead = beyond(lead.rpartition(_LAST_VALUE)[2], call_trail.removesuffix(turn_end))
    call_end = shared_start(lead, turn_end)
    lead = lead.removeprefix(call_end)

    prompted = slotted(after_question(prober, given, tools=TOOLS, generation_prompt=True))
    quotes = [call, {**given[1], "content": f'{RESULTS[0]}"'}, *given[2:]]
    return ResultFormat(
        *(repetition(lead, middle[0], trail) if middle else ("", lead, trail, "", "")),
        generation_prompt=prompted.removeprefix(shared_start(prompted, text)),
        quoted=f'{RESULTS[0]}\\"' in after_question(prober, quotes, tools=TOOLS),
        call_end=call_end,
    )
