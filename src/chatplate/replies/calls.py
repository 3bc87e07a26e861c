"""Reads one tool call, as a template writes it."""

import json
import re
from typing import NamedTuple

from chatplate.probing.alignment import ID, NAME, markers_in
from chatplate.probing.calls import ToolFormat
from chatplate.replies.literals import Literals
from chatplate.replies.pairs import PairReader
from chatplate.replies.phrases import any_of
from chatplate.replies.scanner import Malformed, Reading, Scanner
from chatplate.replies.schemas import Offer

# Where a template writes only a call's id, the model puts the function's name in it.
NAMING_ID = f"functions.{NAME}:0"
_NAME_IN_ID = re.compile(r"(?:functions\.)?(.+):\d+")

# Models mix these up with the template's own keys.
_USUAL_KEYS = {"name": "name", "arguments": "arguments", "parameters": "arguments", "id": "id", "type": ""}


class Call(NamedTuple):
    name: str
    arguments: str  # a JSON object
    id: str | None  # as the model wrote it


class _Envelope(NamedTuple):
    """A call that is one JSON object, name and all."""

    before: str  # up to its opening brace
    after: str  # from its closing brace on
    roles: dict[str, str]  # what each key holds. Empty if the key is the function's name


class CallReader:
    def __init__(self, tools: ToolFormat) -> None:
        self._envelope = envelope = _envelope(tools)
        self._literals = Literals(loose=tools.arguments.style == "python")
        self._pairs = PairReader(tools) if tools.arguments.style == "pairs" else None
        self._after = any_of(envelope.after if envelope else tools.after)
        self._marked = bool(markers_in(tools.opening + tools.before))
        self.before = envelope.before if envelope else tools.before  # `read` starts after this
        roles = envelope.roles if envelope else {}
        self.name_key = next((key for key, role in roles.items() if role == "name"), "name")

    def read(self, scan: Scanner, opener: re.Match[str], offer: Offer) -> Reading[Call]:
        slots = opener.groupdict()
        if self._envelope:
            call = yield from self._enveloped(scan, self._envelope.roles, offer)
        else:
            name = slots.get("name") or _name_in(slots.get("id", ""))
            schema = offer.schema(name)
            if self._pairs:
                return Call(name, (yield from self._pairs.read(scan, schema)), slots.get("id"))
            call = Call(name, (yield from self._arguments(scan)), slots.get("id"))
        if self._after.phrases[0].start:  # otherwise the call is whole, and need not wait for more
            yield from scan.expect(self._after)
        return call

    def _enveloped(self, scan: Scanner, roles: dict[str, str], offer: Offer) -> Reading[Call]:
        fields: dict[str, str] = {}
        while True:
            key = json.loads((yield from self._literals.key(scan)))
            role = roles.get(key) if roles else "arguments"
            if role is None or (role and role in fields):
                raise Malformed
            if not roles:
                offer.schema(fields.setdefault("name", key))
            fields[role] = yield from self._arguments(scan) if role == "arguments" else self._label(scan)
            if role == "name":
                offer.schema(fields[role])
            if (yield from scan.punctuation(",}")) == "}":
                break
        if "name" not in fields or not (self._marked or "arguments" in fields):
            raise Malformed
        return Call(fields["name"], fields.get("arguments", "{}"), fields.get("id"))

    def _label(self, scan: Scanner) -> Reading[str]:
        if (yield from scan.space()) in ("{", "["):
            raise Malformed
        return str(json.loads((yield from self._literals.value(scan))) or "")

    def _arguments(self, scan: Scanner) -> Reading[str]:
        if (yield from scan.space()) not in ("{", '"'):
            raise Malformed
        value: str | None = yield from self._literals.value(scan)
        if value and value.startswith('"'):
            value = self._literals.whole(json.loads(value) or "{}")
        if not (value and value.startswith("{")):
            raise Malformed
        return value


def _name_in(call_id: str) -> str:
    found = _NAME_IN_ID.fullmatch(call_id)
    return found[1] if found else ""


def _envelope(tools: ToolFormat) -> _Envelope | None:
    brace = re.search(r'\{(?=\s*")', tools.before)
    if tools.arguments.style == "pairs" or not brace:
        return None
    text = tools.before + "{}" + tools.after
    try:
        members, end = json.JSONDecoder().raw_decode(text, brace.start())
    except ValueError:
        return None
    own = {
        key: {NAME: "name", ID: "id", "{}": "arguments"}.get(str(value), "") for key, value in members.items()
    }
    if "arguments" not in own.values() or not (NAME in own or "name" in own.values()):
        return None
    return _Envelope(text[: brace.end()], text[end:], {} if NAME in own else own | _USUAL_KEYS | own)
