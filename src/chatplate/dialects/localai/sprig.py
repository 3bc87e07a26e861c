"""The functions of the sprig library that prompt templates use."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

from chatplate.dialects import go
from chatplate.dialects.go.printing import joined, quote, show, to_json
from chatplate.engine import limits
from chatplate.engine.runtime.costs import replacement
from chatplate.errors import TemplateError

# What Go's TrimSpace cuts, which is Python's whitespace without the four separators from U+001C.
SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))

# Go spells a date's format by writing 2 January 2006 in it.
DATE_PARTS = {"%Y": "2006", "%B": "January", "%b": "Jan", "%A": "Monday", "%a": "Mon", "%m": "01", "%d": "02"}
DATE_PARTS |= {"%y": "06", "%H": "15", "%M": "04", "%S": "05", "%-d": "2"}
_DIRECTIVES = {example: directive for directive, example in DATE_PARTS.items()}
_DATE_PART = re.compile("|".join(_DIRECTIVES))


def _on_text(work: Callable[..., Any], count: int, gives: type | None = str) -> go.Function:
    """The text is the last argument, so that it can be piped in."""

    def call(*texts: str) -> Any:
        limits.scan(len(texts[-1]) * (1 + sum(map(len, texts[:-1]))))
        limits.allocate(len(texts[-1]))
        return work(texts[-1], *texts[:-1])

    return go.Function(call, (str,) * count, gives)


def _replace(text: str, old: str, new: str) -> str:
    replacement(text, old, new)
    return text.replace(old, new)


def _split(text: str, separator: str) -> list[str]:
    limits.allocate(16 * text.count(separator))
    return text.split(separator) if separator else list(text)


def _integer(value: Any) -> int:
    """sprig reads anything that is not a number as 0."""
    if type(value) is str and re.fullmatch(r"[-+]?[0-9]{1,18}", value):
        return int(value)
    return int(value) if isinstance(value, int | float) and abs(value) < 2**63 else 0


def _divide(left: Any, right: Any) -> int:
    """Go rounds toward zero."""
    dividend, divisor = _integer(left), _integer(right)
    if not divisor:
        raise TemplateError("div cannot divide by zero")
    quotient = abs(dividend) // abs(divisor)
    return quotient if (dividend < 0) == (divisor < 0) else -quotient


def _date(layout: str, moment: Any) -> str:
    if not isinstance(moment, datetime):
        raise TemplateError("date takes the value of now")
    limits.spend(64 * len(layout))
    return _DATE_PART.sub(lambda part: moment.strftime(_DIRECTIVES[part[0]]), layout)


FUNCTIONS = go.BUILTINS | {
    "add": go.Function(lambda *numbers: sum(map(_integer, numbers)), (), int, variadic=True),
    "add1": go.Function(lambda number: _integer(number) + 1, (None,), int),
    "sub": go.Function(lambda left, right: _integer(left) - _integer(right), (None, None), int),
    "div": go.Function(_divide, (None, None), int),
    "default": go.Function(lambda fallback, value=None, *_: value or fallback, (None,), variadic=True),
    "empty": go.Function(lambda value: not value, (None,), bool),
    "toJson": go.Function(to_json, (None,), str),
    "toRawJson": go.Function(lambda value: to_json(value, escape_html=False), (None,), str),
    "quote": go.Function(
        lambda *values: joined((quote(show(v)) for v in values), " "), (), str, variadic=True
    ),
    "now": go.Function(datetime.now, ()),
    "date": go.Function(_date, (str, None), str),
    "trim": _on_text(lambda text: text.strip(SPACES), 1),
    "trimAll": _on_text(str.strip, 2),
    "trimPrefix": _on_text(str.removeprefix, 2),
    "trimSuffix": _on_text(str.removesuffix, 2),
    "lower": _on_text(str.lower, 1),
    "upper": _on_text(str.upper, 1),
    "contains": _on_text(str.__contains__, 2, bool),
    "hasPrefix": _on_text(str.startswith, 2, bool),
    "hasSuffix": _on_text(str.endswith, 2, bool),
    "replace": _on_text(_replace, 3),
    "splitList": _on_text(_split, 2, None),
}
