"""Learns how a template writes a turn of calls."""

from dataclasses import asdict, dataclass
from typing import Any

from chatplate.conversation.samples import ANSWER, ANSWERING, ARGUMENTS, TOOLS, calling
from chatplate.probing.alignment import ID, NAME, SLOT, first_atom, markers_in, repetition, slotted
from chatplate.probing.calls.arguments import AWKWARD, ArgumentFormat, find_arguments
from chatplate.probing.calls.definitions import DefinitionFormat, probe_definitions
from chatplate.probing.calls.results import ResultFormat, probe_results
from chatplate.probing.markers import MARKER, shared_end
from chatplate.probing.prober import Prober, after_question
from chatplate.probing.reasoning import ReasoningFormat, probe_reasoning, reply_in


@dataclass(frozen=True)
class ToolFormat:
    """A turn is `opening`, calls (`before + arguments + after`) with `separator`, `closing` and `turn_end`.

    It starts where the generation prompt and the reasoning block end. In all its text, `{{name}}`, `{{id}}`
    and `{{index}}` stand for a call's function, its id, and its place counted from 0.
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
    definitions: DefinitionFormat | None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def probe_tools(prober: Prober) -> ToolFormat | None:
    """None if the template writes no call."""
    turn = _call_turn(prober)
    found = turn and find_arguments(turn, after_question(prober, [calling(1, AWKWARD)], tools=TOOLS))
    if not found:
        return None
    arguments, (lead, *middle, trail) = found
    reasoning = probe_reasoning(prober)
    lead = reply_in(lead, after_question(prober, tools=TOOLS, generation_prompt=True), reasoning)
    plain_end = after_question(prober, [ANSWERING], tools=TOOLS).partition(ANSWER)[2]

    if middle:
        opening, before, after, separator, rest = repetition(lead, middle[0], trail)
        closing, turn_end = _split_turn_end(rest, plain_end)
    else:
        opening, before, separator, closing = "", lead, "", ""
        after, turn_end = _split_turn_end(trail, plain_end)
    if NAME not in before + after and ID not in before:
        return None

    results = probe_results(prober, 2 if middle else 1, turn_end)
    return ToolFormat(
        opening,
        before,
        arguments,
        after,
        separator,
        closing,
        turn_end,
        end=_end_marker(turn_end, results),
        parallel=bool(middle),
        after_content=_after_content(prober, before, reasoning),
        results=results,
        definitions=probe_definitions(prober),
    )


def _call_turn(prober: Prober) -> str:
    """A turn of two calls or, if the template refuses that, of one."""
    turns = (slotted(after_question(prober, [calling(count)], tools=TOOLS)) for count in (2, 1))
    return next((turn for turn in turns if ARGUMENTS["kzqa"] in turn), "")


def _split_turn_end(trail: str, plain_end: str) -> tuple[str, str]:
    """Parts what closes the calls from what ends the turn, given how an answer's turn ends."""
    ends = markers_in(plain_end) or plain_end.split()[:1]
    places = [trail.find(end) for end in ends if end in trail]
    if ends and not places:  # a call turn has an end marker of its own
        places = [trail.rfind(marker) for marker in markers_in(trail)[-1:] if not marker.startswith("</")]
    cut = min(places, default=len(trail))
    return trail[:cut], trail[cut:]


def _end_marker(turn_end: str, results: ResultFormat | None) -> str:
    if turn_end:
        return next(iter(markers_in(turn_end) or turn_end.split()), "")
    opener = first_atom(results.opening + results.before) if results else ""
    return opener if MARKER.fullmatch(opener) and not SLOT.search(opener) else ""


def _after_content(prober: Prober, before: str, reasoning: ReasoningFormat | None) -> str | None:
    turn = slotted(after_question(prober, [calling(1, content=ANSWER)], tools=TOOLS))
    _, found, rest = turn.partition(ANSWER)
    if reasoning and rest.lstrip().startswith(reasoning.close.strip()) and reasoning.open.strip() in turn:
        return None  # the text was written as reasoning
    lead, *slots = SLOT.split(rest.partition(ARGUMENTS["kzqa"])[0])
    if not (found and slots):
        return None
    opener = SLOT.split(before)[0]
    return lead[: lead.rfind(opener)] if opener in lead else lead.removesuffix(shared_end(lead, opener))
