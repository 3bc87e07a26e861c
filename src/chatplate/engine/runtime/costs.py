"""The filters and methods that can take far more time or memory than their arguments' size.

Each function here takes an operation's arguments, and accounts for that excess before the operation runs.
"""

import re
from collections.abc import Callable
from typing import Any

from chatplate.engine.limits import allocate, check_bits, scan, search_factor, spend
from chatplate.engine.runtime.accounting import MAPPINGS, measure, text

_NUMBER = re.compile(r"\d+")
_CONVERSION = re.compile(r"[%)][-+ #]*([\d.*]+)")
_LINEAR_CODECS = re.compile(r"utf[-_]?(8|16|32)|ascii|latin[-_]?1|strict|ignore|replace", re.IGNORECASE)


def _widths(*args: object, **kwargs: object) -> int:
    """The room that these arguments can ask for: a number's value, or a text's length."""
    given = (*args, *kwargs.values())
    return sum(abs(item) if isinstance(item, int) else measure(item) for item in given)


def width_in(specification: str) -> int:
    """The width and precision that a format specification asks for."""
    return sum(int(digits.lstrip("0")[:20] or 0) for digits in _NUMBER.findall(specification))


def percent_format(form: str | bytes, values: object) -> None:
    form = form.decode("latin-1") if isinstance(form, bytes) else form
    spend(16 * (form.count("%") + form.count(")")))
    sizes = " ".join(_CONVERSION.findall(form))
    starred = _widths(*values) if "*" in sizes and isinstance(values, tuple) else 0
    uses = form.count("%") if isinstance(values, MAPPINGS) else 1
    allocate(len(form) + width_in(sizes) + starred + uses * measure(values))


def _padding(_value: object, /, *args: object, **kwargs: object) -> None:
    allocate(_widths(*args, **kwargs))


def _indentation(value: object, /, *args: object, **kwargs: object) -> None:
    if isinstance(value, list):  # Jinja's filter would add to the list before it failed
        raise TypeError("indent takes text, not a list")
    content = text(value)
    spend(len(content) // 4)
    lines = len(content.splitlines())
    spend(8 * lines)
    allocate((1 + lines) * (4 + _widths(*args, **kwargs)))


def _tabs(value: Any, /, tabsize: int = 8) -> None:
    allocate(value.count("\t" if isinstance(value, str) else b"\t") * _widths(tabsize))


def replacement(value: Any, /, old: Any, new: Any, count: Any = None) -> None:
    if not isinstance(value, bytes) or not isinstance(old, bytes):
        value, old = text(value), text(old)
    scan(2 * len(value) * search_factor(len(old)))
    found = value.count(old)
    spend(found)
    allocate((min(found, count) if isinstance(count, int) and count >= 0 else found) * measure(new))


def _join_filter(items: Any, /, d: object = "", attribute: object = None) -> None:
    allocate(len(items) * measure(d) + measure(items))


def _join_method(separator: object, items: Any, /) -> None:
    _join_filter(items, separator)


def _translation(value: Any, table: object, /, *_args: object, **_kwargs: object) -> None:
    entries = (
        table.values() if isinstance(table, MAPPINGS) else table if isinstance(table, list | tuple) else ()
    )
    spend(2 * len(value))
    allocate(len(value) * max(map(measure, entries), default=1))


def _backward_search(value: object, /, *args: object, **kwargs: object) -> None:
    """Python compares each of the argument's characters at each place, as it does for `strip`."""
    scan(
        measure(value) * sum(len(item) for item in (*args, *kwargs.values()) if isinstance(item, str | bytes))
    )


def _splitting(value: Any, /, sep: Any = None, *_args: object, **_kwargs: object) -> None:
    pieces = value.count(sep) if sep and isinstance(sep, str | bytes) else len(value) // 4
    spend(pieces)
    allocate(16 * pieces)


def _backward_splitting(value: Any, /, *args: Any, **kwargs: Any) -> None:
    _backward_search(value, *args, **kwargs)
    _splitting(value, *args, **kwargs)


def _coding(value: Any, /, *args: object, **kwargs: object) -> None:
    if not all(_LINEAR_CODECS.fullmatch(text(name)) for name in (*args, *kwargs.values())):
        spend(4 * len(value) ** 2)  # punycode


def _rounding(_value: object, /, precision: object = 0, method: object = None) -> None:
    check_bits(_widths(precision) * 3)


def _summing(items: Any, /, attribute: object = None, start: object = 0) -> None:
    if not isinstance(start, int | float):  # a sum of lists copies all that it has so far, for each one
        spend(len(items) * (measure(items) + measure(start)) // 32)


def _slow_text(value: object, /, *_args: object, **_kwargs: object) -> None:
    spend(16 * measure(value))


def _tag_stripping(value: object) -> None:
    content = text(value)
    spend(8 * len(content))
    scan(len(content) * content.count("<") // 4)


def _word_by_word(value: object, /, *args: object, **kwargs: object) -> None:
    """These match patterns that backtrack within a word, and may write their arguments at every one."""
    content = text(value)
    spend(64 * len(content))
    spend(sum(len(word) ** 2 for word in content.split()))
    allocate(len(content) * measure((args, kwargs)))


def _pretty_printing(value: object) -> None:
    spend(32 * measure(value, indent=8))


type Cost = Callable[..., None]

FILTER_COSTS: dict[str, Cost] = {
    **dict.fromkeys(("batch", "center"), _padding),
    **dict.fromkeys(("title", "urlencode", "wordcount", "xmlattr"), _slow_text),
    **dict.fromkeys(("urlize", "wordwrap"), _word_by_word),
    "format": lambda form, /, *args, **kwargs: percent_format(text(form), kwargs or args),
    "indent": _indentation,
    "join": _join_filter,
    "pprint": _pretty_printing,
    "replace": replacement,
    "round": _rounding,
    "striptags": _tag_stripping,
    "sum": _summing,
    "trim": _backward_search,
}

METHOD_COSTS: dict[str, Cost] = {
    **dict.fromkeys(("center", "ljust", "rjust", "to_bytes", "zfill"), _padding),
    **dict.fromkeys(("lstrip", "rfind", "rindex", "rpartition", "rstrip", "strip"), _backward_search),
    **dict.fromkeys(("decode", "encode"), _coding),
    **dict.fromkeys(("split", "splitlines"), _splitting),
    "expandtabs": _tabs,
    "join": _join_method,
    "replace": replacement,
    "rsplit": _backward_splitting,
    "striptags": _tag_stripping,
    "translate": _translation,
    "unescape": _slow_text,
}

# Jinja's own tests of parity use `%`, which formats when it is given text.
TEST_COSTS: dict[str, Cost] = dict.fromkeys(
    ("divisibleby", "even", "odd"),
    lambda value, num=2: percent_format(value, num) if isinstance(value, str | bytes) else None,
)
