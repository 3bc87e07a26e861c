"""The result of fitting, and the account of what it changed."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from chatplate.conversation import Conversation, Message
from chatplate.fitting.delimiters import Delimiters
from chatplate.fitting.edits.turns import ORIGIN
from chatplate.fitting.locating import reasoning_left_out, reasoning_of
from chatplate.fitting.rules import Steps


class Change(NamedTuple):
    rule: str  # a stable name
    index: int | None  # type: ignore[assignment]  # of the caller's message
    description: str

    def __str__(self) -> str:
        return self.description if self.index is None else f"messages[{self.index}]: {self.description}"


class Fitted:
    """A prompt's text, and the conversation that it was rendered from. `render` needs no more than that."""

    __slots__ = ("_delimiters", "chat", "given", "notes", "steps", "text")

    def __init__(
        self,
        text: str,
        chat: Conversation,
        given: Conversation,
        steps: Steps = (),
        delimiters: Delimiters | None = None,  # None: it was not fitted
    ) -> None:
        self.text = text
        self.chat = chat
        self.notes: tuple[Change, ...] = ()  # the changes that no rule made
        self.given = given
        self.steps = steps
        self._delimiters = delimiters

    def after(self, steps: Steps, chat: Conversation, text: str) -> Fitted:
        return Fitted(text, chat, self.given, (*self.steps, *steps), self._delimiters)

    def since(self, given: Conversation, steps: Steps) -> Fitted:
        """The same, for the chat that these steps made this one's from."""
        self.given, self.steps = given, (*steps, *self.steps)
        return self

    def __iter__(self):  # type: ignore[no-untyped-def]
        return iter((self.chat, self.changes))

    @property
    def changes(self) -> tuple[Change, ...]:
        return (*self._edits(), *self._reasoning_dropped(), *self.notes)

    @property
    def origins(self) -> list[tuple[int, ...]]:
        """For each message of `chat`, the caller's messages that it came from. A filler has none."""
        return origins(self.given, self.steps)

    @property
    def rules(self) -> set[str]:
        """The names in `changes`, at less cost."""
        changes = (*islice(self._reasoning_dropped(), 1), *self.notes)
        return {rule.name for rule in self.steps} | {change.rule for change in changes}

    def _edits(self) -> Iterator[Change]:
        chat = _numbered(self.given) if self.steps else self.given
        for rule in self.steps:
            before, after = _by_origin(chat), _by_origin(chat := rule.edit(chat))
            touched: list[int | None] = [index for index in before if before[index] != after.get(index)]
            yield from (Change(rule.name, index, rule.description) for index in touched or [None])

    def _reasoning_dropped(self) -> Iterator[Change]:
        messages, delimiters = self.chat.messages, self._delimiters
        if delimiters and any(m["role"] == "assistant" and reasoning_of(m, delimiters) for m in messages):
            origins = self.origins
            for position in reasoning_left_out(messages, self.text, delimiters):
                yield Change(
                    "reasoning-dropped", origins[position][0], "the template leaves this reasoning out"
                )


def origins(given: Conversation, steps: Steps) -> list[tuple[int, ...]]:
    chat = _numbered(given)
    for rule in steps:
        chat = rule.edit(chat)
    return [message.get(ORIGIN, ()) for message in chat.messages]


def _numbered(chat: Conversation) -> Conversation:
    return chat.with_messages([{**message, ORIGIN: (index,)} for index, message in enumerate(chat.messages)])


def _by_origin(chat: Conversation) -> dict[int, list[Message]]:
    groups: dict[int, list[Message]] = {}
    for message in chat.messages:
        for index in message.get(ORIGIN, ()):
            groups.setdefault(index, []).append(message)
    return groups
