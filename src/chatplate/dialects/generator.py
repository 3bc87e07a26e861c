"""How a template language spells text, choices and loops. Text is always quoted, so it stays text."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import ClassVar

from chatplate.probing.layout import SLOT, Trim

type Lines = list[str]
type Branch = tuple[str, Lines]  # a condition, or "" for `else`, and its body


class Expression(str):
    """Code whose value is printed, where a plain `str` is learned text."""


def indent(lines: Lines) -> Lines:
    return [f"    {line}" for line in lines]


class Generator(ABC):
    """A subclass gives its language's syntax, and its expression for each part of a conversation."""

    slots: ClassVar[Mapping[str, str]]  # for slots that mean the same everywhere

    content: str
    system_text: str
    tools: str
    each_tool: str
    tool: str | None  # None where the engine keeps only the tool's function
    function: str
    tool_name: str
    is_later: str  # in a loop over tools or calls: this is not the first
    each_call: str
    call_name: str
    call_id: str
    call_index: str
    arguments: str
    result_name: str
    result_id: str
    result_index = "0"

    def emit(self, *parts: str | Lines, **values: str | Lines) -> Lines:
        """Prints text, expressions and the output of lines. `values` fill the text's slots."""
        lines: Lines = []
        for is_run, group in groupby(self._pieces(parts, {**self.slots, **values}), lambda p: type(p) is str):
            pieces = list(group)
            lines += [self.output(list(map(str, pieces)))] if is_run else [x for body in pieces for x in body]
        return lines

    def _pieces(
        self, parts: tuple[str | Lines, ...], values: Mapping[str, str | Lines]
    ) -> Iterator[str | Lines]:
        for part in filter(None, parts):
            if type(part) is not str:
                yield part if isinstance(part, list) else str(part)
                continue
            start = 0
            for slot in SLOT.finditer(part):
                if slot[1] in values or (slot[1] == "today" and slot[2]):
                    yield from [self.quote(part[start : slot.start()])] if slot.start() > start else ()
                    yield from self.date(slot[2]) if slot[2] else [values[slot[1]]]
                    start = slot.end()
            yield from [self.quote(part[start:])] if part[start:] else ()

    def if_else(self, condition: str, then: Lines, otherwise: Lines) -> Lines:
        if then == otherwise:
            return then
        return self.choose(
            [(condition, then), ("", otherwise)] if then else [(self.negated(condition), otherwise)]
        )

    def when(self, condition: str, then: Lines) -> Lines:
        return self.if_else(condition, then, [])

    def choose(self, branches: list[Branch]) -> Lines:
        if not branches[0][0]:
            return branches[0][1]
        lines: Lines = []
        for condition, body in branches:
            if condition or body:
                lines += self.branch(condition, is_first=not lines), *indent(body)
        return [*lines, self.end_if]

    def call_arguments(self, compact: bool) -> str:
        return self.json(self.arguments, compact=compact)

    end_if: ClassVar[str]

    @abstractmethod
    def branch(self, condition: str, is_first: bool) -> str: ...

    @abstractmethod
    def quote(self, text: str) -> str: ...

    @abstractmethod
    def output(self, expressions: list[str]) -> str: ...

    @abstractmethod
    def each(self, header: str, body: Lines) -> Lines: ...

    @abstractmethod
    def both(self, first: str, second: str) -> str: ...

    @abstractmethod
    def negated(self, condition: str) -> str: ...

    @abstractmethod
    def has_role(self, role: str) -> str: ...

    @abstractmethod
    def trimmed(self, expression: str, trim: Trim) -> str: ...

    @abstractmethod
    def date(self, form: str) -> list[str]: ...

    @abstractmethod
    def json(self, expression: str, *, indent: int | None = None, compact: bool = False) -> str: ...


class ChatGenerator(Generator):
    """For a language whose templates see the whole conversation."""

    continues_answer: ClassVar = False  # the engine leaves a final assistant message open

    # The lines that set each variable, by its name. Only those that are used are written.
    before_loop: Mapping[str, str]
    in_loop: ClassVar[Mapping[str, str]] = {}
    after_turn: ClassVar[Mapping[str, str]] = {}

    each_message: str
    has_system: str
    is_leading_system: str
    user_is_first: str  # the message after any leading system message is the user's
    has_user: str
    is_first_turn: str
    is_last_user: str
    after_last_user: str
    is_last: str
    after_result: str
    before_result: str
    calls: str
    reasoning: str
    thinking_on: str  # the request says so
    thinking_off: str
    wants_reply: str

    @abstractmethod
    def ends_with(self, role: str) -> str: ...

    def refuse(self, reason: str) -> Lines | None:
        """None where the template must write whatever it is given."""
        return None
