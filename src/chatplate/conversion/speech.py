"""How a template language spells text, choices and loops. Text is always quoted, so it stays text."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from chatplate.probing import jinja
from chatplate.probing.jinja import Branch, indent
from chatplate.probing.layout import Trim

Lines = list[str]

_SLOT = re.compile(
    r"\{\{(bos_token|system|user|tools|name|id|index|text|value|round_from_[01]|today:[^{}]+)\}\}"
)


class Speech(ABC):
    """`terms` are the language's expressions for the parts of a conversation."""

    terms: ClassVar[Mapping[str, str]]

    def __getitem__(self, term: str) -> str:
        return self.terms[term]

    def say(self, text: str, /, **values: str | Lines) -> Lines:
        """Writes `text`, with an expression, or the output of some lines, for each of its slots."""
        lines: Lines = []
        run: list[str] = []
        for place, part in enumerate(_SLOT.split(text)):
            if place % 2 == 0:
                run += [self.quote(part)] if part else []
            elif part.startswith("today:"):
                run += self.date(part.removeprefix("today:"))
            elif part.startswith("round_"):
                run.append(self[part])
            elif isinstance(value := values.get(part, self.quote(f"{{{{{part}}}}}")), str):
                run.append(value)
            else:
                lines += [self.output(run), *value] if run else value
                run = []
        return [*lines, self.output(run)] if run else lines

    def either(self, condition: str, then: Lines, otherwise: Lines) -> Lines:
        if then == otherwise:
            return then
        return self.choose(
            [(condition, then), ("", otherwise)] if then else [(self.no(condition), otherwise)]
        )

    def when(self, condition: str, then: Lines) -> Lines:
        return self.either(condition, then, [])

    @abstractmethod
    def quote(self, text: str) -> str: ...

    @abstractmethod
    def output(self, expressions: list[str]) -> str: ...

    @abstractmethod
    def choose(self, branches: list[Branch]) -> Lines: ...

    @abstractmethod
    def each(self, header: str, body: Lines) -> Lines: ...

    @abstractmethod
    def both(self, first: str, second: str) -> str: ...

    @abstractmethod
    def no(self, condition: str) -> str: ...

    @abstractmethod
    def trimmed(self, expression: str, trim: Trim) -> str: ...

    @abstractmethod
    def date(self, form: str) -> list[str]: ...

    @abstractmethod
    def json(self, expression: str, *, indent: int | None = None, compact: bool = False) -> str: ...


class Jinja(Speech):
    def quote(self, text: str) -> str:
        return jinja.quote(text)

    def output(self, expressions: list[str]) -> str:
        return f"{{{{- {' ~ '.join(expressions)} }}}}"

    def choose(self, branches: list[Branch]) -> Lines:
        return jinja.choice(branches)

    def each(self, header: str, body: Lines) -> Lines:
        return [f"{{%- for {header} %}}", *indent(body), "{%- endfor %}"]

    def both(self, first: str, second: str) -> str:
        return f"{first} and {second}"

    def no(self, condition: str) -> str:
        return f"not ({condition})" if " " in condition else f"not {condition}"

    def trimmed(self, expression: str, trim: Trim) -> str:
        return jinja.TRIMMED[trim].format(expression)

    def date(self, form: str) -> list[str]:
        return [f"strftime_now({self.quote(form)})"]

    def json(self, expression: str, *, indent: int | None = None, compact: bool = False) -> str:
        options = f"(indent={indent})" if indent else "(separators=(',', ':'))" if compact else ""
        return f"{expression} | tojson{options}"


class Go(Speech):
    """Every line starts with `{{-`, so line ends and indentation never reach the prompt."""

    def quote(self, text: str) -> str:
        return f'"{"".join(map(_go_character, text))}"'

    def output(self, expressions: list[str]) -> str:
        return f"{{{{- {' }}{{ '.join(expressions)} }}}}"

    def choose(self, branches: list[Branch]) -> Lines:
        lines: Lines = []
        for condition, body in branches:
            if condition:
                lines += f"{{{{- {'else if' if lines else 'if'} {condition} }}}}", *indent(body)
            elif body:
                lines += "{{- else }}", *indent(body)
        return [*lines, "{{- end }}"]

    def each(self, header: str, body: Lines) -> Lines:
        return [f"{{{{- range {header} }}}}", *indent(body), "{{- end }}"]

    def both(self, first: str, second: str) -> str:
        return f"and {_operand(first)} {_operand(second)}"

    def no(self, condition: str) -> str:
        return f"ne{condition[2:]}" if condition.startswith("eq ") else f"not {_operand(condition)}"


def _operand(expression: str) -> str:
    return f"({expression})" if " " in expression else expression


def _go_character(character: str) -> str:
    if escape := {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r"}.get(character):
        return escape
    code = ord(character)
    return character if character.isprintable() else f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"
