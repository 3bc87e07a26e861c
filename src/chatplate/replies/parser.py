"""Reads one reply, whole or in chunks."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from chatplate.errors import Error
from chatplate.format import Format
from chatplate.probing.alignment import ID
from chatplate.replies.calls import Opener
from chatplate.replies.deltas import Delta, deltas_of, message_from
from chatplate.replies.events import Event, Reasoning, Text
from chatplate.replies.grammar import (
    ANSWER,
    CALL_END,
    CLOSE,
    NEW_TURN,
    REASONING,
    TURN_END,
    Place,
    grammar_of,
)
from chatplate.replies.output import Output
from chatplate.replies.phrases import Choice, PhraseMatch
from chatplate.replies.scanner import Malformed, Reading, Scanner, Write
from chatplate.replies.schemas import Offer


class ReplyParser:
    """Give it the reply with `parse`, or with `feed` for each chunk and then `finish`.

    `events` and `end` do the same in no protocol's shapes. `tools` are those that were offered: None if they
    are not known, and with an empty list nothing is a call.
    """

    def __init__(
        self, format: Format, prompt: str = "", tools: Iterable[Any] | None = None, stop: Sequence[str] = ()
    ) -> None:
        listed = None if tools is None else list(tools)
        self.call_start = 0  # where the latest call's opener is in the reply; negative if in the prompt
        self._grammar = grammar = grammar_of(format, tuple(stop), None if tools is None else bool(listed))
        self._offer = Offer(listed)
        self._scan = Scanner()
        self._out = Output(prompt)
        self._place = grammar.content
        self._flowing: Place | None = None  # set while a chunk with no doubt in it can go straight out
        self._flowed: list[str] = []  # the chunks that did so, which the scanner has not seen
        self._is_in_answer = self._is_in_call = False
        self._takes_drafts = True

        reasoning = grammar.boundaries.reasoning
        prefill = grammar.boundaries.reply_so_far(prompt)
        gap = "" if prefill else grammar.boundaries.gap
        self._reading = self._read(gap, maybe_reasoning=not prompt and bool(reasoning and reasoning.opened))
        if prefill:
            scan = self._scan
            scan.offset = -len(prefill)
            scan.push(prefill)
            next(self._reading)
            unread = sum(map(len, scan.log)) + len(scan.text) - scan.position
            self._out.leave_out_prompt(unread, self._is_in_call)

    @property
    def in_reasoning(self) -> bool:
        """Whether the reply so far has left its reasoning open."""
        return self._place is not self._grammar.content

    @property
    def in_answer(self) -> bool:
        """Whether the reply so far has begun its final answer."""
        return self._is_in_answer

    @property
    def answer_opening(self) -> str:
        """What to add to the reply so far, so that the next text is the final answer."""
        boundaries = self._grammar.boundaries
        close = boundaries.reasoning.close if boundaries.reasoning and self.in_reasoning else ""
        return close + ("" if self._is_in_answer else boundaries.answer_opening)

    def parse(self, reply: str) -> dict[str, Any]:
        """An OpenAI assistant message."""
        return message_from(self.feed(reply) + self.finish())

    def feed(self, chunk: str) -> list[Delta]:
        """The OpenAI deltas that this chunk makes certain."""
        if (place := self._flowing) and not place.doubt(chunk):
            self._flowed.append(chunk)
            return [{place.key: chunk}]
        return deltas_of(self._push(chunk))

    def finish(self) -> list[Delta]:
        """The deltas that were held back."""
        return deltas_of(self.end())

    def events(self, chunk: str) -> list[Event]:
        """The events that this chunk makes certain."""
        if (place := self._flowing) and not place.doubt(chunk):
            self._flowed.append(chunk)
            return [place.kind(chunk)]
        return self._push(chunk)

    def end(self) -> list[Event]:
        """The events that were held back."""
        self._scan.ended = True
        next(self._reading, None)
        return self._out.take()

    def _push(self, chunk: str) -> list[Event]:
        if self._scan.ended:
            raise Error("this parser has finished its reply: make a new one for each reply")
        if self._flowed:
            text = "".join(self._flowed)
            self._flowed.clear()
            self._scan.offset += len(text)
            if self._place.kind is Text:
                self._out.content.append(text)
        self._scan.push(chunk)
        next(self._reading)
        return self._out.take()

    def _read(self, gap: str, maybe_reasoning: bool) -> Reading[None]:
        grammar, scan, out = self._grammar, self._scan, self._out
        if gap and (yield from scan.literal(gap)):
            scan.take()
        if maybe_reasoning:
            yield from self._read_unannounced_reasoning()
        first = grammar.at_start
        while found := (yield from self._read_text(self._place, first)):
            if not isinstance(found.kind, Opener):
                self._is_in_answer = found.kind == ANSWER
                self._place = grammar.reasoning if found.kind == REASONING else grammar.content
                first = grammar.after(found.kind)
                out.structure(scan.take())
            elif (yield from self._read_calls_here(found)):
                self._place, first = grammar.content, grammar.at_start
                out.structure(scan.take())
            else:
                first = self._place.choice
                out.text(self._place.kind, scan.take())

    def _read_unannounced_reasoning(self) -> Reading[None]:
        """The prompt is not known, and by default it opens the reasoning: only a closing tag can tell."""
        scan, grammar = self._scan, self._grammar
        yield from scan.space()
        if (yield from scan.peek(grammar.at_start)):
            return
        try:
            yield from scan.until(grammar.reasoning_close, len)
        except Malformed:
            scan.put_back(scan.take())
        else:
            self._out.text(Reasoning, scan.take().strip())

    def _read_text(self, place: Place, choice: Choice) -> Reading[PhraseMatch | None]:
        """Streams text up to the next structure, which it reads. `choice` holds until there is some text."""
        scan = self._scan
        turn_end = None  # where in the log the markers start that may prove to be the reply's end
        while True:
            in_text = choice is place.choice and self._out.is_writing and not scan.log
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
                self._out.text(place.kind, scan.take())
                self._is_in_answer |= place.kind is Text
                choice, turn_end = place.choice, None
            elif scan.ended:
                self._out.text(place.kind, self._without_end(turn_end))
                return None

    def _without_end(self, turn_end: int | None) -> str:
        """The whitespace that a reply ends with, as an engine that stops at the turn's end would give it."""
        log = self._scan.log
        if turn_end is None:
            return "".join(log)
        return "".join(log[:turn_end]).removesuffix(self._grammar.stop_leads.get(log[turn_end], ""))

    def _has_its_lead(self, end: PhraseMatch, mark: int) -> bool:
        lead = self._grammar.stop_leads.get(end.match[0])
        return not lead or "".join(self._scan.log[max(0, mark - len(lead)) : mark]).endswith(lead)

    def _read_calls_here(self, opener: PhraseMatch) -> Reading[bool]:
        """False if what the opener begins is only text. That text is then in the scanner's log."""
        if self.in_reasoning and self._out.is_writing:
            return self._takes_drafts and (yield from self._read_drafted_calls(opener))
        return not self._out.is_in_code() and (yield from self._read_calls(opener))

    def _read_drafted_calls(self, opener: PhraseMatch) -> Reading[bool]:
        """In reasoning, calls count only if the reply ends with them: Qwen3.5 can forget `</think>`."""
        scan, out, grammar = self._scan, self._out, self._grammar
        before = "".join(scan.log[:-1])
        out.begin_draft()
        is_call = yield from self._read_calls(opener)
        text = scan.take()
        close = grammar.reasoning_close.find(text, len(before))  # a broken call can run on past it
        keep = is_call and close < 0 and (yield from self._is_at_end())
        out.end_draft(keep)
        if keep:
            out.text(Reasoning, before)
            return True
        self._takes_drafts = close < 0  # so that no text is read more than twice
        reasoning = (text[:close] if close >= 0 else text).rstrip()
        scan.put_back(text[len(reasoning) :])
        scan.log.append(reasoning)
        return False

    def _is_at_end(self) -> Reading[bool]:
        """Whether all that is left closes the reasoning or the turn. If not, it stays unread."""
        scan = self._scan
        while (yield from scan.space()):
            if not (yield from scan.match(self._grammar.last_markers)):
                scan.put_back(scan.take())
                return False
        return True

    def _read_calls(self, found: PhraseMatch) -> Reading[bool]:
        """Reads calls for as long as they follow one another. False if the first proves to be no call."""
        scan = self._scan
        if not (yield from self._read_call(found)):
            return False
        assert isinstance(found.kind, Opener)
        choice = self._grammar.after_call(found.kind.reader)
        while True:
            mark = len(scan.log)
            yield from scan.space()
            following = yield from scan.match(choice)
            if following and following.kind == CLOSE:
                return True
            if not following or (following.kind != CALL_END and not (yield from self._read_call(following))):
                scan.put_back(scan.take(mark))
                return True

    def _read_call(self, found: PhraseMatch) -> Reading[bool]:
        """The closing brace is written last, so a broken call's arguments are never valid JSON."""
        scan, out, opener = self._scan, self._out, found.kind
        assert isinstance(opener, Opener)
        start = scan.offset + scan.position - len(found.match[0])
        written = 0  # the length of the log when arguments were last written

        def write(text: str) -> None:
            nonlocal written
            written = len(scan.log)
            out.arguments(text)

        def begin(name: str, id: str | None) -> Write:
            self._is_in_call, self.call_start = True, start
            out.call(name, id, is_short=ID in opener.reader.syntax.before + opener.reader.syntax.after)
            write("{")
            return write

        try:
            yield from opener.reader.read(scan, opener, found.match, self._offer, begin)
            write("}")
        except Malformed:
            if not self._is_in_call:
                return False
            with suppress(Malformed):
                yield from scan.until(self._grammar.after_broken_call(opener.reader), len)
            write("".join(scan.log[written:]).lstrip().rstrip("} \t\r\n"))
        self._is_in_call = False
        return True
