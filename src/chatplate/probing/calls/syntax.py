"""How a model spells a tool call, as data, and the one writer of calls."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from chatplate.probing.alignment import ID, INDEX, KEY, NAME, between_slots, markers_in
from chatplate.probing.layout import SLOT

type Style = Literal["json", "python", "string", "pairs"]
type Spelling = Literal["json", "python", "tags", "other"]


@dataclass(frozen=True)
class ArgumentFormat:
    """An object ("json", "python", or "string": JSON inside a JSON string), or "pairs" written one by one.

    A pair is `before + value + after`, where `{{key}}` stands for the argument's name.
    """

    style: Style
    separator: str  # between two arguments
    colon: str = ""  # between an object's key and its value
    before_text: str = ""  # around a string
    after_text: str = ""
    before_other: str = ""  # around any other value
    after_other: str = ""
    escapes: bool = True  # quotes in a string are escaped
    guard: tuple[str, str] = ("", "")  # also around a string that holds markup, such as CDATA
    lists: Spelling = "json"  # how a list or an object is spelled as a value; "tags": as pairs in the pair

    @property
    def is_tagged(self) -> bool:
        """`<parameter=port>Oslo</parameter>`, rather than `port="Oslo"` or an object."""
        return self.style == "pairs" and not self.before_text.lstrip().startswith(KEY)

    def around(self, key: str, is_text: bool) -> tuple[str, str]:
        """The text before and after the value of one pair."""
        texts = (self.before_text, self.after_text) if is_text else (self.before_other, self.after_other)
        return texts[0].replace(KEY, key), texts[1].replace(KEY, key)

    def write(self, arguments: Mapping[str, Any]) -> str:
        if self.style != "pairs":
            return json.dumps(arguments, ensure_ascii=False)
        return self._pairs(arguments.items())

    def write_value(self, value: Any) -> str:
        """One value, as it stands between the two texts of `around`."""
        quote = self.after_text
        if isinstance(value, str):
            if quote in ('"', "'"):
                return json.dumps(value, ensure_ascii=False)[1:-1].replace(
                    "'", "\\'" if quote == "'" else "'"
                )
            if not quote:
                return json.dumps(value, ensure_ascii=False)
            return value.join(self.guard) if "<" in value else value
        if self.lists == "tags" and isinstance(value, dict | list):
            return self._pairs(value.items() if isinstance(value, dict) else (("item", one) for one in value))
        if len(quote) > 1 and not self.after_other and isinstance(value, dict | list):
            # Gemma 4 keeps its own quotes, and bare keys, at every depth.
            if isinstance(value, dict):
                return "{" + self._pairs(value.items()) + "}"
            items = (quote + one + quote if isinstance(one, str) else self.write_value(one) for one in value)
            return f"[{','.join(items)}]"
        # Inside quotes, JSON's own quotes would end the value.
        as_python = self.after_other == '"' or (self.lists == "python" and not self.is_tagged)
        return repr(value) if as_python else json.dumps(value, ensure_ascii=False)

    def _pairs(self, members: Iterable[tuple[str, Any]]) -> str:
        return self.separator.join(
            self.write_value(value).join(self.around(key, isinstance(value, str))) for key, value in members
        )


JSON = ArgumentFormat("json", ", ", ": ")


class Envelope(NamedTuple):
    """A call that is one JSON object, name and all."""

    before: str  # up to its opening brace
    after: str  # from its closing brace on
    roles: dict[str, str]  # "name", "id", "arguments" or "", for each key. Empty if the key is the name


@dataclass(frozen=True)
class CallSyntax:
    """Calls are `opening`, each call (`before + arguments + after`) with `separator`, and `closing`.

    They start where the generation prompt and the reasoning block end. In all this text, `{{name}}`, `{{id}}`
    and `{{index}}` stand for a call's function, its id, and its place counted from 0.
    """

    opening: str
    before: str
    arguments: ArgumentFormat
    after: str
    separator: str
    closing: str
    parallel: bool  # a turn can hold several calls
    after_content: str | None  # stands for `opening` after the turn's own text; None if that is not put first

    @cached_property
    def envelope(self) -> Envelope | None:
        brace = re.search(r'\{(?=\s*")', self.before)
        if self.arguments.style == "pairs" or not brace:
            return None
        text = self.before + "{}" + self.after
        try:
            members, end = json.JSONDecoder().raw_decode(text, brace.start())
        except ValueError:
            return None
        names = {NAME: "name", ID: "id", "{}": "arguments"}
        roles = {key: names.get(str(value), "") for key, value in members.items()}
        if "arguments" not in roles.values() or not (NAME in roles or "name" in roles.values()):
            return None
        return Envelope(text[: brace.end()], text[end:], {} if NAME in roles else roles)

    @cached_property
    def marker(self) -> str:
        """The text that shows that a call is starting, or "" for bare JSON and `[tide(...)]`."""
        lead = between_slots(self.opening + (self.envelope.before if self.envelope else self.before))[
            0
        ].strip()
        if markers := markers_in(lead):
            return lead[: lead.index(markers[0])] + markers[0]
        return lead.splitlines()[0] if re.search(r"\w", lead) else ""  # "functools[", "Action:"

    def open(self, name: str | None = None, index: int = 0, id: str = "", after_text: bool = False) -> str:
        """The text up to the arguments of the call at `index` or, with no name, up to its name."""
        lead = self.opening if not after_text or self.after_content is None else self.after_content
        text = (self.separator if index else lead) + self.before
        return _filled(text.partition(NAME)[0] if name is None else text, name or "", index, id)

    def close(self, name: str, index: int = 0, id: str = "") -> str:
        """The text after a call's arguments. After the last call, `closing` follows it."""
        return _filled(self.after, name, index, id)

    def write(
        self, calls: Iterable[tuple[str, Mapping[str, Any] | str, str]], after_text: bool = False
    ) -> str:
        """Each call is a name, arguments and an id. Arguments that are text already stay as they are."""
        written = (
            self.open(name, index, id, after_text)
            + (arguments if isinstance(arguments, str) else self.arguments.write(arguments))
            + self.close(name, index, id)
            for index, (name, arguments, id) in enumerate(calls)
        )
        return "".join(written) + self.closing


def _filled(text: str, name: str, index: int, id: str) -> str:
    values = {NAME: name, INDEX: str(index), ID: id or f"call{index:05}"}  # Mistral wants nine characters
    return SLOT.sub(lambda slot: values.get(slot[0], "default"), text)
