"""Rewrites Jinja so that it means the same with no line break, and no space at either end."""

import re
from collections.abc import Iterator

from chatplate.engine.parsing import SYNTAX
from chatplate.probing.jinja import quote

_DELIMITERS = {"block_begin": "{%", "block_end": "%}", "variable_begin": "{{", "variable_end": "}}"}
_PLAIN_TEXT = re.compile(r"[^\s{]+")


def on_one_line(source: str) -> str:
    return "".join(_pieces(source))


def _pieces(source: str) -> Iterator[str]:
    """The lexer has already taken out the whitespace that tags swallow."""
    for _, kind, text in SYNTAX.lex(source):
        if kind == "data" and text:
            yield text if _PLAIN_TEXT.fullmatch(text) else f"{{{{ {quote(text)} }}}}"
        elif kind == "string":
            yield re.sub(
                r"\\.|\n", lambda found: {"\n": "\\n", "\\\n": ""}.get(found[0], found[0]), text, flags=re.S
            )
        elif kind == "whitespace":
            yield " "
        elif not kind.startswith(("comment", "raw", "data")):
            yield _DELIMITERS.get(kind, text)
