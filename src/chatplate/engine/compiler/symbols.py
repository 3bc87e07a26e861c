"""The symbol table: one pass over the tree for each scope's names, and how loops and macros are used."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from jinja2 import nodes
from jinja2.compiler import find_undeclared

from chatplate.engine.runtime.functions import GLOBALS
from chatplate.errors import TemplateSyntaxError

MACRO_EXTRAS = ("caller", "kwargs", "varargs")
_NOT_MACRO_NAMES = frozenset({*GLOBALS, *MACRO_EXTRAS, "loop", "self"})


@dataclass(slots=True)
class Names:
    """The names in one scope, leaving out the scopes within it."""

    mentioned: set[str] = field(default_factory=set)
    # True where the first mention is an unconditional `set`, which hides the context's value from the start.
    stored: dict[str, bool] = field(default_factory=dict)


@dataclass(slots=True)
class LoopUse:
    attributes: set[str | None] = field(default_factory=set)  # None stands for `loop` as a whole
    breaks: bool = False


class SymbolTable:
    def __init__(self, tree: nodes.Template) -> None:
        self.scopes: dict[tuple[int, str], Names] = {}  # by a node's id and the part of it
        self.loops: dict[int, LoopUse] = {}
        self.namespaces: set[str] = set()
        self.reads: Counter[str] = Counter()
        self._bindings: Counter[str] = Counter()
        self._calls: dict[str, list[nodes.Call]] = {}
        self._macros: list[nodes.Macro] = []
        self._blocks: set[str] = set()
        self._escapes = False
        self._names = Names()
        self._conditional = False
        self._loop: LoopUse | None = None
        self._scope(tree, "body", tree.body)
        self.plain_macros = {macro.name: macro for macro in self._macros if self._is_plain(macro)}

    def _is_plain(self, macro: nodes.Macro) -> bool:
        """Whether a Python function can stand for it: its name means nothing else, and is only called."""
        calls = self._calls.get(macro.name, [])
        parameters = [parameter.name for parameter in macro.args]
        return (
            not self._escapes
            and macro.name not in _NOT_MACRO_NAMES
            and self._bindings[macro.name] == 1
            and self.reads[macro.name] == len(calls)
            and not self.extras(macro)
            and all(
                len(call.args) <= len(parameters)
                and all(keyword.key in parameters[len(call.args) :] for keyword in call.kwargs)
                for call in calls
            )
        )

    def extras(self, macro: nodes.Macro | nodes.CallBlock) -> list[str]:
        """Those of `caller`, `kwargs` and `varargs` that a macro reads."""
        if not any(name in self.reads for name in MACRO_EXTRAS):
            return []
        found = find_undeclared(macro.body, MACRO_EXTRAS)
        return [name for name in MACRO_EXTRAS if name in found]

    def _scope(self, node: nodes.Node, part: str, children: Iterable[nodes.Node | None]) -> None:
        outer = self._names, self._conditional
        self._names = self.scopes[id(node), part] = Names()
        self._conditional = False
        self._visit_all(children)
        self._names, self._conditional = outer

    def _visit_all(self, children: Iterable[object]) -> None:
        for child in children:
            if type(child) is list:
                self._visit_all(child)
            elif isinstance(child, nodes.Node):
                if visit := _VISITORS.get(type(child)):
                    visit(self, child)
                else:
                    self._visit_all([getattr(child, name) for name in child.fields])

    def _store(self, name: str) -> None:
        self._bindings[name] += 1
        self._names.stored.setdefault(name, not self._conditional and name not in self._names.mentioned)
        self._names.mentioned.add(name)

    def _name(self, node: nodes.Name | nodes.NSRef, attribute: str | None = None) -> None:
        if isinstance(node, nodes.NSRef):
            self.namespaces.add(node.name)
        elif node.ctx != "load":
            if node.name == "loop" and node.ctx == "store" and self._loop:
                raise TemplateSyntaxError("Can't assign to special loop variable", line=node.lineno)
            return self._store(node.name)
        self.reads[node.name] += 1
        self._names.mentioned.add(node.name)
        if node.name == "loop" and self._loop:
            self._loop.attributes.add(attribute)

    def _getattr(self, node: nodes.Getattr) -> None:
        if isinstance(node.node, nodes.Name):
            self._name(node.node, node.attr)
        else:
            self._visit_all([node.node])

    def _call(self, node: nodes.Call) -> None:
        if isinstance(node.node, nodes.Name) and not (node.dyn_args or node.dyn_kwargs):
            self._calls.setdefault(node.node.name, []).append(node)
        self._visit_all(node.iter_child_nodes())

    def _if(self, node: nodes.If) -> None:
        self._visit_all([node.test])
        outer, self._conditional = self._conditional, True
        self._visit_all([node.body, node.elif_, node.else_])
        self._conditional = outer

    def _for(self, node: nodes.For) -> None:
        self._visit_all([node.iter])
        self._scope(node, "test", [node.target, node.test])
        self._scope(node, "else", node.else_)
        outer = self._loop
        self._loop = self.loops[id(node)] = LoopUse()
        self._scope(node, "body", node.body)
        self._scope(node, "target", [node.target])
        self._loop = outer

    def _break(self, _node: nodes.Break) -> None:
        if self._loop:
            self._loop.breaks = True

    def _assign(self, node: nodes.Assign) -> None:
        self._visit_all([node.node, node.target])

    def _assign_block(self, node: nodes.AssignBlock) -> None:
        self._visit_all([node.target])
        self._scope(node, "body", [*node.body, node.filter])

    def _filter_block(self, node: nodes.FilterBlock) -> None:
        self._visit_all([node.filter])
        self._scope(node, "body", [*node.body, node.filter])

    def _macro(self, node: nodes.Macro) -> None:
        self._store(node.name)
        self._macros.append(node)
        self._scope(node, "body", [*node.args, *node.defaults, *node.body])

    def _call_block(self, node: nodes.CallBlock) -> None:
        self._visit_all(node.call.iter_child_nodes())  # not a plain call: it passes `caller`
        self._scope(node, "body", [*node.args, *node.defaults, *node.body])

    def _with(self, node: nodes.With) -> None:
        self._visit_all(node.values)
        self._scope(node, "body", [*node.targets, *node.body])

    def _inner(self, node: nodes.Scope) -> None:
        self._scope(node, "body", node.body)

    def _block(self, node: nodes.Block) -> None:
        if node.name in self._blocks:
            raise TemplateSyntaxError(f"block {node.name!r} defined twice", line=node.lineno)
        self._blocks.add(node.name)
        self._scope(node, "body", node.body)

    def _autoescape(self, node: nodes.ScopedEvalContextModifier) -> None:
        self._escapes = True
        self._visit_all(node.body)


_VISITORS: dict[type, Callable[[SymbolTable, Any], None]] = {
    nodes.Assign: SymbolTable._assign,
    nodes.AssignBlock: SymbolTable._assign_block,
    nodes.Block: SymbolTable._block,
    nodes.Break: SymbolTable._break,
    nodes.Call: SymbolTable._call,
    nodes.CallBlock: SymbolTable._call_block,
    nodes.FilterBlock: SymbolTable._filter_block,
    nodes.For: SymbolTable._for,
    nodes.Getattr: SymbolTable._getattr,
    nodes.If: SymbolTable._if,
    nodes.Macro: SymbolTable._macro,
    nodes.Name: SymbolTable._name,
    nodes.NSRef: SymbolTable._name,
    nodes.Scope: SymbolTable._inner,
    nodes.ScopedEvalContextModifier: SymbolTable._autoescape,
    nodes.With: SymbolTable._with,
}
