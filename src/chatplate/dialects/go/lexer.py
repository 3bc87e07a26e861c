"""Cuts a Go template into tokens, and reads its literals."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from chatplate.dialects.go.values import from_bytes, to_bytes
from chatplate.errors import TemplateSyntaxError

_SPACE = " \t\r\n"
_OPEN = re.compile(r"\{\{(-[ \t\r\n])?")
_CLOSE = re.compile(r"([ \t\r\n]-)?\}\}")
_TOKEN = re.compile(
    r"""(?P<space>[ \t\r\n]*+)(?:
      (?P<close>(?:(?<=[ \t\r\n])-)?\}\})
    | (?P<string>"(?:[^"\\\n]|\\.)*+"|`[^`]*+`)
    | (?P<character>'(?:[^'\\\n]|\\.)*+')
    | (?P<number>[-+]?\.?[0-9](?:[eEpP][-+]|[\w.])*+)
    | (?P<field>\.\w++) | (?P<variable>\$\w*+) | (?P<word>\w++)
    | (?P<mark>:=|[=|(),.]) | (?P<stray>.|\Z))""",
    re.X,
)
_ESCAPE = re.compile(rb"\\(?:x([0-9a-fA-F]{2})|([0-3][0-7]{2})|(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})|(.))")
_SIMPLE_ESCAPES = dict(zip(b"abfnrtv\\", b"\a\b\f\n\r\t\v\\", strict=True))


class Token(NamedTuple):
    kind: str  # text, open, close, end of file, literal, field, variable, word, or the mark itself
    text: str
    line: int
    spaced: bool = False  # whether space comes before it
    value: str | int | float | None = None


def tokens(source: str, line: int = 1) -> Iterator[Token]:
    position, trim = 0, False
    while True:
        opening = _OPEN.search(source, position)
        text = source[position : opening.start() if opening else None]
        kept = text.lstrip(_SPACE) if trim else text
        if kept := kept.rstrip(_SPACE) if opening and opening[1] else kept:
            yield Token("text", kept, line)
        line += text.count("\n")
        if opening is None:
            yield Token("end of file", "", line)
            return
        if source.startswith("/*", opening.end()):
            end = source.find("*/", opening.end() + 2)
            closing = _CLOSE.match(source, end + 2) if end >= 0 else None
            if closing is None:
                raise TemplateSyntaxError("a comment must end with */}} or */ -}}", line=line)
            position, trim = closing.end(), bool(closing[1])
        else:
            yield Token("open", "{{", line)
            position = opening.end()
            for token, position in _action(source, position, line + opening[0].count("\n")):  # noqa: B007, B020
                yield token
            trim = token.text.startswith("-")
        line += source.count("\n", opening.start(), position)


def _action(source: str, position: int, line: int) -> Iterator[tuple[Token, int]]:
    """Each token up to the closing braces, and where it ends."""
    for match in _TOKEN.finditer(source, position):
        kind = match.lastgroup or ""
        text, spaced = match[kind], bool(match["space"])
        line += match["space"].count("\n")
        if kind == "stray":
            cause = "unclosed string" if text in "\"'`" else f"unexpected {text!r} in an action"
            raise TemplateSyntaxError(cause if text else "unclosed action: }} is missing", line=line)
        if kind in ("string", "character", "number"):
            try:
                token = Token("literal", text, line, spaced, _literal(kind, text))
            except ValueError, OverflowError, LookupError, TypeError:
                raise TemplateSyntaxError(f"{text:.40} is not a valid {kind}", line=line) from None
        else:
            token = Token(text if kind == "mark" else kind, text, line, spaced)
        yield token, match.end()
        if kind == "close":
            return
        line += text.count("\n")


def _literal(kind: str, text: str) -> str | int | float:
    if kind == "number":
        return _number(text)
    if text[0] == "`":
        return text[1:-1].replace("\r", "")
    data = _ESCAPE.sub(lambda escape: _unescape(escape, text[0]), to_bytes(text[1:-1]))
    return from_bytes(data) if kind == "string" else ord(data if len(data) == 1 else data.decode())


def _unescape(escape: re.Match[bytes], quote: str) -> bytes:
    hexadecimal, octal, code_point, simple = escape.groups()
    if code_point:
        return chr(int(code_point[1:], 16)).encode()
    if simple:
        return simple if simple == quote.encode() else bytes([_SIMPLE_ESCAPES[simple[0]]])
    return bytes([int(hexadecimal, 16) if hexadecimal else int(octal, 8)])


def _number(text: str) -> int | float:
    digits = text.lower().lstrip("+-")
    number: int | float
    if digits.startswith("0x"):
        number = float.fromhex(text) if "p" in digits else int(text, 16)
    elif "." in digits or "e" in digits:
        number = float(text)
    else:
        number = int(text, 8 if digits[0] == "0" and digits[1:2] not in "bo" else 0)
    if abs(number) == float("inf") or (isinstance(number, int) and not -(2**63) <= number < 2**63):
        raise OverflowError
    return number
