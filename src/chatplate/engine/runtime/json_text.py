"""transformers' `tojson`, which is `json.dumps`, at the speed of C in every usual form."""

import json
import re
from collections.abc import Callable
from typing import Any

lazy import msgspec

from chatplate.engine.limits import Meter, active, allocate, spend
from chatplate.engine.runtime.accounting import charge_result, measure

# msgspec spells some floats unlike Python: 1e16 for 1e+16, 0.00001 for 1e-05, and null for NaN. They are
# quickest to find in MessagePack, where a float is the byte 0xCB, then its sign and exponent. This matches
# all but 0.0 and magnitudes from 2**-13 to 2**49, and now and then other bytes, which only costs time.
_FLOAT = 0xCB
_ODD_FLOAT = re.compile(rb"\xcb(?![\x40-\x42\xc0-\xc2]|[\x3f\xbf][\x20-\xff]|\x00{8})")
_SPELLED_ALIKE = frozenset({str, int, bool, type(None)})
_LARGE_TO_INDENT = 16_384

JSON_OPTIONS = frozenset({"ensure_ascii", "indent", "separators", "sort_keys"})

type Writer = Callable[[Any], str]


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
    """`to_json` with these options, for a template that spells them out. The caller charges the text."""

    def exactly(value: Any) -> str:
        return to_json(value, ensure_ascii, indent, separators, sort_keys)

    spacing = _spacing(indent, separators)
    if spacing is None or sort_keys:
        return exactly

    encode: Any = None
    pack: Any = None
    lay_out: Any = None

    def quickly(value: Any) -> str:
        nonlocal encode, pack, lay_out
        if encode is None:
            encode, pack, lay_out = msgspec.json.encode, msgspec.msgpack.encode, msgspec.json.format
        kind = type(value)
        try:
            if kind is dict or kind is list:
                render = active.render
                if (
                    type(render) is Meter
                    and render.has_aliases
                    and (kind is list or id(value) in render.built_dicts)
                ):
                    allocate(measure(value))
                packed = pack(value)
                if _FLOAT in packed and _ODD_FLOAT.search(packed):
                    return exactly(value)
                if spacing > 0 and len(packed) > _LARGE_TO_INDENT:
                    allocate(measure(value, spacing))
                data = encode(value) if spacing < 0 else lay_out(encode(value), indent=spacing)
            elif kind in _SPELLED_ALIKE or (kind is float and 0.001 < abs(value) < 1e15):
                data = encode(value)
            else:
                return exactly(value)
        except TypeError, ValueError, OverflowError:  # such as a lone surrogate, or an integer past 64 bits
            return exactly(value)
        return exactly(value) if ensure_ascii and (0x7F in data or not data.isascii()) else data.decode()

    return quickly


def _spacing(indent: Any, separators: Any) -> int | None:
    """msgspec's name for this layout, if it has one: an indent, 0 for one line, or -1 for no spaces."""
    pair = tuple(separators) if isinstance(separators, list | tuple) else separators
    if indent is None:
        return 0 if pair in (None, (", ", ": ")) else -1 if pair == (",", ":") else None
    return indent if type(indent) is int and 0 < indent <= 8 and pair in (None, (",", ": ")) else None
