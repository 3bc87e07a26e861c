"""Which stretches of a prompt the assistant wrote."""

import os
import re
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from chatplate.conversation import Conversation
from chatplate.engine import GENERATION_MARKS
from chatplate.errors import MessageError
from chatplate.format import Format
from chatplate.model import Model
from chatplate.tokens.screen import TEXT_KEYS
from chatplate.tokens.tracer import Span, Tracer
from chatplate.tokens.turns import Frame, learn_frame

_MARKS = tuple(f"Qz{os.urandom(8).hex()}{side}" for side in "OC")
_MARK = re.compile(f"({'|'.join(_MARKS)})")
_SAMPLE = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


class _Event(NamedTuple):
    start: int
    end: int
    kind: str  # "header", "own" (the assistant's text) or "other" (anyone else's)


class Masker:
    def __init__(self, format: Format, model: Model, tracer: Tracer) -> None:
        self._format = format
        self._model = model
        self._tracer = tracer
        marks: dict[str, Any] = {GENERATION_MARKS: _MARKS}
        self._tagged = _MARKS[0] in (format.prober.render(_SAMPLE, variables=marks) or "")

    def spans(self, chat: Conversation, prompt: str) -> list[Span]:
        """In order, and apart."""
        if self._tagged and (spans := self._tagged_spans(chat, prompt)) is not None:
            return spans
        if not any(message.get("role") == "assistant" for message in chat.messages):
            return []
        shadow, events = self._events(chat, prompt)
        turns = _turns(events, _speaks_in_one_go(chat), len(prompt))
        spans = [self._closed(shadow, chat, *turn) for turn in turns]
        return [(start, end) for start, end in spans if start < end]

    def _tagged_spans(self, chat: Conversation, prompt: str) -> list[Span] | None:
        """The {% generation %} blocks, unless the template goes on to trim or change what they hold."""
        marked = replace(chat, variables={**(chat.variables or {}), GENERATION_MARKS: _MARKS})
        parts = _MARK.split(self._format.prober.renderer.render(marked))
        if "".join(parts[::2]) != prompt:
            return None
        spans, place, depth = [], 0, 0
        for text, mark in zip(parts[::2], [*parts[1::2], ""], strict=True):
            if depth and text:
                spans.append((place, place + len(text)))
            place += len(text)
            depth += 1 if mark == _MARKS[0] else -1
        return spans

    @cached_property
    def _frame(self) -> Frame:
        return learn_frame(self._format, self._model, self._tracer.controls)

    def _events(self, chat: Conversation, prompt: str) -> tuple[str, list[_Event]]:
        """Whose text is where, and the prompt with that text blanked, so that no header is found in it."""
        own = self._tracer.trace(chat, prompt, _is_own)
        other = self._tracer.trace(chat, prompt, _is_other)
        if own is None or other is None:
            raise MessageError(
                "the template rewrites the messages in such a way that the assistant's text cannot be found: "
                "put {% generation %} tags around it in the template"
            )
        events = sorted(
            [*(_Event(*span, "own") for span in own), *(_Event(*span, "other") for span in other)]
        )
        pieces: list[str] = []
        place = 0
        for start, end, _ in events:
            pieces += prompt[place:start], "\0" * (end - max(start, place))
            place = max(place, end)
        shadow = "".join(pieces) + prompt[place:]
        headers = [_Event(*match.span(), "header") for match in self._frame.header.finditer(shadow)]
        return shadow, sorted(events + headers)

    def _closed(self, shadow: str, chat: Conversation, start: int, said: int, limit: int) -> Span:
        """A turn whose text runs from `start` to `said`, with what ends it before `limit`."""
        if end := self._frame.end(shadow, said, limit):
            return start, end
        if limit < len(shadow):
            return start, self._frame.next_turn(shadow, said, limit) if said > start else start
        # The prompt ends in the turn. If the turn has no text, it is the generation prompt.
        return start, said if chat.add_generation_prompt else limit


def _is_own(text: str, key: str, role: str | None) -> bool:
    """Not a call's name or id, which a template may repeat in the result's turn."""
    return role == "assistant" and (key in TEXT_KEYS or key in ("arguments", "refusal"))


def _is_other(text: str, key: str, role: str | None) -> bool:
    return role != "assistant" and (key in TEXT_KEYS or key == "description")


def _speaks_in_one_go(chat: Conversation) -> bool:
    """Whether someone else's text follows each answer, so that a header before that is part of the answer."""
    return all(
        after.get("role") != "assistant" and str(after.get("content") or "").strip()
        for before, after in zip(chat.messages, chat.messages[1:], strict=False)
        if before.get("role") == "assistant"
    ) and not (chat.add_generation_prompt and chat.messages[-1].get("role") == "assistant")


def _turns(events: list[_Event], in_one_go: bool, length: int) -> list[tuple[int, int, int]]:
    """For each assistant turn: where it starts, where its text stops, and where the next thing is."""
    turns: list[tuple[int, int, int]] = []
    start, said, asked = None, 0, False
    for event in events:
        if event.kind == "own":
            start, said = event.start if start is None else start, event.end
        elif event.kind == "header" and in_one_go and start is not None and said > start:
            said = event.end
        else:
            if start is not None:
                turns.append((start, said, event.start))
            # A header before the first question is part of an example in the template's own words.
            asked = asked or event.kind == "other"
            start, said = event.end if event.kind == "header" and asked else None, event.end
    return turns if start is None else [*turns, (start, said, length)]
