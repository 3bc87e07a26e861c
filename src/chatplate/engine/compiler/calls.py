"""Code for filters, tests, methods and calls: inline for the usual cases, else by way of the sandbox."""

from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import nodes

from chatplate.engine.compiler import expressions, lookups
from chatplate.engine.compiler.unit import Unit, charge, joined
from chatplate.engine.compiler.values import Value
from chatplate.engine.runtime import shortcuts
from chatplate.engine.runtime.json_text import JSON_OPTIONS, json_writer
from chatplate.engine.runtime.sandbox import SANDBOX
from chatplate.errors import TemplateSyntaxError

Application = nodes.Filter | nodes.Test | nodes.Call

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
    "iterable": "(type({0}) in SIZED or is_iterable({1}))",
    "mapping": "isinstance({0}, MAPPINGS)",
    "none": "({0} is None)",
    "number": "isinstance({0}, NUMBERS)",
    "sequence": "(type({0}) in SIZED or is_sequence({1}))",
    "string": "isinstance({0}, str)",
    "true": "({0} is True)",
    "undefined": "(type({0}) is Undefined)",
}


def arguments(unit: Unit, node: Application, extra: Mapping[str, str] | None = None) -> str:
    keywords = [f"{unit.constant(key).code}: {code}" for key, code in (extra or {}).items()]
    code = joined([unit.value(argument) for argument in node.args])
    if node.dyn_args:
        code += f"*listed({unit.value(node.dyn_args).code}), "
    keywords[:0] = [
        f"{unit.constant(key).code}: {value.code}" for key, value in keyword_values(unit, node).items()
    ]
    if keywords:
        code += f"**{{{', '.join(keywords)}}}, "
    if node.dyn_kwargs:
        code += f"**counted({unit.value(node.dyn_kwargs).code}, 8)"
    return code


def keyword_values(unit: Unit, node: Application) -> dict[str, Value]:
    values = {str(keyword.key): unit.value(keyword.value) for keyword in node.kwargs}
    if len(values) < len(node.kwargs):
        raise TemplateSyntaxError("a keyword argument is repeated", line=node.lineno)
    return values


def is_positional(node: Application) -> bool:
    return not (node.kwargs or node.dyn_args or node.dyn_kwargs)


def _check_known(unit: Unit, node: nodes.Filter | nodes.Test, known: Mapping[str, Any]) -> None:
    if node.name not in known and not unit.in_branch:
        raise TemplateSyntaxError(f"No {type(node).__name__.lower()} named {node.name!r}.", line=node.lineno)


def filtered(unit: Unit, node: nodes.Filter, block: Value | None = None) -> Value:
    """`block` is the operand of the first filter in `{% filter %}` or `{% set %}`."""
    inner = node.node
    value = filtered(unit, inner, block) if block and isinstance(inner, nodes.Filter) else block
    if value is None:
        assert inner is not None
        value = consumed(unit, inner) if node.name == "list" else unit.value(inner)
    unit.steps += 3
    if node.name in unit.filters:
        return Value(f"{unit.refer(unit.filters[node.name])}({value.code}, {arguments(unit, node)})")
    _check_known(unit, node, SANDBOX.filters)
    quick = None if unit.escaping or node.dyn_args or node.dyn_kwargs else _quick_filter(unit, node, value)
    name = unit.constant(node.name).code
    return quick or Value(f"apply_filter({name}, {unit.escaping}, {value.code}, {arguments(unit, node)})")


def consumed(unit: Unit, node: nodes.Node) -> Value:
    """An operand that goes straight into a loop or a list, so it has no need to be lazy."""
    if not (isinstance(node, nodes.Filter) and node.node) or unit.escaping or node.name in unit.filters:
        return unit.value(node)
    if node.name == "items" and is_positional(node) and not node.args:
        first, name = unit.bind(unit.value(node.node))
        unit.steps += 8
        otherwise = f"{unit.refer(shortcuts.FILTERS['items', 0])}({name})"
        return Value(f"({name}.items() if type({first}) is dict else {otherwise})")
    if node.name not in _SELECTIONS:
        return unit.value(node)
    constants = [argument.value for argument in node.args if isinstance(argument, nodes.Const)]
    is_fixed = is_positional(node) and len(constants) == len(node.args) > 1
    if not (is_fixed and (select := shortcuts.eager_selection(node.name, *constants))):
        return unit.value(node)
    is_chained = isinstance(node.node, nodes.Filter) and node.node.name in _SELECTIONS
    items = consumed(unit, node.node) if is_chained else unit.value(node.node)
    first, name = unit.bind(items)
    unit.steps += 8
    paid = f"type({first}) is not list or {charge(f'8 * len({name})', 'spend')}"
    return Value(f"(({paid}) and {unit.refer(select)}({name}))")


