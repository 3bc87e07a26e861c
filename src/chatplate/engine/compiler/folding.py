"""What is certain before a plain chat is seen.

Only the program for plain chats is folded. The general one is compiled whole, so that it reports the errors,
and the variables, of branches that never run.
"""

from types import NoneType

from jinja2 import Undefined

from chatplate.engine.compiler.unit import Unit
from chatplate.engine.compiler.values import Kind, PlainChat, PlainMessage, Value

CERTAIN = ("True", "False")

# Of the tests that look at nothing but a value's type, those that each kind passes.
_PASSED: dict[Kind, set[str]] = {
    str: {"defined", "string", "iterable", "sequence"},
    NoneType: {"defined", "none"},
    Undefined: {"undefined", "iterable", "sequence"},
    PlainChat: {"defined", "iterable", "sequence"},
    PlainMessage: {"defined", "iterable", "sequence", "mapping"},
}


def truth(unit: Unit, value: Value) -> bool | None:
    if unit.fixed is None or not value.is_name:
        return None
    if value.is_constant:
        return bool(value.constant)
    return False if value.kind in (NoneType, Undefined) else None


def outcome(unit: Unit, test: str, value: Value) -> bool | None:
    """Of a test that takes no arguments. A value that has to be computed is not skipped: that could fail."""
    if unit.fixed is None or not value.is_name or value.kind not in _PASSED:
        return None
    return test in _PASSED[value.kind]
