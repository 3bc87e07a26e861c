"""Values as text: Go's fmt and encoding/json. Each piece is charged as it is made."""

import re
from collections.abc import Iterable
from decimal import Decimal
from json.encoder import encode_basestring
from math import isfinite
from typing import Any

from chatplate.dialects.go.values import (
    KIND,
    SURROGATE,
    Map,
    Slice,
    entries,
    from_bytes,
    is_map,
    to_bytes,
    type_name,
)
from chatplate.engine import limits
from chatplate.errors import TemplateError

_VERB = re.compile(r"%([-+# 0]*+)(\*|[0-9]{1,7})?(?:\.(\*|[0-9]{0,7}))?(.?)", re.S)
MAX_WIDTH = 1_000_000  # Go's own
_UNSAFE_IN_JSON = re.compile("[<>&\u2028\u2029\ud800-\udfff]")
_QUOTED = dict(zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True))
_VERBS = {str: "sqxXv", int: "dboxXcqUv", float: "eEfFgGv", bool: "tv"}


def joined(pieces: Iterable[str], separator: str = "") -> str:
    pieces = list(pieces)
    limits.spend(12 * len(pieces))
    limits.allocate(sum(map(len, pieces)) + len(separator) * len(pieces))
    return separator.join(pieces)


def output(value: Any) -> str:
    """What an action writes."""
    if type(value) is str:
        return value
    return "<no value>" if value is None else show(value)


def show(value: Any) -> str:
    """The verb %v."""
    kind = type(value)
    if kind is str or kind is int:
        return str(value)
    if kind is float:
        return _shortest(value)
    if isinstance(value, Map):
        return to_json(value) if value else "{}"
    if isinstance(value, Slice) and (text := value.string()) is not None:
        return text
    if isinstance(value, list):
        return f"[{joined(map(show, value), ' ')}]"
    if is_map(value):
        return f"map[{joined((f'{key}:{show(item)}' for key, item in entries(value)), ' ')}]"
    if kind is dict:
        return "{" + joined((show(value[name]) for name in value[KIND].fields), " ") + "}"
    return "<nil>" if value is None else str(value).lower()


def _shortest(number: float) -> str:
    if not isfinite(number):
        return {"inf": "+Inf", "-inf": "-Inf"}.get(repr(number), "NaN")
    limits.spend(50)
    exact = Decimal(repr(number)).normalize()
    return f"{exact:f}" if -4 <= exact.adjusted() < 6 else f"{number:.{len(exact.as_tuple().digits) - 1}e}"


def sprint(*values: Any) -> str:
    """Spaces go between neighbours of which neither is a string."""
    return joined(
        f" {show(value)}" if index and str not in (type(value), type(values[index - 1])) else show(value)
        for index, value in enumerate(values)
    )


def sprintln(*values: Any) -> str:
    return joined(map(show, values), " ") + "\n"


def quote(text: str) -> str:
    limits.spend(4 * len(text))
    return '"' + joined(map(_quoted_character, text)) + '"'


def _quoted_character(character: str) -> str:
    if character in _QUOTED:
        return "\\" + _QUOTED[character]
    if character.isprintable():
        return character
    code = ord(character)
    if code < 0x80 or 0xDC80 <= code <= 0xDCFF:
        return f"\\x{code & 0xFF:02x}"
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"


def sprintf(layout: str, *values: Any) -> str:
    left = list(reversed(values))
    pieces, position = [], 0
    for match in _VERB.finditer(layout):
        limits.spend(60)
        pieces += [layout[position : match.start()], _directive(match, left)]
        position = match.end()
    pieces.append(layout[position:])
    if left:
        pieces.append(f"%!(EXTRA {joined(map(_described, reversed(left)), ', ')})")
    return joined(pieces)


def _described(value: Any) -> str:
    return "<nil>" if value is None else f"{type_name(value)}={show(value)}"


def _directive(match: re.Match[str], left: list[Any]) -> str:
    flags, verb = match[1], match[4]
    if verb == "[" or "#" in flags:
        raise TemplateError(f"printf: {match[0]} is not supported")
    width, precision = _size(match[2], left) or 0, _size(match[3], left)
    if verb in ("", "%"):
        return verb or "%!(NOVERB)"
    if not left:
        return f"%!{verb}(MISSING)"
    precision = None if precision is None or precision < 0 else precision
    return _formatted(left.pop(), verb, flags + "-" * (width < 0), abs(width), precision)


def _size(written: str | None, left: list[Any]) -> int | None:
    if written is None:
        return None
    size = (left.pop() if left else None) if written == "*" else int(written or 0)
    if type(size) is not int or abs(size) > MAX_WIDTH:
        raise TemplateError(f"printf: a width or precision must be an integer up to {MAX_WIDTH:,}")
    return size


