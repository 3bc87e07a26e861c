"""Jinja2's parser, with transformers' settings."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from typing import NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser

from chatplate.engine.limits import MAX_SOURCE_CHARACTERS, MAX_SOURCE_TOKENS
from chatplate.engine.runtime.functions import GENERATION_MARKS
from chatplate.errors import LimitError, TemplateSyntaxError


class _Generation(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        start, end = (
            nodes.Output([nodes.Getitem(nodes.Name(GENERATION_MARKS, "load"), nodes.Const(side), "load")])
            for side in (0, 1)
        )
        return nodes.Scope([start.set_lineno(line), *body, end.set_lineno(line)], lineno=line)


SYNTAX = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])


@dataclass(slots=True)
class _Block:
    tag: str
    line: int
    unclosed: int | None = None  # the line of an inner block that seems to have taken this one's end tag


class _Parser(Parser):
    """Reports an unclosed block at the line where it opened. Jinja2 gives the line where it noticed."""

    def __init__(self, source: str) -> None:
        super().__init__(SYNTAX, source)
        self._lines = source.split("\n")
        self._open: list[_Block] = []

    def parse_statement(self) -> nodes.Node | list[nodes.Node]:
        self._open.append(_Block(self.stream.current.value, self.stream.current.lineno))
        node = super().parse_statement()
        block = self._open.pop()
        # An `if` with no `endif` takes that of the `if` round it, and only the indentation shows this.
        if self._open and (outer := self._open[-1]).tag == block.tag and self._lines_up(outer, block):
            outer.unclosed = outer.unclosed or block.unclosed or block.line
        return node

    def _lines_up(self, outer: _Block, inner: _Block) -> bool:
        """Whether the current tag is indented as the outer block is, and not as the inner one."""
        indent = self._indent(self.stream.current.lineno)
        return indent is not None and self._indent(outer.line) == indent != self._indent(inner.line)

    def _indent(self, line: int) -> str | None:
        indent, found, _ = self._lines[min(line, len(self._lines)) - 1].partition("{%")
        return indent if found and not indent.strip() else None

    def fail_eof(self, end_tokens: Collection[str] | None = None, lineno: int | None = None) -> NoReturn:
        self._fail_unclosed(self._open[-1], "the end of the template")

    def fail_unknown_tag(self, name: str, lineno: int | None = None) -> NoReturn:
        *blocks, _ = self._open
        ends_outer = any(name == f"end{block.tag}" for block in blocks)
        if ends_outer or (name in ("elif", "else") and blocks[1:] and self._lines_up(*blocks[-2:])):
            self._fail_unclosed(blocks[-1], f"the '{name}' on line {lineno}")
        super().fail_unknown_tag(name, lineno)

    def _fail_unclosed(self, block: _Block, limit: str) -> NoReturn:
        cause = f"this '{block.tag}' block is never closed: it needs {{% end{block.tag} %}} before {limit}"
        self.fail(cause, block.unclosed or block.line)


def parse(source: str) -> nodes.Template:
    if len(source) > MAX_SOURCE_CHARACTERS:
        raise LimitError(f"the template is longer than the limit of {MAX_SOURCE_CHARACTERS:,} characters")
    try:
        if len(source) > MAX_SOURCE_TOKENS and any(islice(SYNTAX.lex(source), MAX_SOURCE_TOKENS, None)):
            raise LimitError(f"the template has more than the limit of {MAX_SOURCE_TOKENS:,} tokens")
        return _Parser(source).parse()
    except jinja2.TemplateSyntaxError as error:
        raise TemplateSyntaxError(error.message or "invalid syntax", line=error.lineno) from None
    except ValueError:
        raise LimitError("a number has too many digits") from None
