"""Learns how a template writes tool definitions, calls and results."""

from chatplate.probing.calls.arguments import ArgumentFormat
from chatplate.probing.calls.calls import ToolFormat, probe_tools
from chatplate.probing.calls.definitions import DefinitionFormat, probe_definitions
from chatplate.probing.calls.results import ResultFormat

__all__ = [
    "ArgumentFormat",
    "DefinitionFormat",
    "ResultFormat",
    "ToolFormat",
    "probe_definitions",
    "probe_tools",
]