def _formatted(value: Any, verb: str, flags: str, width: int, precision: int | None) -> str:
    if verb == "T":
        value, verb = type_name(value), "s"
    elif isinstance(value, Map) or (isinstance(value, Slice) and value.string() is not None):
        value = show(value)
    elif isinstance(value, list):
        return f"[{joined((_formatted(item, verb, flags, width, precision) for item in value), ' ')}]"
    elif value is None or isinstance(value, dict):
        if value is None and verb != "v":
            return f"%!{verb}(<nil>)"
        value, precision = show(value), None
    if verb not in _VERBS[type(value)]:
        return f"%!{verb}({type_name(value)}={_formatted(value, 'v', flags, width, precision)})"
    limits.allocate(width + (precision or 0))
    if type(value) is str:
        text = _string(value, verb, precision)
    elif type(value) is bool:
        text = show(value)
    else:
        text = _number(value, verb, precision)
        if text[:1].isdigit() and verb != "c":
            text = ("+" if "+" in flags and verb != "v" else " " * (" " in flags)) + text
        if "0" in flags and "-" not in flags:
            return text.zfill(width) if precision is None or type(value) is float else text.rjust(width)
    return text.ljust(width) if "-" in flags else text.rjust(width, "0" if "0" in flags else " ")


def _string(text: str, verb: str, precision: int | None) -> str:
    if verb in "xX":
        limits.allocate(8 * len(text))
        digits = to_bytes(text)[:precision].hex()
        return digits.upper() if verb == "X" else digits
    return quote(text[:precision]) if verb == "q" else text[:precision]


def _number(number: Any, verb: str, precision: int | None) -> str:
    if type(number) is float:
        if precision is None and verb in "vgG":
            return _shortest(number).upper() if verb == "G" else _shortest(number)
        return f"{number:.{6 if precision is None else precision}{verb.replace('v', 'g')}}"
    if verb in "cq":
        character = chr(number) if 0 <= number < 0xD800 or 0xE000 <= number < 0x110000 else "\ufffd"
        quoted = {"'": "\\'", '"': '"'}.get(character) or _quoted_character(character)
        return character if verb == "c" else f"'{quoted}'"
    if verb == "U":
        return f"U+{number:04X}"
    return ("-" if number < 0 else "") + f"{abs(number):{verb.replace('v', 'd')}}".zfill(precision or 0)


def to_json(value: Any, escape_html: bool = True) -> str:
    """As json.Marshal writes it: compact, with a map's keys sorted."""
    text = _json(value)
    if text.isascii() and not (escape_html and ("<" in text or ">" in text or "&" in text)):
        return text
    text = from_bytes(to_bytes(text)) if SURROGATE.search(text) else text
    return _UNSAFE_IN_JSON.sub(lambda match: _json_escape(match[0], escape_html), text)


def _json_escape(character: str, escape_html: bool) -> str:
    limits.spend(20)
    if character.isascii() and not escape_html:
        return character
    return "\\ufffd" if character >= "\ud800" else f"\\u{ord(character):04x}"


def _json(value: Any) -> str:
    kind = type(value)
    if kind is str:
        if len(value) > 256:  # short ones are charged with their container
            limits.allocate(len(value))
        return encode_basestring(value)
    if kind is list:
        return f"[{joined(map(_json, value), ',')}]"
    if isinstance(value, Slice):
        return _json(value.marshalled())
    if isinstance(value, Map) and value.nil:
        return "null"
    if isinstance(value, dict):
        return _json_object(value)
    if kind is float:
        return _json_float(value)
    return "null" if value is None else show(value)


def _json_object(value: dict[Any, Any]) -> str:
    return "{" + joined([f"{encode_basestring(k)}:{_json(v)}" for k, v in _members(value)], ",") + "}"


def _members(value: dict[Any, Any]) -> Iterable[tuple[str, Any]]:
    if is_map(value):
        return value.items() if isinstance(value, Map) and value.ordered else entries(value)
    struct, members = value[KIND], []
    for name, shape in struct.fields.items():
        tag, item = struct.tags.get(name, name), value[name]
        if tag[-1] != "?":
            members.append((tag, item))
        elif item or (shape is None and item is not None):  # an interface is only empty when it is nil
            members.append((tag[:-1], item))
    return members


def _json_float(number: float) -> str:
    if not isfinite(number):
        raise TemplateError(f"{_shortest(number)} cannot be written as JSON")
    if number == 0 or 1e-6 <= abs(number) < 1e21:
        return f"{Decimal(repr(number)).normalize():f}"
    return repr(number).replace("e-0", "e-")
