"""The tree of a Go template."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Literal:
    value: str | int | float | bool | None


@dataclass(frozen=True)
class Identifier:
    """A function's name."""

    name: str


@dataclass(frozen=True)
class Access:
    """`.`, `.A.B`, `$x.A` or `(pipeline).A`."""

    base: str | Pipeline  # "." or a variable, with its dollar
    fields: tuple[str, ...] = ()


type Operand = Literal | Identifier | Access


@dataclass(frozen=True)
class Pipeline:
    line: int
    commands: tuple[tuple[Operand, ...], ...]
    variables: tuple[str, ...] = ()
    assigns: bool = False  # `=` rather than `:=`


@dataclass(frozen=True)
class Text:
    line: int
    text: str


@dataclass(frozen=True)
class Branch:
    keyword: str  # if, with or range
    pipeline: Pipeline
    body: Body
    otherwise: Body


@dataclass(frozen=True)
class Jump:
    line: int
    keyword: str  # break or continue


@dataclass(frozen=True)
class Invocation:
    line: int
    name: str
    pipeline: Pipeline | None


type Statement = Text | Pipeline | Branch | Jump | Invocation
type Body = tuple[Statement, ...]


class Tree(NamedTuple):
    body: Body
    definitions: dict[str, Body]


def statements(body: Body) -> Iterator[Statement]:
    """Every statement, at any depth, in the order of the text."""
    for statement in body:
        yield statement
        if isinstance(statement, Branch):
            yield from statements(statement.body + statement.otherwise)


def accesses(statement: Statement) -> Iterator[Access]:
    """What the statement's own pipeline reads, inside parentheses too."""
    pipeline = statement.pipeline if isinstance(statement, Branch | Invocation) else statement
    for command in pipeline.commands if isinstance(pipeline, Pipeline) else ():
        for operand in command:
            if isinstance(operand, Access):
                yield operand
                if isinstance(operand.base, Pipeline) and not operand.fields:
                    yield from accesses(operand.base)
