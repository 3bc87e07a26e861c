"""A prompt that is put together from parts of others, where no one rendering is what the model saw."""

from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

from chatplate.conversation import Conversation, Request
from chatplate.errors import MessageError
from chatplate.fitting import Change, Fitted
from chatplate.fitting.locating import is_written, reasoning_of
from chatplate.prompt import Prompt
from chatplate.tokens.mask import Reply
from chatplate.tokens.tracer import Stretch


class Part(NamedTuple):
    text: str
    source: Prompt | None = None  # the prompt that it is cut from, at `start`
    start: int = 0
    message: int | None = None  # with no source: whose text it is. None is the model's own markers


def cut(source: Prompt, start: int = 0, end: int | None = None) -> Part:
    return Part(source.text[start:end], source, start)


def until(prompt: Prompt, count: int, prompted: bool, variables: Mapping[str, Any] | None = None) -> Prompt:
    """The prompt for the first `count` messages of a fitted conversation."""
    whole = prompt.conversation
    is_same = count == len(whole.messages) and prompted == whole.add_generation_prompt
    if is_same and not (variables or whole.continue_final_message):
        return prompt
    chat = replace(whole, messages=whole.messages[:count], add_generation_prompt=prompted)
    chat.continue_final_message = False
    if variables:
        chat.variables = {**(chat.variables or {}), **variables}
    return with_chat(prompt, chat, prompt.variant.renderer.render(chat))


def with_chat(prompt: Prompt, chat: Conversation, text: str) -> Prompt:
    """For a chat whose messages are in the same positions as the prompt's own."""
    other = Prompt(
        prompt.variant, prompt.request, Fitted(text, chat, prompt.fitted.given, prompt.fitted.steps)
    )
    other.origins = prompt.origins
    return other


def prompt_for(prompt: Prompt, position: int, variables: Mapping[str, Any] | None = None) -> Prompt:
    """What the model would have been sent for this turn. Alone, those messages may be fitted another way."""
    given, index = prompt.fitted.given, prompt.origins[position][0]
    if prompt.request.fit and index and not any(index in earlier for earlier in prompt.origins[:position]):
        settings = given.tools, given.documents, {**(given.variables or {}), **(variables or {})} or None
        request = Request(given.messages[:index], *settings, True, trusted=prompt.request.trusted)
        with suppress(MessageError):
            return prompt.variant.prompt(request)
    return until(prompt, position, True, variables)


def dropped_reasoning(prompt: Prompt, reply: Reply) -> list[str]:
    """The reasoning of this turn that the prompt does not hold."""
    message = prompt.conversation.messages[reply.message]
    delimiters = prompt.variant.fitter.checker.delimiters
    texts = reasoning_of(message, delimiters)
    if not texts:
        return []
    # Not in the answer, which may repeat it.
    end, content = reply.text_end, message.get("content")
    answer = delimiters.split_reasoning(content)[1].strip() if type(content) is str else ""
    if prompt.text.endswith(answer, 0, end):
        end -= len(answer)
    return [text for text in texts if not is_written(text, prompt.text, reply.header_end, end)]


class Splice(Prompt):
    def __init__(self, whole: Prompt, count: int, parts: list[Part], trained: list[Reply]) -> None:
        """It holds the first `count` messages of `whole`."""
        chat = whole.conversation.with_messages(whole.conversation.messages[:count])
        text = "".join([part.text for part in parts])
        super().__init__(whole.variant, whole.request, Fitted(text, chat, whole.fitted.given))
        self.origins = whole.origins
        self.trained = trained
        self._whole = whole
        self._parts = list(
            zip(accumulate((len(part.text) for part in parts), initial=0), parts, strict=False)
        )

    @cached_property
    def changes(self) -> tuple[Change, ...]:
        """Those to its own messages. Reasoning counts as dropped only from a turn that it trains."""
        last = max(max(origins, default=0) for origins in self.origins[: len(self.conversation.messages)])
        changes = [change for change in self._whole.changes if (change.index or 0) <= last]
        if any(change.rule == "reasoning-dropped" for change in changes):
            turns = [r._replace(message=self.calls_after(r.message) or r.message) for r in self.trained]
            lost = {self.origins[r.message][0] for r in turns if dropped_reasoning(self, r)}
            changes = [c for c in changes if c.rule != "reasoning-dropped" or c.index in lost]
        return tuple(changes)

    @property
    def rules(self) -> set[str]:
        return {change.rule for change in self.changes}

    @cached_property
    def injected(self) -> set[int]:
        places: set[int] = set()
        for at, (text, source, start, message) in self._parts:
            if source:
                places.update(at + n - start for n in source.injected if start <= n < start + len(text))
            elif message is not None and not self.request.trusted:
                places.update(at + token.start() for token in self.encoder.controls.pattern.finditer(text))
        return places

    @cached_property
    def texts(self) -> list[Stretch]:
        texts = []
        for at, (text, source, start, message) in self._parts:
            for first, last, owner in _within(source.texts, start, len(text)) if source else ():
                texts.append(Stretch(at + first - start, at + min(last - start, len(text)), owner))
            if message is not None:
                texts.append(Stretch(at, at + len(text), message))
        return texts

    def owned(self) -> list[Stretch]:
        turns = [Stretch(reply.start, reply.end, self.origins[reply.message][0]) for reply in self.trained]
        trained = {turn.message for turn in turns}
        owned = {source: source.owned() for source in {part.source for _, part in self._parts} if source}
        return turns + [
            Stretch(at + max(first - start, 0), at + min(last - start, len(text)), index)
            for at, (text, source, start, _) in self._parts
            for first, last, index in (owned[source] if source else ())
            if index not in trained and first < start + len(text) and last > start
        ]

    @cached_property
    def replies(self) -> list[Reply]:
        """Not those of a part that was fitted into other messages, as their positions mean nothing here."""
        found = {
            reply.message: reply.moved(at - start)
            for at, (text, source, start, _) in self._parts
            if source and source.origins == self.origins[: len(source.origins)]
            for reply in _within(source.replies, start, len(text))
        }
        return sorted((found | {reply.message: reply for reply in self.trained}).values())


def _within[Placed: (Stretch, Reply)](items: list[Placed], start: int, length: int) -> list[Placed]:
    """Those that start in this stretch of a prompt."""
    first, last = (bisect_left(items, place, key=itemgetter(0)) for place in (start, start + length))
    return items[first:last]
