"""Fast paths for common lookups, filters and methods on plain data. Other cases go to the sandbox."""

from collections.abc import Callable
from typing import Any

from jinja2 import Undefined
from jinja2.tests import TESTS

from chatplate.engine.limits import allocate, scan, search_factor, spend
from chatplate.engine.runtime.accounting import COUNTABLE, counted, text
from chatplate.engine.runtime.costs import replacement
from chatplate.engine.runtime.namespace import Namespace
from chatplate.engine.runtime.operators import contains
from chatplate.engine.runtime.sandbox import SANDBOX, apply_filter, call_method

_SHORT = 64
_PLAIN = frozenset({str, list, dict, type(None)})
_SCALARS = frozenset({str, int, float, bool, type(None)})
_ABSENT = Undefined()
_CONSTANT_TIME_TESTS = frozenset({"defined", "undefined", "none", "string", "true", "false", "boolean"})
_EQUALITY_TESTS = frozenset({"==", "eq", "equalto", "!=", "ne"})


def get_attribute(owner: Any, name: str) -> Any:
    """`owner.name`"""
    kind = type(owner)
    if kind in _PLAIN:
        if not hasattr(owner, name):
            return get_item(owner, name)
    elif kind is Namespace and name in owner.fields:
        return owner.fields[name]
    return SANDBOX.getattr(owner, name)


def get_item(owner: Any, key: Any) -> Any:
    """`owner[key]`"""
    kind = type(owner)
    if type(key) is int:
        if (kind is list or kind is str or kind is tuple) and -len(owner) <= key < len(owner):
            return owner[key]
    elif type(key) is str and len(key) <= _SHORT:
        if kind is dict and key in owner:
            return owner[key]
        if kind in _PLAIN and not hasattr(owner, key):
            spend(24)
            return Undefined(None, owner, key)
    return SANDBOX.getitem(owner, key)


def field_getter(key: str, otherwise: Callable[[Any, str], Any]) -> Callable[[Any], Any]:
    """`owner.key` where the owner is no dict, as `message.content.text` is when the content is a string."""
    empties: list[Any] = ["", [], None]
    absent = {type(empty): Undefined(obj=empty, name=key) for empty in empties if not hasattr(empty, key)}
    return lambda owner: absent[type(owner)] if type(owner) in absent else otherwise(owner, key)


def _is_field(name: Any) -> bool:
    """Whether a filter's `attribute` is one key, rather than a path or an index."""
    return type(name) is str and len(name) <= _SHORT and name.isidentifier()


def _is_short(value: Any) -> bool:
    return type(value) in _SCALARS and not (type(value) is str and len(value) > _SHORT)


def _is_constant_time(field: Any, test: Any = "", /, *args: Any) -> bool:
    """Whether a selection's test takes the same short time on any item."""
    if not (type(test) is str and _is_field(field)):
        return False
    return (
        test in _EQUALITY_TESTS and _is_short(args[0])
        if len(args) == 1
        else test in _CONSTANT_TIME_TESTS and not args
    )


def _filtering(name: str) -> Callable[..., Any]:
    wanted = name == "selectattr"

    def select(items: Any, field: Any, test: Any, /, *args: Any) -> Any:
        is_text = type(items) is str and _is_field(field) and not hasattr(items, field)
        if not ((is_text or type(items) is list) and _is_constant_time(field, test, *args)):
            return apply_filter(name, False, items, field, test, *args)
        spend(32 + 6 * len(items))
        passes: Any = TESTS[test]
        if is_text:  # no character has the field
            return (item for item in (items if passes(_ABSENT, *args) is wanted else ""))
        return (item for item in items if passes(get_item(item, field), *args) is wanted)

    return select


def eager_selection(name: str, field: Any, test: Any, /, *args: Any) -> Callable[[Any], Any] | None:
    """`selectattr` or `rejectattr` with constants, as a list where it can be. The caller charges a list."""
    if not _is_constant_time(field, test, *args) or hasattr({}, field):
        return None
    lazily, wanted = _filtering(name), name == "selectattr"
    passes: Any = TESTS[test]
    equal = wanted is (test not in ("!=", "ne"))

    def select(items: Any) -> Any:
        if type(items) is not list:
            return [] if items is None else lazily(items, field, test, *args)
        kept = []
        for item in items:
            if type(item) is not dict:
                return lazily(items, field, test, *args)
            value = item.get(field, _ABSENT)
            if (value == args[0]) is equal if args else passes(value) is wanted:
                kept.append(item)
        return kept

    return select


