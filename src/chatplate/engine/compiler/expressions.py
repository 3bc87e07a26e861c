"""Code for literals, names, logic, arithmetic and comparisons."""

from collections.abc import Callable
from typing import Any

from jinja2 import nodes
from jinja2.compiler import operators
from markupsafe import Markup

from chatplate.engine.compiler import lookups, output
from chatplate.engine.compiler.generator import CodeGenerator, Value, charge, joined
from chatplate.engine.limits import CHARACTERS_PER_STEP, search_factor
from chatplate.engine.runtime.operators import RELATIONS
from chatplate.errors import TemplateSyntaxError

_QUICK_TO_COMPARE = (int, float, bool, type(None))


def truth(gen: CodeGenerator, node: nodes.Node) -> str:
    """Code for an expression of which only the truth matters."""
    if isinstance(node, nodes.And | nodes.Or):
        return _chain(node, [truth(gen, operand) for operand in _operands(node)])
    return lookups.value_or_none(gen, node).code


def _operands(node: nodes.And | nodes.Or) -> list[nodes.Expr]:
    operands = [node.right]
    left = node.left
    while isinstance(left, type(node)):
        operands.append(left.right)
        left = left.left
    return [left, *reversed(operands)]


def _chain(node: nodes.And | nodes.Or, codes: list[str]) -> str:
    return f"({(' and ' if isinstance(node, nodes.And) else ' or ').join(codes)})"


def _logic(gen: CodeGenerator, node: nodes.And | nodes.Or) -> Value:
    values = [gen.value(operand) for operand in _operands(node)]
    kinds = {value.kind for value in values}
    return Value(_chain(node, [value.code for value in values]), kinds.pop() if len(kinds) == 1 else None)


def _conditional(gen: CodeGenerator, node: nodes.CondExpr) -> Value:
    with gen.setting(in_branch=True):
        yes, test = gen.value(node.expr1), truth(gen, node.test)
        hint = f"the inline if-expression on line {node.lineno} evaluated to false and has no else section"
        no = Value(gen.undefined(hint=hint)) if node.expr2 is None else gen.value(node.expr2)
    return Value(f"({yes.code} if {test} else {no.code})", yes.kind if yes.kind == no.kind else None)


def _name(gen: CodeGenerator, node: nodes.Name) -> Value:
    if node.name == "self" and gen.variable(node) is None:
        raise TemplateSyntaxError("`self` is not available in a chat template", line=node.lineno)
    return gen.read(node.name)


def _template_data(gen: CodeGenerator, node: nodes.TemplateData) -> Value:
    return gen.constant(Markup(node.data) if gen.escaping else node.data)


def _sequence(gen: CodeGenerator, node: nodes.List | nodes.Tuple) -> Value:
    items = [gen.value(item) for item in node.items]
    kind = list if isinstance(node, nodes.List) else tuple
    if all(item.is_constant for item in items):
        return gen.constant(kind(item.constant for item in items))
    gen.steps += 24
    return Value(
        f"charge_result([{joined(items)}])" if kind is list else f"charge_result(({joined(items)}))", kind
    )


def _dict(gen: CodeGenerator, node: nodes.Dict) -> Value:
    parts = [gen.value(part) for pair in node.items for part in (pair.key, pair.value)]
    keys, values = parts[::2], parts[1::2]
    gen.steps += 24
    if not all(key.is_constant and key.kind is str for key in keys):
        return Value(f"make_dict({joined(parts)})", dict)
    if all(value.is_constant for value in values):
        return gen.constant({key.constant: value.constant for key, value in zip(keys, values, strict=True)})
    pairs = ", ".join(f"{key.code}: {value.code}" for key, value in zip(keys, values, strict=True))
    return Value(f"charge_result({{{pairs}}})", dict)


def _sign(gen: CodeGenerator, node: nodes.Neg | nodes.Pos) -> Value:
    value = gen.value(node.node)
    negative = isinstance(node, nodes.Neg)
    if value.is_constant and value.kind in (int, float):
        return gen.constant(-value.constant if negative else value.constant)
    return Value(f"({'-' if negative else '+'}{value.code})", int if value.kind is int else None)


def _modulo(gen: CodeGenerator, node: nodes.Mod) -> Value:
    left, right = gen.value(node.left), gen.value(node.right)
    if left.kind is int and right.kind is int:
        return Value(f"({left.code} % {right.code})", int)
    return output.arithmetic(gen, left, "%", right, "modulo")


def _arithmetic(form: str) -> Callable[[CodeGenerator, nodes.BinExpr], Value]:
    return lambda gen, node: Value(form.format(gen.value(node.left).code, gen.value(node.right).code))


