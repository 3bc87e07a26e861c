"""Code for `{% macro %}` and `{% call %}`."""

from jinja2 import nodes

from chatplate.engine.compiler import blocks, calls
from chatplate.engine.compiler.scopes import Facts
from chatplate.engine.compiler.survey import MACRO_EXTRAS
from chatplate.engine.compiler.unit import Lines, Unit
from chatplate.engine.compiler.values import Value, Variable
from chatplate.errors import TemplateSyntaxError

_CALL_STEPS = 12


def macro(unit: Unit, node: nodes.Macro) -> Lines:
    if node.name in unit.survey.plain_macros:
        # Stored first, because its body cannot run before it is defined.
        return _function(unit, node, unit.store(node.name), plain=True)
    lines, wrapped = _wrapped(unit, node, node.name)
    return [*lines, f"{unit.store(node.name)} = {wrapped}"]


def call_block(unit: Unit, node: nodes.CallBlock) -> Lines:
    lines, caller = _wrapped(unit, node, None)
    lines.append(unit.start_line(node))
    result = calls.call(unit, node.call, {"caller": caller})
    return [*lines, blocks.write(unit, Value(f"made({result.code})"))]


def _wrapped(unit: Unit, node: nodes.Macro | nodes.CallBlock, name: str | None) -> tuple[Lines, str]:
    """Jinja's own Macro object, which binds arguments in all the ways that a function does not."""
    function = unit.fresh()
    declared = tuple(parameter.name for parameter in node.args)
    extras = unit.survey.extras(node)
    required = declared[: len(declared) - len(node.defaults)]
    if "caller" in extras and "caller" in required:
        raise TemplateSyntaxError('the special "caller" argument must have a default', line=node.lineno)
    caller, kwargs, varargs = (
        extra in extras and (extra == "caller" or extra not in declared) for extra in MACRO_EXTRAS
    )
    details = unit.refer((name, declared, kwargs, varargs, caller, False))
    unit.steps += 32
    return _function(unit, node, function, plain=False), f"Macro(SANDBOX, {function}, *{details})"


def _function(unit: Unit, node: nodes.Macro | nodes.CallBlock, name: str, plain: bool) -> Lines:
    declared = [parameter.name for parameter in node.args]
    if len(set(declared)) < len(declared):
        raise TemplateSyntaxError("a parameter is repeated", line=node.lineno)
    parameters = {
        key: Variable(unit.named((id(node), key))) for key in (*declared, *unit.survey.extras(node))
    }
    title = getattr(node, "name", "caller")
    absent = {key: unit.undefined(hint=f"parameter {key!r} of {title} was not provided") for key in declared}
    lines = [
        f"if {parameters[key].code} is missing: {parameters[key].code} = {absent[key]}"
        for key in ([] if plain else declared)
    ]
    unit.steps += 4
    # The variables around it may have other values by the time that it is called.
    facts = Facts(unit.facts.assigned)
    with unit.setting(facts=facts, steps=_CALL_STEPS, in_loop=False, repeats=True):
        with unit.inner_scope(node, "body", parameters) as entry:
            for key, default in zip(
                declared[len(declared) - len(node.defaults) :], node.defaults, strict=True
            ):
                code = parameters[key].code
                lines.append(f"if {code} is {absent[key]}: {code} = {unit.value(default).code}")
            body, result = blocks.captured(unit, node.body)
        lines = [blocks.spending(unit.steps), *entry, *lines, *body, f"return {result.code}"]
    signature = [f"{variable.code}={absent.get(key)}" for key, variable in parameters.items()]
    return blocks.function(f"{name}({', '.join(signature)})", lines)
