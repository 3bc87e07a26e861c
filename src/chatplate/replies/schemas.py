"""What the offered tools say about a call: which names exist, and which types an argument can have."""

from functools import cached_property
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from chatplate.conversation.plain import plain
from chatplate.fitting.edits.calls import parsed_arguments
lazy from chatplate.conversation.functions import tool_of

_MAX_OPTIONS = 64  # references can form a cycle
_KINDS = {'"': "string", "{": "object", "[": "array", "t": "boolean", "f": "boolean", "n": "null"}


def kind_of(value: str) -> str:
    """The JSON Schema type of a JSON text."""
    return _KINDS.get(value[0], "number")


class Schema(NamedTuple):
    """A part of a tool's parameters. Whatever is missing or misshapen allows any value."""

    node: Any = None
    root: Any = None

    def kinds(self) -> set[str]:
        """The types that it allows. Empty if it does not say."""
        kinds: set[str] = set()
        for option in self._options():
            named = option.get("type")
            kinds.update(map(str, named if isinstance(named, list) else filter(None, [named])))
            values = option.get("enum", [option.get("const")])
            if isinstance(values, list) and values and all(isinstance(value, str) for value in values):
                kinds.add("string")
        return kinds | {"number"} if "integer" in kinds else kinds

    def names(self) -> set[str]:
        """The properties that it declares."""
        listed = (option.get("properties") for option in self._options())
        return {name for properties in listed if isinstance(properties, dict) for name in properties}

    def member(self, name: str) -> Schema:
        """The schema of a property or, in an array, of an item."""
        for option in self._options():
            if node := _lookup(option, "properties", name) or option.get("items"):
                return Schema(node, self.root)
        return Schema()

    def _options(self) -> list[dict[str, Any]]:
        nodes = [self.node]
        for node in nodes:  # grows as it is walked
            if isinstance(node, dict) and len(nodes) < _MAX_OPTIONS:
                if isinstance(reference := node.get("$ref"), str):
                    nodes.append(_lookup(self.root, *reference.split("/")[1:]))
                for key in ("anyOf", "oneOf", "allOf"):
                    nodes.extend(node[key] if isinstance(node.get(key), list) else ())
        return [node for node in nodes if isinstance(node, dict)]


def _lookup(node: Any, *path: str) -> Any:
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node


class Offer:
    """The tools of one request. None means that they are not known."""

    def __init__(self, tools: list[Any] | None) -> None:
        self._tools = tools

    @cached_property
    def _parameters(self) -> dict[str, Any]:
        functions = (_lookup(tool, "function") or tool for tool in map(_as_data, self._tools or ()))
        return {
            str(_lookup(one, "name")): _lookup(one, "parameters") or _lookup(one, "input_schema")
            for one in functions
        }

    def has(self, name: str) -> bool:
        return name in self._parameters

    def may_have(self, name: str) -> bool:
        return self._tools is None or self.has(name)

    def schema(self, name: str) -> Schema:
        schema = self._parameters.get(name)
        if type(schema) is str:
            schema = self._parameters[name] = parsed_arguments(schema)
        return Schema(schema, schema)


def _as_data(tool: Any) -> Any:
    if isinstance(tool, FunctionType | MethodType):
        return tool_of(tool)
    return tool if type(tool) is dict else plain(tool)
