"""transformers' `tojson`, which is `json.dumps`, at the speed of C in every usual form."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

from chatplate.engine.limits import allocate, meter, spend
from chatplate.engine.runtime.accounting import charge_result, measure

# With every digit as 0, these show a float that msgspec may spell unlike Python. It writes NaN as null.
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")
_LARGE_TO_INDENT = 16_384

JSON_OPTIONS = frozenset({"ensure_ascii", "indent", "separators", "sort_keys"})

Writer = Callable[[Any], str]

_write_string = json.encoder.encode_basestring


def to_json(
    value: Any, ensure_ascii: Any = False, indent: Any = None, separators: Any = None, sort_keys: Any = False
) -> str:
    separators = separators if separators is None else tuple(_two(separators))
    width = max(indent, 0) if isinstance(indent, int) else measure(indent) if indent else 0
    size = measure(value, width)
    allocate(width + size + (size // 8 * measure(separators) if separators else 0))
    spend(
        128 + (size // 16 if indent is None else size // 2)
    )  # with an indent, json.dumps is written in Python
    return charge_result(
        json.dumps(
            value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
        )
    )


def _two(items: Any) -> tuple[Any, Any]:
    first, second = items
    return first, second


def json_writer(
    ensure_ascii: Any = False, indent: Any = None, separators: Any = None, sort_keys: Any = False
) -> Writer:
    """`to_json` with these options, for a template that spells them out. The caller pays for the text."""

    def exactly(value: Any) -> str:
        return to_json(value, ensure_ascii, indent, separators, sort_keys)

    spacing = _spacing(indent, separators)
    if spacing is None or sort_keys:
        return exactly

    def quickly(value: Any) -> str:
        budget = meter()
        if budget.has_aliases:
            allocate(measure(value))
        result = _write_string(value) if type(value) is str else _write_data(value, spacing)
        if result is None or (ensure_ascii and not (result.isascii() and "\x7f" not in result)):
            return exactly(value)
        budget.steps -= 24 + len(result) // 8
        return result

    return quickly


def _spacing(indent: Any, separators: Any) -> int | None:
    """msgspec's name for this layout, if it has one: an indent, 0 for one line, or -1 for no spaces."""
    pair = tuple(separators) if isinstance(separators, list | tuple) else separators
    if indent is None:
        return 0 if pair in (None, (", ", ": ")) else -1 if pair == (",", ":") else None
    return indent if type(indent) is int and 0 < indent <= 8 and pair in (None, (",", ": ")) else None


@cache
def _msgspec() -> tuple[Callable[[Any], bytes], Callable[..., bytes]]:
    import msgspec  # on first use, because a chat with no tools has no JSON

    return msgspec.json.encode, msgspec.json.format


def _write_data(value: Any, spacing: int) -> str | None:
    """None where the text might not be Python's."""
    encode, lay_out = _msgspec()
    try:
        data = encode(value)
    except (TypeError, ValueError):
        return None
    shape = data.translate(_DIGITS_AS_ZERO)
    if shape.find(b"0e") >= 0 or shape.find(b"0.0000") >= 0 or shape.find(b"null") >= 0:
        return None
    if spacing > 0 and len(data) > _LARGE_TO_INDENT:
        allocate(measure(value, spacing))
    return (data if spacing < 0 else lay_out(data, indent=spacing)).decode()
