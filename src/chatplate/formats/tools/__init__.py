"""Learns how a template writes tool definitions, calls and results."""

from chatplate.formats.tools.arguments import ArgumentFormat
from chatplate.formats.tools.calls import ToolFormat, probe_tools
from chatplate.formats.tools.definitions import DefinitionFormat, probe_definitions
from chatplate.formats.tools.results import ResultFormat

__all__ = [
    "ArgumentFormat",
    "DefinitionFormat",
    "ResultFormat",
    "ToolFormat",
    "probe_definitions",
    "probe_tools",
]
