"""Code for `a.b`, `a[b]` and `a[b:c]`."""

from jinja2 import nodes

from chatplate.engine.compiler.unit import Unit, charge
from chatplate.engine.compiler.values import Counter, Value
from chatplate.engine.runtime.namespace import is_field_name

COUNTED_ATTRIBUTES = frozenset({"index0", "index", "first"})
LOOKAHEAD_ATTRIBUTES = frozenset({"last", "length", "revindex", "revindex0", "previtem", "nextitem"})

_COMMONEST_KEYS = frozenset({"role", "content"})


def value_or_none(unit: Unit, node: nodes.Node) -> Value:
    """An expression's value, which may be None where it would be Undefined."""
    if isinstance(node, nodes.Getattr):
        return attribute(unit, node, or_none=True)
    return item(unit, node, or_none=True) if isinstance(node, nodes.Getitem) else unit.value(node)


def attribute(unit: Unit, node: nodes.Getattr, or_none: bool = False) -> Value:
    variable = unit.variable(node.node)
    if variable and variable.counter:
        return _loop_attribute(unit, variable.counter, node.attr)
    if hasattr({}, node.attr) and not _is_namespace(unit, node.node):
        unit.steps += 8
        return Value(f"get_attribute({unit.value(node.node).code}, {unit.constant(node.attr).code})")
    return _field(unit, node.node, node.attr, "get_attribute", or_none)


def item(unit: Unit, node: nodes.Getitem, or_none: bool = False) -> Value:
    if isinstance(node.arg, nodes.Slice):
        return _slice(unit, node.node, node.arg)
    if isinstance(node.arg, nodes.Const) and type(node.arg.value) is str and not hasattr({}, node.arg.value):
        return _field(unit, node.node, node.arg.value, "get_item", or_none)
    owner, key = unit.value(node.node), unit.value(node.arg)
    if key.kind is int and key.constant in (0, -1):
        first, name = unit.bind(owner)
        test = f"type({first}) is list and {name}"
        return Value(f"({name}[{key.code}] if {test} else get_item({name}, {key.code}))")
    unit.steps += 6
    if owner.is_name and key.kind is int:
        (first, index), name = unit.bind(key), owner.code
        test = f"{first} >= 0 and type({name}) is list and {index} < len({name})"
        return Value(f"({name}[{index}] if {test} else get_item({name}, {index}))")
    return Value(f"get_item({owner.code}, {key.code})")


def dict_test(unit: Unit, node: nodes.Node, value: Value) -> tuple[str, str]:
    """Code that tests whether an expression is a dict, and a name for its value afterwards."""
    variable = unit.variable(node)
    if variable and variable.row:
        variable.row.used = True
        return variable.row.is_dict, variable.code
    first, name = unit.bind(value)
    return f"type({first}) is dict", name


def dict_lookup(unit: Unit, owner: str, key: str) -> str:
    return f"{owner}.get({unit.constant(key).code}, {unit.undefined(key, obj={})})"


def _is_namespace(unit: Unit, node: nodes.Node) -> bool:
    """Whether it probably is one."""
    variable = unit.variable(node)
    return isinstance(node, nodes.Name) and (
        node.name in unit.survey.namespaces
        or bool(variable and type(unit.facts.kinds.get(variable)) is frozenset)
    )


def _field(unit: Unit, node: nodes.Node, key: str, otherwise: str, or_none: bool) -> Value:
    unit.steps += 2 + len(key) // 32
    literal = unit.constant(key).code
    owner = unit.value(node)
    if _is_namespace(unit, node) and is_field_name(key):
        if isinstance(owner.kind, frozenset) and key in owner.kind:
            return Value(f"{owner.code}.fields[{literal}]")
        first, name = unit.bind(owner)
        test = f"type({first}) is Namespace and {literal} in {name}.fields"
        return Value(f"({name}.fields[{literal}] if {test} else {otherwise}({name}, {literal}))")
    test, name = dict_test(unit, node, owner)
    variable = unit.variable(node)
    if variable and variable.row and key.lower() in _COMMONEST_KEYS:
        found = variable.row.keys.setdefault(key, unit.named((variable, key)))
    else:
        found = f"{name}.get({literal})" if or_none else dict_lookup(unit, name, key)
    other = f"{otherwise}({name}, {literal})"
    if variable and variable.row and key.lower() not in _COMMONEST_KEYS and not hasattr("", key):
        # A loop over a message's parts often meets a string, and then runs for each of its characters.
        other = f"{None if or_none else unit.undefined(key, obj='')} if type({name}) is str else {other}"
    return Value(f"({found} if {test} else {other})")


def _slice(unit: Unit, node: nodes.Node, bounds: nodes.Slice) -> Value:
    owner = unit.value(node)
    start, stop, step = (
        unit.constant(None) if bound is None else unit.value(bound)
        for bound in (bounds.start, bounds.stop, bounds.step)
    )
    unit.steps += 4
    arguments = f"{start.code}, {stop.code}, {step.code}"
    if not all(bound.is_constant and bound.kind in (int, type(None)) for bound in (start, stop, step)):
        return Value(f"cut({owner.code}, {arguments})")
    first, name = unit.bind(owner)
    test = f"type({first}) is list and {charge(f'len({name})', 'allocate')}"
    fixed = unit.refer(slice(start.constant, stop.constant, step.constant))
    return Value(f"({name}[{fixed}] if {test} else cut({name}, {arguments}))")


def _loop_attribute(unit: Unit, counter: Counter, name: str) -> Value:
    index, items = counter.index, counter.items
    if name == "previtem":
        return Value(
            f"({items}[{index} - 1] if {index} else {unit.undefined(hint='there is no previous item')})"
        )
    if name == "nextitem":
        absent = unit.undefined(hint="there is no next item")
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
