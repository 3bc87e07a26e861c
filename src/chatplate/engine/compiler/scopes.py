"""Jinja's scoping rules: which variable a name means, and what is known about it at each point."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from chatplate.engine.compiler.symbols import Names

# An exact type, the fields that a namespace is sure to have, or None if nothing is known.
# `int` is kept for small numbers, such as lengths and counters.
type Kind = type | frozenset[str] | None


@dataclass(slots=True)
class LoopCounter:
    """Stands for `loop`, in a loop that reads only its attributes."""

    index: str
    items: str


@dataclass(slots=True)
class LoopItem:
    """A loop's item, whose type is tested and whose commonest keys are looked up once, at the top."""

    is_dict: str
    used: bool = False
    keys: dict[str, str] = field(default_factory=dict)  # the Python variable for each


@dataclass(slots=True, eq=False)
class Variable:
    code: str
    read_early: bool = False  # possibly before the template sets it, so it needs a first value
    counter: LoopCounter | None = None
    item: LoopItem | None = None


class Scope:
    """A name that is set anywhere in a scope is its own variable throughout, and starts as the outer one."""

    def __init__(
        self,
        parent: Scope | None,
        names: Names,
        parameters: Mapping[str, Variable],
        fresh: Callable[[], str],
    ) -> None:
        self.parent = parent
        self.names = names
        self.locals = {name: Variable(fresh()) for name in names.stored if name not in parameters}
        self.parameters = parameters

    def find(self, name: str) -> Variable | None:
        """None for a name that comes from the context."""
        own = self.locals.get(name) or self.parameters.get(name)
        return own or (self.parent.find(name) if self.parent else None)

    def top(self) -> Scope:
        """The template's own scope, whose parent is only the context."""
        return self.parent.top() if self.parent and self.parent.parent else self

    def starts_undefined(self, name: str) -> bool:
        return self.names.stored[name] and not (self.parent and self.parent._mentions(name))

    def _mentions(self, name: str) -> bool:
        here = name in self.names.mentioned or name in self.parameters
        return here or bool(self.parent and self.parent._mentions(name))


@dataclass(slots=True)
class Facts:
    """What holds on every path to this point."""

    assigned: set[Variable] = field(default_factory=set)
    kinds: dict[Variable, Kind] = field(default_factory=dict)

    def copy(self) -> Facts:
        return Facts(self.assigned.copy(), self.kinds.copy())

    def assign(self, variable: Variable, kind: Kind = None) -> None:
        self.assigned.add(variable)
        if kind is None:
            self.kinds.pop(variable, None)
        else:
            self.kinds[variable] = kind

    @staticmethod
    def common(branches: Iterable[Facts]) -> Facts:
        first, *others = branches
        for other in others:
            first.assigned &= other.assigned
            if first.kinds != other.kinds:
                first.kinds = dict(first.kinds.items() & other.kinds.items())
        return first
