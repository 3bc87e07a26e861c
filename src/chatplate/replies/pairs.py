"""Reads arguments that are written one by one: in tags, as in Python, or with a template's own quotes."""

from chatplate.probing.alignment import KEY, markers_in
from chatplate.probing.calls import ToolFormat
from chatplate.replies.literals import MAX_DEPTH, Literals, json_object, json_string
from chatplate.replies.phrases import Choice, any_of, phrase
from chatplate.replies.scanner import Malformed, Reading, Scanner
from chatplate.replies.schemas import Schema, kind_of

_END = "end"
_TEXT = "text"  # the pair says that its value is a string
_OTHER = "other"  # it says that its value is not one
_UNTYPED = "untyped"  # it says neither, so the schema decides
_LITERAL = "literal"  # nothing but the value's own syntax shows where it ends


class PairReader:
    """Reads from a call's name to the end of the call."""

    def __init__(self, tools: ToolFormat) -> None:
        self._syntax = syntax = tools.arguments
        quote = syntax.after_text if syntax.before_text.endswith(syntax.after_text) else ""
        self._literals = Literals(loose=True, quote=quote if len(quote.strip()) > 1 else "")
        self._unquoted = not syntax.after_text.strip()
        self._separator = any_of(syntax.separator, "," if syntax.before_text.startswith(KEY) else "")

        openers = self._openers(quote)
        self._next = Choice(phrase(*one) for one in [(_END, tools.after), *openers.items()])
        # A value ends only where the call goes on properly, so it can hold its own closing tag or quote.
        sequels = [syntax.separator + opener for opener in openers.values()] + _call_ends(tools)
        closers = {kind: self._around(kind)[1] for kind in openers}
        self._closers = {kind: any_of(closer) for kind, closer in closers.items()}
        self._value_ends = {
            kind: any_of(*(closer + sequel for sequel in sequels)) for kind, closer in closers.items()
        }

    def _openers(self, quote: str) -> dict[str, str]:
        syntax = self._syntax
        if syntax.before_text != syntax.before_other:
            other = {_OTHER if syntax.after_other.strip() else _LITERAL: syntax.before_other}
            return other if syntax.escapes else {_TEXT: syntax.before_text, **other}
        if self._unquoted:
            return {_LITERAL: syntax.before_text}
        bare = {_LITERAL: syntax.before_text.removesuffix(quote)} if quote else {}
        return {_UNTYPED: syntax.before_text, **bare}

    def _around(self, kind: str) -> tuple[str, str]:
        syntax = self._syntax
        if kind == _LITERAL:
            return "", ""
        return (
            (syntax.before_other, syntax.after_other)
            if kind == _OTHER
            else (syntax.before_text, syntax.after_text)
        )

    def read(self, scan: Scanner, schema: Schema) -> Reading[str]:
        members = []
        while (found := (yield from scan.expect(self._next))).kind != _END:
            key = found.match["key"].strip()
            members.append((key, (yield from self._value(scan, found.kind, schema.member(key)))))
            yield from scan.space()
            yield from scan.match(self._separator)
        return json_object(members)

    def _value(self, scan: Scanner, kind: str, schema: Schema) -> Reading[str]:
        if kind == _LITERAL:
            return (yield from self._bare(scan, schema) if self._unquoted else self._literals.value(scan))
        if self._syntax.lists == "tags":
            return (yield from self._nested(scan, kind, schema, 1))
        text = yield from scan.until(self._value_ends[kind])
        yield from scan.match(self._closers[kind])
        before, after = self._around(kind)
        text = text.removeprefix(before[len(before.rstrip()) :])
        text = text.removesuffix(after[: len(after) - len(after.lstrip())])
        opener, closer = self._syntax.guard
        if opener and text.startswith(opener) and text.endswith(closer):
            return json_string(text.removeprefix(opener).removesuffix(closer))
        return (
            json_string(text) if kind == _TEXT else self._typed(text, Schema() if kind == _OTHER else schema)
        )

    def _bare(self, scan: Scanner, schema: Schema) -> Reading[str]:
        """The template leaves strings unquoted, though models quote them."""
        mark = len(scan.log)
        try:
            value = yield from self._literals.value(scan)
        except Malformed:
            value = ""
        rest = yield from scan.until(self._value_ends[_LITERAL])
        if value.startswith('"') and not rest.strip():
            return value
        return self._typed(scan.since(mark), schema)

    def _nested(self, scan: Scanner, kind: str, schema: Schema, depth: int) -> Reading[str]:
        """A value whose items and members are pairs themselves."""
        members = []
        while (found := (yield from scan.peek(self._next))) and found.kind != _END:
            if depth > MAX_DEPTH:
                raise Malformed
            scan.advance(found.match.end())
            key = found.match["key"]
            members.append((key, (yield from self._nested(scan, kind, schema.member(key), depth + 1))))
        text = yield from scan.until(self._closers[kind])
        yield from scan.match(self._closers[kind])
        if members and text.strip():
            raise Malformed
        kinds = schema.kinds()
        if not members and (text or not kinds & {"array", "object"}):
            return self._typed(text, schema)
        if "array" in kinds or ("object" not in kinds and all(key == "item" for key, _ in members)):
            return f"[{', '.join(value for _, value in members)}]"
        return json_object(members)

    def _typed(self, text: str, schema: Schema) -> str:
        """A value that is written without quotes: a string, unless it spells something that it may be."""
        kinds = schema.kinds()
        value = None if kinds == {"string"} else self._literals.whole(text)
        if value is None or kind_of(value) == "string" or ("string" in kinds and kind_of(value) not in kinds):
            return json_string(text)
        return value


def _call_ends(tools: ToolFormat) -> list[str]:
    """A lone bracket is common in a value, so it counts only with what follows a call."""
    if markers_in(tools.after) or not tools.closing.strip():
        return [tools.after]
    return [tools.after + tools.closing, tools.after + tools.separator + tools.before]
