"""Describes a Python function as a tool, from its hints and Google-style docstring, like transformers."""

import inspect
import json
import re
from collections.abc import Callable, Iterable
from enum import Enum
from types import NoneType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

from chatplate.errors import MessageError

type Schema = dict[str, Any]

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_TYPES = {**_SCALARS, list: "array", tuple: "array", dict: "object"}
_MEDIA = {("PIL.Image", "Image"): "image", ("torch", "Tensor"): "audio"}
_ENTRY = re.compile(r"([ \t]*)(\w+)[ \t]*(?:\([^()]*\))?:(.*)")


def tool_of(function: Callable[..., Any]) -> Schema:
    try:
        return {"type": "function", "function": _describe(function)}
    except (ValueError, TypeError, NameError) as error:
        raise MessageError(f"the function {function.__name__} cannot be a tool: {error}") from None
    except RecursionError:
        raise MessageError(f"the function {function.__name__} has a type hint that holds itself") from None


def _describe(function: Callable[..., Any]) -> Schema:
    if not (doc := inspect.getdoc(function)):
        raise ValueError("it has no docstring")
    hints = get_type_hints(function)
    summary = re.split("Args:|Returns:|Raises:", doc)[0].strip()
    notes = _argument_notes(_section(doc, "Args", "Returns:|Raises:") or "")
    properties, required = {}, []
    for place, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if name not in hints:
            if place == 0 and name in ("self", "cls"):
                continue
            raise ValueError(f"{name} has no type hint")
        if name not in notes:
            raise ValueError(f"its docstring does not describe {name} under Args:")
        properties[name] = _schema(hints[name]) | _note(notes[name])
        if parameter.default is parameter.empty:
            required.append(name)
    parameters = {"type": "object", "properties": properties, **({"required": required} if required else {})}
    described = {"name": function.__name__, "description": summary, "parameters": parameters}
    return described | _returned(hints, _section(doc, "Returns", "Raises:"))


def _returned(hints: dict[str, Any], note: str | None) -> Schema:
    """The model never writes this value, so a hint that JSON cannot express is left out."""
    try:
        schema = _schema(hints["return"])
    except KeyError, ValueError:
        return {}
    return {"return": schema if note is None else {**schema, "description": note.strip()}}


def _section(doc: str, title: str, ends: str) -> str | None:
    heading = re.search(rf"\n[ \t]*{title}:\n", doc)
    return heading and re.split(ends, doc[heading.end() :])[0]


def _argument_notes(section: str) -> dict[str, str]:
    notes: dict[str, list[str]] = {}
    lines: list[str] = []
    indent = len(section)
    for line in section.split("\n"):
        if (entry := _ENTRY.match(line)) and len(entry[1]) <= indent:
            indent = len(entry[1])
            lines = notes[entry[2]] = [entry[3]]
        else:
            lines.append(line)
    return {name: " ".join(filter(None, map(str.strip, lines))) for name, lines in notes.items()}


def _note(text: str) -> Schema:
    """A note may end with `(choices: ["a", "b"])`."""
    start = re.search(r"\(choices:", text, re.IGNORECASE)
    if not start or not text.endswith(")"):
        return {"description": text}
    choices = [c.strip() if isinstance(c, str) else c for c in json.loads(text[start.end() : -1])]
    return {"enum": choices, "description": text[: start.start()].strip()}


def _schema(hint: Any) -> Schema:
    if isinstance(hint, TypeAliasType):
        return _schema(hint.__value__)
    origin, members = get_origin(hint) or hint, get_args(hint)
    if origin is Literal:
        return _choice(members)
    if origin is Union:
        either = _either([_schema(member) for member in members if member is not NoneType])
        return {**either, "nullable": True} if NoneType in members else either
    if isinstance(origin, type) and issubclass(origin, Enum):
        return _choice(member.value for member in origin)
    if origin is Any:
        return {}
    kind = _TYPES.get(origin) or _MEDIA.get(
        (getattr(origin, "__module__", ""), getattr(origin, "__name__", ""))
    )
    if kind is None:
        raise ValueError(f"JSON Schema has no type for {hint!r}")
    inner = [_schema(member) for member in (members[1:] if origin is dict else members)]
    if not inner:
        return {"type": kind}
    if origin is tuple:
        return {"type": kind, "prefixItems": inner}
    return {"type": kind, "items" if origin is list else "additionalProperties": inner[0]}


def _either(schemas: list[Schema]) -> Schema:
    if len(schemas) == 1:
        return schemas[0]
    if any(list(schema) != ["type"] or isinstance(schema["type"], list) for schema in schemas):
        return {"anyOf": schemas}
    return _typed(sorted(schema["type"] for schema in schemas))


def _choice(options: Iterable[Any]) -> Schema:
    values = list(options)
    if not values or any(type(value) not in _SCALARS for value in values):
        raise ValueError(f"the choices {values!r} are not JSON scalars")
    return {**_typed(_SCALARS[type(value)] for value in values), "enum": values}


def _typed(names: Iterable[str]) -> Schema:
    first, *rest = dict.fromkeys(names)
    return {"type": [first, *rest] if rest else first}
