"""Code for branches, assignments and scopes."""

from collections.abc import Callable
from typing import Any

from jinja2 import nodes

from chatplate.engine.compiler import calls, loops, macros, output
from chatplate.engine.compiler.expressions import truth
from chatplate.engine.compiler.generator import CodeGenerator, Lines, Value, indented, joined
from chatplate.engine.compiler.scopes import Facts, Kind
from chatplate.engine.runtime.namespace import is_field_name
from chatplate.errors import SandboxError, TemplateError, TemplateSyntaxError


def _if(gen: CodeGenerator, node: nodes.If) -> Lines:
    lines: Lines = []
    before, outcomes = gen.facts, []
    with gen.setting(in_branch=True):
        for branch in (node, *node.elif_):
            gen.facts = before.copy()
            start, test = gen.start_line(branch), truth(gen, branch.test)
            lines += start, f"{'elif' if lines else 'if'} {test}:"
            lines += indented(output.body(gen, branch.body))
            outcomes.append(gen.facts)
        gen.facts = before
        if node.else_:
            lines += ["else:", *indented(output.body(gen, node.else_))]
    gen.facts = Facts.common([*outcomes, gen.facts])
    return lines


def _assign(gen: CodeGenerator, node: nodes.Assign) -> Lines:
    target, source = node.target, node.node
    if isinstance(target, nodes.Name) and _is_plain_namespace(gen, source):
        assert isinstance(source, nodes.Call)
        fields = calls.keyword_values(gen, source)
        pairs = ", ".join(f"{gen.constant(key).code}: {value.code}" for key, value in fields.items())
        name = gen.store(target.name, frozenset(fields))
        charged = [f"if (room := room - 96) < 0: allocate({96 + len(fields)})"] if gen.repeats else []
        return [*charged, f"fields = {{{pairs}}}", f"{name} = Namespace()", f"{name}.fields = fields"]
    if isinstance(target, nodes.NSRef) and (lines := _accumulation(gen, target, source)):
        return lines
    value = gen.value(source)
    return [f"{_target(gen, target, value.kind)} = {value.code}"]


def _is_plain_namespace(gen: CodeGenerator, node: nodes.Node) -> bool:
    return (
        isinstance(node, nodes.Call)
        and node.node == nodes.Name("namespace", "load")
        and gen.variable(node.node) is None
        and not (node.args or node.dyn_args or node.dyn_kwargs)
        and all(is_field_name(keyword.key) for keyword in node.kwargs)
    )


def _accumulation(gen: CodeGenerator, target: nodes.NSRef, source: nodes.Node) -> Lines:
    """`ns.text = ns.text + ...`, or nothing if this is some other assignment."""
    if gen.escaping or not isinstance(source, nodes.Add | nodes.Concat):
        return []
    first, *rest = source.nodes if isinstance(source, nodes.Concat) else output.addends(source)
    if first != nodes.Getattr(nodes.Name(target.name, "load"), target.attr, "load"):
        return []
    if any(isinstance(node, nodes.Const) and type(node.value) is int for node in rest):
        return []
    combine = "concatenate" if isinstance(source, nodes.Concat) else "add"
    operands = [gen.value(operand) for operand in (first, *rest)]
    fields, key = _fields(gen, target), gen.constant(target.attr).code
    if len(operands) > output.MOST_OPERANDS:
        return [f"accumulate({fields}, {key}, {combine}, {joined(operands)})"]
    # While there is room, copying the whole text is quicker than a call.
    is_text, names = output.all_of_type(gen, operands, str)
    whole = gen.temporary()
    fits = f"room > 0 and (room := room - len({whole} := {output.f_string(gen, operands, names)})) > 0"
    # No temporary may keep the old text, or `accumulate` could not grow it in place.
    released = ", ".join([f"({names[0]}, {names[0]} := None)[0]", *names[1:]])
    return [
        f"if {is_text} and {fits}: {fields}[{key}] = {whole}",
        f"else: {whole} = None; accumulate({fields}, {key}, {combine}, {released})",
    ]


def _fields(gen: CodeGenerator, target: nodes.NSRef) -> str:
    owner = gen.read(target.name)
    if isinstance(owner.kind, frozenset) and is_field_name(target.attr):
        return f"{owner.code}.fields"
    gen.steps += 6
    checked = f"writable_fields({owner.code}, {gen.constant(target.attr).code})"
    if owner.is_name and is_field_name(target.attr):
        return f"({owner.code}.fields if type({owner.code}) is Namespace else {checked})"
    return checked


def _target(gen: CodeGenerator, node: nodes.Node, kind: Kind = None) -> str:
    if isinstance(node, nodes.Name):
        return gen.store(node.name, kind)
    if isinstance(node, nodes.NSRef):
        return f"{_fields(gen, node)}[{gen.constant(node.attr).code}]"
    return f"({''.join(f'{_target(gen, item)}, ' for item in node.iter_child_nodes())})"


def _filtered_block(gen: CodeGenerator, node: nodes.AssignBlock | nodes.FilterBlock) -> tuple[Lines, Value]:
    with gen.inner_scope(node) as entry:
        lines, value = output.captured(gen, node.body)
        lines.append(gen.start_line(node))
        value = Value(f"Markup({value.code})") if gen.escaping else value
        value = calls.filtered(gen, node.filter, value) if node.filter else value
    return [*entry, *lines], value


def _assign_block(gen: CodeGenerator, node: nodes.AssignBlock) -> Lines:
    lines, value = _filtered_block(gen, node)
    value = Value(f"Markup(text({value.code}))") if gen.escaping else value
    return [*lines, f"{_target(gen, node.target, value.kind)} = {value.code}"]


def _filter_block(gen: CodeGenerator, node: nodes.FilterBlock) -> Lines:
    lines, value = _filtered_block(gen, node)
    return [*lines, output.write(gen, Value(f"charge_result({value.code})"))]


def _with(gen: CodeGenerator, node: nodes.With) -> Lines:
    values = [gen.value(value) for value in node.values]
    with gen.inner_scope(node) as entry:
        pairs = zip(node.targets, values, strict=True)
        lines = [f"{_target(gen, target, value.kind)} = {value.code}" for target, value in pairs]
        lines += output.body(gen, node.body)
    return [*entry, *lines]


def scope(gen: CodeGenerator, node: nodes.Template | nodes.Scope | nodes.Block) -> Lines:
    with gen.inner_scope(node) as entry:
        lines = output.body(gen, node.body)
    return [*entry, *lines]


def _block(gen: CodeGenerator, node: nodes.Block) -> Lines:
    if node.required:
        return _failure(gen, TemplateError, f"Required block {node.name!r} not found")
    with gen.setting(scope=gen.scope if node.scoped else gen.scope.top(), in_loop=False):
        return scope(gen, node)


def _autoescape(gen: CodeGenerator, node: nodes.ScopedEvalContextModifier) -> Lines:
    switch = gen.value(node.options[0].value)
    if not switch.is_constant:
        raise TemplateSyntaxError("autoescape takes true or false", line=node.lineno)
    with gen.setting(escaping=bool(switch.constant)):
        return output.body(gen, node.body)


def _other_template(gen: CodeGenerator, _node: nodes.Node) -> Lines:
    return _failure(gen, SandboxError, "a chat template cannot include, import or extend another")


def _failure(gen: CodeGenerator, kind: type[TemplateError], cause: str) -> Lines:
    return [f"raise {gen.refer(kind)}({gen.constant(cause).code})"]


WRITERS: dict[type, Callable[[CodeGenerator, Any], Lines]] = {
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
