"""Learns how a template writes tool calls and their results."""

import re
from dataclasses import dataclass

from chatplate.formats.prober import Prober
from chatplate.formats.reasoning import ReasoningFormat, probe_reasoning
from chatplate.formats.tools_arguments import AWKWARD, ArgumentFormat, find_arguments
from chatplate.formats.tools_sample import ARGUMENTS, IDS, NAMES, RESULTS, TOOLS, calling, results
from chatplate.formats.tools_text import (
    ANSWER,
    ANSWERING,
    ID,
    MARKER,
    NAME,
    SLOT,
    after_question,
    beyond,
    first_piece,
    repetition,
    shared_end,
    shared_start,
)


@dataclass(frozen=True)
class ResultFormat:
    """After a call turn: `opening`, each result as `before + text + after` with `separator`, and `closing`."""

    opening: str
    before: str
    after: str
    separator: str
    closing: str
    generation_prompt: str  # what asks for the next reply, after `closing`
    quoted: bool  # the text is escaped as in a JSON string


@dataclass(frozen=True)
class ToolFormat:
    """A call turn: `opening`, each call as `before + arguments + after` with `separator`, `closing`, `turn_end`.

    It starts where the generation prompt and the reasoning block end. In all its text, `{{name}}`, `{{id}}` and
    `{{index}}` stand for a call's function, its id, and its place counted from 0.
    """

    opening: str
    before: str
    arguments: ArgumentFormat
    after: str
    separator: str
    closing: str
    turn_end: str
    end: str  # the marker at which the model stops after its calls, or ""
    parallel: bool  # a turn can hold several calls
    after_content: str | None  # stands for `opening` after the turn's own text; None if that is not put first
    results: ResultFormat | None


def probe_tools(prober: Prober) -> ToolFormat | None:
    """None if the template writes no call."""
    for count in (2, 1):
        turn = _slotted(after_question(prober, [calling(count)], tools=TOOLS))
        if ARGUMENTS["kzqa"] in turn:
            break
    else:
        return None
    prompt = _slotted(after_question(prober, tools=TOOLS, generation_prompt=True))
    awkward = after_question(prober, [calling(1, AWKWARD, ANSWER)], tools=TOOLS)
    found = find_arguments(turn, awkward)
    if found is None or len(found[1]) < 2:
        return None
    arguments, (lead, *middle, trail) = found
    reasoning = probe_reasoning(prober)
    lead = reply_in(lead, prompt, reasoning)
    plain_end = after_question(prober, [ANSWERING], tools=TOOLS).partition(ANSWER)[2]

    if middle:
        opening, before, after, separator, rest = repetition(lead, middle[0], trail)
        closing, turn_end = _split_turn_end(rest, plain_end)
    else:
        opening, before, separator, closing = "", lead, "", ""
        after, turn_end = _split_turn_end(trail, plain_end)
    if NAME not in before + after and ID not in before:
        return None

    written = _probe_results(prober, 2 if middle else 1, turn, turn_end)
    end = first_piece(turn_end or (written.opening + written.before if written else ""))
    return ToolFormat(
        opening,
        before,
        arguments,
        after,
        separator,
        closing,
        turn_end,
        end=end if MARKER.fullmatch(end) else "".join(turn_end.split()[:1]),
        parallel=bool(middle),
        after_content=_after_content(_slotted(awkward), before, reasoning),
        results=written,
    )


def reply_in(turn: str, prompt: str, reasoning: ReasoningFormat | None) -> str:
    """The part of a rendered turn that a model writes after `prompt` and its reasoning."""
    reply = beyond(turn, prompt)
    # Where the prompt adds a turn of instructions, the two part ways before the header that both end with.
    if MARKER.fullmatch(header := first_piece(reply)) and prompt.rstrip().endswith(header):
        reply = reply.partition(header)[2]
    return reasoning.skip_in(reply) if reasoning else reply


def _slotted(text: str) -> str:
    return re.sub("|".join(IDS), ID, re.sub("|".join(NAMES), NAME, text))


def _split_turn_end(trail: str, plain_end: str) -> tuple[str, str]:
    """Parts what closes the calls from what ends the turn, given how an answer's turn ends."""
    ends = MARKER.findall(plain_end) or plain_end.split()[:1]
    places = [trail.find(end) for end in ends if end in trail]
    if ends and not places:  # a call turn has an end marker of its own
        places = [found.start() for found in MARKER.finditer(trail) if not found[0].startswith("</")][-1:]
    cut = min(places, default=len(trail))
    return trail[:cut], trail[cut:]


def _after_content(turn: str, before: str, reasoning: ReasoningFormat | None) -> str | None:
    _, found, rest = turn.partition(ANSWER)
    if reasoning and first_piece(rest) == first_piece(reasoning.close) and reasoning.open.strip() in turn:
        return None  # the text was written as reasoning
    slot = SLOT.search(rest)
    if not (found and slot):
        return None
    opener, lead = SLOT.split(before)[0], rest[: slot.start()]
    return lead[: lead.rfind(opener)] if opener in lead else shared_end(lead, opener)[1]


def _probe_results(prober: Prober, count: int, turn: str, turn_end: str) -> ResultFormat | None:
    calls, answers = calling(count), results(2)
    for given in ([calls, *answers], [calls, *answers[:1]]):
        text = _slotted(after_question(prober, given, tools=TOOLS))
        if RESULTS[0] in text:
            break
    else:
        return None
    prompted = _slotted(after_question(prober, given, tools=TOOLS, generation_prompt=True))
    lead, *middle, trail = re.split("|".join(RESULTS), text)
    last_value = str(ARGUMENTS["kzqd"])
    call_trail = turn.rpartition(last_value)[2]
    lead = lead.rpartition(last_value)[2].removeprefix(call_trail.removesuffix(turn_end))
    lead = lead.removeprefix(turn_end)
    parts = repetition(lead, middle[0], trail) if middle else ("", lead, trail, "", "")
    quotes = [calls, {**answers[0], "content": f'{RESULTS[0]}"'}]
    return ResultFormat(
        *parts,
        generation_prompt=shared_start(prompted, text)[1],
        quoted=f'{RESULTS[0]}\\"' in after_question(prober, quotes, tools=TOOLS),
    )
