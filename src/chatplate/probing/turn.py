"""The one description of an assistant's turn, from its header to the token that stops the model."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from chatplate.conversation import Message
from chatplate.conversation.samples import (
    ANSWER,
    ANSWERING,
    ASKING,
    IDS,
    NAMES,
    QUESTION,
    RESULTS,
    TOOLS,
    calling,
    results,
    sentinel,
)
from chatplate.probing.calls import ToolFormat, ToolUse
from chatplate.probing.markers import MARKER, atoms, is_marker, shared_start
from chatplate.probing.prober import Prober
from chatplate.probing.reasoning import ReasoningFormat, reply_in

_NEXT_QUESTION = sentinel(0)
_CALL_NAMES = re.compile("|".join((IDS[0], NAMES[0])))


class Header(NamedTuple):
    """A prompt ends with `text` and `opening`, and the model goes on from there."""

    text: str  # `<|im_start|>assistant`. Mistral has none, so there it is what comes last: `[/INST]`
    opening: str  # the spacing after it, and what else the default prompt holds, such as `\n<think>\n`


@dataclass(frozen=True)
class AssistantTurn:
    """A turn is a header, reasoning, an answer or calls, and a stop token."""

    header: Header  # after a user's message
    header_with_tools: Header
    header_after_result: Header
    reasoning: ReasoningFormat | None
    answer_open: str  # what the model writes before an answer's text, as `<|channel|>final<|message|>`
    answer_close: str  # what it writes after the text, up to and with `end`
    past_close: str  # what stands for `answer_close` once a user has replied: gpt-oss has `<|end|>` there
    end: str  # the token that stops the model after an answer; "" if none is known
    call_end: str  # and after calls
    _calls: Callable[[], ToolUse] = field(repr=False, compare=False)

    @property
    def calls(self) -> ToolUse:
        """Lazy, since a template that writes no call leaves it to the vocabulary."""
        return self._calls()

    @property
    def goes_on(self) -> bool:
        """Whether the model closes a text without stopping, and writes the next header, as gpt-oss does."""
        return bool(self.answer_open and self.past_close) and not self.past_close.endswith(self.end)

    def to_dict(self) -> dict[str, Any]:
        """Without `reasoning` and `calls`, which `Format` gives under their own names."""
        return {name: value for name, value in vars(self).items() if name not in ("reasoning", "_calls")}


class _Sample(NamedTuple):
    """What follows the text of a user's message or of a result."""

    alone: str  # when the chat ends there
    prompt: str  # with a generation prompt
    lead: str  # up to the next answer
    final: str  # after that answer, when it is the last message
    past: str  # after it, up to a further question


def probe_turn(
    prober: Prober,
    stops: Sequence[str],
    end_tokens: Sequence[str],
    tools: ToolFormat | None,
    reasoning: ReasoningFormat | None,
    calls: Callable[[], ToolUse],
) -> AssistantTurn:
    """`stops` are the template's stop strings, and `end_tokens` the model's, with its EOS first."""
    offered = TOOLS if prober.render([ASKING], tools=TOOLS) else None
    plain = _sample(prober, [ASKING], QUESTION, None)
    with_tools = (offered and _sample(prober, [ASKING], QUESTION, offered)) or plain or _Sample(*[""] * 5)
    plain = plain or with_tools  # some templates render only with tools
    after_result = _sample(prober, [ASKING, calling(1), *results(1)], RESULTS[0], offered) or with_tools

    tokens = [*filter(is_marker, stops), *end_tokens]
    final, past = (_through_stop(text, tokens) for text in (plain.final, plain.past))
    # With no stop token in the template, as in Falcon's, the model is to write its EOS. Solar Open closes
    # the answer's text first.
    closer = shared_start(plain.final, plain.past).rstrip()
    closer = closer if is_marker(closer.strip()) else ""
    close = final or past or closer + "".join(end_tokens[:1])
    end = next((token for token in tokens if close.endswith(token)), "")
    headers = [_header(sample, end, reasoning) for sample in (plain, with_tools, after_result)]
    return AssistantTurn(
        header=headers[0],
        header_with_tools=headers[1],
        header_after_result=headers[2] if headers[2].text else headers[1],
        reasoning=reasoning,
        answer_open=reply_in(with_tools.lead, with_tools.prompt, reasoning),
        answer_close=close,
        past_close=past or closer or "".join(filter(is_marker, atoms(plain.past)[:1] if final else ())),
        end=end,
        call_end=tools.end if tools and tools.end in tokens else end,
        _calls=calls,
    )


def _sample(prober: Prober, messages: list[Message], mark: str, tools: Any) -> _Sample | None:
    def after(*more: Message, prompted: bool = False) -> str | None:
        prompt = prober.render([*messages, *more], tools=tools, generation_prompt=prompted) or ""
        return prompt.rpartition(mark)[2] if mark in prompt else None

    prompt, answered = after(prompted=True), after(ANSWERING) or ""
    asked_again = after(ANSWERING, {**ASKING, "content": _NEXT_QUESTION}) or ""
    lead, found, past = (asked_again if ANSWER in asked_again else answered).partition(ANSWER)
    if prompt is None or not found:
        return None
    final = answered.partition(ANSWER)[2]
    return _Sample(after() or "", prompt, lead, final, past.partition(_NEXT_QUESTION)[0])


def _through_stop(text: str, tokens: Sequence[str]) -> str:
    """The start of `text` with a stop token at its end and no words in it, or ""."""
    places = [(text.index(token), token) for token in tokens if token in text]
    place, token = min(places, default=(0, ""))
    return "" if MARKER.sub("", text[:place]).strip() else text[:place] + token


def _header(sample: _Sample, end: str, reasoning: ReasoningFormat | None) -> Header:
    """What the generation prompt and a past answer both have in front, less the end of the turn before."""
    prompt, lead = sample.prompt, sample.lead
    start, stop = 0, _shared_length(prompt, lead)
    # Command R+ puts instructions before the header of its prompt.
    if (rest := lead[_shared_length(lead, prompt) :].strip()) and prompt[stop:].rstrip().endswith(rest):
        stop = len(prompt.rstrip())
    for tag in (reasoning.open.strip(), reasoning.close.strip()) if reasoning else ():
        # gpt-oss closes its reasoning with several markers, which are a header as well.
        if (place := prompt.rfind(tag, 0, stop)) >= 0 and len(MARKER.findall(tag)) == 1:
            stop = place
    stop = len(prompt[:stop].rstrip())

    markers = list(MARKER.finditer(prompt, 0, stop))
    starts = [
        prompt.rfind(end, 0, stop) + len(end) if end and end in prompt[:stop] else stop,
        len(shared_start(prompt, sample.alone)),
        markers[-1].start() if markers else 0,
    ]
    start = next((place for place in starts if prompt[place:stop].strip()), 0)
    return Header(_CALL_NAMES.split(prompt[start:stop])[-1].lstrip(), prompt[stop:])


def _shared_length(text: str, other: str) -> int:
    """How much of `text` starts like `other`, whitespace aside: some templates leak their indentation."""
    theirs = (atom for atom in atoms(other) if not atom.isspace())
    length = place = 0
    for atom in atoms(text):
        place += len(atom)
        if not atom.isspace():
            if atom != next(theirs, None):
                break
            length = place
    return length
