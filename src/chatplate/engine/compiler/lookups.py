"""Code for `a.b`, `a[b]` and `a[b:c]`."""

from collections.abc import Callable
from typing import Any

from jinja2 import nodes

from chatplate.engine.compiler.generator import CodeGenerator, Value, charge
from chatplate.engine.compiler.scopes import LoopCounter
from chatplate.engine.runtime.fast_paths import field_getter, get_attribute, get_item
from chatplate.engine.runtime.namespace import is_field_name

COUNTED_ATTRIBUTES = frozenset({"index0", "index", "first"})
LOOKAHEAD_ATTRIBUTES = frozenset({"last", "length", "revindex", "revindex0", "previtem", "nextitem"})

_COMMONEST_KEYS = frozenset({"role", "content"})


def value_or_none(gen: CodeGenerator, node: nodes.Node) -> Value:
    """An expression's value, which may be None where it would be Undefined."""
    if isinstance(node, nodes.Getattr):
        return attribute(gen, node, or_none=True)
    return item(gen, node, or_none=True) if isinstance(node, nodes.Getitem) else gen.value(node)


def attribute(gen: CodeGenerator, node: nodes.Getattr, or_none: bool = False) -> Value:
    variable = gen.variable(node.node)
    if variable and variable.counter:
        return _loop_attribute(gen, variable.counter, node.attr)
    if hasattr({}, node.attr) and not _is_namespace(gen, node.node):
        gen.steps += 8
        return Value(f"get_attribute({gen.value(node.node).code}, {gen.constant(node.attr).code})")
    return _field(gen, node.node, node.attr, get_attribute, or_none)


def item(gen: CodeGenerator, node: nodes.Getitem, or_none: bool = False) -> Value:
    if isinstance(node.arg, nodes.Slice):
        return _slice(gen, node.node, node.arg)
    if isinstance(node.arg, nodes.Const) and type(node.arg.value) is str and not hasattr({}, node.arg.value):
        return _field(gen, node.node, node.arg.value, get_item, or_none)
    owner, key = gen.value(node.node), gen.value(node.arg)
    if key.kind is int and key.constant in (0, -1):
        first, name = gen.bind(owner)
        test = f"type({first}) is list and {name}"
        return Value(f"({name}[{key.code}] if {test} else get_item({name}, {key.code}))")
    gen.steps += 6
    (first, name), (first_key, index) = gen.bind(owner), gen.bind(key)
    in_list = f"type({name}) is list and 0 <= {index} < len({name})"
    in_dict = f"type({name}) is dict and type({index}) is str and len({index}) < 64 and {index} in {name}"
    test = in_list if key.kind is int else f"({in_list} if type({index}) is int else {in_dict})"
    # `missing` is never a template's value, so these only evaluate the operands, in order.
    evaluated = "".join(
        f"{code} is not missing and " for code in (first, first_key) if code not in (name, index)
    )
    return Value(f"({name}[{index}] if {evaluated}{test} else get_item({name}, {index}))")


def dict_test(gen: CodeGenerator, node: nodes.Node, value: Value) -> tuple[str, str]:
    """Code that tests whether an expression is a dict, and a name for its value afterwards."""
    variable = gen.variable(node)
    if variable and variable.item:
        variable.item.used = True
        return variable.item.is_dict, variable.code
    first, name = gen.bind(value)
    return f"type({first}) is dict", name


def dict_lookup(gen: CodeGenerator, owner: str, key: str) -> str:
    return f"{owner}.get({gen.constant(key).code}, {gen.undefined(key, obj={})})"


def _is_namespace(gen: CodeGenerator, node: nodes.Node) -> bool:
    """Whether it probably is one."""
    variable = gen.variable(node)
    return isinstance(node, nodes.Name) and (
        node.name in gen.symbols.namespaces
        or bool(variable and type(gen.facts.kinds.get(variable)) is frozenset)
    )


def _field(
    gen: CodeGenerator, node: nodes.Node, key: str, otherwise: Callable[[Any, str], Any], or_none: bool
) -> Value:
    gen.steps += 2 + len(key) // 32
    literal = gen.constant(key).code
    owner = gen.value(node)
    getter = gen.refer(field_getter(key, otherwise), (otherwise, key))
    if _is_namespace(gen, node) and is_field_name(key):
        if isinstance(owner.kind, frozenset) and key in owner.kind:
            return Value(f"{owner.code}.fields[{literal}]")
        first, name = gen.bind(owner)
        test = f"type({first}) is Namespace and {literal} in {name}.fields"
        return Value(f"({name}.fields[{literal}] if {test} else {getter}({name}))")
    test, name = dict_test(gen, node, owner)
    variable = gen.variable(node)
    if variable and variable.item and key.lower() in _COMMONEST_KEYS:
        found = variable.item.keys.setdefault(key, gen.named((variable, key)))
    else:
        found = f"{name}.get({literal})" if or_none else dict_lookup(gen, name, key)
    other = f"{getter}({name})"
    if variable and variable.item and key.lower() not in _COMMONEST_KEYS and not hasattr("", key):
        # A loop over a message's parts often meets a string, and then runs for each of its characters.
        other = f"{None if or_none else gen.undefined(key, obj='')} if type({name}) is str else {other}"
    return Value(f"({found} if {test} else {other})")


def _slice(gen: CodeGenerator, node: nodes.Node, bounds: nodes.Slice) -> Value:
    owner = gen.value(node)
    start, stop, step = (
        gen.constant(None) if bound is None else gen.value(bound)
        for bound in (bounds.start, bounds.stop, bounds.step)
    )
    gen.steps += 4
    arguments = f"{start.code}, {stop.code}, {step.code}"
    if not all(bound.is_constant and bound.kind in (int, type(None)) for bound in (start, stop, step)):
        return Value(f"get_slice({owner.code}, {arguments})")
    first, name = gen.bind(owner)
    test = f"(type({first}) is list or type({name}) is str) and {charge(f'len({name})', 'allocate')}"
    fixed = gen.refer(slice(start.constant, stop.constant, step.constant))
    return Value(f"({name}[{fixed}] if {test} else get_slice({name}, {arguments}))")


def _loop_attribute(gen: CodeGenerator, counter: LoopCounter, name: str) -> Value:
    index, items = counter.index, counter.items
    if name == "previtem":
        return Value(
            f"({items}[{index} - 1] if {index} else {gen.undefined(hint='there is no previous item')})"
        )
    if name == "nextitem":
        absent = gen.undefined(hint="there is no next item")
        return Value(f"({items}[{index} + 1] if {index} + 1 < len({items}) else {absent})")
    return {
        "index0": Value(index, int),
        "index": Value(f"({index} + 1)", int),
        "first": Value(f"({index} == 0)", bool),
        "last": Value(f"({index} + 1 == len({items}))", bool),
        "length": Value(f"len({items})", int),
        "revindex": Value(f"(len({items}) - {index})", int),
        "revindex0": Value(f"(len({items}) - {index} - 1)", int),
    }[name]
