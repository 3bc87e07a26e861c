"""Code for filters, tests, methods and calls: inline for the usual cases, else by way of the sandbox."""

from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import nodes

from chatplate.engine.compiler import expressions, lookups
from chatplate.engine.compiler.generator import CodeGenerator, Value, charge, joined
from chatplate.engine.runtime import fast_paths
from chatplate.engine.runtime.json_text import JSON_OPTIONS, json_writer
from chatplate.engine.runtime.sandbox import SANDBOX
from chatplate.errors import TemplateSyntaxError

type Application = nodes.Filter | nodes.Test | nodes.Call

_SHORT = 32
_TEXT_FILTERS = {"trim": "strip", "lower": "lower", "upper": "upper", "capitalize": "capitalize"}
_STRIPS = ("strip", "lstrip", "rstrip")
_BARE_METHODS = (*_STRIPS, "lower", "upper", "title", "capitalize")
_SELECTIONS = ("selectattr", "rejectattr")
_SEARCHES = ("startswith", "endswith", "split")
_DICT_VIEWS = ("items", "keys", "values")
_EQUALITIES = {"==": "==", "eq": "==", "equalto": "==", "!=": "!=", "ne": "!="}

# {0} is the operand's first use, and {1} any later one.
_TESTS = {
    "boolean": "(type({0}) is bool)",
    "defined": "(type({0}) is not Undefined)",
    "false": "({0} is False)",
    "float": "(type({0}) is float)",
    "integer": "(type({0}) is int)",
    "iterable": "(type({0}) in SIZED or type({1}) not in SCALARS and is_iterable({1}))",
    "mapping": "isinstance({0}, MAPPINGS)",
    "none": "({0} is None)",
    "number": "isinstance({0}, NUMBERS)",
    "sequence": "(type({0}) in SIZED or type({1}) not in SCALARS and is_sequence({1}))",
    "string": "isinstance({0}, str)",
    "true": "({0} is True)",
    "undefined": "(type({0}) is Undefined)",
}


def arguments(gen: CodeGenerator, node: Application, extra: Mapping[str, str] | None = None) -> str:
    keywords = [f"{gen.constant(key).code}: {code}" for key, code in (extra or {}).items()]
    code = joined([gen.value(argument) for argument in node.args])
    if node.dyn_args:
        code += f"*listed({gen.value(node.dyn_args).code}), "
    keywords[:0] = [
        f"{gen.constant(key).code}: {value.code}" for key, value in keyword_values(gen, node).items()
    ]
    if keywords:
        code += f"**{{{', '.join(keywords)}}}, "
    if node.dyn_kwargs:
        code += f"**counted({gen.value(node.dyn_kwargs).code}, 8)"
    return code


def keyword_values(gen: CodeGenerator, node: Application) -> dict[str, Value]:
    values = {str(keyword.key): gen.value(keyword.value) for keyword in node.kwargs}
    if len(values) < len(node.kwargs):
        raise TemplateSyntaxError("a keyword argument is repeated", line=node.lineno)
    return values


def is_positional(node: Application) -> bool:
    return not (node.kwargs or node.dyn_args or node.dyn_kwargs)


def _check_known(gen: CodeGenerator, node: nodes.Filter | nodes.Test, known: Mapping[str, Any]) -> None:
    if node.name not in known and not gen.in_branch:
        raise TemplateSyntaxError(f"No {type(node).__name__.lower()} named {node.name!r}.", line=node.lineno)


def filtered(gen: CodeGenerator, node: nodes.Filter, block: Value | None = None) -> Value:
    """`block` is the operand of the first filter in `{% filter %}` or `{% set %}`."""
    inner = node.node
    value = filtered(gen, inner, block) if block and isinstance(inner, nodes.Filter) else block
    if value is None:
        assert inner is not None
        value = eager(gen, inner) if node.name == "list" else gen.value(inner)
    gen.steps += 3
    if node.name in gen.filters:
        return Value(f"{gen.refer(gen.filters[node.name])}({value.code}, {arguments(gen, node)})")
    _check_known(gen, node, SANDBOX.filters)
    quick = None if gen.escaping or node.dyn_args or node.dyn_kwargs else _inline_filter(gen, node, value)
    name = gen.constant(node.name).code
    return quick or Value(f"apply_filter({name}, {gen.escaping}, {value.code}, {arguments(gen, node)})")


