"""Writes arguments as JSON when the model writes them one by one, and their values as bare text."""

from chatplate.replies.literals import BRACKETS, Literals, json_text
from chatplate.replies.scanner import Malformed, Write
from chatplate.replies.schemas import Schema, kind_of

_LONGEST_SCALAR = 64


class Members:
    """The arguments of one call so far."""

    def __init__(self, schema: Schema, write: Write) -> None:
        self.write = write
        # A value held a delimiter. That is text, or it shows that the next argument lost its opening.
        self.has_stray_delimiter = False
        self._schema = schema
        self._declared = schema.names()
        self._seen: set[str] = set()

    def expects(self, key: str) -> bool:
        return key not in self._seen and (key in self._declared or not self._declared)

    def add(self, key: str) -> Schema:
        """Writes the key, and gives the schema of its value."""
        if key in self._seen:
            raise Malformed
        self.write(f'{", " * bool(self._seen)}"{json_text(key)}": ')
        self._seen.add(key)
        return self._schema.member(key)

    def check(self) -> None:
        """A stray delimiter has one reading only if no argument is missing."""
        if self.has_stray_delimiter and not (self._declared and self._declared <= self._seen):
            raise Malformed


class BareValue:
    """Text that is a string, unless it spells something else that the schema allows, as `12` does.

    It is passed on as soon as it can only be a string. `kinds` are the schema's types; none means any.
    """

    def __init__(self, kinds: set[str], literals: Literals, write: Write) -> None:
        self._kinds, self._literals, self._write = kinds, literals, write
        self._held: list[str] | None = []
        self._start = ""
        if kinds == {"string"}:
            self._as_string()

    def add(self, text: str) -> None:
        if self._held is None:
            self._write(json_text(text))
            return
        self._held.append(text)
        if len(self._start) <= _LONGEST_SCALAR:
            self._start += text[: _LONGEST_SCALAR + 1 - len(self._start)]
            if len(self._start) > _LONGEST_SCALAR and not self._may_be_container():
                self._as_string()

    def close(self) -> None:
        if self._held is not None:
            value = self._literals.whole("".join(self._held))
            kind = value and kind_of(value)
            if value and kind != "string" and ("string" not in self._kinds or kind in self._kinds):
                self._write(value)
                return
            self._as_string()
        self._write('"')

    def _may_be_container(self) -> bool:
        allowed = not self._kinds or self._kinds & {"array", "object"}
        return bool(allowed) and self._start.lstrip()[:1] in BRACKETS

    def _as_string(self) -> None:
        self._write('"' + json_text("".join(self._held or ())))
        self._held = None


def is_never_text(kinds: set[str]) -> bool:
    return bool(kinds) and "string" not in kinds
