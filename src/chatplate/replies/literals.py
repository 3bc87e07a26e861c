"""Reads a value as JSON, Python or a template's own quoting spells it, and writes it on as JSON."""

import json
import re
import sys
from collections.abc import Callable
from json.encoder import encode_basestring

from chatplate.replies.phrases import Choice, Phrase, any_of
from chatplate.replies.scanner import Malformed, Reading, Scanner, Write, read_whole

MAX_DEPTH = 100
BRACKETS = {"{": "}", "[": "]", "(": ")"}
QUOTES = ('"', "'")

_DIGITS = r"[0-9](?:_?[0-9]){0,199}"
_NUMBER = rf"[+-]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][+-]?[0-9]{{1,9}})?"
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_WORDS = {"true": "true", "false": "false", "null": "null", "True": "true", "False": "false", "None": "null"}
_SCALAR = Choice([Phrase("", "|".join([_NUMBER, *_WORDS]), r"[\w.+-]{0,820}+\Z", "")])
_BARE_KEY = re.compile(r"""[^:=,{}()\[\]"'<\n]*""")

_SIMPLE_ESCAPES = dict(zip("\"'\\bfnrt", "\"'\\\b\f\n\r\t", strict=True))
_PLAIN_TEXT = {quote: re.compile(rf"""(?:[^{quote}\\]++|\\["'\\bfnrt])*+""") for quote in QUOTES}
_SIMPLE_ESCAPE = re.compile(r"\\(.)")
_JSON_ESCAPE = re.compile(r"\\ud[89ab]\w\w\\ud[c-f]\w\w|\\u\w{4}|\\.", re.IGNORECASE)
_PYTHON_ESCAPE = re.compile(r"\\(?:[av\n]|[0-3]?[0-7]{1,2}|x[0-9a-fA-F]{2}|U00[01][0-9a-fA-F]{5})")
_LONGEST_ESCAPE = len(r"\ud83c\udf0a")
_SURROGATE = re.compile("[\ud800-\udfff]")


def json_text(text: str) -> str:
    """The inside of a JSON string. Half of a surrogate pair stays escaped, as UTF-8 cannot hold it."""
    inside = encode_basestring(text)[1:-1]
    return inside if text.isascii() else _SURROGATE.sub(lambda half: json.dumps(half[0])[1:-1], inside)


