"""Reads text that is still arriving.

A reader is a generator that yields whenever it needs more text. It decides nothing until the text leaves no
doubt, so its result cannot depend on how the text was cut into chunks.
"""

import re
from collections.abc import Generator
from typing import TypeVar

from chatplate.replies.phrases import Choice, Found

T = TypeVar("T")
Reading = Generator[None, None, T]

_SPACE = re.compile(r"\s*")


class Malformed(Exception):
    """The text is not what a reader expected. What it has read so far is still in the scanner's log."""


class Scanner:
    __slots__ = ("ended", "log", "position", "text")

    def __init__(self, text: str = "", ended: bool = False) -> None:
        self.text = text
        self.position = 0
        self.ended = ended
        self.log: list[str] = []  # what has been read and not yet taken

    def push(self, chunk: str) -> None:
        self.text = self.text[self.position :] + chunk
        self.position = 0

    def advance(self, end: int) -> None:
        if end > self.position:
            self.log.append(self.text[self.position : end])
            self.position = end

    def step(self) -> None:
        self.advance(self.position + 1)

    def skip_to(self, pattern: re.Pattern[str], leave_space: bool) -> None:
        """Reads one character and on to the pattern, or as far as there is text."""
        found = pattern.search(self.text, self.position + 1)
        text = self.text[self.position : found.start() if found else None]
        self.advance(self.position + len(text.rstrip() if leave_space else text))

    def rewind(self) -> None:
        """Goes back to the start of the log."""
        self.text = self.take() + self.text[self.position :]
        self.position = 0

    def since(self, mark: int) -> str:
        """What has been read since the log was this long."""
        return "".join(self.log[mark:])

    def take(self) -> str:
        text = "".join(self.log)
        self.log.clear()
        return text

    def wait(self) -> Reading[None]:
        if self.ended:
            raise Malformed
        yield

    def run(self, pattern: re.Pattern[str]) -> Reading[str]:
        """Reads on while a repetition matches. Returns the next character, or "" at the end."""
        while True:
            if match := pattern.match(self.text, self.position):
                self.advance(match.end())
            if self.position < len(self.text) or self.ended:
                return self.text[self.position : self.position + 1]
            yield

    def space(self) -> Reading[str]:
        return self.run(_SPACE)

    def peek(self, choice: Choice) -> Reading[Found | None]:
        while not self.ended and choice.unfinished.match(self.text, self.position):
            yield
        return choice.longest(self.text, self.position)

    def match(self, choice: Choice) -> Reading[Found | None]:
        if found := (yield from self.peek(choice)):
            self.advance(found.match.end())
        return found

    def expect(self, choice: Choice) -> Reading[Found]:
        """One of the phrases, after any whitespace."""
        yield from self.space()
        if found := (yield from self.match(choice)):
            return found
        raise Malformed

    def punctuation(self, allowed: str) -> Reading[str]:
        """One of these characters, after any whitespace."""
        character = yield from self.space()
        if not character or character not in allowed:
            raise Malformed
        self.step()
        return character

    def until(self, choice: Choice) -> Reading[str]:
        """The text before the next of the phrases."""
        mark = len(self.log)
        while True:
            start = choice.starts.search(self.text, self.position)
            self.advance(start.start() if start else len(self.text))
            if start is None:
                yield from self.wait()
            elif (yield from self.peek(choice)):
                return self.since(mark)
            else:
                self.step()


def read_whole(reading: Reading[T]) -> T:
    """The result of a reader whose scanner has all its text."""
    try:
        next(reading)
    except StopIteration as done:
        result: T = done.value
        return result
    raise Malformed
