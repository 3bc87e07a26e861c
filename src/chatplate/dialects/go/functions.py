"""What a Go template does to values when it runs: its built-in functions, fields and ranges."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote_plus

from chatplate.dialects.go.printing import MAX_WIDTH, joined, output, sprint, sprintf, sprintln
from chatplate.dialects.go.values import (
    KIND,
    Shape,
    Slice,
    entries,
    from_bytes,
    is_map,
    struct_of,
    to_bytes,
    type_name,
)
from chatplate.engine import limits
from chatplate.errors import TemplateError

_BASIC = (str, int, float, bool)
_HTML = str.maketrans({"<": "&lt;", ">": "&gt;", "&": "&amp;", "'": "&#39;", '"': "&#34;", "\0": "\ufffd"})
_JS = {**{c: "\\" + c for c in "\\'\""}, **{c: f"\\u{ord(c):04X}" for c in "<>&="}}


class Function(NamedTuple):
    """It charges the engine's limits for its work, and fails with a TemplateError."""

    call: Callable[..., Any]
    takes: tuple[type | None, ...]  # the type that each argument must have, or None for any
    gives: Shape = None
    variadic: bool = False  # any number of further arguments may follow


def typed(value: Any, wanted: str, function: str) -> Any:
    if ("list" if isinstance(value, list) else "dict" if is_map(value) else type(value).__name__) != wanted:
        wanted = {"str": "string", "list": "slice", "dict": "map"}.get(wanted, wanted)
        raise TemplateError(
            f"wrong type for an argument of {function}: expected {wanted}, got {type_name(value)}"
        )
    return value


def field(value: Any, missing_is_nil: bool, *names: str) -> Any:
    if value is None:
        return None
    for name in names:
        struct = struct_of(value)
        if isinstance(value, dict) and name in value:
            value = value[name]
        elif is_map(value):
            if not missing_is_nil:
                return None
            value = None
        elif struct and name in struct.methods:
            value = struct.methods[name](value)
        else:
            raise TemplateError(f"can't evaluate field {name} in type {type_name(value)}")
    return value


def pairs(value: Any, variables: int) -> Sequence[tuple[Any, Any]]:
    """The keys and items that `range` goes through."""
    if is_map(value):
        return entries(value)
    if type(value) is int and variables < 2:
        limits.allocate(64 * max(value, 0))
        value = range(value)
    elif value is not None and not isinstance(value, list):
        raise TemplateError(
            f"range can't iterate over {type_name(value)}" + " with two variables" * (variables > 1)
        )
    limits.spend(2 * len(value or ()))
    return list(enumerate(value or ()))


def fail(cause: str) -> None:
    raise TemplateError(cause)


def length(value: Any) -> int:
    if type(value) is str:
        return len(value if value.isascii() else to_bytes(value))
    if isinstance(value, list):
        return len(value)
    if is_map(value):
        return len(value) - (KIND in value)
    raise TemplateError(f"len of type {type_name(value)}")


def _position(index: Any, last: int) -> int:
    if type(index) is not int:
        raise TemplateError(f"cannot index with type {type_name(index)}")
    if not 0 <= index <= last:
        raise TemplateError(f"index out of range: {index}")
    return index


def index(value: Any, *keys: Any) -> Any:
    if value is None:
        raise TemplateError("index of nil")
    for key in keys:
        if isinstance(value, list):
            value = value[_position(key, len(value) - 1)]
        elif type(value) is str:
            place = _position(key, length(value) - 1)
            value = ord(value[place]) if value.isascii() else to_bytes(value)[place]
        elif is_map(value):
            value = value.get(typed(key, "str", "index"))
        else:
            raise TemplateError(f"can't index item of type {type_name(value)}")
    return value


def _bounds(value: Any, indexes: tuple[Any, ...]) -> tuple[int, int]:
    if not isinstance(value, str | list):
        raise TemplateError(f"can't slice item of type {type_name(value)}")
    if len(indexes) > 2 + isinstance(value, list):
        raise TemplateError(f"too many slice indexes: {len(indexes)}")
    size = length(value)
    places = [_position(place, size) for place in indexes]
    if places != sorted(places):
        raise TemplateError(f"invalid slice index: {' > '.join(map(str, places))}")
    return places[0] if places else 0, places[1] if len(places) > 1 else size


def slice_length(value: Any, *indexes: Any) -> int:
    """`len (slice …)` without the copy, which would make a loop over the messages quadratic."""
    start, end = _bounds(value, indexes)
    return end - start


def padded_length(layout: str, width: Any) -> int:
    """`len (printf "a%*s" $n "")`, which is how a template adds, without the string."""
    if type(width) is int and abs(width) <= MAX_WIDTH and layout.endswith("%*s") and layout.count("%") == 1:
        return length(layout) - len("%*s") + abs(width)
    return length(sprintf(layout, width, ""))


def cut(value: Any, *indexes: Any) -> Any:
    start, end = _bounds(value, indexes)
    limits.allocate((end - start) * (1 if type(value) is str else 8))
    if type(value) is str and not value.isascii():
        return from_bytes(to_bytes(value)[start:end])
    return type(value)(value[start:end]) if isinstance(value, Slice) else value[start:end]


def _incomparable(left: Any, right: Any) -> TemplateError:
    return TemplateError(f"incompatible types for comparison: {type_name(left)} and {type_name(right)}")


def equal(value: Any, *others: Any) -> bool:
    for other in others:
        if type(value) is type(other) and type(value) in _BASIC:
            limits.spend(len(value) >> 8 if type(value) is str else 0)
            same = value == other
        elif value is None or other is None or (struct_of(value) and struct_of(other)):
            same = value is other
        else:
            raise _incomparable(value, other)
        if same:
            return True
    return False


def _ordered(compare: Callable[[Any, Any], bool], left: Any, right: Any) -> bool:
    if type(left) is not type(right) or type(left) not in (str, int, float):
        raise _incomparable(left, right)
    return compare(to_bytes(left), to_bytes(right)) if type(left) is str else compare(left, right)


def _escaper(escape: Callable[[str], str]) -> Function:
    def call(*values: Any) -> str:
        text = sprint(*(output(value) if value is None else value for value in values))
        limits.spend(4 * len(text))
        limits.allocate(6 * len(text))
        return escape(text)

    return Function(call, (), str, variadic=True)


def _javascript(text: str) -> str:
    return joined(_JS.get(c) or (c if c.isprintable() or c == "\x7f" else f"\\u{ord(c):04X}") for c in text)


BUILTINS = {
    # These three are always lowered to the engine's own operators.
    "and": Function(all, (None,), variadic=True),
    "or": Function(any, (None,), variadic=True),
    "not": Function(operator.not_, (None,), bool),
    "eq": Function(equal, (None, None), bool, variadic=True),
    "ne": Function(lambda left, right: not equal(left, right), (None, None), bool),
    **{
        name: Function(partial(_ordered, getattr(operator, name)), (None, None), bool)
        for name in ("lt", "le", "gt", "ge")
    },
    "len": Function(length, (None,), int),
    "index": Function(index, (None,), variadic=True),
    "slice": Function(cut, (None,), variadic=True),
    "print": Function(sprint, (), str, variadic=True),
    "println": Function(sprintln, (), str, variadic=True),
    "printf": Function(sprintf, (str,), str, variadic=True),
    "call": Function(lambda *_: fail("call: the data holds no functions"), (None,), variadic=True),
    "html": _escaper(lambda text: text.translate(_HTML)),
    "js": _escaper(_javascript),
    "urlquery": _escaper(lambda text: quote_plus(to_bytes(text))),
}
