"""Reads a value as JSON, Python or a template's own quoting spells it, and gives it as JSON text."""

import json
import re
import sys
from collections.abc import Iterable

from chatplate.replies.phrases import Choice, Phrase, any_of
from chatplate.replies.scanner import Malformed, Reading, Scanner, read_whole

MAX_DEPTH = 100

_NUMBER = r"-?(?:0|[1-9][0-9]{0,199})(?:\.[0-9]{1,200})?(?:[eE][+-]?[0-9]{1,9})?"
_SCALAR = Choice(
    [Phrase("", re.compile(f"{_NUMBER}|true|false|null|True|False|None"), r"[\w.+-]{0,420}+\Z", "")]
)
_FROM_PYTHON = {"True": "true", "False": "false", "None": "null"}
_STRING_BODY = {quote: re.compile(rf"(?:[^{quote}\\]++|\\.)*+", re.DOTALL) for quote in "\"'"}
_BARE_KEY = re.compile(r"""[^:,{}\[\]"'<\n]*""")
_ESCAPE = re.compile(
    r"""\\(?:(["\\/bfnrt]|u[0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|U([0-9a-fA-F]{8})|('))?|["\0-\x1f]"""
)


class Literals:
    """`loose` also takes single quotes and bare keys. Between two of `quote`, nothing is escaped."""

    def __init__(self, loose: bool, quote: str = "") -> None:
        self._loose = loose
        self._quotes = ('"', "'") if loose else ('"',)
        self._own_quote = any_of(quote) if quote else None

    def whole(self, text: str) -> str | None:
        """The value that all of `text` spells, if it spells one."""
        scan = Scanner(text.rstrip(), ended=True)
        try:
            value = read_whole(self.value(scan))
        except Malformed:
            return None
        return value if scan.position == len(scan.text) else None

    def value(self, scan: Scanner, depth: int = 0) -> Reading[str]:
        first = yield from scan.space()
        if first in ("{", "["):
            return (yield from self._container(scan, first, depth + 1))
        if string := (yield from self._string(scan, first)):
            return string
        scalar = (yield from scan.expect(_SCALAR)).match[0]
        return _FROM_PYTHON.get(scalar, scalar)

    def key(self, scan: Scanner) -> Reading[str]:
        """An object's key, and the colon after it."""
        key = yield from self._string(scan, (yield from scan.space()))
        if not key and self._loose:
            mark = len(scan.log)
            yield from scan.run(_BARE_KEY)
            bare = scan.since(mark).rstrip()
            key = bare and json_string(bare)
        if not key:
            raise Malformed
        yield from scan.punctuation(":")
        return key

    def _container(self, scan: Scanner, opener: str, depth: int) -> Reading[str]:
        if depth > MAX_DEPTH:
            raise Malformed
        closer = "}" if opener == "{" else "]"
        scan.step()
        if (yield from scan.space()) == closer:
            scan.step()
            return opener + closer
        items = []
        while True:
            key = (yield from self.key(scan)) + ": " if opener == "{" else ""
            items.append(key + (yield from self.value(scan, depth)))
            if (yield from scan.punctuation("," + closer)) == closer:
                return opener + ", ".join(items) + closer

    def _string(self, scan: Scanner, first: str) -> Reading[str]:
        """The string that starts here, or "" if none does."""
        if self._own_quote and (yield from scan.match(self._own_quote)):
            text = yield from scan.until(self._own_quote)
            yield from scan.match(self._own_quote)
            return json_string(text)
        if first not in self._quotes:
            return ""
        scan.step()
        mark = len(scan.log)
        while (yield from scan.run(_STRING_BODY[first])) != first:
            yield from scan.wait()  # for what a backslash escapes
        body = scan.since(mark)
        scan.step()
        return f'"{_ESCAPE.sub(_as_json_escape, body)}"'


def _as_json_escape(escape: re.Match[str]) -> str:
    valid, byte, wide, apostrophe = escape.groups()
    if valid:
        return escape[0]
    if (digits := byte or wide) and int(digits, 16) <= sys.maxunicode:
        return json.dumps(chr(int(digits, 16)))[1:-1]
    return apostrophe or json.dumps(escape[0])[1:-1]


def json_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def json_object(members: Iterable[tuple[str, str]]) -> str:
    """From names, and values that are JSON text already."""
    return "{" + ", ".join(f"{json_string(name)}: {value}" for name, value in members) + "}"
