"""Jinja2's parser, with transformers' settings."""

from itertools import islice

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


def parse(source: str) -> nodes.Template:
    if len(source) > MAX_SOURCE_CHARACTERS:
        raise LimitError(f"the template is longer than the limit of {MAX_SOURCE_CHARACTERS:,} characters")
    try:
        if len(source) > MAX_SOURCE_TOKENS and any(islice(SYNTAX.lex(source), MAX_SOURCE_TOKENS, None)):
            raise LimitError(f"the template has more than the limit of {MAX_SOURCE_TOKENS:,} tokens")
        return SYNTAX.parse(source)
    except jinja2.TemplateSyntaxError as error:
        raise TemplateSyntaxError(error.message or "invalid syntax", line=error.lineno) from None
    except ValueError:
        raise LimitError("a number has too many digits") from None
