"""Turns the written code into a function, which can reach only what is listed here."""

from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any

from jinja2 import Undefined
from jinja2.filters import do_default
from jinja2.runtime import LoopContext, Macro
from jinja2.tests import test_iterable, test_sequence
from jinja2.utils import missing
from markupsafe import Markup

from chatplate.engine import limits
from chatplate.engine.runtime import accounting, json_text, namespace, operators, sandbox, shortcuts

FILE_NAME = "<compiled template>"

_NAMED = (
    *(bool, dict, float, int, isinstance, len, list, str, type),
    *(LoopContext, Macro, Markup, Undefined, namespace.Namespace, namespace.writable_fields),
    *(limits.allocate, limits.scan, limits.spend),
    *(accounting.counted, accounting.listed, accounting.made, accounting.text, json_text.to_json),
    *(operators.accumulate, operators.add, operators.compare, operators.contains, operators.cut),
    *(operators.concatenate, operators.concatenate_markup, operators.make_dict),
    *(operators.modulo, operators.multiply, operators.power, operators.subtract),
    *(sandbox.apply_filter, sandbox.apply_test, sandbox.call, sandbox.call_method),
    *(shortcuts.get_attribute, shortcuts.get_item, shortcuts.map_attribute),
)
_RUNTIME = {
    **{getattr(thing, "__name__"): thing for thing in _NAMED},  # noqa: B009
    "COUNTABLE": accounting.COUNTABLE,
    "MAPPINGS": accounting.MAPPINGS,
    "NUMBERS": (int, float, complex),
    "SANDBOX": sandbox.SANDBOX,
    "SIZED": frozenset({str, list, dict, tuple}),
    "default": do_default,
    "is_iterable": test_iterable,
    "is_sequence": test_sequence,
    "missing": missing,
}


def assemble(code: str, constants: Mapping[str, Any]) -> Callable[[dict[str, Any]], str]:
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
