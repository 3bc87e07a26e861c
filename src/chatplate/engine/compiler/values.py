"""What the compiler knows about an expression or a variable."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jinja2.utils import missing

# An exact type, the fields that a namespace is sure to have, or None if nothing is known.
# `int` is kept for small numbers, such as lengths and counters.
Kind = type | frozenset[str] | None


class Value(NamedTuple):
    code: str  # Python that needs no brackets around it
    kind: Kind = None
    constant: Any = missing

    @property
    def is_constant(self) -> bool:
        return self.constant is not missing

    @property
    def is_name(self) -> bool:
        """Whether the code can be repeated at no cost."""
        return self.code.isidentifier()


@dataclass(slots=True)
class Counter:
    """Stands for `loop`, in a loop that reads only its attributes."""

    index: str
    items: str


@dataclass(slots=True)
class Row:
    """A loop's item, whose type is tested and whose commonest keys are looked up once, at the top."""

    is_dict: str
    used: bool = False
    keys: dict[str, str] = field(default_factory=dict)  # the Python variable for each


@dataclass(slots=True, eq=False)
class Variable:
    code: str
    read_early: bool = False  # possibly before the template sets it, so it needs a first value
    counter: Counter | None = None
    row: Row | None = None
