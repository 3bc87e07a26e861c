"""Learns how a template writes tool definitions, calls and results."""

from chatplate.probing.calls.calls import ToolFormat, ToolUse, probe_calls, probe_tools
from chatplate.probing.calls.definitions import DefinitionFormat
from chatplate.probing.calls.results import ResultFormat
from chatplate.probing.calls.syntax import ArgumentFormat, CallSyntax

__all__ = [
    "ArgumentFormat",
    "CallSyntax",
    "DefinitionFormat",
    "ResultFormat",
    "ToolFormat",
    "ToolUse",
    "probe_calls",
    "probe_tools",
]
