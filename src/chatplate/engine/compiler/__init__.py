"""Writes a Jinja tree as one Python function that is specialised to it."""

from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any, NamedTuple

from jinja2 import Undefined, nodes
from jinja2.filters import do_default
from jinja2.runtime import LoopContext, Macro
from jinja2.tests import test_iterable, test_sequence
from jinja2.utils import missing
from markupsafe import Markup

from chatplate.engine import limits
from chatplate.engine.compiler import calls, expressions, statements
from chatplate.engine.compiler.generator import CodeGenerator, indented
from chatplate.engine.compiler.symbols import SymbolTable
from chatplate.engine.limits import FUEL, ROOM
from chatplate.engine.runtime import accounting, fast_paths, json_text, namespace, operators, sandbox
from chatplate.engine.runtime.functions import GENERATION_MARKS, GLOBALS
from chatplate.errors import TemplateError

__all__ = ["FILE_NAME", "Compiled", "compile_template"]

FILE_NAME = "<compiled template>"

# All that the generated code can reach, beside its own constants.
_NAMED = (
    *(KeyError, bool, dict, float, int, isinstance, len, list, str, type),
    *(LoopContext, Macro, Markup, Undefined, namespace.Namespace, namespace.writable_fields),
    *(limits.allocate, limits.refuel, limits.scan),
    *(accounting.counted, accounting.listed, accounting.charge_result, accounting.text, json_text.to_json),
    *(operators.accumulate, operators.add, operators.compare, operators.contains, operators.get_slice),
    *(operators.concatenate, operators.concatenate_markup, operators.make_dict),
    *(operators.modulo, operators.multiply, operators.power, operators.subtract),
    *(sandbox.apply_filter, sandbox.apply_test, sandbox.call, sandbox.call_method),
    *(fast_paths.get_attribute, fast_paths.get_item, fast_paths.map_attribute),
)
_RUNTIME = {
    **{getattr(thing, "__name__"): thing for thing in _NAMED},  # noqa: B009
    "COUNTABLE": accounting.COUNTABLE,
    "MAPPINGS": accounting.MAPPINGS,
    "NUMBERS": (int, float, complex),
    "SANDBOX": sandbox.SANDBOX,
    "SCALARS": frozenset({int, float, bool, type(None)}),
    "SIZED": frozenset({str, list, dict, tuple, Undefined}),
    "default": do_default,
    "is_iterable": test_iterable,
    "is_sequence": test_sequence,
    "missing": missing,
}
_WRITERS: dict[type, Callable[[CodeGenerator, Any], Any]] = {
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
    gen = CodeGenerator(SymbolTable(tree), filters, _WRITERS)
    try:
        body = statements.scope(gen, tree)
    except TemplateError as error:
        error.line = error.line or gen.line
        raise
    reads = [
        f"{code} = context.get({gen.constant(name).code}, "
        f"{gen.refer(GLOBALS[name]) if name in GLOBALS else gen.undefined(name)})"
        for name, code in gen.context.items()
    ]
    lines = [f"fuel = {FUEL}", f"room = {ROOM}", "output = []", *reads, *body, "#0", "return ''.join(output)"]
    code = "\n".join(["def render(context):", *indented(lines)])
    variables = (gen.context.keys() - {GENERATION_MARKS}) | (gen.globals_read & {"strftime_now"})
    return Compiled(_assemble(code, gen.constants), frozenset(variables), code)


def _assemble(code: str, constants: Mapping[str, Any]) -> Callable[[dict[str, Any]], str]:
    """The function `render` that `code` defines."""
    scope = {"__builtins__": {}, **_RUNTIME, **constants}
    exec(_with_literals(compile(code, FILE_NAME, "exec"), constants), scope)
    render: Callable[[dict[str, Any]], str] = scope.pop("render")
    return render


def _with_literals(code: CodeType, constants: Mapping[str, Any]) -> CodeType:
    """Puts their text in place of the names that stand for the literal parts of f-strings."""
    return code.replace(
        co_consts=tuple(
            _with_literals(item, constants)
            if isinstance(item, CodeType)
            else constants.get(item, item)
            if isinstance(item, str)
            else item
            for item in code.co_consts
        )
    )
