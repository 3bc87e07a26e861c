"""Reads one tool call, in one syntax."""

import json
import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

from chatplate.conversation.samples import ARGUMENTS, NAMES, TOOLS
from chatplate.probing.alignment import INDEX, NAME, first_atom, markers_in
from chatplate.probing.calls import CallSyntax
from chatplate.replies.keywords import KeywordReader
from chatplate.replies.literals import QUOTES, Literals
from chatplate.replies.phrases import Choice, any_of
from chatplate.replies.scanner import Malformed, Reading, Scanner, Write, read_whole
from chatplate.replies.schemas import Offer
from chatplate.replies.tags import TagReader
from chatplate.replies.values import Members

# Models mix these up with the template's own keys.
_USUAL_KEYS = {"name": "name", "arguments": "arguments", "parameters": "arguments", "id": "id", "type": ""}
_USUAL_KEYS |= {"function": "inner"}  # as in OpenAI's API
_NAME_IN_ID = re.compile(r"[\w./-]+:\d+")  # Kimi K2: `functions.tide:0`
_EXTRA_BRACES = re.compile(r"[\s}]*")
_MORE_ARGUMENTS = re.compile(r"""["']|,\s*["']""")

# Starts a call with this name and id, and returns what takes its arguments: all but their outer braces.
type Begin = Callable[[str, str | None], Write]


class Opener(NamedTuple):
    """One spelling of a call's start. It ends at the opening brace of an envelope, or at the arguments."""

    reader: CallReader
    text: str
    is_marked: bool  # it cannot be prose, so a name that was not offered does not make it content
    follows_text: bool  # otherwise it counts only at the start of the answer, or after a call
    is_short: bool = False  # it ends at the name, as `[TOOL_CALLS]tide` does with no `[ARGS]`


