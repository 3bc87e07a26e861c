"""What the parser looks for at each place in a reply. It is compiled once for each template."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

from chatplate.format import Format
from chatplate.probing.alignment import SLOT, markers_in
from chatplate.replies.phrases import Choice, Phrase, phrase
from chatplate.replies.syntax import Syntax

CALL, REASONING, ANSWER = "call", "reasoning", "answer"  # each opens what it names
CLOSE = "close"  # closes reasoning or calls
# These two are dropped at the end of a reply and before structure, and are text anywhere else.
TURN_END, NEW_TURN = "turn end", "new turn"

Offered = Literal["some", "none", "unknown"]


class Place(NamedTuple):
    """Text that streams: the content, or the reasoning."""

    key: str  # in a delta
    choice: Choice
    holds_space: bool  # whitespace waits, because it is dropped before some of the phrases
    doubt: re.Pattern[str]  # finds, in a chunk, whatever cannot be sent on at once


class Grammar:
    def __init__(self, syntax: Syntax, stop: tuple[str, ...], offered: Offered) -> None:
        self.syntax = syntax
        reasoning, calls = syntax.reasoning, None if offered == "none" else syntax.calls
        # Words such as "\nUser:" end a turn only with the line break before them.
        self.stop_leads = {
            text.strip(): text[: len(text) - len(text.lstrip())] for text in stop if not markers_in(text)
        }
        ends = _phrases(TURN_END, [*stop, *syntax.turn_ends])
        breaks = _phrases(NEW_TURN, syntax.new_turns)
        opens = _phrases(REASONING, [reasoning.open] if reasoning else [])
        closes = _phrases(CLOSE, [reasoning.close] if reasoning else [])
        openers = calls.openers if calls else []
        in_text = _phrases(CALL, [text for text in openers if self._can_follow_text(text, offered)])
        first_calls = _phrases(CALL, openers)
        at_start = [*_phrases(ANSWER, syntax.answer_openers), *opens, *first_calls, *closes, *breaks, *ends]
        sequels = [*_phrases(CALL, calls.sequels), *_phrases(CLOSE, calls.closers)] if calls else []

        self.at_start = Choice(at_start)
        self.after_call = Choice([*at_start, *sequels])
        self.at_reasoning_start = Choice([*opens, *closes, *in_text, *ends])
        self.reasoning_close = Choice(closes)
        holds_space = bool(in_text or breaks or any(self.stop_leads.values()))
        self.content = _place("content", [*in_text, *breaks, *ends], holds_space)
        self.reasoning = _place("reasoning_content", [*closes, *ends], holds_space=True)

    def _can_follow_text(self, opener: str, offered: Offered) -> bool:
        if SLOT.match(opener) or (self.syntax.new_turns and opener[0].isalnum()):
            return False  # it is a part of a turn's header
        # With no marker, only an offered name tells a call from prose.
        return offered == "some" or bool(markers_in(opener))


def _phrases(kind: str, texts: Iterable[str]) -> list[Phrase]:
    return [phrase(kind, text) for text in texts if text.strip()]


def _place(key: str, phrases: list[Phrase], holds_space: bool) -> Place:
    choice = Choice(phrases)
    doubt = choice.starts.pattern + (r"|\s\Z" if holds_space else "")
    return Place(key, choice, holds_space, re.compile(doubt))


class _Grammars:
    def __init__(self, format: Format) -> None:
        self.syntax = syntax = Syntax(format)
        self.get = lru_cache(maxsize=16)(lambda stop, offered: Grammar(syntax, stop, offered))


_KNOWN: WeakKeyDictionary[Format, _Grammars] = WeakKeyDictionary()


def grammars_of(format: Format) -> _Grammars:
    return _KNOWN.get(format) or _KNOWN.setdefault(format, _Grammars(format))
