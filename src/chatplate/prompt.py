"""A rendered request. Text, token ids, the mask and segments are all views of it."""

from functools import cached_property
from typing import TYPE_CHECKING

from chatplate.conversation import Conversation, Request
from chatplate.fitting import Change
from chatplate.format import Format

if TYPE_CHECKING:
    from chatplate.replies import ReplyParser
    from chatplate.tokens import Piece, Segment
    from chatplate.variant import Variant


class Prompt:
    """`Template.prompt` makes one. All but `text` is worked out when first asked for."""

    def __init__(
        self,
        variant: "Variant",
        request: Request,
        conversation: Conversation,
        text: str,
        changes: tuple[Change, ...],
    ) -> None:
        self.variant = variant
        self.request = request
        self.conversation = conversation  # as the template was given it
        self.text = text
        self.changes = changes

    def __str__(self) -> str:
        return self.text

    @property
    def format(self) -> Format:
        return self.variant.format

    @property
    def stop(self) -> list[str]:
        """The strings that end the reply."""
        return list(self.variant.stop)

    @cached_property
    def pieces(self) -> "list[Piece] | None":
        """The text, cut at the template's control tokens. None if the caller's text spells none."""
        return self.variant.encoder.protect(self.conversation, self.text)

    @cached_property
    def segments(self) -> "list[Segment]":
        return self.variant.encoder.segments(self.conversation)

    @cached_property
    def ids(self) -> list[int]:
        return self.variant.encoder.encode(self.conversation)

    @cached_property
    def mask(self) -> list[int]:
        """For each id, a 1 if the assistant wrote it, else 0."""
        return self.variant.encoder.encode_with_mask(self.conversation)[1]

    def parser(self) -> "ReplyParser":
        """A parser for one reply to this prompt."""
        from chatplate.replies import ReplyParser

        return ReplyParser(self.format, self.text, self.request.tools or [], self.stop)
