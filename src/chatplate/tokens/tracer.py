"""Finds which parts of a prompt are the caller's.

The chat is rendered again with secret marks in its text. If that gives the same prompt but for the marks,
then the template took the same branches, and the marks show where each text went.
"""

import re
import secrets
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from chatplate.conversation import Conversation, Message
from chatplate.conversation.content import function_of, with_function
from chatplate.errors import MessageError, TemplateError
from chatplate.fitting.edits.calls import parsed_arguments
from chatplate.format import Format
from chatplate.tokens.controls import ControlTokens, answer_markers, any_of
from chatplate.tokens.prefilter import TEXT_KEYS, Prefilter

# Digits, which no filter escapes or changes in case. Only the first is a 9, so a mark has one reading beside
# the text's own digits. It is followed by its kind and by a number of seven digits.
_MARK = "9" + "".join(secrets.choice("012345678") for _ in range(15))
_OPEN, _CLOSE, _SPLINT, _LINK = (f"{_MARK}{kind}" for kind in "0123")
_NO_NUMBER = "0" * 7
_JSON_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"')

# A template may build a token from one of these, as in <|user|>, without naming it.
_ROLES = {"system", "developer", "user", "assistant", "tool", "function", "ipython", "observation"}
_FIELDS = {"role", "type", "name", "id", "arguments", "tool_calls", "tool_call_id", *TEXT_KEYS}
_LABELS = frozenset({"role", "type", "name", "id", "tool_call_id"})

# Given a string and the key that it is under, which is None for a key itself.
type Rewrite = Callable[[str, str | None], str]


class Stretch(NamedTuple):
    """Characters of a prompt that the caller wrote."""

    start: int
    end: int
    message: int | None  # its place in the conversation; None for tools, documents and variables


class Tracer:
    def __init__(
        self, format: Format, controls: ControlTokens, render: Callable[[Conversation], str]
    ) -> None:
        self._format = format
        self._controls = controls
        self._render = render
        wording = format.wording
        self._names = (wording.names | _ROLES | _FIELDS) - controls.texts
        self._prefilter = Prefilter(controls.texts, wording, self._names)
        # No mark goes inside what the template looks for, such as `/no_think`, so that it still finds it.
        self._sought = wording.sought
        phrases = [text for text in wording.sought if len(text) > 2]
        self._phrases = re.compile(f"({any_of(phrases)})") if phrases else None
        self._landmarks = re.compile(f"({any_of(controls.texts | wording.sought)})")

    def injected(
        self, chat: Conversation, prompt: str, fit: Callable[[Conversation], Conversation] | None = None
    ) -> set[int]:
        """Where `prompt` spells a control token with any of the caller's text.

        A splint goes wherever that text could be inside a token, so only the template's tokens stay whole.
        `fit` makes what was rendered from `chat`, if that is not `chat` itself.
        """
        if self._prefilter.clears(chat):
            return set()
        pattern = self._controls.pattern
        for doubled in (False, True):
            marked = self._splinted(chat, doubled)
            if marked == chat:
                return set()
            shadow = self._attempt(fit(marked) if fit else marked)
            for text in self._sought if doubled else ():
                shadow = shadow.replace(text + _LINK + text, self._splint(text))
            shadow = shadow.replace(_LINK, "")
            if (marks := _marks(shadow, prompt)) is not None:
                splints = bytearray(len(prompt) + 1)
                for place, _ in marks:
                    splints[place] = 1
                matches = pattern.finditer(prompt)
                return {m.start() for m in matches if splints.find(1, m.start() + 1, m.end()) >= 0}
            if pattern.findall(shadow) == pattern.findall(prompt):
                return set()  # a false alarm, at a key that the template sorts or a value that it tests
        raise MessageError(
            "the template rewrites the messages in such a way that its control tokens cannot be told "
            "from their text: take the control-token text out of the messages"
        )

    def _splinted(self, chat: Conversation, doubled: bool) -> Conversation:
        """With `doubled`, a token that the template looks for is said twice instead of being broken.

        Qwen3 tests whether a user's text starts with `<tool_response>`. Said twice, it still does, and it
        still splits a text as before, but is known wherever it is copied.
        """

        def rewrite(text: str, key: str | None, is_answer: bool = False) -> str:
            if text in self._names and key not in TEXT_KEYS:
                return text
            if key in ("arguments", "parameters") and parsed_arguments(text):
                # JSON text may be parsed on the way, which a splint between `[` and `"` would prevent.
                return _JSON_STRING.sub(lambda string: f'"{rewrite(string[1], None)}"', text)
            pieces = self._landmarks.split(text)
            for place, piece in enumerate(pieces):
                if (
                    place % 2
                    and is_answer
                    and key in ("content", "text")
                    and piece.strip() in self._answer_markers
                ):
                    continue
                if not (place % 2 and piece in self._sought):
                    pieces[place] = self._splint(piece)
                elif self._controls.pattern.search(piece):
                    pieces[place] = piece + _LINK + piece if doubled else self._splint(piece)
            return "".join(pieces)

        def message(given: Message) -> Any:
            marked = _rewritten(given, "", rewrite)
            if given.get("role") == "assistant" and "content" in given:
                marked["content"] = _rewritten(given["content"], "content", partial(rewrite, is_answer=True))
            return marked

        return replace(_with_settings(chat, rewrite), messages=list(map(message, chat.messages)))

    @cached_property
    def _answer_markers(self) -> frozenset[str]:
        return answer_markers(self._format, self._controls)

    def _splint(self, text: str) -> str:
        splint = _SPLINT + _NO_NUMBER
        if end := self._prefilter.overlap(text):
            # Before a closer, as in `im_end|>`; but after a word, which then sorts as it did.
            end -= not text[end - 1].isalnum()
        rest = self._prefilter.beginning.sub(rf"\g<0>{splint}", text)
        return text[:end] + splint + rest[end:] if end and rest[:end] == text[:end] else rest

    def is_sought_in(self, content: object) -> bool:
        """Whether a message's content holds something that the template looks for."""
        return bool(self._phrases and self._phrases.search(str(content)))

    def trace(self, chat: Conversation, prompt: str, everything: bool = False) -> list[Stretch]:
        """Where the messages' texts are, in order. With `everything`, tools and documents are traced too."""
        # Each try marks less: a template may look a tool up by its name, or parse arguments that are text.
        for level in range(3 if everything else 2, -1, -1):
            owners: list[int | None] = [None]
            messages = [self._bracketed(m, index, owners, level) for index, m in enumerate(chat.messages)]
            marked = _with_settings(chat, self._bracket(0)) if level == 3 else chat
            if (marks := _marks(self._attempt(marked.with_messages(messages)), prompt)) is not None:
                return list(_stretches(marks, owners))
        return list(_found_in_order(chat, prompt))

    def _bracketed(self, message: Message, index: int, owners: list[int | None], level: int) -> Message:
        """`owners` gets the message's index for each number that is used, made negative for a call's name."""
        bracket = self._bracket(len(owners))
        owners.append(index)
        marked = message.copy()
        for key, value in message.items():
            if key not in _LABELS and key != "tool_calls" and (level or message.get("role") != "tool"):
                marked[key] = bracket(value, key) if type(value) is str else _rewritten(value, key, bracket)
        if level and type(calls := message.get("tool_calls")) is list:
            marked["tool_calls"] = calls = calls.copy()
            for place, call in enumerate(calls):
                if type(call) is dict and "arguments" in (function := function_of(call)):
                    fields = {"arguments": _rewritten(function["arguments"], "arguments", bracket)}
                    if level > 1 and type(name := function.get("name")) is str:
                        fields["name"] = self._bracket(len(owners))(name, "arguments")
                        owners.append(~index)
                    calls[place] = with_function(call, **fields)
        return marked

    def _bracket(self, number: int) -> Rewrite:
        opening, closing = f"{_OPEN}{number:07}", f"{_CLOSE}{number:07}"

        def bracket(text: str, key: str | None) -> str:
            if key is None or key in ("role", "type") or (text in self._names and key not in TEXT_KEYS):
                return text
            pieces = self._phrases.split(text) if self._phrases else [text]
            for place in range(0, len(pieces), 2):
                if core := pieces[place].strip():  # the template may trim the rest
                    pieces[place] = pieces[place].replace(core, f"{opening}{core}{closing}", 1)
            return "".join(pieces)

        return bracket

    def _attempt(self, chat: Conversation) -> str:
        try:
            return self._render(chat)
        except TemplateError, MessageError:
            return ""


