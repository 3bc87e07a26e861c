"""The functions that transformers gives to every template."""

import re
import time
from datetime import datetime
from typing import Any, NoReturn

from jinja2.sandbox import safe_range
from jinja2.utils import Cycler, Joiner, generate_lorem_ipsum

from chatplate.engine.limits import allocate, spend
from chatplate.engine.runtime.accounting import text
from chatplate.engine.runtime.namespace import make_namespace
from chatplate.errors import LimitError, RefusalError

# A context key. Its value, a pair of strings, is written around every {% generation %} block.
GENERATION_MARKS = "<generation>"

_USUAL_DATE = re.compile(r"(?:%[aAbBdmyY]|[ ,/-])++").fullmatch
_LARGEST_BOUND = 2**53  # past this, a range can be made of numbers that all have one hash


def raise_exception(message: object) -> NoReturn:
    raise RefusalError(text(message))


def strftime_now(format: str) -> str:
    allocate(256 * len(format))  # as far as Python lets a width such as %999Y pad it
    spend(256)
    # datetime only adds a few codes to this, at seven times the cost.
    return time.strftime(format) if _USUAL_DATE(format) else datetime.now().strftime(format)


def bounded_range(*bounds: int) -> range:
    spend(32)
    try:
        numbers = safe_range(*bounds)
    except OverflowError:
        raise LimitError("a range is longer than the limit of 100,000") from None
    if abs(numbers.start) + abs(numbers.stop) > _LARGEST_BOUND:
        raise LimitError("a range has a bound past the limit of 2**53")
    return numbers


def _lipsum(n: int = 5, html: bool = True, min: int = 20, max: int = 100) -> str:
    spend(64 * abs(n) * (1 + abs(max)))
    return generate_lorem_ipsum(n, html, min, max)


class _Dict:
    """Stands in for the type, whose attributes would lead to Python's internals."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        return dict(*args, **kwargs)

    def fromkeys(self, keys: Any, value: Any = None, /) -> dict[Any, Any]:
        return dict.fromkeys(keys, value)


# These account for all that they do, so they are called as they are.
SELF_ACCOUNTING = (raise_exception, bounded_range, strftime_now)

GLOBALS: dict[str, Any] = {
    "cycler": Cycler,
    "dict": _Dict(),
    "joiner": Joiner,
    "lipsum": _lipsum,
    "namespace": make_namespace,
    "raise_exception": raise_exception,
    "range": bounded_range,
    "strftime_now": strftime_now,
    GENERATION_MARKS: ("", ""),
}