def _reject(items: Any, test: Any, argument: Any) -> Any:
    """Qwen3-Coder: `schema.keys() | reject("in", handled)`."""
    if not (type(items) in COUNTABLE and test == "in" and type(argument) is list):
        return apply_filter("reject", False, items, test, argument)
    return (item for item in counted(items, 8) if not contains(item, argument))


def map_attribute(items: Any, field: Any) -> Any:
    """`items|map(attribute=field)`"""
    if not (type(items) is list and _is_field(field)):
        return apply_filter("map", False, items, attribute=field)
    spend(32 + 6 * len(items))
    return (get_item(item, field) for item in items)


def _items(mapping: Any) -> Any:
    if type(mapping) is not dict:
        return apply_filter("items", False, mapping)
    spend(16 + 2 * len(mapping))
    return (pair for pair in mapping.items())


def _dictsort(mapping: Any) -> Any:
    if type(mapping) is not dict or not set(map(type, mapping)) <= {str}:
        return apply_filter("dictsort", False, mapping)
    spend(32 + 16 * len(mapping) + sum(map(len, mapping)))
    allocate(16 * len(mapping))
    return [(key, mapping[key]) for key in sorted(mapping, key=str.lower)]


def _join(items: Any, separator: Any = "") -> Any:
    pieces = [piece if type(piece) is str else text(piece) for piece in counted(items, 3)]
    separator = text(separator)
    allocate(sum(map(len, pieces)) + len(separator) * len(pieces))
    return separator.join(pieces)


def _first(items: Any) -> Any:
    return items[0] if type(items) is list and items else apply_filter("first", False, items)


def _last(items: Any) -> Any:
    return items[-1] if type(items) is list and items else apply_filter("last", False, items)


def _format(form: Any, value: Any) -> Any:
    return text(value) if type(form) is str and form == "%s" else apply_filter("format", False, form, value)


def _replace_filter(value: Any, old: Any, new: Any) -> Any:
    return _replace(text(value), text(old), text(new))


def _replace(value: Any, old: Any, new: Any) -> Any:
    if not (type(value) is type(old) is type(new) is str):
        return call_method("replace", value, old, new)
    if len(new) > len(old):
        replacement(value, old, new)
    spend(16 + len(value) * search_factor(len(old)) // 16)
    allocate(len(value))
    return value.replace(old, new)


def _split(value: Any, separator: Any, most: Any = -1) -> Any:
    if not (type(value) is type(separator) is str and type(most) is int):
        return call_method("split", value, separator, most)
    scan(512 + 2 * len(value) * search_factor(len(separator)))
    allocate(len(value) + 16 * (value.count(separator) if most < 0 else min(most, len(value))), len(value))
    return value.split(separator, most)


def _affix_test(name: str) -> Callable[[Any, Any], Any]:
    test = getattr(str, name)

    def has_affix(value: Any, affix: Any) -> Any:
        if type(value) is type(affix) is str and len(affix) <= _SHORT:
            return test(value, affix)
        return call_method(name, value, affix)

    return has_affix


def _get(mapping: Any, key: Any, default: Any = None) -> Any:
    if type(mapping) is dict and _is_short(key):
        return mapping.get(key, default)
    return call_method("get", mapping, key, default)


# By name and number of positional arguments.
FILTERS: dict[tuple[str, int], Callable[..., Any]] = {
    **{("selectattr", count): _filtering("selectattr") for count in (2, 3)},
    **{("rejectattr", count): _filtering("rejectattr") for count in (2, 3)},
    ("dictsort", 0): _dictsort,
    ("first", 0): _first,
    ("format", 1): _format,
    ("items", 0): _items,
    ("join", 0): _join,
    ("join", 1): _join,
    ("last", 0): _last,
    ("reject", 2): _reject,
    ("replace", 2): _replace_filter,
}
METHODS: dict[tuple[str, int], Callable[..., Any]] = {
    ("endswith", 1): _affix_test("endswith"),
    ("get", 1): _get,
    ("get", 2): _get,
    ("replace", 2): _replace,
    ("split", 1): _split,
    ("split", 2): _split,
    ("startswith", 1): _affix_test("startswith"),
}
