"""Writes Go's text/template."""

from chatplate.dialects.generator import Generator, Lines, indent

_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r"}


class GoGenerator(Generator):
    """Every line starts with `{{-`, so line ends and indentation never reach the prompt."""

    end_if = "{{- end }}"

    def branch(self, condition: str, is_first: bool) -> str:
        return f"{{{{- {'if' if is_first else 'else if'} {condition} }}}}" if condition else "{{- else }}"

    def quote(self, text: str) -> str:
        return f'"{"".join(map(_escaped, text))}"'

    def output(self, expressions: list[str]) -> str:
        return f"{{{{- {' }}{{ '.join(expressions)} }}}}"

    def each(self, header: str, body: Lines) -> Lines:
        return [f"{{{{- range {header} }}}}", *indent(body), "{{- end }}"]

    def both(self, first: str, second: str) -> str:
        return f"and {operand(first)} {operand(second)}"

    def negated(self, condition: str) -> str:
        return f"ne{condition[2:]}" if condition.startswith("eq ") else f"not {operand(condition)}"


def operand(expression: str) -> str:
    return f"({expression})" if " " in expression else expression


def _escaped(character: str) -> str:
    if character in _ESCAPES or character.isprintable():
        return _ESCAPES.get(character, character)
    return f"\\u{ord(character):04x}" if ord(character) < 0x10000 else f"\\U{ord(character):08x}"
