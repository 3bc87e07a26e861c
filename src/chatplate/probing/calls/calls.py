"""Learns how a template writes a turn of calls, and chooses the syntax that its model is to use."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any

from chatplate.conversation import Message, plain_conversation
from chatplate.conversation.samples import ANSWER, ANSWERING, ARGUMENTS, ASKING, NAMES, TOOLS, calling
from chatplate.errors import Error
from chatplate.probing.alignment import (
    ID,
    INDEX,
    NAME,
    between_slots,
    first_atom,
    markers_in,
    repetition,
    slotted,
)
from chatplate.probing.calls.arguments import AWKWARD, find_arguments
from chatplate.probing.calls.definitions import DefinitionFormat, probe_definitions
from chatplate.probing.calls.known import BARE_JSON, HERMES, UNOPENED, native_syntaxes, variant_syntaxes
from chatplate.probing.calls.results import ResultFormat, probe_results
from chatplate.probing.calls.syntax import CallSyntax
from chatplate.probing.markers import MARKER, shared_end
from chatplate.probing.prober import Prober, after_question
from chatplate.probing.reasoning import ReasoningFormat, probe_reasoning, reply_in


@dataclass(frozen=True)
class ToolFormat(CallSyntax):
    """The calls that a template itself writes, and what surrounds them."""

    turn_end: str  # follows `closing`
    end: str  # the marker at which the model stops after its calls, or ""
    results: ResultFormat | None
    definitions: DefinitionFormat | None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class ToolUse:
    """How the model calls tools, whether or not its template knows of them."""

    syntax: CallSyntax  # the one in force. It gives the function's name before the arguments
    variants: tuple[CallSyntax, ...]  # other spellings that are read
    lists_tools: bool  # the template describes the tools on offer
    writes_calls: bool  # it writes an assistant's `tool_calls`

    @property
    def is_native(self) -> bool:
        return self.lists_tools and self.writes_calls


def probe_calls(prober: Prober, tools: ToolFormat | None, tokens: Callable[[], Iterable[str]]) -> ToolUse:
    """The template's own syntax wins, then one that its markers show, then one that the vocabulary shows.

    `tokens` gives the vocabulary's added tokens, which may cost a download.
    """
    source, offered = prober.renderer.script.source, _offered(prober)
    known = [_name_first(tools)] if tools else []
    known += native_syntaxes([source])
    known = known or native_syntaxes(tokens())
    # With its tools listed but no syntax shown, a model has been told of no marker.
    known = known or ([BARE_JSON, HERMES] if offered else [HERMES])
    syntax, *variants = dict.fromkeys(known + variant_syntaxes(source))
    if not offered and syntax is HERMES:
        variants.append(UNOPENED)
    return ToolUse(syntax, tuple(variants), bool(offered), bool(tools or _native_turn(prober, offered)))


def _name_first(tools: ToolFormat) -> CallSyntax:
    syntax = CallSyntax(*(getattr(tools, field.name) for field in fields(CallSyntax)))
    if NAME in syntax.before:
        return syntax
    if envelope := syntax.envelope:  # an object's keys can come in any order
        keys = {role: json.dumps(key) for key, role in envelope.roles.items()}
        before = f'{envelope.before}{keys["name"]}: "{NAME}", {keys["arguments"]}: '
        return replace(syntax, before=before, after="}" + envelope.after)
    # Kimi K2 writes only the call's id, and the model puts the name in it: `functions.tide:0`.
    return replace(syntax, before=syntax.before.replace(ID, f"functions.{NAME}:{INDEX}"))


def probe_tools(prober: Prober) -> ToolFormat | None:
    """None if the template writes no call."""
    offered = _offered(prober)
    render = partial(after_question, prober, tools=offered)
    turn = _native_turn(prober, offered)
    found = turn and find_arguments(turn, render([calling(1, AWKWARD)]))
    if not found:
        return None
    arguments, (lead, *middle, trail) = found
    reasoning = probe_reasoning(prober)
    prompt = render(generation_prompt=True)
    lead = reply_in(lead, prompt, reasoning)
    plain_end = render([ANSWERING]).partition(ANSWER)[2]

    if middle:
        opening, before, after, separator, rest = repetition(lead, middle[0], trail)
        closing, turn_end = _split_turn_end(rest, plain_end)
    else:
        opening, before, separator, closing = "", lead, "", ""
        after, turn_end = _split_turn_end(trail, plain_end)
    if NAME not in before + after and ID not in before:
        return None

    talking = calling(1, content=ANSWER)
    with_text = render([talking]) if _stays_whole(prober, talking, offered) else ""
    result_format = probe_results(render, 2 if middle else 1, turn_end)
    return ToolFormat(
        opening,
        before,
        arguments,
        after,
        separator,
        closing,
        parallel=bool(middle),
        after_content=_after_content(with_text, before, reasoning),
        turn_end=turn_end,
        end=_end_marker(turn_end, prompt, result_format),
        results=result_format,
        definitions=probe_definitions(prober),
    )


def _offered(prober: Prober) -> list[dict[str, Any]] | None:
    """The sample tools, if the template lists them. DeepSeek R1 does not, and still writes calls."""
    return TOOLS if NAMES[0] in (prober.render([ASKING], tools=TOOLS) or "") else None


def _native_turn(prober: Prober, tools: list[dict[str, Any]] | None) -> str:
    """A turn of two calls or else of one, unless fitting has to split it or to write its calls as text."""
    count = next((n for n in (2, 1) if _stays_whole(prober, calling(n), tools)), 0)
    return slotted(after_question(prober, [calling(count)], tools=tools)) if count else ""


def _stays_whole(prober: Prober, turn: Message, tools: list[dict[str, Any]] | None) -> bool:
    try:
        messages = prober.fitter.fit(plain_conversation([ASKING, turn], tools)).chat.messages
    except Error:
        return False
    counts = [len(one.get("tool_calls") or ()) for one in messages if one["role"] == "assistant"]
    return counts == [len(turn["tool_calls"])]


def _split_turn_end(trail: str, plain_end: str) -> tuple[str, str]:
    """Parts what closes the calls from what ends the turn, given how an answer's turn ends."""
    ends = markers_in(plain_end) or plain_end.split()[:1]
    places = [trail.find(end) for end in ends if end in trail]
    if ends and not places:  # a call turn has an end marker of its own
        places = [trail.rfind(marker) for marker in markers_in(trail)[-1:] if not marker.startswith("</")]
    cut = min(places, default=len(trail))
    return trail[:cut], trail[cut:]


def _end_marker(turn_end: str, prompt: str, results: ResultFormat | None) -> str:
    if turn_end:
        end, after_user = next(iter(markers_in(turn_end) or turn_end.split()), ""), markers_in(prompt)
        # Command R+ forgets the end token after calls, and goes on to the next header.
        return after_user[0] if end in after_user else end
    opener = first_atom(results.opening + results.before) if results else ""
    return opener if MARKER.fullmatch(opener) and markers_in(opener) else ""


def _after_content(turn: str, before: str, reasoning: ReasoningFormat | None) -> str | None:
    turn = slotted(turn)
    _, found, rest = turn.partition(ANSWER)
    if reasoning and rest.lstrip().startswith(reasoning.close.strip()) and reasoning.open.strip() in turn:
        return None  # the text was written as reasoning
    lead, *slots = between_slots(rest.partition(ARGUMENTS["kzqa"])[0])
    if not (found and slots):
        return None
    opener = between_slots(before)[0]
    return lead[: lead.rfind(opener)] if opener in lead else lead.removesuffix(shared_end(lead, opener))
