"""Jinja2's sandbox, with a meter on every lookup, call, filter and test. What has no fast path runs here."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

from jinja2 import Undefined
from jinja2.filters import do_attr
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import (
    ImmutableSandboxedEnvironment,
    SandboxedEscapeFormatter,
    SandboxedFormatter,
    modifies_known_mutable,
)
from markupsafe import Markup

from chatplate.engine.limits import allocate, meter, scan, spend
from chatplate.engine.runtime.accounting import CONTAINERS, charge_result, counted, listed, measure
from chatplate.engine.runtime.costs import FILTER_COSTS, METHOD_COSTS, TEST_COSTS, Cost, width_in
from chatplate.engine.runtime.functions import GLOBALS, SELF_ACCOUNTING
from chatplate.engine.runtime.json_text import to_json
from chatplate.engine.runtime.namespace import Namespace, is_field_name
from chatplate.engine.runtime.operators import contains
from chatplate.errors import SandboxError

_LOOKUP_STEPS = 96
_CALL_STEPS = 160
_ITEM_STEPS = 32

# These never look inside their operand's items, except by way of other filters, tests and lookups.
_SHALLOW = frozenset(
    "attr count d default first items last length map random reject rejectattr reverse select selectattr "
    "boolean callable defined escaped false integer iterable mapping none number sameas sequence "
    "true undefined".split()
)
_EACH_ITEM = frozenset(
    "batch dictsort groupby join list map max min reject rejectattr select selectattr slice sort sum unique "
    "urlencode".split()
)
_LAZY = frozenset({"batch", "slice", "unique"})


class ForbiddenCallError(SandboxError):
    """The template called a method that changes a list or a dict, as llama.cpp's Jinja would let it."""


class _Formatter(SandboxedFormatter):
    def convert_field(self, value: Any, conversion: str | None) -> Any:
        spend(_CALL_STEPS)
        allocate(measure(value))
        return super().convert_field(value, conversion)

    def format_field(self, value: Any, format_spec: str) -> Any:
        spend(8 * len(format_spec))
        allocate(width_in(format_spec))
        return super().format_field(value, format_spec)


class _MarkupFormatter(_Formatter, SandboxedEscapeFormatter):
    pass