def _comparison(gen: CodeGenerator, node: nodes.Compare) -> Value:
    first, *others = node.ops
    if not others and first.op in ("in", "notin"):
        found = membership(gen, gen.value(node.expr), first.expr)
        return Value(found if first.op == "in" else f"(not {found})", bool)
    left = _compared(gen, node)
    links = []
    for place, operand in enumerate(node.ops, start=1):
        right = gen.value(operand.expr)
        code, name = gen.bind(right) if place < len(node.ops) else (right.code, "")
        links.append(relation(gen, left, operators[operand.op], right._replace(code=code)))
        left = right._replace(code=name)
    return Value(f"({' and '.join(links)})" if others else links[0], bool)


def _compared(gen: CodeGenerator, node: nodes.Compare) -> Value:
    """The left operand. Beside a string, None serves for a missing key, and is quicker than Undefined."""
    first, *others = node.ops
    is_text = isinstance(first.expr, nodes.Const) and type(first.expr.value) is str
    if is_text and not others and first.op in ("eq", "ne"):
        return lookups.value_or_none(gen, node.expr)
    return gen.value(node.expr)


def relation(gen: CodeGenerator, left: Value, symbol: str, right: Value) -> str:
    if symbol not in RELATIONS:
        return f"({'' if symbol == 'in' else 'not '}contains({left.code}, {right.code}))"
    for side in (left, right):
        if side.kind in _QUICK_TO_COMPARE or (side.is_constant and side.kind is str):
            gen.steps += len(side.constant) // CHARACTERS_PER_STEP if side.kind is str else 0
            return f"({left.code} {symbol} {right.code})"
    gen.steps += 6
    is_text, (a, b) = output.all_of_type(gen, [left, right], str)
    otherwise = f"compare({gen.refer(RELATIONS[symbol])}, {a}, {b})"
    return f"({a} {symbol} {b} if {is_text} and len({a}) < {4 * CHARACTERS_PER_STEP} else {otherwise})"


def membership(gen: CodeGenerator, needle: Value, node: nodes.Expr) -> str:
    haystack = gen.value(node)
    if needle.is_constant and needle.kind is str:
        gen.steps += 4 + len(needle.constant) // CHARACTERS_PER_STEP
        is_dict, name = lookups.dict_test(gen, node, haystack)
        scanned = charge(f"len({name}) * {search_factor(len(needle.constant))}", "scan")
        if haystack.kind is str and haystack.is_name:
            return f"({scanned} and {needle.code} in {name})"
        test = f"{is_dict} or type({name}) is str and {scanned}"
        return f"({needle.code} in {name} if {test} else contains({needle.code}, {name}))"
    if haystack.is_constant and haystack.kind in (list, tuple) and set(map(type, haystack.constant)) <= {str}:
        gen.steps += sum(2 + len(item) // CHARACTERS_PER_STEP for item in haystack.constant)
        return f"({needle.code} in {haystack.code})"
    (first, name), (first_items, items) = gen.bind(needle), gen.bind(haystack)
    gen.steps += 8
    cheap = f"(room := room - (1 + len({items})) * (1 + len({name}) // {CHARACTERS_PER_STEP})) > 0"
    is_collection = f"(type({first_items}) is list or type({items}) is dict)"
    test = f"(type({first}) is str) & {is_collection} and {cheap}"
    return f"({name} in {items} if {test} else contains({name}, {items}))"


WRITERS: dict[type, Callable[[CodeGenerator, Any], Value]] = {
    nodes.Add: lambda gen, node: output.addition(gen, [gen.value(part) for part in output.addends(node)]),
    nodes.And: _logic,
    nodes.Compare: _comparison,
    nodes.Concat: output.concatenation,
    nodes.CondExpr: _conditional,
    nodes.Const: lambda gen, node: gen.constant(node.value),
    nodes.Dict: _dict,
    nodes.Div: _arithmetic("({} / {})"),
    nodes.FloorDiv: _arithmetic("({} // {})"),
    nodes.Getattr: lookups.attribute,
    nodes.Getitem: lookups.item,
    nodes.List: _sequence,
    nodes.Mod: _modulo,
    nodes.Mul: _arithmetic("multiply({}, {})"),
    nodes.Name: _name,
    nodes.Neg: _sign,
    nodes.Not: lambda gen, node: Value(f"(not {truth(gen, node.node)})", bool),
    nodes.Or: _logic,
    nodes.Pos: _sign,
    nodes.Pow: _arithmetic("power({}, {})"),
    nodes.Sub: lambda gen, node: output.arithmetic(
        gen, gen.value(node.left), "-", gen.value(node.right), "subtract"
    ),
    nodes.TemplateData: _template_data,
    nodes.Tuple: _sequence,
}
