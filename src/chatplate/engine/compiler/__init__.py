"""Writes a Jinja tree as one Python function that is specialised to it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jinja2 import nodes

from chatplate.engine.compiler import calls, expressions, statements
from chatplate.engine.compiler.assembly import FILE_NAME, assemble
from chatplate.engine.compiler.survey import Survey
from chatplate.engine.compiler.unit import Unit, indented
from chatplate.engine.limits import ALLOWANCE
from chatplate.engine.runtime.functions import GENERATION_MARKS, GLOBALS
from chatplate.errors import TemplateError

__all__ = ["FILE_NAME", "Compiled", "compile_template"]

_WRITERS: dict[type, Callable[[Unit, Any], Any]] = {
    **expressions.WRITERS,
    **calls.WRITERS,
    **statements.WRITERS,
}


class Compiled(NamedTuple):
    render: Callable[[dict[str, Any]], str]
    variables: frozenset[str]
    code: str

    def template_line(self, code_line: int) -> int | None:
        """By the last `#12` comment before that line of the code."""
        for line in reversed(self.code.split("\n")[:code_line]):
            if line.lstrip().startswith("#"):
                return int(line.lstrip(" #")) or None
        return None


def compile_template(tree: nodes.Template, filters: Mapping[str, Callable[..., Any]]) -> Compiled:
    unit = Unit(Survey(tree), filters, _WRITERS)
    try:
        body = statements.scope(unit, tree)
    except TemplateError as error:
        error.line = error.line or unit.line
        raise
    reads = [
        f"{code} = context.get({unit.constant(name).code}, "
        f"{unit.refer(GLOBALS[name]) if name in GLOBALS else unit.undefined(name)})"
        for name, code in unit.context.items()
    ]
    lines = [f"allowance = {ALLOWANCE}", "output = []", *reads, *body, "#0", "return ''.join(output)"]
    code = "\n".join(["def render(context):", *indented(lines)])
    variables = (unit.context.keys() - {GENERATION_MARKS}) | (unit.globals_read & {"strftime_now"})
    return Compiled(assemble(code, unit.constants), frozenset(variables), code)
