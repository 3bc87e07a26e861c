"""Lowers Go's statements to a Jinja tree.

Each Go variable gets a name of its own, so Go's scopes need nothing of Jinja's. One that is assigned to again
lives in a namespace, which outlasts a loop's body.
"""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from itertools import count

from jinja2 import nodes

from chatplate.dialects.go import functions
from chatplate.dialects.go.expressions import Expressions, Value, constant
from chatplate.dialects.go.functions import Function
from chatplate.dialects.go.syntax import (
    Body,
    Branch,
    Invocation,
    Jump,
    Pipeline,
    Statement,
    Text,
    Tree,
    statements,
)
from chatplate.dialects.go.values import Shape, SliceOf, mended
from chatplate.engine import Program, compile_tree

_Scope = ChainMap[str, Value]


def load(name: str) -> nodes.Name:
    return nodes.Name(name, "load")


def assign(name: str, value: nodes.Expr) -> nodes.Node:
    return nodes.Assign(nodes.Name(name, "store"), value)


def loop(name: str, items: nodes.Expr, body: list[nodes.Node]) -> nodes.Node:
    return nodes.For(nodes.Name(name, "store"), items, body, [], None, False)


def namespace(name: str) -> nodes.Node:
    return assign(name, nodes.Call(load("namespace"), [], [], None, None))


class Lowering:
    """Gathers any number of Go templates into one program, which therefore has one budget."""

    def __init__(self, known: Mapping[str, Function], missing_is_nil: bool = False) -> None:
        """`missing_is_nil` is Go's option missingkey=zero."""
        self.expressions = Expressions(known, missing_is_nil)
        self._names = (f"v{number}" for number in count())
        self._macros: list[nodes.Node] = []

    def lower(self, tree: Tree, dot: str, shape: Shape) -> list[nodes.Node]:
        """Statements that run the template on the value named `dot`."""
        macros = {name: next(self._names) for name in tree.definitions}
        for name, body in tree.definitions.items():
            lowered = self._template(body, macros, Value(load("dot")))
            self._macros.append(nodes.Macro(macros[name], [nodes.Name("dot", "param")], [], lowered))
        return self._template(tree.body, macros, Value(load(dot), shape))

    def compile(self, body: list[nodes.Node], source: str, name: str) -> Program:
        tree = nodes.Template([*self._macros, *body])
        tree.set_lineno(1)
        program = compile_tree(tree, source, name, self.expressions.filters)
        if not self.expressions.cuts_bytes:
            return program
        return replace(program, run=lambda context: mended(program.run(context)))

    def _template(self, body: Body, macros: Mapping[str, str], dot: Value) -> list[nodes.Node]:
        """Assumes at first that a variable keeps its shape, and starts again if one does not."""
        assigned = {name for pipeline in _pipelines(body) if pipeline.assigns for name in pipeline.variables}
        shapeless: set[str] = set()
        while True:
            walk = _Walk(self, macros, assigned, shapeless)
            lowered = walk.template(body, dot)
            if not walk.changed_shape:
                return lowered
            shapeless = assigned if shapeless else walk.changed_shape

    def fresh_name(self) -> str:
        return next(self._names)


def _pipelines(body: Body) -> list[Pipeline]:
    heads = (
        statement.pipeline if isinstance(statement, Branch) else statement for statement in statements(body)
    )
    return [head for head in heads if isinstance(head, Pipeline)]


