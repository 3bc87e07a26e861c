"""The state of one compilation, and the small pieces of code that all its parts write.

No text from a template is ever written into the code. A name becomes a numbered variable, and a constant
becomes a numbered entry in a table.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

from jinja2 import Undefined, nodes
from jinja2.utils import missing

from chatplate.engine.compiler.scopes import Facts, Kind, Scope, Variable
from chatplate.engine.compiler.symbols import Names, SymbolTable
from chatplate.engine.limits import check_bits
from chatplate.engine.runtime.functions import GENERATION_MARKS, GLOBALS
from chatplate.errors import TemplateSyntaxError

type Lines = list[str]

_SMALL = 2**31
_KINDS = frozenset({str, float, bool, list, tuple, dict, type(None)})


class Value(NamedTuple):
    code: str  # Python that needs no brackets around it
    kind: Kind = None
    constant: Any = missing
    is_charged: bool = False  # new text that is already accounted for, so writing it as it is costs no more

    @property
    def is_constant(self) -> bool:
        return self.constant is not missing

    @property
    def is_name(self) -> bool:
        """Whether the code can be repeated at no cost."""
        return self.code.isidentifier()


class CodeGenerator:
    def __init__(
        self,
        symbols: SymbolTable,
        filters: Mapping[str, Callable[..., Any]],
        writers: Mapping[type, Callable[[CodeGenerator, Any], Any]],
    ) -> None:
        self.symbols = symbols
        self.filters = filters
        self._writers = writers
        self._numbers = count()
        self._temporaries = 0
        self._keys: dict[object, str] = {}
        self.constants: dict[str, Any] = {}
        self.context: dict[str, str] = {}  # the Python variable for each name that is read from the context
        self.globals_read: set[str] = set()
        self.scope = Scope(None, Names(), {}, self.fresh)
        self.facts = Facts()
        self.steps = 0  # in the loop body or macro being written, once through
        self.line = 0
        self.output = "output"
        self.in_loop = False
        self.repeats = False  # whether this code can run more than once in a render
        self.in_branch = False  # where Jinja lets an unknown filter pass until it is used
        self.escaping = False

    def fresh(self) -> str:
        return f"v{next(self._numbers)}"

    def named(self, key: object) -> str:
        """The same fresh name whenever it is asked for with this key."""
        if key not in self._keys:
            self._keys[key] = self.fresh()
        return self._keys[key]

    def refer(self, thing: object, key: object = None) -> str:
        """Code for an object, by way of the table."""
        name = self.named(("object", key or id(thing)))
        self.constants.setdefault(name, thing)
        return name

    def constant(self, value: Any) -> Value:
        if isinstance(value, int):
            check_bits(value.bit_length())
        kind = type(value)
        code = self.refer(value, (kind, value) if kind is str or kind is int else None)
        return Value(code, kind if kind in _KINDS or (kind is int and abs(value) < _SMALL) else None, value)

    def undefined(self, name: str | None = None, **details: Any) -> str:
        return self.refer(Undefined(name=name, **details), (Undefined, name, repr(details)))

    def value(self, node: nodes.Node) -> Value:
        self.steps += 1
        value: Value = self._writer(node)(self, node)
        return value

    def statement(self, node: nodes.Node) -> Lines:
        self.steps += 1
        return [self.start_line(node), *self._writer(node)(self, node)]

    def _writer(self, node: nodes.Node) -> Callable[[CodeGenerator, Any], Any]:
        if type(node) not in self._writers:
            raise TemplateSyntaxError(f"{type(node).__name__} is not allowed here", line=node.lineno)
        return self._writers[type(node)]

    def start_line(self, node: nodes.Node) -> str:
        """A comment that gives the template's line for the code after it."""
        self._temporaries = 0
        self.line = int(node.lineno or self.line)
        return f"#{self.line}"

    def at_line(self, line: int | None, code: str) -> str:
        """`code`, _with_line with its line if that is not the last one _with_line."""
        if not line or line == self.line:
            return code
        self.line = int(line)
        return f"(\n#{self.line}\n{code})"

    def temporary(self) -> str:
        self._temporaries += 1
        return f"t{self._temporaries}"

    def bind(self, value: Value) -> tuple[str, str]:
        """Code for a value's first use, and a name for its later ones."""
        if value.is_name:
            return value.code, value.code
        name = self.temporary()
        return f"({name} := {value.code})", name

    def read(self, name: str, scope: Scope | None = None) -> Value:
        variable = (scope or self.scope).find(name)
        if variable is not None:
            variable.read_early |= variable not in self.facts.assigned
            return Value(variable.code, self.facts.kinds.get(variable))
        if name in GLOBALS and name != GENERATION_MARKS:  # seldom reached, so not worth reading ahead
            self.globals_read.add(name)
            return Value(f"context.get({self.constant(name).code}, {self.refer(GLOBALS[name])})")
        return Value(self.context.setdefault(name, self.named(("context", name))))

    def variable(self, node: nodes.Node) -> Variable | None:
        return self.scope.find(node.name) if isinstance(node, nodes.Name) else None

    def store(self, name: str, kind: Kind = None) -> str:
        variable = self.scope.find(name)
        assert variable is not None  # the symbol table has every name that is set
        self.facts.assign(variable, kind)
        return variable.code

    @contextmanager
    def setting(self, **state: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in state}
        vars(self).update(state)
        yield
        vars(self).update(before)

    @contextmanager
    def inner_scope(
        self, node: nodes.Node, part: str = "body", parameters: Mapping[str, Variable] | None = None
    ) -> Iterator[Lines]:
        """Yields a list that, once the block ends, holds the lines that must run on entering the scope."""
        outer = self.scope
        scope = Scope(outer, self.symbols.scopes[id(node), part], parameters or {}, self.fresh)
        entry: Lines = []
        with self.setting(scope=scope, facts=self.facts.copy(), in_branch=False):
            for variable in scope.parameters.values():
                self.facts.assign(variable)
            yield entry
        for name, variable in scope.locals.items():
            if variable.read_early:
                first = self.undefined(name) if scope.starts_undefined(name) else self.read(name, outer).code
                entry.append(f"{variable.code} = {first}")


def charge(amount: str, account: str, first_use: str = "") -> str:
    """A condition that is always true. It takes `amount` from `room` or, once that is gone, a budget."""
    return f"((room := room - {first_use or amount}) > 0 or {account}({amount}))"


def indented(lines: Lines) -> Lines:
    """As a block, which Python does not let be empty, or only comments."""
    is_empty = all(line.startswith("#") for line in lines)
    return [f" {line}" for line in ([*lines, "pass"] if is_empty else lines)]


def joined(values: Sequence[Value]) -> str:
    return "".join(f"{value.code}, " for value in values)


def function(header: str, lines: Lines) -> Lines:
    return [f"def {header}:", *(f" {line}" for line in ("nonlocal fuel, room", *lines))]


def charge_steps(steps: int | str) -> str:
    return f"if (fuel := fuel - {steps}) < 0: fuel = refuel(fuel)"