class Literals:
    """Takes what has one reading: either kind of quote, bare keys, a comma too many, `True` and `None`.

    With `python`, escapes are read as Python reads them. Between two of `quote`, nothing is escaped.
    """

    def __init__(self, python: bool, quote: str = "") -> None:
        self._python = python
        self._quote = quote
        self._own_quote = any_of(quote)

    def whole(self, text: str) -> str | None:
        """The value that all of `text` spells, if it spells one."""
        scan, written = Scanner(text.rstrip(), ended=True), list[str]()
        try:
            read_whole(self.value(scan, written.append))
        except Malformed:
            return None
        return "".join(written) if scan.position == len(scan.text) else None

    def value(self, scan: Scanner, write: Write, depth: int = 0) -> Reading[None]:
        first = yield from scan.space()
        if first in BRACKETS:
            yield from self._container(scan, first, write, depth + 1)
        elif quote := (yield from self.open_string(scan)):
            write('"')
            yield from self.string(scan, quote, lambda text: write(json_text(text)))
            write('"')
        else:
            found = yield from scan.expect(_SCALAR)
            scalar = _as_json(found.match[0])
            scan.advance(found.match.end())
            write(scalar)

    def key(self, scan: Scanner, signs: str = ":") -> Reading[str]:
        """An object's key, and the sign after it."""
        yield from scan.space()
        pieces: list[str] = []
        if quote := (yield from self.open_string(scan)):
            yield from self.string(scan, quote, pieces.append)
        else:
            yield from scan.run(_BARE_KEY, pieces.append)
            if not pieces:
                raise Malformed
        yield from scan.punctuation(signs)
        return "".join(pieces) if quote else "".join(pieces).rstrip()

    def items(self, scan: Scanner, opener: str, write: Write, depth: int = 1) -> Reading[None]:
        """What follows an opening bracket. The closing one is read, but not written."""
        closer, count = BRACKETS[opener], 0
        while (yield from scan.space()) != closer:
            lead = f'"{json_text((yield from self.key(scan)))}": ' if opener == "{" else ""
            write(", " * bool(count) + lead)
            yield from self.value(scan, write, depth)
            count += 1
            if (yield from scan.punctuation("," + closer)) == closer:
                if opener == "(" and count == 1:
                    raise Malformed  # `(1)` is no tuple, and a bracket has been written
                return
        scan.step()

    def _container(self, scan: Scanner, opener: str, write: Write, depth: int) -> Reading[None]:
        if depth > MAX_DEPTH or (opener == "(" and not self._python):
            raise Malformed
        scan.step()
        write("{" if opener == "{" else "[")
        yield from self.items(scan, opener, write, depth)
        write("}" if opener == "{" else "]")

    def open_string(self, scan: Scanner) -> Reading[str]:
        """Reads the quote that comes next, with Python's `r` before it, or returns "" if there is none."""
        first = yield from scan.ahead(1)
        if first and first == self._quote[:1] and (yield from scan.literal(self._quote)):
            return self._quote
        is_raw = self._python and first == "r" and (yield from scan.ahead(2))[1:] in QUOTES
        if not (is_raw or first in QUOTES):
            return ""
        prefix, quote = scan.step(is_raw), scan.step()
        is_triple = (yield from scan.ahead(1)) == quote and (yield from scan.literal(quote * 2))
        return prefix + quote * (3 if is_triple else 1)

    def string(
        self, scan: Scanner, quote: str, write: Write, is_end: Callable[[], Reading[bool]] | None = None
    ) -> Reading[None]:
        """Passes on the text up to the closing quote. `is_end` may say that a quote just read is text."""
        if quote == self._quote:
            yield from scan.until(self._own_quote, write)
            yield from scan.match(self._own_quote)
            return
        is_raw, quote = quote[0] == "r", quote.removeprefix("r")

        def unescaped(text: str) -> None:
            write(_SIMPLE_ESCAPE.sub(_unescape, text) if "\\" in text and not is_raw else text)

        while character := (yield from scan.run(_PLAIN_TEXT[quote[0]], unescaped)):
            if character == "\\":
                ahead = yield from scan.ahead(_LONGEST_ESCAPE)
                size, text = (2, ahead[:2]) if is_raw else _escape(ahead, self._python or quote != '"')
                scan.step(size)
                write(text)
            elif not (yield from scan.literal(quote)):
                write(scan.step())
            elif is_end is None or (yield from is_end()):
                return
            else:
                write(quote)
        raise Malformed


def _unescape(escape: re.Match[str]) -> str:
    return _SIMPLE_ESCAPES[escape[1]]


def _escape(text: str, python: bool) -> tuple[int, str]:
    """The length of the escape that `text` starts with, and what it stands for."""
    if text[1:2] in _SIMPLE_ESCAPES:
        return 2, _SIMPLE_ESCAPES[text[1]]
    if python and text[1:2] != "u":
        found = _PYTHON_ESCAPE.match(text)
        if found and (text[1] != "U" or int(found[0][2:], 16) <= sys.maxunicode):
            return found.end(), found[0].encode().decode("unicode_escape")
        return 1, "\\"
    escape = found[0] if (found := _JSON_ESCAPE.match(text)) else "\\"
    try:
        return len(escape), json.loads(f'"{escape}"')
    except ValueError:
        # Not repaired: "C:\new\data" would become a line break, "ew" and "\data".
        raise Malformed from None


def _as_json(scalar: str) -> str:
    if scalar in _WORDS or _JSON_NUMBER.fullmatch(scalar):
        return _WORDS.get(scalar, scalar)
    # Python also has `+1`, `1_000`, `.5` and `1.`. Neither language has `007`.
    digits = re.sub(r"(?<![0-9])\.", "0.", re.sub(r"\.(?![0-9])", ".0", scalar.lstrip("+").replace("_", "")))
    if not _JSON_NUMBER.fullmatch(digits):
        raise Malformed
    return digits