def eager(gen: CodeGenerator, node: nodes.Node) -> Value:
    """An operand that goes straight into a loop or a list, so it has no need to be lazy."""
    if not (isinstance(node, nodes.Filter) and node.node) or gen.escaping or node.name in gen.filters:
        return gen.value(node)
    if node.name == "items" and is_positional(node) and not node.args:
        first, name = gen.bind(gen.value(node.node))
        gen.steps += 8
        otherwise = f"{gen.refer(fast_paths.FILTERS['items', 0])}({name})"
        return Value(f"({name}.items() if type({first}) is dict else {otherwise})")
    if node.name not in _SELECTIONS:
        return gen.value(node)
    constants = [argument.value for argument in node.args if isinstance(argument, nodes.Const)]
    is_fixed = is_positional(node) and len(constants) == len(node.args) > 1
    if not (is_fixed and (select := fast_paths.eager_selection(node.name, *constants))):
        return gen.value(node)
    is_chained = isinstance(node.node, nodes.Filter) and node.node.name in _SELECTIONS
    items = eager(gen, node.node) if is_chained else gen.value(node.node)
    first, name = gen.bind(items)
    gen.steps += 8
    charged = f"type({first}) is not list or (fuel := fuel - 8 * len({name})) > 0 or (fuel := refuel(fuel))"
    return Value(f"(({charged}) and {gen.refer(select)}({name}))")


def _inline_filter(gen: CodeGenerator, node: nodes.Filter, value: Value) -> Value | None:
    if node.name == "tojson":
        return _json(gen, node, value)
    if node.name == "map" and not node.args and [keyword.key for keyword in node.kwargs] == ["attribute"]:
        return Value(f"map_attribute({value.code}, {keyword_values(gen, node)['attribute'].code})")
    if node.kwargs:
        return None
    if fast_path := fast_paths.FILTERS.get((node.name, len(node.args))):
        kind = str if node.name == "join" else None
        return Value(f"{gen.refer(fast_path)}({value.code}, {arguments(gen, node)})", kind)
    if node.name in ("default", "d") and len(node.args) <= 2:
        return _default(gen, value, [gen.value(argument) for argument in node.args])
    if node.args:
        return None
    if node.name in ("length", "count"):
        return Value(f"len({value.code})", int)
    first, name = gen.bind(value)
    if node.name == "string":
        return (
            value if value.kind is str else Value(f"({name} if isinstance({first}, str) else text({name}))")
        )
    if node.name == "list":
        test = f"type({first}) is list and {charge(f'len({name})', 'allocate')}"
        return Value(f"({name}.copy() if {test} else listed({name}))", list)
    if node.name == "safe":
        otherwise = f"apply_filter({gen.constant(node.name).code}, False, {name})"
        test = f"type({first}) is str and {charge(f'len({name})', 'allocate')}"
        gen.steps += 16
        return Value(f"(Markup({name}) if {test} else {otherwise})")
    if node.name in _TEXT_FILTERS:
        otherwise = f"apply_filter({gen.constant(node.name).code}, False, {name})"
        return _text_method(gen, first, name, f"{_TEXT_FILTERS[node.name]}()", otherwise, value)
    return None


def _text_method(
    gen: CodeGenerator, first: str, name: str, method: str, otherwise: str, value: Value
) -> Value:
    """A method whose result is about as long as the text, at most."""
    if value.kind is str:
        charged = charge(f"len({name})", "allocate", f"len({first})")
        return Value(f"({charged} and {name}.{method})", str)
    test = f"type({first}) is str and {charge(f'len({name})', 'allocate')}"
    return Value(f"({name}.{method} if {test} else {otherwise})")


def _default(gen: CodeGenerator, value: Value, options: list[Value]) -> Value:
    fallback, if_false = options + [gen.constant(""), gen.constant(False)][len(options) :]
    if not (fallback.is_name and if_false.is_constant):
        return Value(f"default({value.code}, {fallback.code}, {if_false.code})")
    if if_false.constant:
        return Value(f"({value.code} or {fallback.code})")
    first, name = gen.bind(value)
    return Value(f"({fallback.code} if type({first}) is Undefined else {name})")


def _json(gen: CodeGenerator, node: nodes.Filter, value: Value) -> Value | None:
    if node.args:
        return None
    options = keyword_values(gen, node)
    if not (options.keys() <= JSON_OPTIONS and all(option.is_constant for option in options.values())):
        pairs = ", ".join(f"{gen.constant(key).code}: {option.code}" for key, option in options.items())
        return Value(f"to_json({value.code}, **{{{pairs}}})", str)
    writer = json_writer(**{key: option.constant for key, option in options.items()})
    gen.steps += 24
    name = gen.temporary()
    charged = f"(room := room - len({name} := {gen.refer(writer)}({value.code}))) > 0"
    return Value(f"(({charged} or allocate(len({name}))) and {name})", str, is_charged=True)