def _quick_filter(unit: Unit, node: nodes.Filter, value: Value) -> Value | None:
    if node.name == "tojson":
        return _json(unit, node, value)
    if node.name == "map" and not node.args and [keyword.key for keyword in node.kwargs] == ["attribute"]:
        return Value(f"map_attribute({value.code}, {keyword_values(unit, node)['attribute'].code})")
    if node.kwargs:
        return None
    if shortcut := shortcuts.FILTERS.get((node.name, len(node.args))):
        kind = str if node.name == "join" else None
        return Value(f"{unit.refer(shortcut)}({value.code}, {arguments(unit, node)})", kind)
    if node.name in ("default", "d") and len(node.args) <= 2:
        return _default(unit, value, [unit.value(argument) for argument in node.args])
    if node.args:
        return None
    if node.name in ("length", "count"):
        return Value(f"len({value.code})", int)
    first, name = unit.bind(value)
    if node.name == "string":
        return (
            value if value.kind is str else Value(f"({name} if isinstance({first}, str) else text({name}))")
        )
    if node.name == "list":
        test = f"type({first}) is list and {charge(f'len({name})', 'allocate')}"
        return Value(f"({name}.copy() if {test} else listed({name}))", list)
    if node.name == "safe":
        otherwise = f"apply_filter({unit.constant(node.name).code}, False, {name})"
        test = f"type({first}) is str and {charge(f'len({name})', 'allocate')}"
        unit.steps += 16
        return Value(f"(Markup({name}) if {test} else {otherwise})")
    if node.name in _TEXT_FILTERS:
        otherwise = f"apply_filter({unit.constant(node.name).code}, False, {name})"
        return _text_method(unit, first, name, f"{_TEXT_FILTERS[node.name]}()", otherwise, value)
    return None


def _text_method(unit: Unit, first: str, name: str, method: str, otherwise: str, value: Value) -> Value:
    """A method whose result is about as long as the text, at most."""
    if value.kind is str:
        paid = charge(f"len({name})", "allocate", f"len({first})")
        return Value(f"({paid} and {name}.{method})", str)
    test = f"type({first}) is str and {charge(f'len({name})', 'allocate')}"
    return Value(f"({name}.{method} if {test} else {otherwise})")


def _default(unit: Unit, value: Value, options: list[Value]) -> Value:
    fallback, if_false = options + [unit.constant(""), unit.constant(False)][len(options) :]
    if not (fallback.is_name and if_false.is_constant):
        return Value(f"default({value.code}, {fallback.code}, {if_false.code})")
    if if_false.constant:
        return Value(f"({value.code} or {fallback.code})")
    first, name = unit.bind(value)
    return Value(f"({fallback.code} if type({first}) is Undefined else {name})")


def _json(unit: Unit, node: nodes.Filter, value: Value) -> Value | None:
    if node.args:
        return None
    options = keyword_values(unit, node)
    if not (options.keys() <= JSON_OPTIONS and all(option.is_constant for option in options.values())):
        pairs = ", ".join(f"{unit.constant(key).code}: {option.code}" for key, option in options.items())
        return Value(f"to_json({value.code}, **{{{pairs}}})", str)
    writer = json_writer(**{key: option.constant for key, option in options.items()})
    unit.steps += 24
    name = unit.temporary()
    paid = f"(allowance := allowance - len({name} := {unit.refer(writer)}({value.code}))) > 0"
    return Value(f"(({paid} or allocate(len({name}))) and {name})", str)


def _test(unit: Unit, node: nodes.Test) -> Value:
    _check_known(unit, node, SANDBOX.tests)
    value = unit.value(node.node)
    unit.steps += 2
    if is_positional(node) and not node.args and node.name in _TESTS:
        form = _TESTS[node.name]
        return Value(form.format(*(unit.bind(value) if "{1}" in form else [value.code])), bool)
    if is_positional(node) and len(node.args) == 1 and node.name in _EQUALITIES:
        return Value(
            expressions.relation(unit, value, _EQUALITIES[node.name], unit.value(node.args[0])), bool
        )
    return Value(f"apply_test({unit.constant(node.name).code}, {value.code}, {arguments(unit, node)})", bool)


