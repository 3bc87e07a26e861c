"""Code that builds text. Neighbouring output, `~` and `+` become one f-string, behind one test of types."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from jinja2 import nodes

from chatplate.engine.compiler.unit import Unit, joined
from chatplate.engine.compiler.values import Value

# An f-string is measured only once it is built, so this bounds how far past the limit on a value it can go.
MOST_OPERANDS = 8


class Term(NamedTuple):
    """Operands that are added together, to give one piece of the text."""

    operands: Sequence[Value]
    line: int | None = None


def addends(node: nodes.Expr) -> list[nodes.Expr]:
    """The operands of `a + b + c`."""
    found = []
    while isinstance(node, nodes.Add):
        found.append(node.right)
        node = node.left
    return [node, *reversed(found)]


def terms(unit: Unit, node: nodes.Expr) -> Iterator[Term]:
    """The pieces of an expression that is about to be made into text."""
    if isinstance(node, nodes.Concat):
        for child in node.nodes:
            yield from terms(unit, child)
    elif isinstance(node, nodes.Filter) and node.name in ("string", "safe") and _is_bare(unit, node):
        yield from terms(unit, node.node)  # type: ignore[arg-type]
    elif isinstance(node, nodes.CondExpr) and node.expr2 is None:
        yield from terms(unit, nodes.CondExpr(node.test, node.expr1, nodes.Const(""), lineno=node.lineno))
    else:
        operands = [marked(unit, operand) for operand in addends(node)]
        is_text = len(operands) <= MOST_OPERANDS and any(operand.kind is str for operand in operands)
        yield Term(operands if is_text else [total(unit, operands)], node.lineno)


def _is_bare(unit: Unit, node: nodes.Filter) -> bool:
    has_arguments = node.args or node.kwargs or node.dyn_args or node.dyn_kwargs
    return node.node is not None and not has_arguments and node.name not in unit.filters


def marked(unit: Unit, node: nodes.Expr) -> Value:
    """An operand that an error is traced to, when one statement spans several lines."""
    value = unit.value(node)
    return value if value.is_name else value._replace(code=unit.at_line(node.lineno, value.code))


def total(unit: Unit, operands: Sequence[Value]) -> Value:
    """`a + b + c`, on operands of any type."""
    if len(operands) == 1:
        return operands[0]
    kinds = {operand.kind for operand in operands}
    if kinds <= {str, None}:
        while len(operands) > MOST_OPERANDS:
            operands = [total(unit, operands[:MOST_OPERANDS]), *operands[MOST_OPERANDS:]]
        return _build(unit, [Term(operands)], as_text=False)
    result = operands[0]
    for operand in operands[1:]:
        result = step(unit, result, "+", operand, "add")
    return result


def step(unit: Unit, left: Value, symbol: str, right: Value, otherwise: str) -> Value:
    """A sum or difference. With one side a small number, the result cannot grow enough to matter."""
    if left.kind is int and right.kind is int:
        return Value(f"({left.code} {symbol} {right.code})", int if right.is_constant else None)
    if right.kind is int:
        test, (a, b) = all_of_type(unit, [left, right], int)
        return Value(f"({a} {symbol} {b} if {test} else {otherwise}({a}, {b}))")
    return Value(f"{otherwise}({left.code}, {right.code})")


def all_of_type(unit: Unit, values: Sequence[Value], kind: type) -> tuple[str, list[str]]:
    """Code that evaluates each value in turn and tests its type, and a name for each afterwards."""
    bound = [unit.bind(value) for value in values]
    computed = [f"type({first})" for first, name in bound if first != name]
    unsure = [f"type({value.code})" for value in values if value.is_name and value.kind is not kind]
    tests = []
    if len(computed) > 2:  # a chain of `is` would stop early, and leave the rest unevaluated
        tests.append(
            f"({', '.join(computed)}) == {unit.refer((kind,) * len(computed), (kind, len(computed)))}"
        )
        computed = []
    if computed or unsure:
        tests.append(" is ".join([*computed, *dict.fromkeys(unsure), kind.__name__]))
    return " and ".join(tests) or "True", [name for _, name in bound]


def texts(unit: Unit, pieces: Sequence[Term]) -> list[Value]:
    """As few strings as will hold these pieces."""
    batches: list[list[Term]] = [[]]
    room = MOST_OPERANDS
    for term in pieces:
        size = sum(not operand.is_constant for operand in term.operands)
        if size > room:
            batches.append([])
            room = MOST_OPERANDS
        batches[-1].append(term)
        room -= size
    return [_build(unit, batch, as_text=True) for batch in batches]


def concatenation(unit: Unit, node: nodes.Concat) -> Value:
    if unit.escaping:
        return Value(f"concatenate_markup({joined([unit.value(child) for child in node.nodes])})")
    parts = texts(unit, list(terms(unit, node)))
    return parts[0] if len(parts) == 1 else Value(f"concatenate({joined(parts)})", str)


def _build(unit: Unit, pieces: Sequence[Term], as_text: bool) -> Value:
    operands = [operand for term in pieces for operand in term.operands]
    if all(_is_literal(operand) for operand in operands):
        return unit.constant("".join(operand.constant for operand in operands))
    unit.steps += 4
    # A counter on its own is the one operand that an f-string can take without its being text.
    operands = [
        Value(f"str({operand.code})", str) if operand.kind is int and len(term.operands) == 1 else operand
        for term in pieces
        for operand in term.operands
    ]
    test, names = all_of_type(unit, operands, str)
    result = built = names[0]
    if len(operands) > 1:
        result = unit.temporary()
        built = f"{result} := {_f_string(unit, operands, names)}"
    paid = f"((allowance := allowance - len({built})) > 0 or allocate(len({result})))"
    if test == "True":
        return Value(f"({paid} and {result})", str)
    remaining = iter(names)
    sums = [_slow_sum(unit, [next(remaining) for _ in term.operands], term.line) for term in pieces]
    otherwise = f"concatenate({', '.join(sums)})" if as_text else sums[0]
    is_text = as_text or all(operand.kind is str for operand in operands)
    return Value(f"({result} if {test} and {paid} else {otherwise})", str if is_text else None)


def _is_literal(value: Value) -> bool:
    return value.is_constant and value.kind is str


def _slow_sum(unit: Unit, names: Sequence[str], line: int | None) -> str:
    return names[0] if len(names) == 1 else unit.at_line(line, f"add({', '.join(names)})")


def _with_literals_joined(unit: Unit, operands: Sequence[Value]) -> Iterator[Value]:
    for literal, run in groupby(operands, _is_literal):
        if not literal:
            yield from run
        elif content := "".join(operand.constant for operand in run):
            yield unit.constant(content)


def _f_string(unit: Unit, operands: Sequence[Value], names: Sequence[str]) -> str:
    """Its literal parts are names in the table of constants, until `assemble` puts their text in."""
    named = [operand._replace(code=name) for operand, name in zip(operands, names, strict=True)]
    parts = [
        value.code if _is_literal(value) else f"{{{value.code}}}"
        for value in _with_literals_joined(unit, named)
    ]
    return f'f"{"".join(parts)}"'
