"""Code for `{% macro %}` and `{% call %}`."""

from jinja2 import nodes

from chatplate.engine.compiler import calls, output
from chatplate.engine.compiler.generator import CodeGenerator, Lines, Value, charge_steps, function
from chatplate.engine.compiler.scopes import Facts, Variable
from chatplate.engine.compiler.symbols import MACRO_EXTRAS
from chatplate.errors import TemplateSyntaxError

_CALL_STEPS = 12


def macro(gen: CodeGenerator, node: nodes.Macro) -> Lines:
    if node.name in gen.symbols.plain_macros:
        # Stored first, because its body cannot run before it is defined.
        return _function(gen, node, gen.store(node.name), plain=True)
    lines, wrapped = _wrapped(gen, node, node.name)
    return [*lines, f"{gen.store(node.name)} = {wrapped}"]


def call_block(gen: CodeGenerator, node: nodes.CallBlock) -> Lines:
    lines, caller = _wrapped(gen, node, None)
    lines.append(gen.start_line(node))
    result = calls.call(gen, node.call, {"caller": caller})
    return [*lines, output.write(gen, Value(f"charge_result({result.code})"))]


def _wrapped(gen: CodeGenerator, node: nodes.Macro | nodes.CallBlock, name: str | None) -> tuple[Lines, str]:
    """Jinja's own Macro object, which binds arguments in all the ways that a function does not."""
    body = gen.fresh()
    declared = tuple(parameter.name for parameter in node.args)
    extras = gen.symbols.extras(node)
    required = declared[: len(declared) - len(node.defaults)]
    if "caller" in extras and "caller" in required:
        raise TemplateSyntaxError('the special "caller" argument must have a default', line=node.lineno)
    caller, kwargs, varargs = (
        extra in extras and (extra == "caller" or extra not in declared) for extra in MACRO_EXTRAS
    )
    details = gen.refer((name, declared, kwargs, varargs, caller, False))
    gen.steps += 32
    return _function(gen, node, body, plain=False), f"Macro(SANDBOX, {body}, *{details})"


def _function(gen: CodeGenerator, node: nodes.Macro | nodes.CallBlock, name: str, plain: bool) -> Lines:
    declared = [parameter.name for parameter in node.args]
    if len(set(declared)) < len(declared):
        raise TemplateSyntaxError("a parameter is repeated", line=node.lineno)
    parameters = {key: Variable(gen.named((id(node), key))) for key in (*declared, *gen.symbols.extras(node))}
    title = getattr(node, "name", "caller")
    absent = {key: gen.undefined(hint=f"parameter {key!r} of {title} was not provided") for key in declared}
    lines = [
        f"if {parameters[key].code} is missing: {parameters[key].code} = {absent[key]}"
        for key in ([] if plain else declared)
    ]
    if "kwargs" in parameters:
        lines.append(f"charge_result({parameters['kwargs'].code})")
    gen.steps += 4
    # The variables around it may have other values by the time that it is called.
    facts = Facts(gen.facts.assigned)
    with gen.setting(facts=facts, steps=_CALL_STEPS, in_loop=False, repeats=True):
        with gen.inner_scope(node, "body", parameters) as entry:
            for key, default in zip(
                declared[len(declared) - len(node.defaults) :], node.defaults, strict=True
            ):
                code = parameters[key].code
                lines.append(f"if {code} is {absent[key]}: {code} = {gen.value(default).code}")
            body, result = output.captured(gen, node.body)
        lines = [charge_steps(gen.steps), *entry, *lines, *body, f"return {result.code}"]
    signature = [f"{variable.code}={absent.get(key)}" for key, variable in parameters.items()]
    return function(f"{name}({', '.join(signature)})", lines)
