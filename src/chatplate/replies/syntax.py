"""How a template spells everything that a reply can hold besides text."""

import json
from typing import NamedTuple

from chatplate.conversation.samples import ANSWER, ANSWERING, IDS, NAMES, TOOLS, calling
from chatplate.format import Format
from chatplate.probing.alignment import NAME, SLOT, markers_in
from chatplate.probing.calls import ToolFormat
from chatplate.probing.markers import MARKER, shared_start
from chatplate.probing.prober import after_question
from chatplate.probing.reasoning import ReasoningFormat, reply_in
from chatplate.replies.calls import NAMING_ID, CallReader
from chatplate.replies.phrases import ANY, WORD, any_of
from chatplate.replies.scanner import Malformed, Scanner, read_whole
from chatplate.replies.schemas import Offer

_TRIAL = {"kzqa": 'Say "it" <b>\nnow', "kzqc": 7, "kzqe": ["x", {"y": True}]}


class Calls(NamedTuple):
    written: ToolFormat
    reader: CallReader
    openers: list[str]
    sequels: list[str]  # what opens a further call
    closers: list[str]


class Syntax:
    def __init__(self, format: Format) -> None:
        self.reasoning = format.reasoning
        tools = format.tools
        offered = TOOLS if tools else None
        prompt = after_question(format.prober, tools=offered, generation_prompt=True)
        question_end = shared_start(prompt, after_question(format.prober, tools=offered))
        header = self._before_reasoning(prompt.removeprefix(question_end).strip() or prompt).strip()
        lead, _, trail = after_question(format.prober, [ANSWERING], tools=offered).partition(ANSWER)

        self.anchors = _solid(*_anchors(header), *self._anchors_after_results(tools))
        self.answer_openers = _solid(reply_in(lead, prompt, self.reasoning))
        self.turn_ends = _solid(*markers_in(trail), tools.end if tools else "")
        # In some formats one reply is several turns: of reasoning, of text, and of each call.
        self.new_turns = _new_turns(header, self.reasoning, tools)
        self.calls: Calls | None = None
        self.calls_problem: str | None = "this template writes no tool calls, so none can be parsed"
        if tools:
            self._learn_calls(format, tools, header)

    def reply_so_far(self, prompt: str) -> str:
        """The end of `prompt` that already belongs to the reply: an open block, or a prefilled answer."""
        if not (self.reasoning or self.calls or self.answer_openers):
            return ""
        start = end = 0
        for anchor in self.anchors:
            if (place := prompt.rfind(anchor, start)) >= 0:
                start, end = place, max(end, place + len(anchor))
        if end:
            return prompt[end:].lstrip()
        return self.reasoning.open + " " if self.reasoning and self.reasoning.is_open_after(prompt) else ""

    def _before_reasoning(self, prompt: str) -> str:
        if self.reasoning:
            prompt = prompt.partition(self.reasoning.open.strip())[0]
            if MARKER.fullmatch(close := self.reasoning.close.strip()):
                prompt = prompt.partition(close)[0]
        return prompt

    def _anchors_after_results(self, tools: ToolFormat | None) -> list[str]:
        """Some templates have no header there: the model goes on from the last result."""
        if not (tools and tools.results):
            return []
        ending = tools.results.after + tools.results.closing + tools.results.generation_prompt
        return _anchors(SLOT.split(self._before_reasoning(ending))[-1])[-1:] if markers_in(ending) else []

    def _learn_calls(self, format: Format, tools: ToolFormat, header: str) -> None:
        calls = _spell_calls(tools)
        if self.new_turns:
            calls.openers.append(calls.openers[0].rpartition(header)[2])
        if self.reasoning:
            self._learn_channels(calls, self.reasoning)
        if tools.after_content and tools.opening.endswith(
            tools.after_content
        ):  # the text sits in the opening
            self.answer_openers += _solid(tools.opening.removesuffix(tools.after_content))
        if _reads_back(format, calls):
            self.calls, self.calls_problem = calls, None
        else:
            self.calls_problem = "this template writes tool calls in a way that cannot be parsed"

    def _learn_channels(self, calls: Calls, reasoning: ReasoningFormat) -> None:
        """Where a header names a recipient and a channel, models write the two in either order."""
        markers = markers_in(reasoning.open)
        if len(markers) != 2:
            return
        channel, body = markers
        recipient, _, named = calls.written.before.partition(channel)
        if NAME in recipient and named.endswith(body):
            calls.openers.extend([recipient + ANY + body, channel + WORD + recipient + ANY + body])
            self.answer_openers.append(channel + named.removesuffix(body).partition(" ")[0] + body)


def _solid(*texts: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, texts))))


def _anchors(header: str) -> list[str]:
    """What to look for in a prompt: the reply starts after the last of these."""
    markers = markers_in(header)
    return [*markers, header[header.rfind(markers[-1]) :]] if markers else [header]


def _new_turns(header: str, reasoning: ReasoningFormat | None, tools: ToolFormat | None) -> list[str]:
    texts = [reasoning.close if reasoning else "", tools.separator + tools.before if tools else ""]
    ends = [text.partition(header)[0] for text in texts if markers_in(header) and header in text]
    return _solid(header, *("".join(markers_in(end)[-1:]) + header for end in ends)) if ends else []


def _spell_calls(tools: ToolFormat) -> Calls:
    reader = CallReader(tools)
    openings = [tools.opening, tools.opening if tools.after_content is None else tools.after_content]
    closers = [tools.closing]
    if markers_in(tools.opening):  # a lone call may come without its array
        openings.append(tools.opening.rstrip().removesuffix("["))
        closers.append(tools.closing.lstrip().removeprefix("]"))
    separators = [tools.separator, "", *(",;" if reader.before.lstrip().startswith("{") else "")]
    return Calls(
        tools,
        reader,
        openers=_solid(*(opening + reader.before for opening in openings)),
        sequels=_solid(*(separator + reader.before for separator in separators)),
        closers=_solid(*closers),
    )


def _reads_back(format: Format, calls: Calls) -> bool:
    """Whether a call with awkward arguments, as the template writes it, is read as it was given."""
    turn = after_question(format.prober, [calling(1, _TRIAL)], tools=TOOLS)
    if NAME not in calls.written.before + calls.written.after:
        turn = turn.replace(IDS[0], NAMING_ID.replace(NAME, NAMES[0]))
    openers = any_of(*calls.openers)
    for opener in filter(None, (openers.longest(turn, place) for place in range(len(turn)))):
        scan = Scanner(turn[opener.match.end() :], ended=True)
        try:
            call = read_whole(calls.reader.read(scan, opener.match, Offer(TOOLS)))
        except Malformed:
            continue
        return call.name == NAMES[0] and json.loads(call.arguments) == _TRIAL
    return False
