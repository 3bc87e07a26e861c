"""Code for a run of statements, and for the text that they write."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from jinja2 import nodes

from chatplate.engine.compiler import text
from chatplate.engine.compiler.unit import Lines, Unit
from chatplate.engine.compiler.values import Value


def body(unit: Unit, statements: Sequence[nodes.Node]) -> Lines:
    lines = []
    for is_output, run in groupby(statements, lambda node: isinstance(node, nodes.Output)):
        if is_output:
            lines += _output(unit, [child for node in run for child in node.iter_child_nodes()])
        else:
            lines += [line for node in run for line in unit.statement(node)]
    return lines


def _output(unit: Unit, children: Sequence[nodes.Node]) -> Lines:
    if not children:
        return []
    lines = [unit.start_line(children[0])]
    terms = [term for child in children for term in _terms(unit, child)]
    for value in text.texts(unit, terms):
        if value.is_constant and unit.repeats:
            size = len(value.constant)
            lines.append(f"if (allowance := allowance - {size}) < 0: allocate({size})")
        lines.append(write(unit, value))
    return lines


def _terms(unit: Unit, node: nodes.Node) -> Iterator[text.Term]:
    assert isinstance(node, nodes.Expr)
    if isinstance(node, nodes.TemplateData):
        yield text.Term([unit.constant(node.data)])
    elif unit.escaping:
        yield text.Term([unit.value(nodes.Filter(node, "escape", [], [], None, None))])
    else:
        yield from text.terms(unit, node)


def write(unit: Unit, value: Value) -> str:
    """The line that writes text which is already accounted for."""
    unit.steps += 2
    return f"{unit.output}.append({value.code})"


def captured(unit: Unit, statements: Sequence[nodes.Node]) -> tuple[Lines, Value]:
    """Lines that run the statements, and what those wrote."""
    with unit.setting(output=unit.fresh()):
        return [f"{unit.output} = []", *body(unit, statements)], written(unit)


def written(unit: Unit) -> Value:
    paid = f"(allowance := allowance - len(whole := ''.join({unit.output}))) > 0 or allocate(len(whole))"
    return Value(f"(({paid}) and whole)", str)


def function(header: str, lines: Lines) -> Lines:
    return [f"def {header}:", *(f" {line}" for line in ("nonlocal allowance", *lines))]


def spending(steps: int) -> str:
    return f"if (allowance := allowance - {steps}) < 0: spend({steps})"
