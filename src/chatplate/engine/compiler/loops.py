"""Code for `{% for %}`. `loop` is an integer and a list, unless the template needs the real object."""

from jinja2 import nodes

from chatplate.engine.compiler import calls, lookups, output
from chatplate.engine.compiler.expressions import truth
from chatplate.engine.compiler.generator import CodeGenerator, Lines, Value, charge_steps, function, indented
from chatplate.engine.compiler.lookups import COUNTED_ATTRIBUTES, LOOKAHEAD_ATTRIBUTES
from chatplate.engine.compiler.scopes import LoopCounter, LoopItem, Variable
from chatplate.errors import TemplateSyntaxError

_ITERATION_STEPS = 2


def loop(gen: CodeGenerator, node: nodes.For) -> Lines:
    used = gen.symbols.loops[id(node)].attributes
    # Looking ahead in a filtered loop runs its test early, which only Jinja's own object times alike.
    looks_ahead = node.test is None or (_is_pure(node.test) and not gen.symbols.loops[id(node)].breaks)
    countable = COUNTED_ATTRIBUTES | LOOKAHEAD_ATTRIBUTES if looks_ahead else COUNTED_ATTRIBUTES
    if node.recursive:
        return _recursive(gen, node)
    items = calls.eager(gen, node.iter)
    lines = _counted(gen, node, items) if used <= countable else _with_object(gen, node, items.code, "")
    return _with_else(gen, node, lines)


def _is_pure(test: nodes.Node) -> bool:
    """Whether a loop's body cannot change the test's result, as with Mistral's `key != "return"`."""
    return (
        isinstance(test, nodes.Compare)
        and isinstance(test.expr, nodes.Name)
        and all(operand.op in ("eq", "ne") and isinstance(operand.expr, nodes.Const) for operand in test.ops)
    )


def control(gen: CodeGenerator, node: nodes.Break | nodes.Continue) -> Lines:
    word = "break" if isinstance(node, nodes.Break) else "continue"
    if not gen.in_loop:
        raise TemplateSyntaxError(f"{word!r} outside a loop", line=node.lineno)
    return [word]


def _targets(gen: CodeGenerator, node: nodes.For) -> dict[str, Variable]:
    return {name: Variable(gen.fresh()) for name in gen.symbols.scopes[id(node), "target"].stored}


def _pattern(target: nodes.Node, variables: dict[str, Variable]) -> str:
    if isinstance(target, nodes.Name):
        return variables[target.name].code
    return f"({''.join(f'{_pattern(item, variables)}, ' for item in target.iter_child_nodes())})"


def _test(gen: CodeGenerator, node: nodes.For, targets: dict[str, Variable]) -> Lines:
    if node.test is None:
        return []
    with gen.inner_scope(node, "test", targets):
        return [gen.start_line(node.test), f"if not {truth(gen, node.test)}: continue"]


def _body(gen: CodeGenerator, node: nodes.For, parameters: dict[str, Variable]) -> Lines:
    with (
        gen.inner_scope(node, "body", parameters) as entry,
        gen.setting(in_loop=True, repeats=True),
    ):
        lines = output.body(gen, node.body)
    return [*entry, *lines, *([f"{_is_empty(gen, node)} = False"] if node.else_ else [])]


def _is_empty(gen: CodeGenerator, node: nodes.For) -> str:
    return gen.named((id(node), "is empty"))


def _with_else(gen: CodeGenerator, node: nodes.For, lines: Lines) -> Lines:
    if not node.else_:
        return lines
    with gen.inner_scope(node, "else") as entry:
        otherwise = output.body(gen, node.else_)
    flag = _is_empty(gen, node)
    return [f"{flag} = True", *lines, f"if {flag}:", *indented([*entry, *otherwise])]


