"""What the parser looks for at each place in a reply. It is built once for each template."""

import re
from collections.abc import Callable, Hashable, Iterable
from functools import cache, cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from chatplate.format import Format
from chatplate.probing.alignment import ID, markers_in
from chatplate.probing.calls import ToolUse
from chatplate.replies.boundaries import Boundaries
from chatplate.replies.calls import CallReader, Opener, is_readable
from chatplate.replies.deltas import KEYS
from chatplate.replies.events import Reasoning, Text
from chatplate.replies.output import TextKind
from chatplate.replies.phrases import Choice, Phrase, phrases

# The kinds of phrase. That of a call's start is its `Opener`.
REASONING, ANSWER = "reasoning", "answer"  # each opens what it names
CALL_END = "call end"
CLOSE = "close"  # closes reasoning, or all the calls
# These two are dropped at the end of a reply and before structure, and are text anywhere else.
TURN_END, NEW_TURN = "turn end", "new turn"


class Place(NamedTuple):
    """Text that streams: the content, or the reasoning."""

    kind: TextKind
    key: str  # in a delta
    choice: Choice
    holds_space: bool  # whitespace waits, because it is dropped before some of the phrases
    doubt: Callable[[str], object]  # finds, in a chunk, whatever cannot be sent on at once


class Grammar:
    def __init__(
        self, boundaries: Boundaries, use: ToolUse | None, stop: tuple[str, ...], knows_tools: bool
    ) -> None:
        self.boundaries = boundaries
        reasoning = boundaries.reasoning
        # Words such as "\nUser:" end a turn only with the line break before them.
        self.stop_leads = {
            text.strip(): text[: len(text) - len(text.lstrip())] for text in stop if not markers_in(text)
        }
        ends = phrases(TURN_END, [*stop, *boundaries.turn_ends])
        breaks = phrases(NEW_TURN, boundaries.new_turns)
        opens = phrases(REASONING, boundaries.reasoning_openers)
        closes = phrases(CLOSE, [reasoning.close] if reasoning else [])
        openers = _openers(use, knows_tools) if use else []
        # Where a reply is several turns, gpt-oss's `to=functions.tide` is a part of a turn's header.
        self._in_text = _calls(
            one for one in openers if one.follows_text and not (breaks and one.text.lstrip()[0].isalnum())
        )

        answers = phrases(ANSWER, boundaries.answer_openers)
        asides = phrases(REASONING, reasoning.asides if reasoning else [])

        self.at_start = Choice(answers, opens, _calls(openers), asides, closes, breaks, ends)
        self.last_markers = Choice(closes, ends)
        self._ends = ends
        self.reasoning_close = Choice(closes)
        holds_space = bool(self._in_text or breaks or any(self.stop_leads.values()))
        self.content = _place(Text, Choice(self._in_text, breaks, ends), holds_space)
        self._at_reasoning_start = Choice(opens, closes, self._in_text, ends)
        self.after_call, self.after_broken_call = cache(self._after_call), cache(self._after_broken_call)

    @cached_property
    def reasoning(self) -> Place:
        choice = Choice(self.last_markers.phrases, self._in_text)
        return _place(Reasoning, choice, holds_space=True)

    def after(self, kind: Hashable) -> Choice:
        """What can come right after a phrase of this kind."""
        if kind == REASONING:
            return self._at_reasoning_start
        return self.content.choice if kind == ANSWER else self.at_start

    def _after_call(self, reader: CallReader) -> Choice:
        ends = [*reader.ends, "}", "]" if reader.syntax.envelope or "]" in reader.syntax.closing else ""]
        return Choice(
            phrases(CLOSE, reader.closings), phrases(CALL_END, ends), self._in_text, _calls(reader.sequels)
        )

    def _after_broken_call(self, reader: CallReader) -> Choice:
        """Only a marker shows where a broken call ends."""
        markers = [marker for text in (*reader.ends, *reader.closings) for marker in markers_in(text)]
        stops = [one for one in self._ends if not one.start[:1].isalnum()]
        return Choice(phrases(CALL_END, markers), self._in_text, self.reasoning_close.phrases, stops)


def _openers(use: ToolUse, knows_tools: bool) -> list[Opener]:
    """A variant with no marker is read only if the tools are known: their names tell it from an answer."""
    # Without its `[CALL_ID]`, Mistral's name and id run together into what a variant would take for a name.
    readers = [
        CallReader(use.syntax),
        *(CallReader(one, ID not in use.syntax.before) for one in use.variants),
    ]
    return [
        opener
        for reader in readers
        for opener in reader.openers
        if (is_readable(use.syntax) if reader is readers[0] else opener.is_marked or knows_tools)
    ]


def _calls(openers: Iterable[Opener]) -> list[Phrase]:
    """Of two that are spelled alike, the first counts."""
    spellings: dict[str, Opener] = {}
    for opener in openers:
        spellings.setdefault("".join(opener.text.split()), opener)
    return [phrase for opener in spellings.values() for phrase in phrases(opener, [opener.text])]


def _place(kind: TextKind, choice: Choice, holds_space: bool) -> Place:
    doubt = choice.starts.pattern + (r"|\s\Z" if holds_space else "") + r"|\A\Z"
    return Place(kind, KEYS[kind], choice, holds_space, re.compile(doubt).search)


_GRAMMARS: WeakKeyDictionary[Format, dict[Hashable, Grammar]] = WeakKeyDictionary()


def grammar_of(format: Format, stop: tuple[str, ...], has_tools: bool | None) -> Grammar:
    """`stop` is the template's, so there are few of these. `has_tools` is None if that is not known."""
    grammars = _GRAMMARS.get(format) or _GRAMMARS.setdefault(format, {})
    if (stop, has_tools) not in grammars:
        use = None if has_tools is False else format.calls
        grammars[stop, has_tools] = Grammar(Boundaries(format), use, stop, bool(has_tools))
    return grammars[stop, has_tools]
