"""Code that builds and writes text. Adjacent output, `~` and `+` become one f-string behind one type test."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from jinja2 import nodes

from chatplate.engine.compiler.generator import CodeGenerator, Lines, Value, joined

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


def terms(gen: CodeGenerator, node: nodes.Expr) -> Iterator[Term]:
    """The pieces of an expression that is about to be made into text."""
    if isinstance(node, nodes.Concat):
        for child in node.nodes:
            yield from terms(gen, child)
    elif isinstance(node, nodes.Filter) and node.name in ("string", "safe") and _is_bare(gen, node):
        yield from terms(gen, node.node)  # type: ignore[arg-type]
    elif isinstance(node, nodes.CondExpr) and node.expr2 is None:
        yield from terms(gen, nodes.CondExpr(node.test, node.expr1, nodes.Const(""), lineno=node.lineno))
    elif isinstance(node, nodes.Name) and node.name in gen.symbols.namespaces:
        yield Term([Value(f"text({gen.value(node).code})", str)])  # now, as a macro further on may change it
    else:
        operands = [_with_line(gen, operand) for operand in addends(node)]
        is_text = len(operands) <= MOST_OPERANDS and any(operand.kind is str for operand in operands)
        yield Term(operands if is_text else [addition(gen, operands)], node.lineno)


def _is_bare(gen: CodeGenerator, node: nodes.Filter) -> bool:
    has_arguments = node.args or node.kwargs or node.dyn_args or node.dyn_kwargs
    return node.node is not None and not has_arguments and node.name not in gen.filters


def _with_line(gen: CodeGenerator, node: nodes.Expr) -> Value:
    """An operand that an error is traced to, when one statement spans several lines."""
    value = gen.value(node)
    return value if value.is_name else value._replace(code=gen.at_line(node.lineno, value.code))


def addition(gen: CodeGenerator, operands: Sequence[Value]) -> Value:
    """`a + b + c`, on operands of any type."""
    if len(operands) == 1:
        return operands[0]
    kinds = {operand.kind for operand in operands}
    if kinds <= {str, None}:
        while len(operands) > MOST_OPERANDS:
            operands = [addition(gen, operands[:MOST_OPERANDS]), *operands[MOST_OPERANDS:]]
        return _build(gen, [Term(operands)], as_text=False)
    result = operands[0]
    for operand in operands[1:]:
        result = arithmetic(gen, result, "+", operand, "add")
    return result


def arithmetic(gen: CodeGenerator, left: Value, symbol: str, right: Value, otherwise: str) -> Value:
    """A sum or difference. With one side a small number, the result cannot grow enough to matter."""
    if left.kind is int and right.kind is int:
        return Value(f"({left.code} {symbol} {right.code})", int if right.is_constant else None)
    if right.kind is int:
        test, (a, b) = all_of_type(gen, [left, right], int)
        return Value(f"({a} {symbol} {b} if {test} else {otherwise}({a}, {b}))")
    return Value(f"{otherwise}({left.code}, {right.code})")


def all_of_type(gen: CodeGenerator, values: Sequence[Value], kind: type) -> tuple[str, list[str]]:
    """Code that evaluates each value in turn and tests its type, and a name for each afterwards."""
    bound = [gen.bind(value) for value in values]
    computed = [f"type({first})" for first, name in bound if first != name]
    unsure = [f"type({value.code})" for value in values if value.is_name and value.kind is not kind]
    tests = []
    if len(computed) > 2:  # a chain of `is` would stop early, and leave the rest unevaluated
        tests.append(
            f"({', '.join(computed)}) == {gen.refer((kind,) * len(computed), (kind, len(computed)))}"
        )
        computed = []
    if computed or unsure:
        tests.append(" is ".join([*computed, *dict.fromkeys(unsure), kind.__name__]))
    return " and ".join(tests) or "True", [name for _, name in bound]


def texts(gen: CodeGenerator, pieces: Sequence[Term]) -> list[Value]:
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
    return [_build(gen, batch, as_text=True) for batch in batches]


def concatenation(gen: CodeGenerator, node: nodes.Concat) -> Value:
    if gen.escaping:
        return Value(f"concatenate_markup({joined([gen.value(child) for child in node.nodes])})")
    parts = texts(gen, list(terms(gen, node)))
    return parts[0] if len(parts) == 1 else Value(f"concatenate({joined(parts)})", str)


def _build(gen: CodeGenerator, pieces: Sequence[Term], as_text: bool) -> Value:
    operands = [operand for term in pieces for operand in term.operands]
    if all(_is_literal(operand) for operand in operands):
        return gen.constant("".join(operand.constant for operand in operands))
    if len(operands) == 1 and operands[0].is_charged:
        return operands[0]
    gen.steps += 4
    # A counter on its own is the one operand that an f-string can take without its being text.
    operands = [
        Value(f"str({operand.code})", str) if operand.kind is int and len(term.operands) == 1 else operand
        for term in pieces
        for operand in term.operands
    ]
    test, names = all_of_type(gen, operands, str)
    result = built = names[0]
    if len(operands) > 1:
        result = gen.temporary()
        built = f"{result} := {f_string(gen, operands, names)}"
    charged = f"((room := room - len({built})) > 0 or allocate(len({result})))"
    if test == "True":
        return Value(f"({charged} and {result})", str)
    remaining = iter(names)
    sums = [_slow_sum(gen, [next(remaining) for _ in term.operands], term.line) for term in pieces]
    otherwise = f"concatenate({', '.join(sums)})" if as_text else sums[0]
    is_text = as_text or all(operand.kind is str for operand in operands)
    return Value(f"({result} if {test} and {charged} else {otherwise})", str if is_text else None)


def _is_literal(value: Value) -> bool:
    return value.is_constant and value.kind is str


def _slow_sum(gen: CodeGenerator, names: Sequence[str], line: int | None) -> str:
    return names[0] if len(names) == 1 else gen.at_line(line, f"add({', '.join(names)})")


def _with_literals_joined(gen: CodeGenerator, operands: Sequence[Value]) -> Iterator[Value]:
    for literal, run in groupby(operands, _is_literal):
        if not literal:
            yield from run
        elif content := "".join(operand.constant for operand in run):
            yield gen.constant(content)


def f_string(gen: CodeGenerator, operands: Sequence[Value], names: Sequence[str]) -> str:
    """Its literal parts are names in the table of constants, until `assemble` puts their text in."""
    named = [operand._replace(code=name) for operand, name in zip(operands, names, strict=True)]
    parts = [
        value.code if _is_literal(value) else f"{{{value.code}}}"
        for value in _with_literals_joined(gen, named)
    ]
    return f'f"{"".join(parts)}"'


def body(gen: CodeGenerator, statements: Sequence[nodes.Node]) -> Lines:
    lines = []
    for is_output, run in groupby(statements, lambda node: isinstance(node, nodes.Output)):
        if is_output:
            lines += _output(gen, [child for node in run for child in node.iter_child_nodes()])
        else:
            lines += [line for node in run for line in gen.statement(node)]
    return lines


def _output(gen: CodeGenerator, children: Sequence[nodes.Node]) -> Lines:
    if not children:
        return []
    lines = [gen.start_line(children[0])]
    terms = [term for child in children for term in _output_terms(gen, child)]
    for value in texts(gen, terms):
        if value.is_constant and gen.repeats:
            size = len(value.constant)
            lines.append(f"if (room := room - {size}) < 0: allocate({size})")
        lines.append(write(gen, value))
    return lines


def _output_terms(gen: CodeGenerator, node: nodes.Node) -> Iterator[Term]:
    assert isinstance(node, nodes.Expr)
    if isinstance(node, nodes.TemplateData):
        yield Term([gen.constant(node.data)])
    elif gen.escaping:
        yield Term([gen.value(nodes.Filter(node, "escape", [], [], None, None))])
    else:
        yield from terms(gen, node)


def write(gen: CodeGenerator, value: Value) -> str:
    """The line that writes text which is already accounted for."""
    gen.steps += 2
    return f"{gen.output}.append({value.code})"


def captured(gen: CodeGenerator, statements: Sequence[nodes.Node]) -> tuple[Lines, Value]:
    """Lines that run the statements, and what those wrote."""
    with gen.setting(output=gen.fresh()):
        return [f"{gen.output} = []", *body(gen, statements)], written(gen)


def written(gen: CodeGenerator) -> Value:
    charged = f"(room := room - len(whole := ''.join({gen.output}))) > 0 or allocate(len(whole))"
    return Value(f"(({charged}) and whole)", str)
