"""Compiles a Jinja tree to Python and runs it, sandboxed and bounded. Every dialect ends up here."""

from chatplate.engine.program import Program, compile_source, compile_tree
from chatplate.engine.runtime.functions import GENERATION_MARKS
from chatplate.engine.runtime.sandbox import ForbiddenCallError

__all__ = ["GENERATION_MARKS", "ForbiddenCallError", "Program", "compile_source", "compile_tree"]
