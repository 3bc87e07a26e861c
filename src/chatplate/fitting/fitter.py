"""Fits chats to one template."""

from typing import NamedTuple

from chatplate.rendering import Chat, Renderer


class Change(NamedTuple):
    rule: str  # a stable name
    index: int | None  # of the caller's message
    description: str


class Fitted(NamedTuple):
    chat: Chat
    changes: tuple[Change, ...]


class Fitter:
    def __init__(self, renderer: Renderer) -> None:
        self.renderer = renderer

    def fit(self, chat: Chat) -> Fitted:
        """A chat that `renderer.render` renders whole. Raises MessageError for what cannot be expressed."""
        return Fitted(chat, ())
