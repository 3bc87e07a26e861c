"""A prompt as an engine's raw route takes it."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from chatplate.backends.connection import BackendError, unsupported
from chatplate.backends.images import PLACEHOLDER, Image, RequestWithImages
from chatplate.fitting import Change
from chatplate.model import Model
from chatplate.prompt import Prompt
from chatplate.tokens import Encoder, Piece

# Where the vocabulary is unknown, what is spelled like this is taken for a control token too.
# Two patterns, since a search is fast only for one that starts with a fixed character.
_LIKELY_TOKENS = (
    re.compile(r"<(?:[|｜][^<>\s]{1,60}[|｜]|/?s|[be]os|unk|pad|\w{1,30}_of_\w{1,30})>"),
    re.compile(r"\[/?[A-Z_]{4,30}\]"),
)
_SPLINT = f"\ue000{os.urandom(4).hex()}\ue000"


@dataclass(slots=True)
class RawPrompt:
    text: str
    pieces: list[Piece] | None  # None if every control token in the text is meant as one
    model: Model
    encoder: Encoder
    markers: re.Pattern[str]  # what must not become a token when it is in a piece of text
    stop: tuple[str, ...]
    schema: dict[str, Any] | None = None  # what the reply must fit
    images: Mapping[str, Image] = field(default_factory=dict)  # by their placeholders in the text
    changes: tuple[Change, ...] = ()

    @classmethod
    def of(cls, prompt: Prompt) -> RawPrompt:
        model, encoder, pieces = prompt.model, prompt.encoder, prompt.pieces
        markers = encoder.controls.pattern
        if model.added_tokens() is None:
            markers = _with_likely_tokens(markers)
            if pieces is None and not all(
                encoder.controls.texts.issuperset(one.findall(prompt.text)) for one in _LIKELY_TOKENS
            ):
                pieces = encoder.pieces(prompt.text, set())
        request = prompt.request
        images = request.images if isinstance(request, RequestWithImages) else {}
        return cls(
            prompt.text, pieces, model, encoder, markers, tuple(prompt.stop), request.response_schema, images
        )

    def _split(self) -> list[Piece]:
        return self.encoder.pieces(self.text, set()) if self.pieces is None else self.pieces

    def ids(self) -> list[int]:
        return self.encoder.encode_pieces(self._split())

    def most_tokens(self) -> int:
        """A bound that needs no tokenizer: no token is shorter than a byte."""
        return len(self.text.encode()) * (1 if self.pieces is None else 2) + 2

    def prefixed(self, token: str) -> RawPrompt:
        return replace(self, text=token + self.text, pieces=[Piece(token, True), *self._split()])

    def extended(self, reply: str, is_value: bool = False) -> RawPrompt:
        """With more of the reply, which the model is to go on from. No marker in a value is a token."""
        pieces = self.pieces and self.pieces + self.encoder.pieces(reply, set())
        if is_value and self.markers.search(reply):
            pieces = [*self._split(), Piece(reply, False)]
        return replace(self, text=self.text + reply, pieces=pieces)

    def rendered(self, render: Callable[[dict[str, str]], str], texts: dict[str, str]) -> RawPrompt:
        """Another prompt for the same model, in which no marker of `texts` is a token."""
        splinted = render({key: self.markers.sub(_splinted, text) for key, text in texts.items()})
        pieces = None
        if _SPLINT in splinted:
            pieces = self.encoder.pieces(splinted, set())
            pieces = [piece._replace(text=piece.text.replace(_SPLINT, "")) for piece in pieces]
        return replace(self, text=splinted.replace(_SPLINT, ""), pieces=pieces)

    def with_broken_markers(self, *reserved: str) -> str:
        """A zero-width space keeps each marker in a message from being a token."""
        texts = []
        for text, is_control in self.pieces or [Piece(self.text, True)]:
            # One marker can hide another that starts inside it.
            while not is_control and (broken := self.markers.sub(_broken, text)) != text:
                text = broken
            texts.append(text)
        return re.sub("|".join(reserved), _broken, "".join(texts)) if reserved else "".join(texts)

    def with_images(self, text: str, marker: Callable[[int], str]) -> tuple[str, list[str]]:
        """`text` with the engine's marker for each image, and their data, in the prompt's order."""
        data: list[str] = []

        def marked(found: re.Match[str]) -> str:
            if found[0] not in self.images:
                return found[0]
            data.append(self.images[found[0]].data)
            return marker(len(data) - 1)

        return PLACEHOLDER.sub(marked, text) if self.images else text, data

    def no_images(self, reason: str) -> BackendError:
        return unsupported(next(iter(self.images.values())).place, f"it is an image, and {reason}")


@lru_cache(maxsize=64)
def _with_likely_tokens(known: re.Pattern[str]) -> re.Pattern[str]:
    return re.compile("|".join(one.pattern for one in (known, *_LIKELY_TOKENS)))


def _splinted(marker: re.Match[str]) -> str:
    return marker[0][0] + _SPLINT + marker[0][1:]


def _broken(marker: re.Match[str]) -> str:
    text = marker[0]
    return text if "\u200b" in text or len(text) < 2 else f"{text[0]}\u200b{text[1:]}"