class CallReader:
    def __init__(self, syntax: CallSyntax, takes_any_name: bool = True) -> None:
        self.syntax = syntax
        self._takes_any_name = takes_any_name
        self._literals = Literals(python=syntax.arguments.style == "python")
        envelope = syntax.envelope
        self._before = envelope.before if envelope else syntax.before
        after = envelope.after if envelope else syntax.after
        if syntax.arguments.style == "pairs" and not syntax.arguments.is_tagged:
            after = after.lstrip().removeprefix(first_atom(after))  # the bracket is read with the arguments
        # Any of these ends a call, so one that the model leaves out is not missed.
        self.ends = [after, *after.splitlines(), after.replace("```", ""), after and "```" + after]
        if syntax.arguments.is_tagged and re.fullmatch(r"<\w+>", syntax.marker):
            self.ends.append("</" + syntax.marker[1:])  # one copy of GLM-4.7's template lacks the slash
        self._ends = any_of(*self.ends)
        self.closings = [syntax.closing, *markers_in(syntax.closing)[-1:]]

    @cached_property
    def openers(self) -> list[Opener]:
        """The spellings of a first call, with the slips that models make."""
        syntax, before = self.syntax, self._before
        is_marked = bool(syntax.marker)
        leads = {syntax.opening: is_marked}
        if syntax.after_content is not None:
            # Functionary 3.2 has no marker, but `>>>` after text.
            leads.setdefault(syntax.after_content, is_marked or bool(syntax.after_content.strip()))
        if is_marked:
            leads.setdefault(syntax.opening.rstrip().removesuffix("["), True)  # a lone call, with no list
        texts = [(lead + before, follows_text) for lead, follows_text in leads.items()]
        if is_marked and syntax.envelope and not syntax.opening.rstrip().endswith("["):
            # A list or a code block, where none belongs.
            texts += [(syntax.opening + before[:-1] + start, True) for start in ("[{", "```json{")]
        # Qwen3-Coder leaves out `<tool_call>` before `<function=`, and DeepSeek the marker of the section.
        inner = before.lstrip().removeprefix(syntax.marker).lstrip()
        if is_marked and not syntax.envelope and re.match(r"<\W*\w", inner) and NAME in inner:
            texts.append((inner, True))
        openers = [Opener(self, text, is_marked, follows) for text, follows in texts if text.strip()]
        return openers + self._shortened(openers)

    @cached_property
    def sequels(self) -> list[Opener]:
        """The spellings of a further call, which need no marker of their own."""
        own = Opener(self, self.syntax.separator + self._before, bool(self.syntax.marker), False)
        bare = [Opener(self, sign + "{", False, False) for sign in ("", ",", ";") if self.syntax.envelope]
        return [own, *self._shortened([own]), own._replace(text=self._before), *bare]

    def _shortened(self, openers: list[Opener]) -> list[Opener]:
        cuts = [(one, re.match(rf".*?{re.escape(NAME)}(?!:)", one.text, re.DOTALL)) for one in openers]
        return [
            one._replace(text=cut[0], is_short=True)
            for one, cut in cuts
            if cut and one.is_marked and cut[0] != one.text.rstrip() and '{"' not in cut[0]
        ]

    @cached_property
    def _pairs(self) -> TagReader | KeywordReader | None:
        if self.syntax.arguments.is_tagged:
            openers = [one.text for one in (*self.openers, *self.sequels) if not one.is_short]
            return TagReader(self.syntax, list(filter(str.strip, self.ends + self.closings)), openers)
        return KeywordReader(self.syntax) if self.syntax.arguments.style == "pairs" else None

    @cached_property
    def _argument_starts(self) -> Choice:
        return self._pairs.starts if self._pairs else any_of("{", '"{')

    def read(
        self, scan: Scanner, opener: Opener, match: re.Match[str], offer: Offer, begin: Begin
    ) -> Reading[None]:
        """Raises Malformed: before `begin` if this is no call, and after it if the call is broken."""
        if self.syntax.envelope:
            yield from self._enveloped(scan, opener, offer, begin)
            return
        name = match["name"]
        yield from scan.space()
        has_arguments = yield from scan.peek(self._argument_starts)
        if not self._is_call(opener, name, offer, bool(has_arguments)):
            raise Malformed
        named = _NAME_IN_ID.search(match[0]) if f"{NAME}:{INDEX}" in self._before else None
        write = begin(name, named[0] if named else match.groupdict().get("id"))
        if self._pairs:
            members = Members(offer.schema(name), write)
            yield from self._pairs.read(scan, members)
            members.check()
        elif has_arguments or not (yield from scan.peek(self._ends)):
            yield from self._arguments(scan, write)
            yield from self._check_end(scan)

    def _is_call(self, opener: Opener, name: str, offer: Offer, has_arguments: bool) -> bool:
        """Prose can mention a marker, as in "the <tool_call> tag", so an unknown name needs more after it."""
        if offer.has(name):
            return opener.is_marked or has_arguments
        if opener.is_short or not self._takes_any_name:
            return False
        if opener.is_marked:
            return has_arguments or bool(markers_in(opener.text.rpartition(NAME)[2]))
        return has_arguments and offer.may_have(name)

    def _enveloped(self, scan: Scanner, opener: Opener, offer: Offer, begin: Begin) -> Reading[None]:
        own = self.syntax.envelope.roles if self.syntax.envelope else {}
        roles, fields = own | _USUAL_KEYS | own, dict[str, str]()
        early: list[str] = []  # arguments that came before the name
        write: Write | None = None

        def begin_if_sure() -> Write | None:
            """With no marker, `{"name": "tide"}` may be an answer. Its arguments make it a call."""
            name = fields.get("name")
            if write or name is None or not (opener.is_marked or "arguments" in fields):
                return write
            is_sound = name and (name + fields.get("id", "")).isprintable()  # so not half of a surrogate pair
            if not is_sound or not (opener.is_marked or offer.may_have(name)):
                raise Malformed
            started = begin(name, fields.get("id"))
            started("".join(early))
            return started

        if opener.is_marked and (yield from scan.space()) == "{":
            scan.step()  # the first templates of Qwen 2.5 show their example with doubled braces
        while True:
            key = yield from self._literals.key(scan)
            role = roles.get(key) if own else "arguments"
            if role is None or (role and role in fields):
                raise Malformed
            if role == "inner":
                fields[role] = yield from scan.punctuation("{")
                continue
            if role == "arguments":
                fields |= {"arguments": ""} if own else {"arguments": "", "name": key}
                write = begin_if_sure()
                mark = len(scan.log)
                yield from self._arguments(scan, write or early.append)
                yield from scan.space()
                # A missing last brace has one reading only if no inner object could have lost it.
                if (yield from scan.peek(self._ends)) and "".join(scan.log[mark:]).count("{") == 1:
                    break
            else:
                fields[role] = yield from self._label(scan)
                write = begin_if_sure()
            if (yield from scan.punctuation(",}")) == "}" or (yield from scan.space()) == "}":
                break
        if not write:
            raise Malformed
        yield from self._check_end(scan)

    def _label(self, scan: Scanner) -> Reading[str]:
        if (yield from scan.space()) in ("{", "["):
            raise Malformed
        pieces: list[str] = []
        yield from self._literals.value(scan, pieces.append)
        return str(json.loads("".join(pieces)) or "")

    def _arguments(self, scan: Scanner, write: Write) -> Reading[None]:
        first = yield from scan.space()
        if first in QUOTES:
            yield from self._arguments_in_string(scan, write)
        elif not (first == "n" and (yield from scan.literal("null"))):
            yield from scan.punctuation("{")
            yield from self._literals.items(scan, "{", write)

    def _arguments_in_string(self, scan: Scanner, write: Write) -> Reading[None]:
        """As OpenAI's API has them: `"arguments": "{\\"port\\": \\"Oslo\\"}"`."""
        inner, pieces = Scanner(), list[str]()
        yield from self._literals.string(scan, (yield from self._literals.open_string(scan)), pieces.append)
        inner.push("".join(pieces))
        inner.ended = True
        if (yield from inner.space()):
            yield from inner.punctuation("{")
            yield from self._literals.items(inner, "{", write)
        if (yield from inner.space()):
            raise Malformed

    def _check_end(self, scan: Scanner) -> Reading[None]:
        """A brace too many is dropped at the end. In `{"a": 1}, "b": 2}` it has cut the arguments short."""
        follows = yield from scan.run(_EXTRA_BRACES)
        may_go_on = follows in (",", *QUOTES) and not (yield from scan.peek(self._ends))
        if may_go_on and _MORE_ARGUMENTS.match((yield from scan.ahead(16))):
            raise Malformed


@lru_cache(maxsize=64)
def is_readable(syntax: CallSyntax) -> bool:
    """Whether a call reads back as it was written. It does not if, say, only line breaks part its values."""
    reader, pieces = CallReader(syntax), list[str]()
    scan = Scanner(syntax.write([(NAMES[0], ARGUMENTS, "")]).lstrip(), ended=True)
    opener = reader.openers[0] if NAME in syntax.before else None
    try:
        if not (opener and (found := read_whole(scan.match(any_of(opener.text))))):
            return False
        read_whole(reader.read(scan, opener, found.match, Offer(TOOLS), lambda *_: pieces.append))
    except Malformed:
        return False
    return "{" + "".join(pieces) + "}" == json.dumps(ARGUMENTS)
