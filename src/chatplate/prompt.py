"""A rendered request. Text, token ids, the mask, spans and segments are all views of it."""

from bisect import bisect_left
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from chatplate.conversation import Conversation, Request
from chatplate.errors import MessageError, TemplateError
from chatplate.fitting import Change, Fitted
from chatplate.fitting.rules import apply
from chatplate.format import Format
from chatplate.model import Model
lazy from chatplate.probing.calls import CallSyntax
lazy from chatplate.replies import ReplyParser
lazy from chatplate.tokens import Encoder, Piece, Segment
lazy from chatplate.tokens.mask import Reply
lazy from chatplate.tokens.places import Tokens
lazy from chatplate.tokens.spans import Span, owned_text, spans_of
lazy from chatplate.tokens.tracer import Stretch

if TYPE_CHECKING:
    from chatplate.variant import Variant

_EMULATION = frozenset({"tools-described", "call-as-text", "result-as-user"})


class Prompt:
    """`Template.prompt` makes one. All but `text` is worked out when first asked for."""

    def __init__(self, variant: Variant, request: Request, fitted: Fitted) -> None:
        self.variant = variant
        self.request = request
        self.fitted = fitted
        self.text = fitted.text

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<Prompt of {len(self.text):,} characters, ending {self.text[-40:]!r}>"

    @property
    def conversation(self) -> Conversation:
        """As the template was given it."""
        return self.fitted.chat

    @cached_property
    def changes(self) -> tuple[Change, ...]:
        return self.fitted.changes

    @property
    def rules(self) -> set[str]:
        """The names of the rules in `changes`, which are quicker to find."""
        return self.fitted.rules

    @cached_property
    def origins(self) -> list[tuple[int, ...]]:
        """For each message of `conversation`, the caller's messages that it came from. A filler has none."""
        return self.fitted.origins

    @property
    def format(self) -> Format:
        return self.variant.format

    @property
    def model(self) -> Model:
        return self.variant.model

    @property
    def encoder(self) -> Encoder:
        return self.variant.encoder

    # The reply to come.

    @property
    def stop(self) -> list[str]:
        """The strings that end the reply."""
        return list(self.variant.stop)

    @property
    def call_syntax(self) -> CallSyntax:
        """How the model is to write a call."""
        return self.format.calls.syntax

    @property
    def prefill(self) -> str:
        """The end of the text that is already the reply's, when the final message is continued."""
        chat = self.conversation
        is_reply = chat.continue_final_message and chat.messages[-1].get("role") == "assistant"
        return self.text[self.replies[-1].start :] if is_reply else ""

    def parser(self) -> ReplyParser:
        """A parser for one reply to this prompt."""
        return ReplyParser(self.format, self.text, self.fitted.given.tools or [], self.stop)

    # Tokens.

    @cached_property
    def injected(self) -> set[int]:
        """Where the caller's text spells a control token, which is then only text."""
        if self.request.trusted:
            return set()
        tracer, fitted = self.variant.encoder.tracer, self.fitted
        if fitted.steps and any(rule.name in _EMULATION for rule in fitted.steps):
            # Fitting has put the model's call markers among the caller's text, so go back to before that.
            return tracer.injected(fitted.given, self.text, self._refitted)
        return tracer.injected(fitted.chat, self.text)

    def _refitted(self, given: Conversation) -> Conversation:
        chat, whole = self.conversation, apply(self.fitted.steps, given)
        variables = {**(chat.variables or {}), **(whole.variables or {})}
        messages = whole.messages[: len(chat.messages)]
        return replace(
            chat, messages=messages, tools=whole.tools, documents=whole.documents, variables=variables
        )

    @property
    def pieces(self) -> list[Piece] | None:
        """The text, cut at the template's control tokens. None if the caller's text spells none."""
        return self.encoder.pieces(self.text, self.injected) if self.injected else None

    @cached_property
    def segments(self) -> list[Segment]:
        return self.encoder.segments(self.text, self.injected, self.texts)

    @cached_property
    def tokens(self) -> Tokens:
        encoder = self.variant.encoder
        return encoder.tokenizer.tokenize(encoder.split(self.text, self.injected))

    @property
    def ids(self) -> list[int]:
        return self.tokens.ids

    @cached_property
    def mask(self) -> list[int]:
        """For each id, a 1 if the model would have sampled it in a turn that is to be trained, else 0."""
        return self.tokens.mask(reply[:2] for reply in self.trained)

    @cached_property
    def spans(self) -> list[Span]:
        """All the ids, in runs. An assistant's is all that it would have sampled; others' are their text."""
        return spans_of(self.tokens, self.owned())

    # Where things are in the text.

    def owned(self) -> list[Stretch]:
        """The characters of each of the caller's messages, under its index."""
        chats = self.conversation.messages, self.fitted.given.messages
        return list(owned_text(self.text, self.texts, self.replies, self.origins, *chats))

    @cached_property
    def texts(self) -> list[Stretch]:
        return self.encoder.tracer.trace(self.conversation, self.text, everything=True)

    @cached_property
    def replies(self) -> list[Reply]:
        chat, text, encoder = self.fitted.chat, self.text, self.variant.encoder
        opening = self._opening() if self.is_steered else None
        may_imitate = self.request.trusted or self.injected
        if not may_imitate and (texts := encoder.finder.after_headers(chat, text)):
            replies = list(encoder.finder.find(chat, text, texts, (), opening))
            if not any(reply.missing and reply.end < len(text) for reply in replies):
                return replies
        return list(encoder.finder.find(chat, text, encoder.tracer.trace(chat, text), self.injected, opening))

    @cached_property
    def is_steered(self) -> bool:
        """Whether a variable, or a flag in a message such as `/no_think`, may change what probing found."""
        chat = self.fitted.chat
        texts = (message.get("content") for message in chat.messages if message.get("role") != "assistant")
        return bool(chat.variables) or any(map(self.encoder.tracer.is_sought_in, texts))

    @cached_property
    def trained(self) -> list[Reply]:
        """The replies that the mask covers."""
        return [self.taught(reply) for reply in self.replies if self.is_chosen(reply.message)]

    def taught(self, reply: Reply) -> Reply:
        """Without a stop token, if it is text that fitting has parted from the calls beside it."""
        if (later := self.calls_after(reply.message)) is None:
            return reply
        end = reply.text_end
        if self.format.turn.goes_on and later == reply.message + 1:
            end = self.replies[bisect_left(self.replies, later, key=attrgetter("message"))].start
        return reply._replace(end=end, missing="")

    def calls_after(self, position: int) -> int | None:
        """Where the calls went that belong to the text at this position."""
        messages, origins = self.conversation.messages, self.origins
        for later in range(position + 1, len(messages)):
            if origins[later]:
                is_one_turn = origins[later][0] == origins[position][-1]
                return later if is_one_turn and "tool_calls" not in messages[position] else None
        return None

    def is_chosen(self, position: int) -> bool:
        """Whether the assistant's turn at this position is the caller's, and not marked to be left out."""
        given, origins = self.fitted.given.messages, self.origins[position]
        wishes = {_is_wanted(given[index], index) for index in origins}
        if len(wishes) > 1:
            raise MessageError(
                "the template makes one turn of this message and the next, so both are trained or neither",
                origins[0],
            )
        return wishes == {True}

    def _opening(self) -> str | None:
        """What this chat's generation prompt has after its header."""
        chat = self.conversation
        first = next((n for n, message in enumerate(chat.messages) if message.get("role") == "assistant"), 0)
        if not first:
            return None
        asked = replace(chat, messages=chat.messages[:first], add_generation_prompt=True)
        asked.continue_final_message = False
        try:
            return self.encoder.finder.opening_of(self.variant.renderer.render(asked), asked)
        except TemplateError:
            return None


def _is_wanted(message: dict[str, Any], index: int) -> bool:
    weight, train = message.get("weight", 1), message.get("train", True)
    if weight not in (0, 1):
        raise MessageError(f"weight must be 0 or 1, as a mask has nothing between, not {weight!r:.40}", index)
    if train not in (False, True):
        raise MessageError(f"train must be true or false, not {train!r:.40}", index)
    return bool(weight and train)
