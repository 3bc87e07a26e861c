"""The strings in a template's tree: what it can write, and what it looks for in a message."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from jinja2 import nodes

_SEARCH = re.compile(
    r"r?(split|find|index|partition)|[lr]?strip|(starts|ends)with|remove\w+|replace|count|trim"
)
_NAME = re.compile(r"[\w-]+")
_KEY = re.compile(r"[a-z_]+")


class Wording(NamedTuple):
    literals: tuple[str, ...]
    names: frozenset[str]  # the keys and one-word values that it knows
    sought: frozenset[str]  # what it searches text for, or cuts text at

    @property
    def written(self) -> str:
        return "\n".join(self.literals)


def read_wording(tree: nodes.Template, special_tokens: Mapping[str, str]) -> Wording:
    every = list(tree.find_all(nodes.Node))  # one walk, as each takes milliseconds on a large template
    strings = [node.value for node in every if isinstance(node, nodes.Const) and isinstance(node.value, str)]
    literals = [*strings, *(node.data for node in every if isinstance(node, nodes.TemplateData))]
    names = {
        *filter(_NAME.fullmatch, strings),
        *(node.attr for node in every if isinstance(node, nodes.Getattr)),
    }

    values = defaultdict(set, {name: {text} for name, text in special_tokens.items()})
    for assignment in (node for node in every if isinstance(node, nodes.Assign)):
        if isinstance(assignment.target, nodes.Name) and not assignment.node.find(nodes.Name):
            values[assignment.target.name].update(_strings(assignment.node))
    for loop in (node for node in every if isinstance(node, nodes.For)):
        if isinstance(loop.target, nodes.Name):
            values[loop.target.name].update(_values(loop.iter, values))

    sought = {text for call in _searches(every) for text in _values(call, values)}
    for test in (node for node in every if isinstance(node, nodes.Compare)):
        # A lower-case word is a key or a role here, not something to find in a text.
        operands = (test.expr, *(operand.expr for operand in test.ops))
        sought.update(text for node in operands for text in _values(node, values) if not _KEY.fullmatch(text))
    return Wording(tuple(literals), frozenset(names), frozenset(filter(str.strip, sought)))


def _strings(node: nodes.Node) -> Iterator[str]:
    for found in (node, *node.find_all(nodes.Const)):
        if isinstance(found, nodes.Const) and isinstance(found.value, str):
            yield found.value


def _searches(every: list[nodes.Node]) -> Iterator[nodes.Expr]:
    """The first argument of each method or filter that searches a string."""
    for node in every:
        match node:
            case (
                nodes.Call(node=nodes.Getattr(attr=name), args=[first, *_])
                | nodes.Filter(name=name, args=[first, *_])
            ):
                if _SEARCH.fullmatch(name):
                    yield first


def _values(node: nodes.Node, variables: Mapping[str, set[str]]) -> set[str]:
    """The strings that an expression is known to stand for."""
    match node:
        case nodes.Const(value=str(text)):
            return {text}
        case nodes.Name():
            return set(variables.get(node.name, ()))
        case nodes.List() | nodes.Tuple():
            return {text for item in node.items for text in _values(item, variables)}
    return set()