def call(unit: Unit, node: nodes.Call, extra: Mapping[str, str] | None = None) -> Value:
    unit.steps += 3
    target = node.node
    if isinstance(target, nodes.Name) and (macro := unit.survey.plain_macros.get(target.name)):
        given = joined([unit.value(argument) for argument in node.args])
        for key, value in keyword_values(unit, node).items():
            given += f"{unit.named((id(macro), key))}={value.code}, "
        return Value(f"{unit.value(target).code}({given})", str)
    variable = unit.variable(target.node) if isinstance(target, nodes.Getattr) else None
    is_usual = is_positional(node) and not (extra or unit.escaping or (variable and variable.counter))
    if isinstance(target, nodes.Getattr) and is_usual:
        return _method(unit, target, node.args)
    return Value(f"call({unit.escaping}, {unit.value(target).code}, {arguments(unit, node, extra)})")


def _method(unit: Unit, target: nodes.Getattr, given: list[nodes.Expr]) -> Value:
    method = unit.constant(target.attr).code
    owner = unit.value(target.node)
    is_get = target.attr == "get" and _is_plain_get(given)
    if is_get or (target.attr in _DICT_VIEWS and not given):
        is_dict, name = lookups.dict_test(unit, target.node, owner)
        known = _own_word(target.attr, (*_DICT_VIEWS, "get"))
        values = joined([unit.value(argument) for argument in given])
        return Value(f"({name}.{known}({values}) if {is_dict} else call_method({method}, {name}, {values}))")
    short = len(given) <= 1 and all(map(_is_short_text, given))
    values = joined([unit.value(argument) for argument in given])
    if short and target.attr in (_STRIPS if given else _BARE_METHODS):
        first, name = unit.bind(owner)
        known = _own_word(target.attr, _BARE_METHODS)
        return _text_method(
            unit, first, name, f"{known}({values})", f"call_method({method}, {name}, {values})", owner
        )
    if len(given) == 2 and target.attr == "replace" and _never_grows(*given):
        first, name = unit.bind(owner)
        otherwise = f"call_method({method}, {name}, {values})"
        return _text_method(unit, first, name, f"replace({values})", otherwise, owner)
    if len(given) == 1 and short and target.attr in _SEARCHES:
        return _search(unit, owner, target.attr, values)
    if shortcut := shortcuts.METHODS.get((target.attr, len(given))):
        return Value(f"{unit.refer(shortcut)}({owner.code}, {values})")
    return Value(f"call_method({method}, {owner.code}, {values})")


def _never_grows(old: nodes.Expr, new: nodes.Expr) -> bool:
    return _is_short_text(old) and _is_short_text(new) and len(new.as_const()) <= len(old.as_const())


def _search(unit: Unit, owner: Value, method: str, argument: str) -> Value:
    first, name = unit.bind(owner)
    unit.steps += 6
    # Splitting is inline only within the allowance, which must cover a piece for every character.
    cheap = f" and (allowance := allowance - 16 * len({name})) > 0" if method == "split" else ""
    otherwise = f"{unit.refer(shortcuts.METHODS[method, 1])}({name}, {argument})"
    inline = f"{name}.{_own_word(method, _SEARCHES)}({argument})"
    if owner.kind is str and owner.is_name and not cheap:
        return Value(inline, bool)
    return Value(f"({inline} if type({first}) is str{cheap} else {otherwise})")


def _own_word(word: str, words: tuple[str, ...]) -> str:
    """The compiler's copy of a word, since nothing of the template's goes into the code."""
    return words[words.index(word)]


def _is_short_text(node: nodes.Expr) -> bool:
    return isinstance(node, nodes.Const) and type(node.value) is str and len(node.value) <= _SHORT


def _is_plain_get(given: list[nodes.Expr]) -> bool:
    return 1 <= len(given) <= 2 and _is_short_text(given[0]) and isinstance(given[-1], nodes.Const)


WRITERS: dict[type, Callable[[Unit, Any], Value]] = {
    nodes.Call: call,
    nodes.Filter: filtered,
    nodes.Test: _test,
}
