"""Reads text that is still arriving.

A reader is a generator that yields whenever it needs more text. It decides nothing until the text leaves no
doubt, so its result cannot depend on how the text was cut into chunks.
"""

import re
from collections.abc import Callable, Generator

from chatplate.replies.phrases import Choice, PhraseMatch

type Reading[T] = Generator[None, None, T]
type Write = Callable[[str], object]

_SPACE = re.compile(r"\s*")


class Malformed(Exception):
    """The text is not what a reader expected. What it has read so far is still in the scanner's log."""


class Scanner:
    __slots__ = ("ended", "log", "offset", "position", "text")

    def __init__(self, text: str = "", ended: bool = False) -> None:
        self.text = text
        self.offset = 0  # of `text` in the reply
        self.position = 0  # in `text`
        self.ended = ended
        self.log: list[str] = []  # what has been read and not yet taken

    def push(self, chunk: str) -> None:
        self.text = self.text[self.position :] + chunk
        self.offset += self.position
        self.position = 0

    def advance(self, end: int) -> str:
        text = self.text[self.position : end]
        if text:
            self.log.append(text)
            self.position += len(text)
        return text

    def step(self, count: int = 1) -> str:
        return self.advance(self.position + count)

    def skip_to(self, pattern: re.Pattern[str], leave_space: bool) -> None:
        """Reads one character and on to the pattern, or as far as there is text."""
        found = pattern.search(self.text, self.position + 1)
        text = self.text[self.position : found.start() if found else None]
        self.step(len(text.rstrip() if leave_space else text))

    def put_back(self, text: str) -> None:
        """Makes the text that was read last, and taken, unread."""
        if len(text) > self.position:
            self.offset += self.position - len(text)
            self.text, self.position = text + self.text[self.position :], 0
        else:
            self.position -= len(text)

    def take(self, mark: int = 0) -> str:
        """Removes what has been read since the log was this long."""
        text = "".join(self.log[mark:])
        del self.log[mark:]
        return text

    def ahead(self, count: int) -> Reading[str]:
        """The next characters, unread. There are fewer only at the end."""
        while len(self.text) - self.position < count and not self.ended:
            yield
        return self.text[self.position : self.position + count]

    def run(self, pattern: re.Pattern[str], write: Write | None = None) -> Reading[str]:
        """Reads on while a repetition matches. Returns the next character, or "" at the end."""
        while True:
            if (match := pattern.match(self.text, self.position)) and self.advance(match.end()) and write:
                write(match[0])
            if self.position < len(self.text) or self.ended:
                return self.text[self.position : self.position + 1]
            yield

    def space(self) -> Reading[str]:
        return self.run(_SPACE)

    def literal(self, text: str) -> Reading[bool]:
        """Reads exactly this text, if it comes next."""
        while not (found := self.text.startswith(text, self.position)) and not self.ended:
            if not text.startswith(self.text[self.position : self.position + len(text)]):
                break
            yield
        self.step(len(text) * found)
        return found

    def punctuation(self, allowed: str) -> Reading[str]:
        """One of these characters, after any whitespace."""
        character = yield from self.space()
        if not character or character not in allowed:
            raise Malformed
        return self.step()

    def peek(self, choice: Choice) -> Reading[PhraseMatch | None]:
        while not self.ended and choice.unfinished.match(self.text, self.position):
            yield
        return choice.longest(self.text, self.position)

    def match(self, choice: Choice) -> Reading[PhraseMatch | None]:
        if found := (yield from self.peek(choice)):
            self.advance(found.match.end())
        return found

    def expect(self, choice: Choice) -> Reading[PhraseMatch]:
        """The phrase that must come after any whitespace, unread."""
        yield from self.space()
        if found := (yield from self.peek(choice)):
            return found
        raise Malformed

    def until(self, choice: Choice, write: Write) -> Reading[PhraseMatch]:
        """Passes on the text before the next of the phrases, and returns that one unread."""
        while True:
            start = choice.starts.search(self.text, self.position)
            if text := self.advance(start.start() if start else len(self.text)):
                write(text)
            if start:
                if found := (yield from self.peek(choice)):
                    return found
                write(self.step())
            elif self.ended:
                raise Malformed
            else:
                yield


def read_whole[T](reading: Reading[T]) -> T:
    """The result of a reader whose scanner has all its text."""
    try:
        next(reading)
    except StopIteration as done:
        result: T = done.value
        return result
    raise Malformed
