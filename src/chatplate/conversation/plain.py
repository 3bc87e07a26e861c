"""Reduces whatever a caller passes to JSON's types, so that a template never holds a Python object."""

import dataclasses
from collections.abc import Mapping
from gc import get_referents
from typing import Any

from chatplate.errors import MessageError

MAX_DEPTH = 128
_SCALARS = frozenset({str, int, float, bool, type(None)})
_JSON = _SCALARS | {dict, list}
_WIDEST = 1_000_000  # a list that holds itself twice doubles at each level


def plain(value: Any) -> Any:
    """`value` itself if it is plain already, else a plain copy."""
    kind = type(value)
    if kind in _SCALARS or ((kind is dict or kind is list) and is_plain(value)):
        return value
    return _convert(value, MAX_DEPTH)


def is_plain(container: Any) -> bool:
    """Whether a dict or a list holds nothing but JSON's types.

    The collector lists a whole level's items at the speed of C, with a dict's keys unless all are strings.
    """
    level = get_referents(container)
    for _ in range(MAX_DEPTH):
        if _SCALARS.issuperset(kinds := set(map(type, level))):
            return True
        if not kinds <= _JSON or len(level) > _WIDEST:
            break
        level = get_referents(*level)
    return False


def _convert(value: Any, room: int) -> Any:
    if type(value) in _SCALARS:
        return value
    if room < 0:
        raise MessageError(f"data is nested more than {MAX_DEPTH} levels deep")
    # The base type's own method, because an enum's `__str__` gives its name rather than its value.
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, Mapping):
        return {_convert(key, room - 1): _convert(item, room - 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_convert(item, room - 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: _convert(getattr(value, f.name), room - 1) for f in dataclasses.fields(value)}
    if callable(getattr(value, "model_dump", None)):
        return _convert(value.model_dump(), room - 1)
    if any(base.__module__ == "numpy" and base.__name__ == "generic" for base in type(value).__mro__):
        return _convert(value.item(), room - 1)
    return f"<{type(value).__name__}>"
