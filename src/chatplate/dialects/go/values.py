"""Go's values in Python.

Strings, ints, floats (float64), bools, lists (slices), dicts (maps) and None (nil) stand for themselves.
A string's stray bytes are surrogate escapes. A struct is a plain dict, which the engine reads fastest, with
its `Struct` under the key KIND.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from chatplate.engine import limits
from chatplate.errors import TemplateError

KIND = 0  # no map has this key, since theirs are strings
SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class SliceOf:
    item: Shape


@dataclass(frozen=True, eq=False)
class Struct:
    name: str
    fields: Mapping[str, Shape]  # in Go's order
    tags: Mapping[str, str] = field(default_factory=dict)  # JSON names; a final "?" means omitempty
    methods: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    is_map: bool = False  # a map whose keys are known: any other key is nil

    def __call__(self, *values: Any) -> dict[Any, Any]:
        return {KIND: self, **dict(zip(self.fields, values, strict=True))}


# What is known of a value before the template runs: str, int, bool, a slice, a struct, or nothing.
type Shape = type | SliceOf | Struct | None


class Slice(list[Any]):
    """A slice of a named type. Subclasses say how it prints and what it is in JSON."""

    def string(self) -> str | None:
        """What its String method gives, if it has one."""
        return None

    def marshalled(self) -> Any:
        return list(self) or None


class Map(dict[str, Any]):
    """A map that prints as JSON."""

    nil = False
    ordered = False


NIL_SLICE = Slice()


def to_bytes(text: str) -> bytes:
    limits.spend(len(text) >> 5)
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # half a surrogate pair, which Go's JSON decoder would have replaced
        return SURROGATE.sub("\ufffd", text).encode()


def from_bytes(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def mended(text: str) -> str:
    """Output in which characters that were cut apart are whole again, and each stray byte is U+FFFD."""
    return text if text.isascii() else SURROGATE.sub("\ufffd", from_bytes(to_bytes(text)))


def decoded(data: Any) -> Any:
    """JSON data as Go decodes it, with every number a float."""
    kind = type(data)
    if kind is dict:
        return {str(key): item if type(item) is str else decoded(item) for key, item in data.items()}
    if kind is list or kind is tuple:
        return [item if type(item) is str else decoded(item) for item in data]
    if kind is int and data.bit_length() > 1023:
        raise TemplateError("a number is too large for Go")
    return float(data) if kind is int else data


def struct_of(value: Any) -> Struct | None:
    return value.get(KIND) if type(value) is dict else None


def entries(value: dict[Any, Any]) -> list[tuple[str, Any]]:
    """A map's entries, in the order of their keys."""
    limits.spend(8 * len(value))
    return [(key, value[key]) for key in sorted(key for key in value if key != KIND)]


def is_map(value: Any) -> bool:
    return isinstance(value, dict) and (KIND not in value or value[KIND].is_map)


def type_name(value: Any) -> str:
    if struct := struct_of(value):
        return struct.name
    if isinstance(value, list | dict):
        return "[]interface {}" if isinstance(value, list) else "map[string]interface {}"
    return {str: "string", int: "int", float: "float64", bool: "bool"}.get(type(value), "<nil>")
