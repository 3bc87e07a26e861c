"""Code for `{% for %}`. `loop` is an integer and a list, unless the template needs the real object."""

from jinja2 import nodes

from chatplate.engine.compiler import blocks, calls, lookups
from chatplate.engine.compiler.expressions import truth
from chatplate.engine.compiler.lookups import COUNTED_ATTRIBUTES, LOOKAHEAD_ATTRIBUTES
from chatplate.engine.compiler.unit import Lines, Unit, indented
from chatplate.engine.compiler.values import Counter, Row, Value, Variable
from chatplate.errors import TemplateSyntaxError

_TURN_STEPS = 2


def loop(unit: Unit, node: nodes.For) -> Lines:
    used = unit.survey.loops[id(node)].attributes
    # Looking ahead in a filtered loop runs its test early, which only Jinja's own object times alike.
    countable = COUNTED_ATTRIBUTES if node.test else COUNTED_ATTRIBUTES | LOOKAHEAD_ATTRIBUTES
    if node.recursive:
        return _recursive(unit, node)
    items = calls.consumed(unit, node.iter)
    lines = _counted(unit, node, items) if used <= countable else _with_object(unit, node, items.code, "")
    return _with_else(unit, node, lines)


def control(unit: Unit, node: nodes.Break | nodes.Continue) -> Lines:
    word = "break" if isinstance(node, nodes.Break) else "continue"
    if not unit.in_loop:
        raise TemplateSyntaxError(f"{word!r} outside a loop", line=node.lineno)
    return [word]


def _targets(unit: Unit, node: nodes.For) -> dict[str, Variable]:
    return {name: Variable(unit.fresh()) for name in unit.survey.scopes[id(node), "target"].stored}


def _pattern(target: nodes.Node, variables: dict[str, Variable]) -> str:
    if isinstance(target, nodes.Name):
        return variables[target.name].code
    return f"({''.join(f'{_pattern(item, variables)}, ' for item in target.iter_child_nodes())})"


def _test(unit: Unit, node: nodes.For, targets: dict[str, Variable]) -> Lines:
    if node.test is None:
        return []
    with unit.inner_scope(node, "test", targets):
        return [unit.start_line(node.test), f"if not {truth(unit, node.test)}: continue"]


def _body(unit: Unit, node: nodes.For, parameters: dict[str, Variable]) -> Lines:
    with (
        unit.inner_scope(node, "body", parameters) as entry,
        unit.setting(in_loop=True, repeats=True),
    ):
        lines = blocks.body(unit, node.body)
    return [*entry, *lines, *([f"{_is_empty(unit, node)} = False"] if node.else_ else [])]


def _is_empty(unit: Unit, node: nodes.For) -> str:
    return unit.named((id(node), "is empty"))


def _with_else(unit: Unit, node: nodes.For, lines: Lines) -> Lines:
    if not node.else_:
        return lines
    with unit.inner_scope(node, "else") as entry:
        otherwise = blocks.body(unit, node.else_)
    flag = _is_empty(unit, node)
    return [f"{flag} = True", *lines, f"if {flag}:", *indented([*entry, *otherwise])]


def _counted(unit: Unit, node: nodes.For, items: Value) -> Lines:
    use = unit.survey.loops[id(node)]
    targets = _targets(unit, node)
    counter = Counter(index=unit.fresh(), items=unit.fresh())
    rows = [name for name in targets if name not in unit.survey.scopes[id(node), "body"].stored]
    for name in rows:
        targets[name].row = Row(is_dict=unit.fresh())
    with unit.setting(steps=_TURN_STEPS):
        test = _test(unit, node, targets)
        body = _body(unit, node, {**targets, "loop": Variable(counter.index, counter=counter)})
        steps = unit.steps

    # A loop that runs to its end pays at once. One that can break pays as it goes.
    name = counter.items
    meter = "listed" if use.attributes & LOOKAHEAD_ATTRIBUTES else "counted"
    lines = [f"{name} = {items.code}"]
    if not use.breaks:
        unpaid = f"(allowance := allowance - {steps} * len({name})) < 0"
        unpaid = f"type({name}) {'is not list' if meter == 'listed' else 'not in COUNTABLE'} or {unpaid}"
        lines.append(f"if {unpaid}: {name} = {meter}({name}, {steps})")
    elif meter == "listed":
        lines.append(f"if type({name}) is not list: {name} = listed({name})")
    each = [blocks.spending(steps)] if use.breaks else []
    each += [line for target in rows for line in _row(unit, targets[target])]
    each += test
    if use.attributes:
        lines.append(f"{counter.index} = -1")
        each.append(f"{counter.index} += 1")
    return [*lines, f"for {_pattern(node.target, targets)} in {name}:", *indented([*each, *body])]


def _row(unit: Unit, variable: Variable) -> Lines:
    row = variable.row
    if row is None or not (row.used or row.keys):
        return []
    found = [f"{code} = {lookups.dict_lookup(unit, variable.code, key)}" for key, code in row.keys.items()]
    test = f"{row.is_dict} := type({variable.code}) is dict"
    return [f"if {test}: {'; '.join(found)}" if found else f"({test})"]


def _with_object(unit: Unit, node: nodes.For, items: str, recursion: str) -> Lines:
    start = f"#{unit.line}"
    lines = []
    with unit.setting(steps=_TURN_STEPS + 24):
        if node.test:
            targets, passing = _targets(unit, node), unit.fresh()
            pattern = _pattern(node.target, targets)
            test = _test(unit, node, targets)
            each = indented([blocks.spending(unit.steps), *test, f"yield {pattern}"])
            lines = blocks.function(f"{passing}(items)", [f"for {pattern} in items:", *each])
            items = f"{passing}({items})"
        targets, state = _targets(unit, node), Variable(unit.fresh())
        body = _body(unit, node, {**targets, "loop": state})
        each = indented([blocks.spending(unit.steps), *body])
    header = (
        f"for {_pattern(node.target, targets)}, {state.code} in LoopContext({items}, Undefined{recursion}):"
    )
    return [*lines, start, header, *each]


def _recursive(unit: Unit, node: nodes.For) -> Lines:
    name, items = unit.fresh(), unit.value(node.iter)
    start = f"#{unit.line}"
    with unit.setting(output=unit.fresh(), in_loop=False, repeats=True, steps=8):
        lines = _with_else(unit, node, _with_object(unit, node, "items", ", again, depth"))
        lines = [blocks.spending(unit.steps), f"{unit.output} = []", *lines]
        result = blocks.written(unit).code
    lines.append(f"return Markup({result})" if unit.escaping else f"return {result}")
    definition = blocks.function(f"{name}(items, again, depth=0)", lines)
    return [*definition, start, blocks.write(unit, Value(f"{name}({items.code}, {name})"))]
