"""Reads one reply, whole or in chunks."""

from collections.abc import Iterable, Sequence
from typing import Any

from chatplate.errors import Error
from chatplate.format import Format
from chatplate.replies.deltas import Delta, Deltas, deltas_of, message_from
from chatplate.replies.events import Event, Reasoning, Text
from chatplate.replies.grammar import ANSWER, CALL, NEW_TURN, REASONING, TURN_END, Place, grammars_of
from chatplate.replies.phrases import Choice, Found
from chatplate.replies.scanner import Malformed, Reading, Scanner
from chatplate.replies.schemas import Offer


class ReplyParser:
    """Give it the reply with `parse`, or with `feed` for each chunk and then `finish`.

    `tools` are those that were offered: with None, a call to any name is taken, and with an empty list, none.
    """

    def __init__(
        self, format: Format, prompt: str = "", tools: Iterable[Any] | None = None, stop: Sequence[str] = ()
    ) -> None:
        listed = None if tools is None else list(tools)
        offered = "unknown" if tools is None else "some" if listed else "none"
        self._grammar = grammars_of(format).get(tuple(stop), offered)
        self._offer = Offer(listed)
        self._scan = Scanner()
        self._deltas = Deltas(prompt)
        self._flowing: Place | None = (
            None  # set while a chunk with nothing doubtful in it can go straight out
        )

        syntax = self._grammar.syntax
        self._reading = self._read(
            maybe_reasoning=not prompt and bool(syntax.reasoning and syntax.reasoning.opened)
        )
        if begun := syntax.reply_so_far(prompt):
            self.events(begun)
            self._deltas.skip(sum(map(len, self._scan.log)) + len(self._scan.text) - self._scan.position)

    def parse(self, reply: str) -> dict[str, Any]:
        """An OpenAI assistant message."""
        return message_from(self.feed(reply) + self.finish())

    def feed(self, chunk: str) -> list[Delta]:
        """The OpenAI deltas that this chunk makes certain."""
        return deltas_of(self.events(chunk))

    def finish(self) -> list[Delta]:
        """The deltas that were held back."""
        return deltas_of(self.end())

    def events(self, chunk: str) -> list[Event]:
        """The events that this chunk makes certain."""
        if (place := self._flowing) and not place.doubt.search(chunk):
            return [Text(chunk) if place.key == "content" else Reasoning(chunk)] if chunk else []
        if self._scan.ended:
            raise Error("this parser has finished its reply: make a new one for each reply")
        self._scan.push(chunk)
        next(self._reading)
        return self._deltas.take()

    def end(self) -> list[Event]:
        """The events that were held back."""
        self._scan.ended = True
        next(self._reading, None)
        return self._deltas.take()

    def _read(self, maybe_reasoning: bool) -> Reading[None]:
        grammar = self._grammar
        if maybe_reasoning:
            yield from self._read_unannounced_reasoning()
        first, place = grammar.at_start, grammar.content
        while found := (yield from self._read_text(place, first)):
            first, place = grammar.at_start, grammar.content
            if found.kind == CALL:
                if not (yield from self._read_call(found)):
                    first = place.choice
                    continue
                first = grammar.after_call
            elif found.kind == REASONING:
                first, place = grammar.at_reasoning_start, grammar.reasoning
            elif found.kind == ANSWER:
                first = place.choice
            self._deltas.structure(self._scan.take())

    def _read_unannounced_reasoning(self) -> Reading[None]:
        """The prompt is not known, and by default it opens the reasoning: only a closing tag can tell."""
        scan, grammar = self._scan, self._grammar
        yield from scan.space()
        if (yield from scan.peek(grammar.at_start)):
            return
        try:
            yield from scan.until(grammar.reasoning_close)
        except Malformed:
            scan.rewind()
        else:
            self._deltas.text(grammar.reasoning.key, scan.take().strip())

    def _read_text(self, place: Place, choice: Choice) -> Reading[Found | None]:
        """Streams text up to the next structure. `choice` holds until there is some text."""
        scan = self._scan
        turn_end = None  # where in the log the markers start that may prove to be the reply's end
        while True:
            in_text = choice is place.choice and self._deltas.is_writing and not scan.log
            while scan.position == len(scan.text) and not scan.ended:
                self._flowing = place if in_text else None
                yield
            self._flowing = None
            if place.holds_space or not in_text:
                yield from scan.space()
            mark = len(scan.log)
            found = yield from scan.match(choice)
            if found and found.kind not in (TURN_END, NEW_TURN):
                return found
            if found and self._has_its_lead(found, mark):
                turn_end = mark if turn_end is None else turn_end
                if found.kind == NEW_TURN and choice is place.choice:
                    choice = self._grammar.at_start
            elif found or scan.position < len(scan.text):
                if not found:
                    scan.skip_to(place.choice.starts, leave_space=place.holds_space)
                self._deltas.text(place.key, scan.take())
                choice, turn_end = place.choice, None
            elif scan.ended:
                self._deltas.text(place.key, self._without_end(turn_end))
                return None

    def _without_end(self, turn_end: int | None) -> str:
        """The whitespace that a reply ends with, as an engine that stops at the turn's end would give it."""
        log = self._scan.log
        if turn_end is None:
            return "".join(log)
        return "".join(log[:turn_end]).removesuffix(self._grammar.stop_leads.get(log[turn_end], ""))

    def _has_its_lead(self, end: Found, mark: int) -> bool:
        lead = self._grammar.stop_leads.get(end.match[0])
        return not lead or "".join(self._scan.log[max(0, mark - len(lead)) : mark]).endswith(lead)

    def _read_call(self, opener: Found) -> Reading[bool]:
        """What turns out not to be a call is content."""
        calls = self._grammar.syntax.calls
        assert calls
        try:
            self._deltas.call((yield from calls.reader.read(self._scan, opener.match, self._offer)))
        except Malformed:
            self._deltas.text(self._grammar.content.key, self._scan.take())
            return False
        return True
