"""Reads arguments in a row, as in `tide(port="Oslo")` or Gemma's `call:tide{port:<|"|>Oslo<|"|>}`."""

from chatplate.probing.alignment import KEY, first_atom, markers_in
from chatplate.probing.calls import CallSyntax
from chatplate.replies.literals import BRACKETS, QUOTES, Literals
from chatplate.replies.phrases import END, Choice, any_of, phrases
from chatplate.replies.scanner import Malformed, Reading, Scanner
from chatplate.replies.schemas import Schema
from chatplate.replies.values import BareValue, Members, is_never_text


class KeywordReader:
    """Reads from after a call's name to the bracket that closes its arguments."""

    def __init__(self, syntax: CallSyntax) -> None:
        self._format = format = syntax.arguments
        quote = format.after_text.strip()
        self._literals = Literals(python=True, quote="" if quote in QUOTES else quote)
        self._sign = format.before_text.partition(KEY)[2].strip()[:1]
        self._quotes_all = bool(format.after_other.strip())  # Llama 4 writes `count="12"`

        pair, closer = KEY + self._sign, first_atom(syntax.after) or END
        self.starts = any_of(pair, closer)
        self._closer = any_of(closer)
        self._separator = any_of(format.separator, ",")
        # A bracket is common in a value, so it ends one only with what follows a call.
        closings = [
            syntax.closing.strip() or END,
            first_atom(syntax.closing) + END,
            *markers_in(syntax.closing),
        ]
        sequels = (*closings, syntax.separator + syntax.before, END)
        self._value_ends = Choice(
            phrases("pair", [(format.separator.strip() or ",") + pair]),
            phrases("end", (comma + syntax.after + sequel for comma in ("", ",") for sequel in sequels)),
        )

    def read(self, scan: Scanner, members: Members) -> Reading[None]:
        while (yield from scan.space()) and not (yield from scan.peek(self._closer)):
            schema = members.add((yield from self._literals.key(scan, self._sign)))
            yield from self._value(scan, members, schema)
            yield from scan.space()
            if not (yield from scan.match(self._separator)) and self._format.separator.strip():
                break
        if not (yield from scan.match(self._closer)):
            raise Malformed
        yield from scan.space()
        if (found := (yield from scan.peek(self._value_ends))) and found.kind == "pair":
            raise Malformed  # a bracket too many has cut the arguments short

    def _value(self, scan: Scanner, members: Members, schema: Schema) -> Reading[None]:
        kinds, first = schema.kinds(), (yield from scan.space())
        if quote := (yield from self._literals.open_string(scan)):
            yield from self._quoted(scan, members, kinds if self._quotes_all else set(), quote)
        elif self._format.after_text.strip() or (first in BRACKETS and is_never_text(kinds)):
            yield from self._literals.value(scan, members.write)
        else:
            yield from self._unquoted(scan, members, kinds)

    def _quoted(self, scan: Scanner, members: Members, kinds: set[str], quote: str) -> Reading[None]:
        def is_end() -> Reading[bool]:
            """LFM2.5's template leaves a quote in a string unescaped, so its model may too."""
            mark = len(scan.log)
            follows = yield from scan.space()
            if not follows or (yield from scan.peek(self._value_ends)):
                return True
            scan.put_back(scan.take(mark))
            members.has_stray_delimiter = True
            return False

        if is_never_text(kinds) and (yield from scan.ahead(1)) in BRACKETS:
            yield from self._literals.value(scan, members.write)
            if not (yield from scan.literal(quote)):
                raise Malformed
            return
        value = BareValue(kinds if is_never_text(kinds) else {"string"}, self._literals, members.write)
        is_loose = quote == self._format.after_text and not self._format.escapes
        yield from self._literals.string(scan, quote, value.add, is_end if is_loose else None)
        value.close()

    def _unquoted(self, scan: Scanner, members: Members, kinds: set[str]) -> Reading[None]:
        """vLLM's template for Llama 3.2 writes `port=Oslo`."""
        value = BareValue(kinds, self._literals, members.write)
        while (found := (yield from scan.until(self._value_ends, value.add))).kind == "pair":
            if members.expects(found.match["key"]):
                break
            members.has_stray_delimiter = True
            value.add(scan.step())
        value.close()
