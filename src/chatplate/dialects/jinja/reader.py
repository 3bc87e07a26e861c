"""Reads Jinja, and explains a template that was pasted from JSON."""

from collections.abc import Iterator
from contextlib import contextmanager

from chatplate.dialects.config import Document, ParsedConfig
from chatplate.engine import Program
from chatplate.errors import TemplateSyntaxError
from chatplate.renderer import JinjaSource


def looks_escaped(source: str) -> bool:
    return "\n" not in source.strip() and ('\\"' in source or "\\n" in source)


@contextmanager
def explaining_escapes(source: str) -> Iterator[None]:
    """Names the usual reason for a stray backslash in a one-line template."""
    try:
        yield
    except TemplateSyntaxError as error:
        if looks_escaped(source) and "\\" in error.cause:
            error.cause += (
                r"; the template seems to be copied from a JSON string, with its \n and \" still escaped:"
                " decode it first, or give the JSON file itself"
            )
        raise


class _OneLineJinja(JinjaSource):
    def compile(self) -> Program:
        with explaining_escapes(self.source):
            return super().compile()


def read(document: Document) -> list[ParsedConfig]:
    kind = _OneLineJinja if looks_escaped(document.text) else JinjaSource
    return [ParsedConfig("jinja", kind(document.text, document.name))]