def _marks(shadow: str, prompt: str) -> list[tuple[int, str]] | None:
    """Each mark's place in the prompt and its eight digits, or None if `shadow` is not that prompt."""
    first, *rest = shadow.split(_MARK)
    marks, place, texts = [], len(first), [first]
    for piece in rest:
        marks.append((place, piece[:8]))
        texts.append(piece[8:])
        place += len(piece) - 8
    text = "".join(texts)
    # `capitalize` misses a letter that follows a mark.
    return marks if text == prompt or (len(text) == len(prompt) and text.lower() == prompt.lower()) else None


def _stretches(marks: list[tuple[int, str]], owners: list[int | None]) -> Iterator[Stretch]:
    named = set()
    start, opened = 0, ""
    for place, code in marks:
        number = code[1:]
        if code[0] == "0":
            start, opened = place, number
        elif number not in named:
            owner = owners[int(number)]
            if owner is not None and owner < 0:
                named.add(number)  # only the first time: gpt-oss repeats a call's name over its result
                owner = ~owner
            yield Stretch(start if opened == number else place, place, owner)


def _found_in_order(chat: Conversation, prompt: str) -> Iterator[Stretch]:
    """The last resort, for a template that notices any mark, as by writing a text's length."""
    end = 0
    for index, message in enumerate(chat.messages):
        text = message.get("content")
        if type(text) is str and (text := text.strip()) and (start := prompt.find(text, end)) >= 0:
            yield Stretch(start, end := start + len(text), index)


def _with_settings(chat: Conversation, rewrite: Rewrite) -> Conversation:
    return replace(
        chat,
        tools=_rewritten(chat.tools, "", rewrite),
        documents=_rewritten(chat.documents, "", rewrite),
        variables=chat.variables and {k: _rewritten(v, k, rewrite) for k, v in chat.variables.items()},
    )


def _rewritten(value: Any, key: str, rewrite: Rewrite) -> Any:
    if type(value) is str:
        return rewrite(value, key)
    if type(value) is list or type(value) is tuple:
        return type(value)(_rewritten(item, key, rewrite) for item in value)
    if type(value) is not dict:
        return value
    # Whatever its name, all that is inside a call's arguments is an argument.
    return {
        rewrite(name, None) if type(name) is str else name: _rewritten(
            item, key if key == "arguments" else name, rewrite
        )
        for name, item in value.items()
    }
