"""One chat template, the right prompt, on every engine."""

from chatplate.errors import (
    ConversionError,
    Error,
    LimitError,
    MessageError,
    RefusalError,
    SourceError,
    TemplateError,
)
lazy from chatplate.checks import check, diff
lazy from chatplate.conversion import convert
lazy from chatplate.conversion.fixed import fix
lazy from chatplate.loading import load
lazy from chatplate.prompt import Prompt
lazy from chatplate.template import Template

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