class _Walk:
    """One pass over one template's body."""

    def __init__(
        self, lowering: Lowering, macros: Mapping[str, str], assigned: set[str], shapeless: set[str]
    ) -> None:
        self.expressions = lowering.expressions
        self.fresh_name = lowering.fresh_name
        self.macros = macros
        self.assigned = assigned
        self.shapeless = shapeless
        self.changed_shape: set[str] = set()
        self.store = self.fresh_name()

    def template(self, body: Body, dot: Value) -> list[nodes.Node]:
        scope = ChainMap({".": dot})
        start = [namespace(self.store)] if self.assigned else []
        return [*start, *self._declare("$", dot, scope), *self._body(body, scope)]

    def _body(self, body: Body, outer: _Scope) -> list[nodes.Node]:
        scope = outer.new_child()
        lowered: list[nodes.Node] = []
        for statement in body:
            line = (statement.pipeline if isinstance(statement, Branch) else statement).line
            for node in self._statement(statement, scope):
                _place(node, line)
                if isinstance(node, nodes.Output) and lowered and isinstance(lowered[-1], nodes.Output):
                    lowered[-1].nodes += node.nodes
                else:
                    lowered.append(node)
        return lowered

    def _statement(self, statement: Statement, scope: _Scope) -> list[nodes.Node]:
        if isinstance(statement, Text):
            return [nodes.Output([nodes.TemplateData(statement.text)])]
        if isinstance(statement, Jump):
            return [nodes.Break() if statement.keyword == "break" else nodes.Continue()]
        if isinstance(statement, Invocation):
            return [nodes.Output([self._invocation(statement, scope)])]
        if isinstance(statement, Branch):
            lower = self._range if statement.keyword == "range" else self._condition
            return lower(statement, self.expressions.pipeline(statement.pipeline, scope), scope.new_child())
        value = self.expressions.pipeline(statement, scope)
        if statement.variables:
            return self._bind(statement, [value], scope)
        return [nodes.Output([self.expressions.text(value)])]

    def _invocation(self, call: Invocation, scope: _Scope) -> nodes.Expr:
        if call.name not in self.macros:
            return self.expressions.failure(f"the template {call.name!r} is not defined").node
        dot = self.expressions.pipeline(call.pipeline, scope) if call.pipeline else constant(None)
        return nodes.Call(load(self.macros[call.name]), [dot.node], [], None, None)

    def _kept(self, value: Value) -> tuple[list[nodes.Node], Value]:
        """The value under a name, so that it is worked out once."""
        if isinstance(value.node, nodes.Name):
            return [], value
        name = self.fresh_name()
        return [assign(name, value.node)], value._replace(node=load(name))

    def _declare(self, variable: str, value: Value, scope: _Scope) -> list[nodes.Node]:
        if variable not in self.assigned:
            lowered, scope[variable] = self._kept(value)
            return lowered
        slot = nodes.Getattr(load(self.store), self.fresh_name(), "load")
        scope[variable] = Value(slot, None if variable in self.shapeless else value.shape)
        return self._assign(variable, value, scope)

    def _assign(self, variable: str, value: Value, scope: _Scope) -> list[nodes.Node]:
        slot = scope.get(variable)
        if slot is None or not isinstance(slot.node, nodes.Getattr):
            return [nodes.Output([self.expressions.failure(f"undefined variable {variable}").node])]
        if slot.shape not in (None, value.shape):
            self.changed_shape.add(variable)
        return [nodes.Assign(nodes.NSRef(self.store, slot.node.attr), value.node)]

    def _bind(self, pipeline: Pipeline, values: list[Value], scope: _Scope) -> list[nodes.Node]:
        """Gives the pipeline's variables the last of the values."""
        bind = self._assign if pipeline.assigns else self._declare
        bound = zip(pipeline.variables, values[len(values) - len(pipeline.variables) :], strict=True)
        return [node for variable, value in bound for node in bind(variable, value, scope)]

    def _condition(self, branch: Branch, value: Value, scope: _Scope) -> list[nodes.Node]:
        before: list[nodes.Node] = []
        if branch.keyword == "with" or branch.pipeline.variables:
            before, value = self._kept(value)
            before += self._bind(branch.pipeline, [value], scope)
        body = self._body(branch.body, scope.new_child({".": value}) if branch.keyword == "with" else scope)
        otherwise = self._body(branch.otherwise, scope)
        if len(otherwise) == 1 and isinstance(inner := otherwise[0], nodes.If):
            first = nodes.If(inner.test, inner.body, [], [], lineno=inner.lineno)
            return [*before, nodes.If(value.node, body, [first, *inner.elif_], inner.else_)]
        return [*before, nodes.If(value.node, body, [], otherwise)]

    def _range(self, branch: Branch, value: Value, scope: _Scope) -> list[nodes.Node]:
        pipeline, item, key = branch.pipeline, self.fresh_name(), self.fresh_name()
        before, items = self._kept(value)
        # Until the first round, and so in the else, the variables hold what is ranged over.
        outside = scope.new_child()
        if pipeline.assigns or branch.otherwise:
            before += self._bind(pipeline, [items, items], outside)
        target: nodes.Expr = nodes.Name(item, "store")
        start: list[nodes.Node] = []
        if isinstance(value.shape, SliceOf):
            unchanging = not self.assigned or _is_fixed(value.node)
            values = [
                Value(load(key), int, value.node if unchanging else None),
                Value(load(item), value.shape.item),
            ]
            if len(pipeline.variables) == 2:
                start = [assign(key, nodes.Getattr(load("loop"), "index0", "load"))]
        else:
            values = [Value(load(key)), Value(load(item))]
            target = nodes.Tuple([nodes.Name(key, "store"), target], "store")
            listed = self.expressions.apply(functions.pairs, items.node, nodes.Const(len(pipeline.variables)))
            listing, items = self._kept(Value(listed))
            before += listing
        inside = scope.new_child({".": values[1]})
        start += self._bind(pipeline, values, inside)
        rounds: nodes.Node = nodes.For(
            target, items.node, start + self._body(branch.body, inside), [], None, False
        )
        if branch.otherwise:  # not the loop's own else, which Jinja also runs after a break
            rounds = nodes.If(items.node, [rounds], [], self._body(branch.otherwise, outside))
        return [*before, rounds]


def _is_fixed(node: nodes.Expr) -> bool:
    """Whether no assignment can change this expression's value."""
    return isinstance(node, nodes.Name) or (isinstance(node, nodes.Getitem) and _is_fixed(node.node))


def _place(node: nodes.Node, line: int) -> None:
    """Gives the line to whatever has none yet."""
    if node.lineno is None:
        node.lineno = line
        for child in node.iter_child_nodes():
            _place(child, line)
