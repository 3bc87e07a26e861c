"""A prompt as pieces, segments or token ids."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from chatplate.conversation import Conversation
from chatplate.format import Format
from chatplate.model import Model
from chatplate.tokens.tracer import Span, Tracer

if TYPE_CHECKING:
    from chatplate.tokens.mask import Masker
    from chatplate.tokens.tokenizer import PromptTokenizer


class Piece(NamedTuple):
    text: str
    control: bool  # one control token; otherwise plain text, whatever it spells


class Segment(NamedTuple):
    text: str
    kind: Literal["control", "template", "message"]


class Encoder:
    """Only `encode` and `encode_with_mask` need the model's tokenizer."""

    def __init__(self, format: Format, model: Model) -> None:
        self._format = format
        self._model = model
        self._render = format.prober.renderer.render
        self._tracer = Tracer(format, model)
        self.controls = self._tracer.controls

    def protect(self, chat: Conversation, prompt: str) -> list[Piece] | None:
        """`chat`'s rendered prompt in pieces, or None if every control token in it is the template's own."""
        forged = self._tracer.forged(chat, prompt)
        return self.pieces(prompt, forged) if forged else None

    def pieces(self, prompt: str, forged: set[int]) -> list[Piece]:
        """`forged` are the places of the control tokens that are only text."""
        return [Piece(part, index % 2 == 1) for index, part in enumerate(self._split(prompt, forged)) if part]

    def segments(self, chat: Conversation) -> list[Segment]:
        prompt = self._render(chat)
        forged = self._tracer.forged(chat, prompt)
        traced = self._tracer.trace(chat, prompt, lambda text, key, role: key not in ("role", "type"))
        kinds = bytearray(len(prompt))
        for start, end in traced or ():
            kinds[start:end] = b"\1" * (end - start)
        for match in self.controls.pattern.finditer(prompt):
            kinds[match.start() : match.end()] = (b"\1" if match.start() in forged else b"\0") * len(match[0])

        segments, start = [], 0
        for index, part in enumerate(self._split(prompt, forged)):
            if index % 2:
                segments.append(Segment(part, "control"))
            else:
                for a, b in _runs(kinds, start, start + len(part)):
                    segments.append(Segment(prompt[a:b], "message" if kinds[a] else "template"))
            start += len(part)
        return segments

    def encode(self, chat: Conversation) -> list[int]:
        prompt = self._render(chat)
        return self._tokenizer.encode(self._split(prompt, self._tracer.forged(chat, prompt)))

    def encode_pieces(self, pieces: list[Piece]) -> list[int]:
        parts = [""]
        for text, is_control in pieces:
            parts[-1:] = [parts[-1], text, ""] if is_control else [parts[-1] + text]
        return self._tokenizer.encode(parts)

    def encode_with_mask(self, chat: Conversation) -> tuple[list[int], list[int]]:
        prompt = self._render(chat)
        parts = self._split(prompt, self._tracer.forged(chat, prompt))
        return self._tokenizer.encode_with_mask(parts, self._masker.spans(chat, prompt))

    def _split(self, prompt: str, forged: set[int]) -> list[str]:
        """Text and control tokens by turns. The first and the last are text, which may be empty."""
        if not forged:
            return self.controls.pattern.split(prompt)
        parts: list[str] = []
        start = 0
        for match in self.controls.pattern.finditer(prompt):
            if match.start() not in forged:
                parts += prompt[start : match.start()], match[0]
                start = match.end()
        return [*parts, prompt[start:]]

    @cached_property
    def _tokenizer(self) -> "PromptTokenizer":
        from chatplate.tokens.tokenizer import PromptTokenizer

        return PromptTokenizer(self._model, self.controls.texts)

    @cached_property
    def _masker(self) -> "Masker":
        from chatplate.tokens.mask import Masker

        return Masker(self._format, self._model, self._tracer)


def _runs(flags: bytearray, start: int, end: int) -> Iterator[Span]:
    while start < end:
        change = flags.find(1 - flags[start], start, end)
        yield start, (start := end if change < 0 else change)