def _counted(gen: CodeGenerator, node: nodes.For, items: Value) -> Lines:
    use = gen.symbols.loops[id(node)]
    targets = _targets(gen, node)
    counter = LoopCounter(index=gen.fresh(), items=gen.fresh())
    unassigned = [name for name in targets if name not in gen.symbols.scopes[id(node), "body"].stored]
    for name in unassigned:
        targets[name].item = LoopItem(is_dict=gen.fresh())
    with gen.setting(steps=_ITERATION_STEPS):
        test = _test(gen, node, targets)
        body = _body(gen, node, {**targets, "loop": Variable(counter.index, counter=counter)})
        steps = gen.steps

    # A loop is charged for all its items at the start, unless it can break: then for each in turn.
    name = counter.items
    meter = "listed" if use.attributes & LOOKAHEAD_ATTRIBUTES else "counted"
    lines = [f"{name} = {items.code}"]
    if not use.breaks:
        is_sized = f"type({name}) {'is list' if meter == 'listed' else 'in COUNTABLE'}"
        lines += [
            f"if {'' if meter == 'listed' else f'type({name}) is list or '}{is_sized}:",
            *indented([charge_steps(f"{steps} * len({name})")]),
            f"else: {name} = {meter}({name}, {steps})",
        ]
    elif meter == "listed":
        lines.append(f"if type({name}) is not list: {name} = listed({name})")
    each = [charge_steps(steps)] if use.breaks else []
    pattern = _pattern(node.target, targets)
    if test and meter == "listed":  # the items that pass are needed first
        passed = gen.fresh()
        each_item = indented([*test, f"{passed}.append({pattern})"])
        lines += [f"{passed} = []", f"for {pattern} in {name}:", *each_item, f"{name} = {passed}"]
        test = []
    each += [line for target in unassigned for line in _item_lookups(gen, targets[target])]
    each += test
    if use.attributes:
        lines.append(f"{counter.index} = -1")
        each.append(f"{counter.index} += 1")
    return [*lines, f"for {pattern} in {name}:", *indented([*each, *body])]


def _item_lookups(gen: CodeGenerator, variable: Variable) -> Lines:
    item = variable.item
    if item is None or not (item.used or item.keys):
        return []
    found = [f"{code} = {lookups.dict_lookup(gen, variable.code, key)}" for key, code in item.keys.items()]
    test = f"{item.is_dict} := type({variable.code}) is dict"
    if "role" not in item.keys:
        return [f"if {test}: {'; '.join(found)}" if found else f"({test})"]
    # These are messages, which seldom lack the keys, and a subscript is quicker than `get`.
    present = [f"{code} = {variable.code}[{gen.constant(key).code}]" for key, code in item.keys.items()]
    return [f"if {test}:", *indented([f"try: {'; '.join(present)}", f"except KeyError: {'; '.join(found)}"])]


def _with_object(gen: CodeGenerator, node: nodes.For, items: str, recursion: str) -> Lines:
    start = f"#{gen.line}"
    lines = []
    with gen.setting(steps=_ITERATION_STEPS + 24):
        if node.test:
            targets, passing = _targets(gen, node), gen.fresh()
            pattern = _pattern(node.target, targets)
            test = _test(gen, node, targets)
            each = indented([charge_steps(gen.steps), *test, f"yield {pattern}"])
            lines = function(f"{passing}(items)", [f"for {pattern} in items:", *each])
            items = f"{passing}({items})"
        targets, state = _targets(gen, node), Variable(gen.fresh())
        body = _body(gen, node, {**targets, "loop": state})
        each = indented([charge_steps(gen.steps), *body])
    header = (
        f"for {_pattern(node.target, targets)}, {state.code} in LoopContext({items}, Undefined{recursion}):"
    )
    return [*lines, start, header, *each]


def _recursive(gen: CodeGenerator, node: nodes.For) -> Lines:
    name, items = gen.fresh(), gen.value(node.iter)
    start = f"#{gen.line}"
    with gen.setting(output=gen.fresh(), in_loop=False, repeats=True, steps=8):
        lines = _with_else(gen, node, _with_object(gen, node, "items", ", again, depth"))
        lines = [charge_steps(gen.steps), f"{gen.output} = []", *lines]
        result = output.written(gen).code
    lines.append(f"return Markup({result})" if gen.escaping else f"return {result}")
    definition = function(f"{name}(items, again, depth=0)", lines)
    return [*definition, start, output.write(gen, Value(f"{name}({items.code}, {name})"))]
