"""Lowers Go's pipelines. Where shapes show that Go and Python agree, the engine's operators do the work."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from jinja2 import nodes

from chatplate.dialects.go import functions
from chatplate.dialects.go.functions import Function
from chatplate.dialects.go.printing import output, sprintf
from chatplate.dialects.go.syntax import Identifier, Literal, Operand, Pipeline
from chatplate.dialects.go.values import Shape, SliceOf, Struct

_COMPARISONS = {"eq": "eq", "ne": "ne", "lt": "lt", "le": "lteq", "gt": "gt", "ge": "gteq"}


class Value(NamedTuple):
    node: nodes.Expr
    shape: Shape = None
    indexes: nodes.Expr | None = None  # the slice that this is known to be an index of


type Scope = Mapping[str, Value]  # "." and the variables


def constant(value: Any) -> Value:
    return Value(nodes.Const(value), type(value) if isinstance(value, str | int) else None)


class Expressions:
    def __init__(self, known: Mapping[str, Function], missing_is_nil: bool) -> None:
        self.known = known
        self.missing_is_nil = missing_is_nil
        self.filters: dict[str, Callable[..., Any]] = {}
        self.cuts_bytes = False  # whether the output could hold part of a character
        self._names: dict[Callable[..., Any], str] = {}

    def apply(self, call: Callable[..., Any], *arguments: nodes.Expr) -> nodes.Expr:
        """A call of trusted Python, with at least one argument."""
        name = self._names.setdefault(call, f"go_{len(self._names)}")
        self.filters[name] = call
        return nodes.Filter(arguments[0], name, list(arguments[1:]), [], None, None)

    def failure(self, cause: str) -> Value:
        """Go reports these only if they are reached."""
        return Value(self.apply(functions.fail, nodes.Const(cause)))

    def text(self, value: Value) -> nodes.Expr:
        return value.node if value.shape in (str, int) else self.apply(output, value.node)

    def pipeline(self, pipeline: Pipeline, scope: Scope) -> Value:
        piped: list[Value] = []
        for head, *rest in pipeline.commands:
            arguments = [*(self._operand(operand, scope) for operand in rest), *piped]
            if isinstance(head, Identifier):
                piped = [self._call(head.name, arguments)]
            elif arguments or head == Literal(None):
                piped = [self.failure("a command must start with a function, or be one value other than nil")]
            else:
                piped = [self._operand(head, scope)]
        return piped[0]

    def _operand(self, operand: Operand, scope: Scope) -> Value:
        if isinstance(operand, Literal):
            self.cuts_bytes |= isinstance(operand.value, str) and not operand.value.isascii()
            return constant(operand.value)
        if isinstance(operand, Identifier):
            return self._call(operand.name, [])
        if isinstance(operand.base, Pipeline):
            value = self.pipeline(operand.base, scope)
        else:
            value = scope.get(operand.base) or self.failure(f"undefined variable {operand.base}")
        return self._fields(value, operand.fields)

    def _fields(self, value: Value, names: tuple[str, ...]) -> Value:
        known = value
        for name in names:
            if not (isinstance(known.shape, Struct) and name in known.shape.fields):
                path = map(nodes.Const, (self.missing_is_nil, *names))
                return Value(self.apply(functions.field, value.node, *path))
            known = Value(nodes.Getitem(known.node, nodes.Const(name), "load"), known.shape.fields[name])
        return known

    def _call(self, name: str, arguments: list[Value]) -> Value:
        function = self.known[name]
        wanted = len(function.takes)
        if len(arguments) < wanted or (len(arguments) > wanted and not function.variadic):
            return self.failure(f"wrong number of arguments for {name}: want {wanted}, got {len(arguments)}")
        if native := self._native(name, arguments):
            return native
        if not arguments:
            return Value(self.apply(lambda _: function.call(), nodes.Const(None)), function.gives)
        given = [argument.node for argument in arguments]
        for place, kind in enumerate(function.takes):
            if kind is not None and kind is not arguments[place].shape:
                given[place] = self.apply(
                    functions.typed, given[place], *map(nodes.Const, (kind.__name__, name))
                )
        shape, first = function.gives, arguments[0].shape
        if function.call is functions.cut:
            self.cuts_bytes |= not isinstance(first, SliceOf)
            shape = first if first is str or isinstance(first, SliceOf) else None
        elif name == "index" and len(arguments) == 2 and isinstance(first, SliceOf):
            shape = first.item
        return Value(self.apply(function.call, *given), shape)

    def _native(self, name: str, arguments: list[Value]) -> Value | None:
        given = [argument.node for argument in arguments]
        shapes = {argument.shape for argument in arguments}
        shape = arguments[0].shape if len(shapes) == 1 else None
        if name in ("and", "or"):
            return Value(_balanced(nodes.And if name == "and" else nodes.Or, given), shape)
        if name == "not":
            return Value(nodes.Not(given[0]), bool)
        if name in _COMPARISONS and (shape is int or (shape in (str, bool) and name in ("eq", "ne"))):
            if len(given) == 2:
                return Value(nodes.Compare(given[0], [nodes.Operand(_COMPARISONS[name], given[1])]), bool)
            if all(isinstance(other, nodes.Const) for other in given[1:]):
                return Value(
                    nodes.Compare(given[0], [nodes.Operand("in", nodes.Tuple(given[1:], "load"))]), bool
                )
        if name == "print" and shape is str:
            return Value(nodes.Concat(given), str)
        if name == "slice" and len(given) == 2 and arguments[1].indexes == given[0]:
            return Value(self.apply(_tail, *given), arguments[0].shape)
        return self._length(arguments[0]) if name == "len" else None

    def _length(self, value: Value) -> Value | None:
        """Without building what is only measured: templates find the last message, and count, that way."""
        node = value.node
        if isinstance(node, nodes.Filter) and node.node:
            call = self.filters.get(node.name)
            if call is _tail:
                return Value(nodes.Sub(_count(node.node), node.args[0]), int)
            if call is functions.cut:
                return Value(self.apply(functions.slice_length, node.node, *node.args), int)
            if call is sprintf and node.args[1:] == [nodes.Const("")]:
                return Value(self.apply(functions.padded_length, node.node, node.args[0]), int)
        return Value(_count(node), int) if isinstance(value.shape, SliceOf) else None


def _tail(items: list[Any], start: int) -> Any:
    """A slice whose index is known to be in range."""
    return functions.cut(items, start)


def _count(items: nodes.Expr) -> nodes.Expr:
    return nodes.Filter(items, "length", [], [], None, None)


def _balanced(operator: type[nodes.BinExpr], operands: Sequence[nodes.Expr]) -> nodes.Expr:
    """A shallow tree, however many the operands."""
    half = len(operands) // 2
    if not half:
        return operands[0]
    return operator(_balanced(operator, operands[:half]), _balanced(operator, operands[half:]))
