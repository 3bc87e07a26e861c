"""transformers' `tojson`, which is `json.dumps`, at the speed of C in every usual form."""

import json
from _json import make_encoder
from collections.abc import Callable
from typing import Any, NoReturn

lazy import msgspec

from chatplate.engine.limits import Meter, active, allocate, spend
from chatplate.engine.runtime.accounting import charge_result, measure

_SCALARS = frozenset({str, int, float, bool, type(None)})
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
    spend(128 + size // 16)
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

    pair = tuple(separators) if isinstance(separators, list | tuple) else separators
    if indent is None and pair in (None, (", ", ": "), (",", ":")):
        comma, colon = pair or (", ", ": ")
    elif type(indent) is int and 0 < indent <= 8 and pair in (None, (",", ": ")):
        comma, colon = ",", ":"
    else:
        return exactly
    # `json.dumps` makes one of these for each call, which takes as long as writing a tool.
    quote = json.encoder.encode_basestring_ascii if ensure_ascii else json.encoder.encode_basestring
    encode = make_encoder(None, _refuse, quote, None, colon, comma, bool(sort_keys), False, True)

    def quickly(value: Any) -> str:
        kind = type(value)
        if kind is dict or kind is list:
            render = active.render
            if (
                type(render) is Meter
                and render.has_aliases
                and (kind is list or id(value) in render.built_dicts)
            ):
                allocate(measure(value))
        elif kind not in _SCALARS:
            return exactly(value)
        try:
            text = "".join(encode(value, 0))
            if indent is None:
                return text
            # Indented afterwards, since deep data can grow a thousandfold, which must be charged first.
            if len(text) > _LARGE_TO_INDENT:
                allocate(measure(value, indent))
            return msgspec.json.format(text, indent=indent)
        except TypeError, ValueError:  # msgspec takes no NaN and no lone surrogate
            return exactly(value)

    return quickly


def _refuse(value: object) -> NoReturn:
    raise TypeError  # `exactly` then says why
