"""Go's text/template: lexed, parsed, and lowered to a Jinja tree for the engine."""

from chatplate.dialects.go.functions import BUILTINS, Function
from chatplate.dialects.go.lowering import Lowering
from chatplate.dialects.go.parser import parse

__all__ = ["BUILTINS", "Function", "Lowering", "parse"]
