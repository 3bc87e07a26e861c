"""Finds which parts of a prompt are the caller's.

The chat is rendered again with its text disguised, character for character. What stays the same is the
template's, whatever it did to the text on the way. Strings that the template searches for are left in place,
so that it takes the same branches; if those are control tokens, a further rendering tells where they went.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import ne

from chatplate.conversation import Conversation
from chatplate.errors import Error, MessageError
from chatplate.format import Format
from chatplate.model import Model
from chatplate.probing.markers import agreement
from chatplate.tokens import disguise
from chatplate.tokens.controls import ControlTokens, any_of
from chatplate.tokens.screen import TEXT_KEYS, Screen
from chatplate.tokens.wording import read_wording

Span = tuple[int, int]
# Whether to disguise a string, given the key that it is under and its message's role.
Choice = Callable[[str, str, str | None], bool]

# A template may build a token from one of these, as in <|user|>, without naming it.
_ROLES = {"system", "developer", "user", "assistant", "tool", "function", "ipython", "observation"}
_FIELDS = {"role", "type", "name", "id", "arguments", "tool_calls", "tool_call_id", *TEXT_KEYS}
_SAMPLE = [{"role": role, "content": "?"} for role in ("system", "user", "assistant", "user")]
_CHANGED = re.compile(rb"\x01+")
_LINK = "Qz7link7zq"


class Tracer:
    def __init__(self, format: Format, model: Model) -> None:
        self._renderer = format.prober.renderer
        wording = read_wording(self._renderer.program.tree, model.special_tokens)
        sample = format.prober.render(_SAMPLE, generation_prompt=True) or ""
        self.controls = ControlTokens(model, f"{wording.written}\n{sample}")
        tokens = self.controls.texts
        self._names = (wording.names | _ROLES | _FIELDS) - tokens
        self._screen = Screen(tokens, wording.sought, self._names)
        self._sought = wording.sought
        self._sought_tokens = {text for text in wording.sought if self.controls.pattern.search(text)}
        # Whole tokens are matched too, so that nothing is kept from the inside of one.
        self._landmarks = re.compile(f"({any_of(tokens | wording.sought)})")
        self._openers = re.compile(any_of(self._screen.openers))

    def forged(self, chat: Conversation, prompt: str) -> set[int]:
        """Where `prompt` spells a control token with any of the caller's text."""
        if self._screen.clears(chat):
            return set()
        return self._disguised_tokens(chat, prompt) | self._copied_tokens(chat, prompt)

    def trace(self, chat: Conversation, prompt: str, choice: Choice) -> list[Span] | None:
        """Where the chosen strings are in the prompt, or None if they cannot be followed."""
        for shadow in self._shadows(chat, choice):
            if self._lines_up(shadow, prompt):
                return _differences(shadow, prompt)
        return None

    def _disguised_tokens(self, chat: Conversation, prompt: str) -> set[int]:
        pattern = self.controls.pattern
        tokens = pattern.findall(prompt)
        for shadow in self._shadows(chat, lambda text, key, role: self._screen.suspects(text)):
            if self._lines_up(shadow, prompt):
                return {m.start() for m in pattern.finditer(prompt) if not shadow.startswith(m[0], m.start())}
            if pattern.findall(shadow) == tokens:
                return set()
        raise MessageError(
            "the template rewrites the messages in such a way that its control tokens cannot be told "
            "from their text: take the control-token text out of the messages"
        )

    def _lines_up(self, shadow: str, prompt: str) -> bool:
        matches = self.controls.pattern.finditer(shadow)
        return len(shadow) == len(prompt) and all(prompt.startswith(m[0], m.start()) for m in matches)

    def _shadows(self, chat: Conversation, choice: Choice) -> Iterator[str]:
        """Renderings in ever lighter disguise, which the template is ever less likely to notice."""
        for style in (disguise.thoroughly, disguise.gently, self._barely):
            with suppress(Error):
                yield self._renderer.render(disguise.rewritten(chat, self._rewrite(style, choice)))

    def _rewrite(self, style: disguise.Style, choice: Choice) -> disguise.Rewrite:
        def rewrite(text: str, key: str | None, role: str | None) -> str:
            if text in self._names and key not in TEXT_KEYS:
                return text
            if key is None:
                return (
                    self._disguise(text, self._barely, frozenset()) if self._screen.suspects(text) else text
                )
            return self._disguise(text, style, self._spoken(key, role)) if choice(text, key, role) else text

        return rewrite

    def _disguise(self, text: str, style: disguise.Style, spoken: frozenset[str]) -> str:
        parts = self._landmarks.split(text)
        return "".join(
            part if index % 2 and (part in self._sought or part in spoken) else style(part)
            for index, part in enumerate(parts)
        )

    def _spoken(self, key: str | None, role: str | None) -> frozenset[str]:
        return self.controls.spoken if role == "assistant" and key in ("content", "text") else frozenset()

    def _barely(self, text: str) -> str:
        """Only what could start or finish a token. Keys stay apart, and in their order."""
        end = self._screen.overlap(text)
        if end and text[end - 1] not in self._screen.openers:
            text = text[: end - 1] + disguise.neighbour(text[end - 1]) + text[end:]
        return self._openers.sub(lambda opener: disguise.neighbour(opener[0]), text)

    def _copied_tokens(self, chat: Conversation, prompt: str) -> set[int]:
        """The forged tokens among those that the template searches for, which no disguise could touch."""
        forged: set[int] = set()
        for sought in self._sought_tokens:
            tokens = {token for token in self.controls.pattern.findall(sought) if token in prompt}
            for start, end in self._copies(chat, prompt, sought) if tokens else ():
                matches = self.controls.pattern.finditer(prompt, start, end)
                forged.update(match.start() for match in matches if match[0] in tokens)
        return forged

    def _copies(self, chat: Conversation, prompt: str, sought: str) -> list[Span]:
        """Where the caller's `sought` is in the prompt, or may be."""

        def replaced(stand_in: str) -> Conversation:
            return disguise.rewritten(
                chat,
                lambda text, key, role: (
                    text if sought in self._spoken(key, role) else text.replace(sought, stand_in)
                ),
            )

        # Said twice, it still starts, ends and splits a text as before, but is known wherever it is copied.
        doubled = replaced(sought + _LINK + sought)
        if doubled == chat:
            return []
        hidden = disguise.thoroughly(sought)
        shadow = self._attempt(replaced(hidden))
        if self._lines_up(shadow, prompt) and shadow.replace(hidden, sought) == prompt.replace(
            hidden, sought
        ):
            return [(m.start(), m.end()) for m in re.finditer(re.escape(hidden), shadow)]
        parts = [part.replace(_LINK, "") for part in self._attempt(doubled).split(sought + _LINK + sought)]
        if sought.join(parts) == prompt:
            return _gaps(parts, len(sought))
        return [_disputed(shadow, prompt)]

    def _attempt(self, chat: Conversation) -> str:
        try:
            return self._renderer.render(chat)
        except Error:
            return ""


def _differences(shadow: str, prompt: str) -> list[Span]:
    """The stretches that differ, joined where there is only space between."""
    spans: list[Span] = []
    for run in _CHANGED.finditer(bytes(map(ne, shadow, prompt))):
        start, end = run.span()
        if spans and prompt[spans[-1][1] : start].isspace():
            start = spans.pop()[0]
        spans.append((start, end))
    return spans


def _gaps(parts: list[str], width: int) -> list[Span]:
    spans, end = [], 0
    for part in parts[:-1]:
        end += len(part) + width
        spans.append((end - width, end))
    return spans


def _disputed(shadow: str, prompt: str) -> Span:
    """All of the prompt between the start and the end that the two have in common."""
    start = agreement(shadow, prompt)
    return start, len(prompt) - agreement(shadow[start:][::-1], prompt[start:][::-1])
