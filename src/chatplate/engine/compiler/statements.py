"""Code for branches, assignments and scopes."""

from collections.abc import Callable
from typing import Any

from jinja2 import nodes

from chatplate.engine.compiler import blocks, calls, loops, macros, text
from chatplate.engine.compiler.expressions import truth
from chatplate.engine.compiler.scopes import Facts
from chatplate.engine.compiler.unit import Lines, Unit, indented, joined
from chatplate.engine.compiler.values import Kind, Value
from chatplate.engine.runtime.namespace import is_field_name
from chatplate.errors import SandboxError, TemplateError, TemplateSyntaxError


def _if(unit: Unit, node: nodes.If) -> Lines:
    lines: Lines = []
    before, outcomes = unit.facts, []
    with unit.setting(in_branch=True):
        for branch in (node, *node.elif_):
            unit.facts = before.copy()
            start, test = unit.start_line(branch), truth(unit, branch.test)
            lines += start, f"{'elif' if lines else 'if'} {test}:"
            lines += indented(blocks.body(unit, branch.body))
            outcomes.append(unit.facts)
        unit.facts = before
        if node.else_:
            lines += ["else:", *indented(blocks.body(unit, node.else_))]
    unit.facts = Facts.common([*outcomes, unit.facts])
    return lines


def _assign(unit: Unit, node: nodes.Assign) -> Lines:
    target, source = node.target, node.node
    if isinstance(target, nodes.Name) and _is_plain_namespace(unit, source):
        assert isinstance(source, nodes.Call)
        fields = calls.keyword_values(unit, source)
        pairs = ", ".join(f"{unit.constant(key).code}: {value.code}" for key, value in fields.items())
        name = unit.store(target.name, frozenset(fields))
        charged = (
            [f"if (allowance := allowance - 96) < 0: allocate({96 + len(fields)})"] if unit.repeats else []
        )
        return [*charged, f"fields = {{{pairs}}}", f"{name} = Namespace()", f"{name}.fields = fields"]
    if isinstance(target, nodes.NSRef) and (lines := _accumulation(unit, target, source)):
        return lines
    value = unit.value(source)
    return [f"{_target(unit, target, value.kind)} = {value.code}"]


def _is_plain_namespace(unit: Unit, node: nodes.Node) -> bool:
    return (
        isinstance(node, nodes.Call)
        and node.node == nodes.Name("namespace", "load")
        and unit.variable(node.node) is None
        and not (node.args or node.dyn_args or node.dyn_kwargs)
        and all(is_field_name(keyword.key) for keyword in node.kwargs)
    )


def _accumulation(unit: Unit, target: nodes.NSRef, source: nodes.Node) -> Lines:
    """`ns.text = ns.text + ...`, or nothing if this is some other assignment."""
    if unit.escaping or not isinstance(source, nodes.Add | nodes.Concat):
        return []
    first, *rest = source.nodes if isinstance(source, nodes.Concat) else text.addends(source)
    if first != nodes.Getattr(nodes.Name(target.name, "load"), target.attr, "load"):
        return []
    if any(isinstance(node, nodes.Const) and type(node.value) is int for node in rest):
        return []
    combine = "concatenate" if isinstance(source, nodes.Concat) else "add"
    operands = joined([unit.value(operand) for operand in (first, *rest)])
    return [f"accumulate({_fields(unit, target)}, {unit.constant(target.attr).code}, {combine}, {operands})"]


def _fields(unit: Unit, target: nodes.NSRef) -> str:
    owner = unit.read(target.name)
    if isinstance(owner.kind, frozenset) and is_field_name(target.attr):
        return f"{owner.code}.fields"
    unit.steps += 6
    return f"writable_fields({owner.code}, {unit.constant(target.attr).code})"


def _target(unit: Unit, node: nodes.Node, kind: Kind = None) -> str:
    if isinstance(node, nodes.Name):
        return unit.store(node.name, kind)
    if isinstance(node, nodes.NSRef):
        return f"{_fields(unit, node)}[{unit.constant(node.attr).code}]"
    return f"({''.join(f'{_target(unit, item)}, ' for item in node.iter_child_nodes())})"


def _filtered_block(unit: Unit, node: nodes.AssignBlock | nodes.FilterBlock) -> tuple[Lines, Value]:
    with unit.inner_scope(node) as entry:
        lines, value = blocks.captured(unit, node.body)
        lines.append(unit.start_line(node))
        value = Value(f"Markup({value.code})") if unit.escaping else value
        value = calls.filtered(unit, node.filter, value) if node.filter else value
    return [*entry, *lines], value


def _assign_block(unit: Unit, node: nodes.AssignBlock) -> Lines:
    lines, value = _filtered_block(unit, node)
    value = Value(f"Markup(text({value.code}))") if unit.escaping else value
    return [*lines, f"{_target(unit, node.target, value.kind)} = {value.code}"]


def _filter_block(unit: Unit, node: nodes.FilterBlock) -> Lines:
    lines, value = _filtered_block(unit, node)
    return [*lines, blocks.write(unit, Value(f"made({value.code})"))]


def _with(unit: Unit, node: nodes.With) -> Lines:
    values = [unit.value(value) for value in node.values]
    with unit.inner_scope(node) as entry:
        pairs = zip(node.targets, values, strict=True)
        lines = [f"{_target(unit, target, value.kind)} = {value.code}" for target, value in pairs]
        lines += blocks.body(unit, node.body)
    return [*entry, *lines]


def scope(unit: Unit, node: nodes.Template | nodes.Scope | nodes.Block) -> Lines:
    with unit.inner_scope(node) as entry:
        lines = blocks.body(unit, node.body)
    return [*entry, *lines]


def _block(unit: Unit, node: nodes.Block) -> Lines:
    if node.required:
        return _failure(unit, TemplateError, f"Required block {node.name!r} not found")
    with unit.setting(scope=unit.scope if node.scoped else unit.scope.top(), in_loop=False):
        return scope(unit, node)


def _autoescape(unit: Unit, node: nodes.ScopedEvalContextModifier) -> Lines:
    switch = unit.value(node.options[0].value)
    if not switch.is_constant:
        raise TemplateSyntaxError("autoescape takes true or false", line=node.lineno)
    with unit.setting(escaping=bool(switch.constant)):
        return blocks.body(unit, node.body)


def _other_template(unit: Unit, _node: nodes.Node) -> Lines:
    return _failure(unit, SandboxError, "a chat template cannot include, import or extend another")


def _failure(unit: Unit, kind: type[TemplateError], cause: str) -> Lines:
    return [f"raise {unit.refer(kind)}({unit.constant(cause).code})"]


WRITERS: dict[type, Callable[[Unit, Any], Lines]] = {
    **dict.fromkeys((nodes.Extends, nodes.FromImport, nodes.Import, nodes.Include), _other_template),
    nodes.Assign: _assign,
    nodes.AssignBlock: _assign_block,
    nodes.Block: _block,
    nodes.Break: loops.control,
    nodes.CallBlock: macros.call_block,
    nodes.Continue: loops.control,
    nodes.FilterBlock: _filter_block,
    nodes.For: loops.loop,
    nodes.If: _if,
    nodes.Macro: macros.macro,
    nodes.Scope: scope,
    nodes.ScopedEvalContextModifier: _autoescape,
    nodes.With: _with,
}
