"""A client's JSON Schema. The engines hold a model to only a part of one, so each result is validated."""

import json
import sys
from typing import Any, NamedTuple, NoReturn

lazy import jsonschema_rs

from chatplate.backends.connection import BackendError

_NOTES = {"type", "title", "description", "default", "examples", "deprecated", "$comment"}
_SHARED = ("$defs", "definitions")
_LITERALS: dict[str, list[Any]] = {"null": [None], "boolean": [True, False]}
_MAX_BRANCHES = 256


class Schema:
    def __init__(self, schema: dict[str, Any], field: str) -> None:
        self.json = schema
        self._field = field
        try:
            self._validator = jsonschema_rs.validator_for(schema, retriever=_no_fetching)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise BackendError(400, f"{field} is not a valid JSON Schema: {_line(error)}", field) from None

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
        except BackendError:  # it refers to another part of the whole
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


def _finite(text: str) -> float:
    """JSON allows 1e999, and the validator would take infinity for null."""
    return max(-sys.float_info.max, min(float(text), sys.float_info.max))


def _no_fetching(uri: str) -> NoReturn:
    raise ValueError("only references within the schema are followed")


def _line(error: Exception) -> str:
    return f"{str(error).splitlines()[0]:.300}"
