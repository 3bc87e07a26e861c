"""A client's JSON Schema. The engines hold a model to only a part of one, so each result is validated."""

import json
import re
import sys
from typing import Any, NamedTuple, NoReturn
from urllib.parse import unquote

lazy import jsonschema_rs

from chatplate.backends.connection import BackendError

_NOTES = {"type", "title", "description", "default", "examples", "deprecated", "$comment"}
_SHARED = ("$defs", "definitions", "$schema")
_LITERALS: dict[str, list[Any]] = {"null": [None], "boolean": [True, False]}
_MAX_BRANCHES = 256
_MAX_OBJECTS = 10_000  # the validator holds up every thread, and a long chain of references crashes it
_OTHER_POINTER = re.compile(r"#(?!/(?:\$defs|definitions)/[^/]+\Z)(?:/|\Z)")
_CLASS_OR_ESCAPE = re.compile(r"(\[(?:\\.|[^\]\\])*\])|\\[^uxtrn]")
_CLASSES = {"d": "0-9", "w": "_0-9A-Za-z", "s": " "}


class Schema:
    def __init__(self, schema: dict[str, Any], field: str) -> None:
        self._field = field
        if (text := json.dumps(schema)).count("{") > _MAX_OBJECTS:
            raise BackendError(400, f"{field} has more than {_MAX_OBJECTS:,} objects", field)
        try:
            self._validator = jsonschema_rs.validator_for(schema, retriever=_no_fetching)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise BackendError(400, f"{field} is not a valid JSON Schema: {_line(error)}", field) from None
        self.json = _with_definitions(text) if '"$ref"' in text else schema

    def fits(self, value: Any) -> bool:
        return self._validator.is_valid(value)

    def check(self, text: str) -> Any:
        """The value that the model wrote."""
        try:
            self._validator.validate(value := json.loads(text, parse_float=_finite))
        except (ValueError, RecursionError) as error:
            message = (
                f"what the model wrote does not fit {self._field}, and the engine could not hold it to that"
            )
            raise BackendError(502, f"{message}: {_line(error)}", self._field, "schema_mismatch") from None
        return value

    def part(self, inner: Any) -> Schema:
        """The schema of one property, with the definitions that it may refer to."""
        shared = {key: self.json[key] for key in _SHARED if key in self.json}
        try:
            return Schema((inner if isinstance(inner, dict) else {}) | shared, self._field)
        except BackendError:  # it refers to an anchor elsewhere
            return Schema({}, self._field)

    def resolved(self) -> Schema:
        """The definition that it only refers to, as pydantic's schema of a recursive model does."""
        if self.json.keys() - _NOTES - set(_SHARED) != {"$ref"}:
            return self
        target = self._definition(self.json["$ref"])
        return self.part(target) if isinstance(target, dict) else self

    def _definition(self, reference: str) -> Any:
        group, _, name = reference.removeprefix("#/").partition("/")
        return self.json.get(group, {}).get(name) if group in _SHARED else None

    def kinds(self) -> Kinds:
        """What a value can be, through `anyOf`, lists of types, and references to definitions."""
        literals: list[Any] = []
        types: set[str] = set()
        branches: list[Any] = [{key: value for key, value in self.json.items() if key not in _SHARED}]
        for branch in branches:
            if not isinstance(branch, dict) or len(branches) > _MAX_BRANCHES:
                return Kinds([], {"other"})
            rules = branch.keys() - _NOTES
            if rules & {"enum", "const"}:
                literals += branch.get("enum") or [branch.get("const")]
            elif rules in ({"anyOf"}, {"oneOf"}):
                branches += branch[rules.pop()]
            elif rules == {"$ref"}:
                branches.append(self._definition(branch["$ref"]))
            else:
                named = branch.get("type", "other")
                for name in named if isinstance(named, list) else [named]:
                    literals += _LITERALS.get(name, [])
                    types.add("other" if name == "string" and rules else name)
        return Kinds(list(filter(self.fits, literals)), types - {"null", "boolean"})


class Kinds(NamedTuple):
    literals: list[Any]
    types: set[str]  # "string" only if any string will do


def _with_definitions(text: str) -> dict[str, Any]:
    """Engines and `part` follow references only to definitions. zod also writes `#` and `#/properties/a`."""
    names: dict[str, str] = {}

    def renamed(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(pointer := node.get("$ref"), str) and _OTHER_POINTER.match(pointer):
            node["$ref"] = "#/$defs/" + names.setdefault(pointer, f"pointer-{len(names)}")
        return node

    def target(pointer: str) -> Any:
        node: Any = schema
        for key in unquote(pointer).split("/")[1:]:
            node = {str(place): item for place, item in enumerate(node)} if isinstance(node, list) else node
            node = node.get(key.replace("~1", "/").replace("~0", "~"), {}) if isinstance(node, dict) else {}
        return {key: node[key] for key in node if key not in _SHARED} if node is schema else node

    schema: dict[str, Any] = json.loads(text, object_hook=renamed)
    if names and isinstance(known := schema.get("$defs", {}), dict):
        schema["$defs"] = known | {name: target(pointer) for pointer, name in names.items()}
    return schema


def for_llama_cpp(schema: dict[str, Any] | None) -> Any:
    """Its compiler, which is Ollama's too, holds nothing if one `pattern` has an escape such as \\d."""
    return json.loads(json.dumps(schema), object_hook=_with_plain_pattern) if schema else schema


def _with_plain_pattern(node: dict[str, Any]) -> dict[str, Any]:
    def escape(found: re.Match[str]) -> str:
        return _CLASSES.get(found[1], found[0]) if found[1].isalnum() else f"\\x{ord(found[1]):02x}"

    def as_class(found: re.Match[str]) -> str:
        return re.sub(r"\\(.)", escape, found[1] or f"[{found[0]}]")

    if isinstance(node.get("pattern"), str):
        node["pattern"] = pattern = _CLASS_OR_ESCAPE.sub(as_class, node["pattern"])
        if not re.fullmatch(r"\^(?:[^\\]|\\[uxtrn])*\$", pattern):
            del node["pattern"]  # it is still validated
    return node


def _finite(text: str) -> float:
    """JSON allows 1e999, and the validator would take infinity for null."""
    return max(-sys.float_info.max, min(float(text), sys.float_info.max))


def _no_fetching(uri: str) -> NoReturn:
    raise ValueError("only references within the schema are followed")


def _line(error: Exception) -> str:
    return f"{str(error).splitlines()[0]:.300}"
