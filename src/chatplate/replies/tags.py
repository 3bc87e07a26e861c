"""Reads arguments in tags, as in `<parameter=port>Oslo</parameter>`.

Nothing in a value is escaped, so a tag in one may be text, or may show that another tag is missing. Where
both readings fit, the call is broken: a wrong guess can write one file's text to another's path.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from chatplate.probing.calls import CallSyntax
from chatplate.replies.literals import BRACKETS, MAX_DEPTH, Literals
from chatplate.replies.phrases import END, Choice, PhraseMatch, any_of, phrases
from chatplate.replies.scanner import Malformed, Reading, Scanner, Write
from chatplate.replies.schemas import Schema
from chatplate.replies.values import BareValue, Members, is_never_text

# What can be met in a value.
_CLOSED = "closed"  # its closing tag, and then the next argument or the call's end
_CLOSER = "closer"  # that tag, and then anything else
_PAIR = "pair"  # an argument's opening tag
_LOOKALIKE = "lookalike"  # other XML with that tag's name, such as `<parameter key="x">`
_CALL_END = "call end"  # all that ends a call, and then the next call or the reply's end
_CALL = "call"  # a call's opening, and its first argument's
_UNGUARDED = "unguarded"  # the end of CDATA that never began

_LITERALS = Literals(python=True)


class _Pair(NamedTuple):
    """One way to write an argument. DeepSeek V3.2 has two: `string="true"` and `string="false"`."""

    before: str
    after: str
    kinds: frozenset[str]  # the types that it stands for; none if it leaves that to the schema
    closer: Choice
    marks: Choice


class TagReader:
    """Reads from after a call's name to what ends the call, which it leaves unread."""

    def __init__(self, syntax: CallSyntax, ends: Sequence[str], openers: Sequence[str]) -> None:
        """`ends` can each end a call, and `openers` start the next one."""
        self._syntax, format = syntax, syntax.arguments
        self._ends, self._openers = [*ends, *openers] if syntax.after.strip() else [END, *openers], openers
        if format.before_text == format.before_other:
            pairs = [self._pair(format.before_text, format.after_text)]
        else:
            others = ("number", "boolean", "null", "array", "object")
            pairs = [
                self._pair(format.before_text, format.after_text, "string"),
                self._pair(format.before_other, format.after_other, *others),
            ]
        self.starts = Choice(*(phrases(pair, [pair.before]) for pair in pairs), phrases(None, self._ends))
        self._guards = Choice(phrases(_PAIR, format.guard[:1]), phrases(_CLOSER, format.guard[1:]))
        self._nested_tags = Choice(
            phrases(_PAIR, [format.before_text]), phrases(_CLOSER, [format.after_text])
        )

    def _pair(self, before: str, after: str, *kinds: str) -> _Pair:
        syntax, format = self._syntax, self._syntax.arguments
        pairs = (format.before_text, format.before_other)
        followers = (END, *self._openers, *filter(str.strip, [syntax.closing]))
        marks = Choice(
            phrases(
                _CLOSED, (after + sequel for sequel in (*(format.separator + p for p in pairs), *self._ends))
            ),
            phrases(_CLOSER, [after]),
            phrases(_PAIR, pairs),
            phrases(_LOOKALIKE, [f"<{name}" for name in re.findall(r"</(\w+)>", after)]),
            phrases(_CALL_END, (syntax.after + text for text in followers if syntax.after.strip())),
            phrases(_CALL, (opener + pair for opener in self._openers for pair in pairs)),
            phrases(_UNGUARDED, [format.guard[1] + after] if format.guard[1] else []),
        )
        return _Pair(before, after, frozenset(kinds), any_of(after + format.separator, after), marks)

    def read(self, scan: Scanner, members: Members) -> Reading[None]:
        while isinstance(pair := (found := (yield from scan.expect(self.starts))).kind, _Pair):
            scan.advance(found.match.end())
            key = _key(found)
            schema = members.add(key)
            if self._syntax.arguments.lists == "tags":
                yield from self._nested(scan, key, schema, members.write, 1)
                continue
            yield from scan.literal(pair.before[len(pair.before.rstrip()) :])
            yield from self._value(scan, members, pair, set(pair.kinds) or schema.kinds())
            yield from scan.space()
            yield from scan.match(pair.closer)  # if it is missing, the value ended at what follows it

    def _value(self, scan: Scanner, members: Members, pair: _Pair, kinds: set[str]) -> Reading[None]:
        guard = self._syntax.arguments.guard[0]
        is_guarded = bool(guard) and (yield from scan.literal(guard))
        if not is_guarded and is_never_text(kinds) and (yield from scan.space()) in BRACKETS:
            yield from _LITERALS.value(scan, members.write)
            return
        value = BareValue(kinds, _LITERALS, members.write)
        if is_guarded:
            if (yield from scan.until(self._guards, value.add)).kind != _CLOSER:
                raise Malformed  # the guard's end is missing, and this one is another value's
            yield from scan.match(self._guards)
        else:
            yield from self._text(scan, members, pair, value.add)
        value.close()

    def _text(self, scan: Scanner, members: Members, pair: _Pair, write: Write) -> Reading[None]:
        """Passes on a value's text, without the line break that belongs to the tag after it."""
        tags = {_CLOSED: "", _PAIR: pair.before, _CALL_END: self._syntax.after}
        longest, held = len(_lead(pair.after)) + max(len(_lead(tag)) for tag in tags.values()), ""

        def add(text: str) -> None:
            nonlocal held
            text = held + text
            cut = max(len(text.rstrip()), len(text) - longest)
            held = text[cut:]
            write(text[:cut])

        opened: list[object] = []  # the kinds of the tags that the value has opened and not closed
        while True:
            found = yield from scan.until(pair.marks, add)
            kind, key = found.kind, _key(found)
            is_inner = bool(opened) and bool(key) and not members.expects(key)
            if kind == _CLOSER or (kind == _CLOSED and is_inner):
                members.has_stray_delimiter |= not opened
                del opened[-1:]
            elif kind == _LOOKALIKE or (kind == _PAIR and not members.expects(key)):
                opened.append(kind)
            elif kind == _CALL:
                members.has_stray_delimiter = True
            elif kind == _UNGUARDED or _PAIR in opened:
                raise Malformed
            else:
                write(held.removesuffix(_lead(tags[str(kind)])).removesuffix(_lead(pair.after)))
                return
            add(scan.step() if kind != _PAIR else scan.advance(found.match.end()))

    def _nested(self, scan: Scanner, key: str, schema: Schema, write: Write, depth: int) -> Reading[None]:
        """MiniMax M3 writes a value's members as tags too, and a list's items as `<item>`."""
        kinds, found = schema.kinds(), (yield from scan.peek(self._nested_tags))
        if not found or (found.kind == _CLOSER and not kinds & {"array", "object"}):
            value = BareValue(kinds, _LITERALS, write)
            found = yield from scan.until(self._nested_tags, value.add)
            value.close()
        else:
            is_list = "array" in kinds or ("object" not in kinds and _key(found) == "item")
            write("[" if is_list else "{")
            members, count = Members(schema, write), 0
            while found.kind == _PAIR and depth <= MAX_DEPTH:
                scan.advance(found.match.end())
                write(", " * bool(is_list and count))
                inner = schema.member("") if is_list else members.add(_key(found))
                yield from self._nested(scan, _key(found), inner, write, depth + 1)
                found, count = (yield from scan.expect(self._nested_tags)), count + 1
            write("]" if is_list else "}")
        if found.kind != _CLOSER or _key(found) != key:
            raise Malformed
        scan.advance(found.match.end())


def _key(found: PhraseMatch) -> str:
    return (found.match.groupdict().get("key") or "").strip()


def _lead(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]
