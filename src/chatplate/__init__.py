"""One chat template, the right prompt, on every engine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from chatplate.errors import (
    ConversionError,
    Error,
    LimitError,
    MessageError,
    RefusalError,
    SourceError,
    TemplateError,
)

if TYPE_CHECKING:
    from chatplate.checks import check, diff
    from chatplate.conversion import convert
    from chatplate.conversion.fixed import fix
    from chatplate.loading import load
    from chatplate.prompt import Prompt
    from chatplate.template import Template

__all__ = [
    "ConversionError",
    "Error",
    "LimitError",
    "MessageError",
    "Prompt",
    "RefusalError",
    "SourceError",
    "Template",
    "TemplateError",
    "check",
    "convert",
    "diff",
    "fix",
    "load",
]

# Imported on first use, so that a command pays only for what it needs.
_HOMES = {
    "Prompt": "prompt",
    "Template": "template",
    "check": "checks",
    "convert": "conversion",
    "diff": "checks",
    "fix": "conversion.fixed",
    "load": "loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'chatplate' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"chatplate.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
