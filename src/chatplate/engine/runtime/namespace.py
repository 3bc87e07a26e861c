"""The one value that a template can change."""

from typing import Any

from chatplate.errors import SandboxError, TemplateError


class Namespace:
    # No __init__ and no __getattr__: either would slow down the compiled code, which uses `fields` itself.
    __slots__ = ("fields",)
    fields: dict[Any, Any]

    def __repr__(self) -> str:
        return f"<Namespace {self.fields!r}>"


def is_field_name(name: object) -> bool:
    return not (isinstance(name, str) and name.startswith("_"))


def _check_name(name: object) -> None:
    if not is_field_name(name):
        raise SandboxError(f"a namespace's attribute cannot start with an underscore, as {name!r} does")


def make_namespace(*args: Any, **kwargs: Any) -> Namespace:
    namespace = Namespace()
    namespace.fields = dict(*args, **kwargs)
    for name in namespace.fields:
        _check_name(name)
    return namespace


def writable_fields(namespace: object, name: str) -> dict[Any, Any]:
    if type(namespace) is not Namespace:
        raise TemplateError("cannot assign attribute on non-namespace object")
    _check_name(name)
    return namespace.fields
