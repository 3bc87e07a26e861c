"""Sizes up the values that an operation is about to read, or has just made."""

from collections.abc import Collection, Iterator, Sized
from types import MappingProxyType, MethodType
from typing import Any

from jinja2 import Undefined

from chatplate.engine.limits import MAX_DATA_DEPTH, allocate, check_bits, meter, spend
from chatplate.engine.runtime.namespace import Namespace
from chatplate.errors import LimitError

MAPPINGS = (dict, MappingProxyType)
CONTAINERS = (list, tuple, dict, set)
_VIEWS: tuple[type[Collection[Any]], ...] = (type({}.keys()), type({}.values()), type({}.items()))
_SEQUENCES: tuple[type[Collection[Any]], ...] = (list, tuple, set, range, *_VIEWS)
COUNTABLE = frozenset({str, dict, *_SEQUENCES})

_PUNCTUATION = 8  # characters that a value takes beside its own text
_CONTAINER = 64  # an empty one takes as much memory as this many characters


def measure(value: object, indent: int = 0) -> int:
    """Roughly the length of `value` as text. A part that it holds twice counts twice."""
    if isinstance(value, str):
        return len(value)
    size = 0
    level = [value]
    for depth in range(MAX_DATA_DEPTH):
        size += len(level) * (_PUNCTUATION + depth * indent)
        below: list[object] = []
        for item in level:
            if type(item) is str:
                size += len(item)
            elif type(item) is dict:
                spend(16 + 12 * len(item))
                below += item
                below += item.values()
            elif isinstance(item, (str, bytes)):
                size += len(item)
            elif isinstance(item, int):
                size += item.bit_length() // 3
            elif parts := _parts(item):
                spend(16 + 6 * len(parts))
                below += parts
        if not below:
            return size
        level = below
    raise LimitError(f"a value is nested deeper than the limit of {MAX_DATA_DEPTH} levels")


def _parts(value: object) -> Collection[object]:
    if isinstance(value, MAPPINGS):
        return [*value, *value.values()]
    if isinstance(value, _SEQUENCES):
        return value
    if isinstance(value, Namespace):
        return [value.fields]
    return [value.__self__] if isinstance(value, MethodType) else ()


def counted(items: Any, steps: int) -> Any:
    """`items`, to go through at this many steps each."""
    if type(items) in COUNTABLE or isinstance(items, Sized):
        spend(8 + steps * len(items))
        return items
    return _each_counted((iter(items),), steps + 8)


def _each_counted[T](holder: tuple[Iterator[T]], steps: int) -> Iterator[T]:
    # Python frees a long chain of bare generators by recursion, and crashes. Tuples between them stop that.
    for item in holder[0]:
        spend(steps)
        yield item


def listed(items: Any, steps: int = 1) -> list[Any]:
    """`list(items)`, to go through at this many steps each."""
    if isinstance(items, str):
        allocate(16 * len(items))  # each character becomes an object
    result = list(counted(items, steps))
    allocate(len(result))
    return result


def charge_result[T](value: T) -> T:
    """Accounts for an operation's result."""
    if isinstance(value, (str, bytes)):
        allocate(len(value))
    elif isinstance(value, int):
        check_bits(value.bit_length())
    elif isinstance(value, (*CONTAINERS, Namespace)):
        allocate(_CONTAINER + (0 if isinstance(value, Namespace) else len(value)))
        budget = meter()
        budget.has_aliases = True
        if type(value) is dict:
            budget.built_dicts.add(id(value))
    return value


def text(value: object) -> str:
    """`str(value)`"""
    if type(value) is str:
        return value
    if type(value) is Undefined:
        return ""
    if not (value is None or isinstance(value, (int, float))):
        allocate(measure(value))
    spend(16)
    return str(value)