def _test(gen: CodeGenerator, node: nodes.Test) -> Value:
    _check_known(gen, node, SANDBOX.tests)
    value = gen.value(node.node)
    gen.steps += 2
    if is_positional(node) and not node.args and node.name in _TESTS:
        form = _TESTS[node.name]
        return Value(form.format(*(gen.bind(value) if "{1}" in form else [value.code])), bool)
    if is_positional(node) and len(node.args) == 1 and node.name in _EQUALITIES:
        return Value(expressions.relation(gen, value, _EQUALITIES[node.name], gen.value(node.args[0])), bool)
    return Value(f"apply_test({gen.constant(node.name).code}, {value.code}, {arguments(gen, node)})", bool)


def call(gen: CodeGenerator, node: nodes.Call, extra: Mapping[str, str] | None = None) -> Value:
    gen.steps += 3
    target = node.node
    if isinstance(target, nodes.Name) and (macro := gen.symbols.plain_macros.get(target.name)):
        given = joined([gen.value(argument) for argument in node.args])
        for key, value in keyword_values(gen, node).items():
            given += f"{gen.named((id(macro), key))}={value.code}, "
        return Value(f"{gen.value(target).code}({given})", str)
    variable = gen.variable(target.node) if isinstance(target, nodes.Getattr) else None
    is_usual = is_positional(node) and not (extra or gen.escaping or (variable and variable.counter))
    if isinstance(target, nodes.Getattr) and is_usual:
        return _method(gen, target, node.args)
    return Value(f"call({gen.escaping}, {gen.value(target).code}, {arguments(gen, node, extra)})")


def _method(gen: CodeGenerator, target: nodes.Getattr, given: list[nodes.Expr]) -> Value:
    method = gen.constant(target.attr).code
    owner = gen.value(target.node)
    is_get = target.attr == "get" and _is_plain_get(given)
    if is_get or (target.attr in _DICT_VIEWS and not given):
        is_dict, name = lookups.dict_test(gen, target.node, owner)
        known = _safe_name(target.attr, (*_DICT_VIEWS, "get"))
        values = joined([gen.value(argument) for argument in given])
        return Value(f"({name}.{known}({values}) if {is_dict} else call_method({method}, {name}, {values}))")
    short = len(given) <= 1 and all(map(_is_short_text, given))
    values = joined([gen.value(argument) for argument in given])
    if short and target.attr in (_STRIPS if given else _BARE_METHODS):
        first, name = gen.bind(owner)
        known = _safe_name(target.attr, _BARE_METHODS)
        return _text_method(
            gen, first, name, f"{known}({values})", f"call_method({method}, {name}, {values})", owner
        )
    if len(given) == 2 and target.attr == "replace" and _never_grows(*given):
        first, name = gen.bind(owner)
        otherwise = f"call_method({method}, {name}, {values})"
        return _text_method(gen, first, name, f"replace({values})", otherwise, owner)
    if len(given) == 1 and short and target.attr in _SEARCHES:
        return _search(gen, owner, target.attr, values)
    if fast_path := fast_paths.METHODS.get((target.attr, len(given))):
        return Value(f"{gen.refer(fast_path)}({owner.code}, {values})")
    return Value(f"call_method({method}, {owner.code}, {values})")


def _never_grows(old: nodes.Expr, new: nodes.Expr) -> bool:
    return _is_short_text(old) and _is_short_text(new) and len(new.as_const()) <= len(old.as_const())


def _search(gen: CodeGenerator, owner: Value, method: str, argument: str) -> Value:
    first, name = gen.bind(owner)
    gen.steps += 6
    # Splitting is inline only within the fuel, which must cover a piece for every character.
    cheap = f" and (room := room - 16 * len({name})) > 0" if method == "split" else ""
    otherwise = f"{gen.refer(fast_paths.METHODS[method, 1])}({name}, {argument})"
    inline = f"{name}.{_safe_name(method, _SEARCHES)}({argument})"
    if owner.kind is str and owner.is_name and not cheap:
        return Value(inline, bool)
    return Value(f"({inline} if type({first}) is str{cheap} else {otherwise})")


def _safe_name(word: str, words: tuple[str, ...]) -> str:
    """The compiler's own copy of a method's name, since no text from a template goes into the code."""
    return words[words.index(word)]


def _is_short_text(node: nodes.Expr) -> bool:
    return isinstance(node, nodes.Const) and type(node.value) is str and len(node.value) <= _SHORT


def _is_plain_get(given: list[nodes.Expr]) -> bool:
    return 1 <= len(given) <= 2 and _is_short_text(given[0]) and isinstance(given[-1], nodes.Const)


WRITERS: dict[type, Callable[[CodeGenerator, Any], Value]] = {
    nodes.Call: call,
    nodes.Filter: filtered,
    nodes.Test: _test,
}