class _Format:
    """A text's `format` or `format_map` method."""

    def __init__(self, method: Any) -> None:
        self._form: str = method.__self__
        self._takes_mapping = method.__name__ == "format_map"

    def __call__(self, /, *args: Any, **kwargs: Any) -> str:
        form = self._form
        if self._takes_mapping:
            if kwargs or len(args) != 1:
                raise TypeError("format_map() takes exactly one argument")
            kwargs = args[0]
            args = ()
        spend(len(form) // 4 + 16 * (form.count("{") + form.count("}")))
        if isinstance(form, Markup):
            return Markup(_MarkupFormatter(SANDBOX, escape=form.escape).vformat(form, args, kwargs))
        return _Formatter(SANDBOX).vformat(form, args, kwargs)


class Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self) -> None:
        super().__init__()
        self.filters.update(tojson=to_json, attr=self._attribute_filter)
        self.tests["in"] = lambda value, seq: contains(value, seq)

    def getattr(self, obj: Any, attribute: str) -> Any:
        spend(_LOOKUP_STEPS)
        if type(obj) is not Namespace:
            return super().getattr(obj, attribute)
        if not is_field_name(attribute) and hasattr(obj, attribute):
            return self.unsafe_undefined(obj, attribute)
        return obj.fields.get(attribute, Undefined(obj=obj, name=attribute))

    def getitem(self, obj: Any, argument: Any) -> Any:
        spend(_LOOKUP_STEPS + measure(argument) // 8)
        if type(obj) is Namespace and isinstance(argument, str):
            return self.getattr(obj, argument)
        return super().getitem(obj, argument)

    def unsafe_undefined(self, obj: Any, attribute: str) -> Undefined:
        if not modifies_known_mutable(obj, attribute):
            return super().unsafe_undefined(obj, attribute)
        cause = f"{attribute}() would change a {type(obj).__name__}, which transformers' sandbox forbids"
        return Undefined(cause, obj, attribute, ForbiddenCallError)  # type: ignore[arg-type]

    def _attribute_filter(self, obj: Any, name: str) -> Any:
        return self.getattr(obj, name) if type(obj) is Namespace else do_attr(self, obj, name)

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        return super().wrap_str_format(value) and _Format(value)

    def call_filter(
        self,
        name: str,
        value: Any,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        context: Context | None = None,
        eval_ctx: Any = None,
    ) -> Any:
        scan(measure(name))
        if name in _EACH_ITEM:
            value = value if name in _SHALLOW else _metered(value, eager=name not in _LAZY)
            if isinstance(value, Sized):
                spend(_ITEM_STEPS * len(value))
                allocate(16 * len(value) * isinstance(value, str))  # each character becomes an object
        size = _prepare(FILTER_COSTS.get(name), value, args or (), kwargs or {}, name not in _SHALLOW)
        return _result(super().call_filter(name, value, args, kwargs, context, eval_ctx), size)

    def call_test(
        self,
        name: str,
        value: Any,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        context: Context | None = None,
        eval_ctx: Any = None,
    ) -> Any:
        scan(measure(name))
        _prepare(TEST_COSTS.get(name), value, args or (), kwargs or {}, name not in _SHALLOW)
        return super().call_test(name, value, args, kwargs, context, eval_ctx)


def _metered(value: Any, eager: bool) -> Any:
    """`value`, or for one whose items cannot be measured beforehand, a stand-in."""
    if not isinstance(value, Iterator):
        return value
    return listed(value) if eager else _each_measured(value)


def _each_measured(items: Iterator[Any]) -> Iterator[Any]:
    for item in counted(items, _ITEM_STEPS):
        spend(measure(item) // 8)
        yield item


def _prepare(
    cost: Cost | None, value: Any, args: Sequence[Any], kwargs: Mapping[str, Any], deep: bool
) -> int:
    """Accounts for an operation before it runs. Returns the size of what it reads."""
    size = (measure(value) if deep else 0) + (measure((*args, *kwargs.values())) if args or kwargs else 0)
    spend(_CALL_STEPS + size // 8)
    if cost is not None:
        cost(value, *args, **kwargs)
    return size


def _result(value: Any, size_read: int) -> Any:
    if isinstance(value, Iterator) and not isinstance(value, LoopContext):
        allocate(256 + size_read)
        meter().has_aliases = True
        return counted(iter(value), _ITEM_STEPS)
    if isinstance(value, (*CONTAINERS, Namespace)):
        allocate(size_read)  # its items may be copies
    return charge_result(value)


SANDBOX = Sandbox()


def _context(escaping: bool) -> Context:
    context = Context(SANDBOX, {}, None, {})
    context.eval_ctx.autoescape = escaping
    return context


# Filters and macros read only `autoescape` from their context, so two serve every render.
CONTEXTS = {escaping: _context(escaping) for escaping in (False, True)}


def apply_filter(name: str, escaping: bool, value: Any, /, *args: Any, **kwargs: Any) -> Any:
    return SANDBOX.call_filter(name, value, args, kwargs, CONTEXTS[escaping])


def apply_test(name: str, value: Any, /, *args: Any, **kwargs: Any) -> Any:
    return SANDBOX.call_test(name, value, args, kwargs, CONTEXTS[False])


def call(escaping: bool, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if type(function) is FunctionType and function in SELF_ACCOUNTING:
        return function(*args, **kwargs)
    if function is GLOBALS["dict"] and not args:
        spend(_CALL_STEPS + len(kwargs))
        return charge_result(kwargs)
    if isinstance(function, Macro | LoopContext | Undefined | _Format):
        spend(_CALL_STEPS)
        charge_result((*args, *kwargs))  # a macro can keep them, as `varargs` and `kwargs`
        return charge_result(SANDBOX.call(CONTEXTS[escaping], function, *args, **kwargs))
    owner = function.__self__ if isinstance(function, BuiltinMethodType | MethodType) else None
    cost = METHOD_COSTS.get(function.__name__) if isinstance(owner, str | bytes | int) else None
    args = tuple(_metered(item, eager=cost is not None) for item in args)
    size = _prepare(cost, owner, args, kwargs, deep=True)
    return _result(SANDBOX.call(CONTEXTS[escaping], function, *args, **kwargs), size)


def call_method(name: str, owner: Any, /, *args: Any) -> Any:
    return call(False, SANDBOX.getattr(owner, name), *args)
