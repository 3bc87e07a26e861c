"""Jinja's operators, on operands of any type."""

import operator
from collections.abc import Callable, Iterator
from sys import getrefcount
from typing import Any

from jinja2.runtime import markup_join

from chatplate.engine.limits import CHARACTERS_PER_STEP, allocate, check_bits, scan, search_factor, spend
from chatplate.engine.runtime.accounting import charge_result, counted, listed, measure, text
from chatplate.engine.runtime.costs import percent_format

_NUMBERS = (int, float)
_SEQUENCES = (str, bytes, list, tuple)
_SCALARS = frozenset({int, float, bool, type(None)})


def add(total: Any, *operands: Any) -> Any:
    for operand in operands:
        spend(8)
        total = charge_result(total + operand)
    return total


def concatenate(*operands: object) -> str:
    pieces = [operand if type(operand) is str else text(operand) for operand in operands]
    allocate(16 + sum(map(len, pieces)))
    return "".join(pieces)


def concatenate_markup(*operands: object) -> str:
    allocate(measure(operands))
    return charge_result(markup_join(operands))


def accumulate(
    fields: dict[str, Any], name: str, combine: Callable[..., Any], total: Any, *rest: Any
) -> None:
    """`ns.text = ns.text + ...`, which counts only what it adds unless something else keeps the old text."""
    if type(total) is not str or set(map(type, rest)) != {str}:
        fields[name] = combine(total, *rest)
        return
    fields[name] = None  # so that Python can grow the text in place
    unshared = object()
    whole = len(total) + sum(map(len, rest))
    allocate(whole if getrefcount(total) > getrefcount(unshared) else whole - len(total), whole)
    spend(24 + whole // 1024)
    total += "".join(rest)
    fields[name] = total


def subtract(left: Any, right: Any) -> Any:
    if not isinstance(left, _NUMBERS):  # a dict's keys can be subtracted, as a set
        left, right = (listed(side) if isinstance(side, Iterator) else side for side in (left, right))
        spend(measure((left, right)))
    spend(8)
    return charge_result(left - right)


def multiply(left: Any, right: Any) -> Any:
    for items, times in ((left, right), (right, left)):
        if isinstance(items, _SEQUENCES) and isinstance(times, int):
            allocate(len(items) * max(times, 0))
    spend(24)
    return charge_result(left * right)


def power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int):
        check_bits(max(abs(base).bit_length() - 1, 0) * exponent)
    spend(256)
    return charge_result(base**exponent)


def modulo(left: Any, right: Any) -> Any:
    if isinstance(left, (str, bytes)):
        percent_format(left, right)
    spend(16)
    return charge_result(left % right)


def compare(relation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    kind = type(left)
    if kind is str:
        spend(5 + len(left) // CHARACTERS_PER_STEP)
    elif kind is dict or kind is list:
        scan(measure(left))
    elif kind not in _SCALARS:
        scan(measure((left, right)))
    return relation(left, right)


def contains(needle: Any, haystack: Any) -> bool:
    if type(needle) is str and type(haystack) in (list, dict):
        spend(8 + (1 + len(needle) // CHARACTERS_PER_STEP) * (len(haystack) if type(haystack) is list else 1))
        return needle in haystack
    size = measure(needle)
    if isinstance(haystack, (str, bytes)):
        scan(128 + len(haystack) * search_factor(size))
    elif type(haystack) is dict:
        scan(128 + size)
    else:
        haystack = counted(haystack, 1 + size // CHARACTERS_PER_STEP)
    return needle in haystack


def get_slice(value: Any, start: Any, stop: Any, step: Any) -> Any:
    """`value[start:stop:step]`"""
    if not isinstance(value, _SEQUENCES):  # a dict would hash the bounds
        scan(measure((start, stop, step)))
    part = value[start:stop:step]
    allocate(8 + len(part))
    spend(8)
    return part


def make_dict(*keys_and_values: Any) -> dict[Any, Any]:
    keys = keys_and_values[::2]
    scan(measure(keys))
    return charge_result(dict(zip(keys, keys_and_values[1::2], strict=True)))


RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
