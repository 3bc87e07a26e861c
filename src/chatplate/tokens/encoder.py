"""A prompt as pieces, segments or token ids."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple

from chatplate.conversation import Conversation
from chatplate.errors import MessageError
from chatplate.format import Format
from chatplate.model import Model
from chatplate.tokens.controls import ControlTokens
from chatplate.tokens.tracer import Stretch, Tracer
lazy from chatplate.tokens.mask import ReplyFinder
lazy from chatplate.tokens.tokenizer import PromptTokenizer


class Piece(NamedTuple):
    text: str
    control: bool  # one control token; otherwise plain text, whatever it spells


class Segment(NamedTuple):
    text: str
    kind: Literal["control", "template", "message"]


class Encoder:
    """`injected` are the places where a prompt's control tokens are only text. Only ids need a tokenizer."""

    def __init__(self, format: Format, model: Model, render: Callable[[Conversation], str]) -> None:
        self._format = format
        self._model = model
        self.controls = ControlTokens(model, f"{format.wording.written}\n{format.example}")
        self.tracer = Tracer(format, self.controls, render)

    @cached_property
    def tokenizer(self) -> PromptTokenizer:
        return PromptTokenizer(self._model, self.controls.texts)

    @cached_property
    def finder(self) -> ReplyFinder:
        return ReplyFinder(self._format, self._model.end_tokens, self.controls)

    def split(self, prompt: str, injected: Collection[int]) -> list[str]:
        """Text and control tokens by turns. The first and the last are text, which may be empty."""
        if not injected:
            return self.controls.pattern.split(prompt)
        parts: list[str] = []
        start = 0
        for match in self.controls.pattern.finditer(prompt):
            if match.start() not in injected:
                parts += prompt[start : match.start()], match[0]
                start = match.end()
        return [*parts, prompt[start:]]

    def pieces(self, prompt: str, injected: Collection[int]) -> list[Piece]:
        return [
            Piece(part, index % 2 == 1) for index, part in enumerate(self.split(prompt, injected)) if part
        ]

    def encode_pieces(self, pieces: list[Piece]) -> list[int]:
        parts = [""]
        for text, is_control in pieces:
            parts[-1:] = [parts[-1], text, ""] if is_control else [parts[-1] + text]
        return self.tokenizer.encode(parts)

    def segments(self, prompt: str, injected: Collection[int], texts: Iterable[Stretch]) -> list[Segment]:
        is_message = bytearray(len(prompt))
        tokens = (
            match.span() for match in self.controls.pattern.finditer(prompt) if match.start() in injected
        )
        for start, end in (*(text[:2] for text in texts), *tokens):
            is_message[start:end] = b"\1" * (end - start)

        segments, start = [], 0
        for index, part in enumerate(self.split(prompt, injected)):
            if index % 2:
                segments.append(Segment(part, "control"))
            else:
                for a, b in _runs(is_message, start, start + len(part)):
                    segments.append(Segment(prompt[a:b], "message" if is_message[a] else "template"))
            start += len(part)
        return segments


def token_ids(given: Any, complaint: str) -> list[int]:
    """A new list, from a list or from an array of NumPy's or torch's."""
    ids = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(ids, str | bytes | Mapping) and isinstance(ids, Iterable):
        ids = list(ids)
        if not ids or type(ids[0]) is type(ids[-1]) is int:
            return ids
        raise MessageError(f"{complaint}, not a list of {type(ids[-(type(ids[0]) is int)]).__name__}")
    raise MessageError(f"{complaint}, not {type(given).__name__}")


def _runs(flags: bytearray, start: int, end: int) -> Iterator[tuple[int, int]]:
    while start < end:
        change = flags.find(1 - flags[start], start, end)
        yield start, (start := end if change < 0 else change)
