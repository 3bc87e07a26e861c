"""Renders a conversation, and says what the template did wrong to it."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple

from chatplate.conversation import Conversation, Message
from chatplate.conversation.content import (
    function_of,
    has_data,
    has_parts,
    is_media,
    medium,
    part_type,
    with_function,
)
from chatplate.conversation.samples import SENTINEL, sample_chat, sentinel
from chatplate.errors import Error, LimitError, RefusalError
from chatplate.fitting.changes import origins
from chatplate.fitting.delimiters import Delimiters
from chatplate.fitting.locating import MISSING, ends, is_written
from chatplate.fitting.rules import NULL_CONTENT, Steps, apply
from chatplate.renderer import Renderer

type FaultKind = Literal[
    "refused", "crashed", "dropped", "python-value", "encoded-twice", "unknown-role", "closed-turn"
]
_HARMS: dict[FaultKind, str] = {
    "dropped": "drops {}",
    "python-value": "prints {} as a Python value",
    "encoded-twice": "encodes {} twice",
    "unknown-role": "does not have {}",
    "closed-turn": "does not open the model's turn after {}",
}
_NO_SUCH_ROLE = "zqrole"


class Fault(NamedTuple):
    kind: FaultKind
    index: int | None  # type: ignore[assignment]  # of the message
    subject: str  # what was harmed, or the template's own words
    error: Error | None = None  # what it raised

    def __str__(self) -> str:
        return _HARMS.get(self.kind, "fails: {}").format(self.subject)


class Outcome(NamedTuple):
    prompt: str | None  # None if the template raised
    fault: Fault | None  # the first


class Checker:
    def __init__(self, renderer: Renderer) -> None:
        self.renderer = renderer
        self.delimiters = Delimiters(renderer.program.tree)

    def check(self, given: Conversation, steps: Steps = ()) -> Outcome:
        """The thorough check of a chat after these steps. It may render altered copies too."""
        chat = apply(steps, given)
        try:
            prompt = self.renderer.render(chat)
        except LimitError:
            raise
        except Error as error:
            kind: FaultKind = "refused" if isinstance(error, RefusalError) else "crashed"
            return Outcome(None, Fault(kind, None, getattr(error, "cause", str(error)), error))
        fault = next(self._faults(chat, prompt), None)
        if fault and steps and fault.index is not None:
            fault = fault._replace(index=next(iter(origins(given, steps)[fault.index]), None))
        return Outcome(prompt, fault or self._dropped_from_copy(given, steps))

    def _faults(self, chat: Conversation, prompt: str) -> Iterator[Fault]:
        yield from filter(None, [unlisted(chat, prompt)[0]])
        yield from self._media(chat, prompt)
        yield from self._dropped(chat, prompt)
        yield from _misprints(chat.messages, prompt)
        yield from self._printed_nulls(chat, prompt)
        yield from self._developer(chat, prompt)
        yield from self._empty_answers(chat, prompt)
        if self.closes_the_turn(chat, prompt):
            yield Fault("closed-turn", len(chat.messages) - 1, "a result")

    def render(self, chat: Conversation) -> str | None:
        try:
            return self.renderer.render(chat)
        except Error:
            return None

    def closes_the_turn(self, chat: Conversation, prompt: str) -> bool:
        """Whether a prompt that asks for the reply to a result ends as a finished answer does."""
        if not chat.add_generation_prompt or chat.messages[-1]["role"] != "tool":
            return False
        return bool(end := self._answer_end) and prompt[-2 * len(end) - 8 :].rstrip().endswith(end)

    @cached_property
    def _answer_end(self) -> str:
        """Empty if a prompt for a reply ends the same way, as with a constant generation prompt."""
        asked = self.render(Conversation(sample_chat("U"), add_generation_prompt=True)) or ""
        end = (self.render(Conversation(sample_chat("UA"))) or "").partition(sentinel(1))[2].strip()
        return "" if asked.rstrip().endswith(end) else end

    def _dropped(self, chat: Conversation, prompt: str) -> Iterator[Fault]:
        end = 0
        for index, message in enumerate(checked_messages(chat)):
            if "function_call" in message:
                message = {**message, "tool_calls": [message["function_call"]]}
            found = ends(message, prompt, end, self.delimiters, anywhere=True)
            if MISSING in found:
                call = found.index(MISSING) + len(message.get("tool_calls", ())) - len(found)
                yield Fault("dropped", index, "content" if call < 0 else f"tool_calls[{call}]")
            if message.get("refusal") and not is_written(str(message["refusal"]), prompt):
                yield Fault("dropped", index, "refusal")
            end = max([end, *found[-1:]])

    def _dropped_from_copy(self, given: Conversation, steps: Steps) -> Fault | None:
        copy = _SentinelCopy(given, self.delimiters)
        # A template that fails on the copy wants certain words, and the real prompt has the last say.
        if not copy.places or (prompt := self.render(apply(steps, copy.chat))) is None:
            return None
        found = set(re.findall(SENTINEL.pattern.lower(), prompt.lower()))
        return next((Fault("dropped", *at) for n, at in copy.places.items() if str(n) not in found), None)

    def _media(self, chat: Conversation, prompt: str) -> Iterator[Fault]:
        """Media is dropped if the prompt is the same without it. The first and last of a kind are tried."""
        kinds: dict[tuple[str, str | None], list[tuple[int, int]]] = {}
        for index, place, part in media_of(chat):
            role = chat.messages[index]["role"]
            kinds.setdefault((role if role in ("user", "assistant") else "", medium(part)), []).append(
                (index, place)
            )
        for first, *rest in kinds.values():
            for index, place in (first, *rest[-1:]):
                messages, parts = list(chat.messages), list(chat.messages[index]["content"])
                part = parts.pop(place)
                messages[index] = {**messages[index], "content": parts}
                without = self.render(chat.with_messages(messages))
                if _is_printed(part, prompt) or (without and without.split() == prompt.split()):
                    yield media_fault(index, place, part)

    def _printed_nulls(self, chat: Conversation, prompt: str) -> Iterator[Fault]:
        """Missing content is misprinted if empty content leaves fewer of the words for it."""
        nulls = [index for index, message in enumerate(chat.messages) if message.get("content") in (None, [])]
        if nulls and (words := [word for word in ("None", "null", "[]") if word in prompt]):
            filled = self.render(
                chat.with_messages([{**m, "content": m.get("content") or ""} for m in chat.messages])
            )
            if filled and any(prompt.count(word) > filled.count(word) for word in words):
                yield Fault("python-value", nulls[0], "content")

    def _empty_answers(self, chat: Conversation, prompt: str) -> Iterator[Fault]:
        """R1-Distill follows a call with an empty answer of its own, unless the call's content is null."""
        calls = [n for n, m in enumerate(chat.messages) if m.get("tool_calls") and m.get("content") == ""]
        if calls and (end := self._answer_end):
            other = self.render(NULL_CONTENT.edit(chat))
            if other and other.count(end) < prompt.count(end):
                yield Fault("closed-turn", calls[0], "a call")

    def _developer(self, chat: Conversation, prompt: str) -> Iterator[Fault]:
        """A template that would write any name at all there, as ChatML does, has no such role."""
        roles = [message["role"] for message in chat.messages]
        if "developer" in roles:
            renamed = [{**m, "role": _NO_SUCH_ROLE} if m["role"] == "developer" else m for m in chat.messages]
            other = self.render(chat.with_messages(renamed))
            if other and other.lower().replace(_NO_SUCH_ROLE, "developer") == prompt.lower():
                yield Fault("unknown-role", roles.index("developer"), "the role 'developer'")


class _SentinelCopy:
    """Finding "ok" in a prompt proves nothing, nor does finding a name or a text that the chat holds twice.

    So in this copy each name and text ends with a sentinel, and one stands before a tag in an answer.
    """

    def __init__(self, chat: Conversation, delimiters: Delimiters) -> None:
        self._delimiters = delimiters
        self.places: dict[int, tuple[int | None, str]] = {}  # by sentinel: the message's index, and the part
        messages = [self._message(message, index) for index, message in enumerate(checked_messages(chat))]
        self.chat = chat.with_messages([*messages, *chat.messages[len(messages) :]])
        self.chat.tools = chat.tools and [
            self._named(t, None, f"tools[{n}]") for n, t in enumerate(chat.tools)
        ]

    def _message(self, message: Message, index: int) -> Message:
        copy = dict(message)
        if has_parts(message):
            copy["content"] = [
                {**part, "text": self._mark(part["text"], index, "content")} if _is_text(part) else part
                for part in message["content"]
            ]
        elif "content" in message:
            copy["content"] = self._mark(self._before_tags(message, index), index, "content")
        if calls := message.get("tool_calls"):
            copy["tool_calls"] = [
                self._named(call, index, f"tool_calls[{n}]") for n, call in enumerate(calls)
            ]
        return copy

    def _before_tags(self, message: Message, index: int) -> Any:
        """Qwen3 keeps only what follows an answer's `</think>`, and the user may have quoted the rest."""
        if message["role"] != "assistant" or type(text := message["content"]) is not str:
            return message["content"]
        answer = self._delimiters.split_reasoning(text)[1]
        cut = min((answer.find(tag) for tag in self._delimiters.tags if tag in answer), default=0)
        word = re.search(r"[^\W_]+(?=\s)", answer[:cut])
        end = len(text) - len(answer) + (word.end() if word else 0)
        return self._mark(text[:end], index, "content") + text[end:] if word else text

    def _named(self, item: dict[str, Any], index: int | None, place: str) -> dict[str, Any]:
        name = function_of(item).get("name")
        if type(name) is not str or name in str(item.get("id")):
            return item  # Kimi K2 writes only a call's id, which holds the name
        return with_function(item, name=self._mark(name, index, place))

    def _mark(self, text: Any, index: int | None, place: str) -> Any:
        if type(text) is not str or not text.strip() or "zq" in text:  # a probe's texts have theirs
            return text
        self.places[number := 1000 + len(self.places)] = index, place
        return text + sentinel(number)


def unlisted(chat: Conversation, prompt: str) -> tuple[Fault | None, int]:
    """The first tool or document that the prompt lacks, and where the last tool is.

    Tools are known by their names, and documents by their bodies: a title is optional.
    """
    start = 0
    for number, tool in enumerate(chat.tools or ()):
        function = function_of(tool)
        if type(function.get("parameters")) is str:
            return Fault("encoded-twice", None, f"the parameters of tools[{number}]"), 0
        name = str(function.get("name") or tool.get("type", ""))
        if (start := prompt.find(name, start) + 1) == 0 and not is_written(name, prompt):
            return Fault("dropped", None, f"tools[{number}]"), 0
    for number, document in enumerate(chat.documents or ()):
        texts = [value for value in document.values() if type(value) is str]
        if not is_written(str(document.get("text") or max(texts, key=len, default="")), prompt):
            return Fault("dropped", None, f"documents[{number}]"), 0
    return None, start


def checked_messages(chat: Conversation) -> list[Message]:
    """Not one that is continued: the renderer cuts the prompt inside it, and has checked that."""
    return chat.messages[:-1] if chat.continue_final_message else chat.messages


def media_of(chat: Conversation) -> Iterator[tuple[int, int, Any]]:
    """Each media part, after its message's index and its place in the content."""
    for index, message in enumerate(chat.messages):
        if has_parts(message):
            yield from (
                (index, place, part) for place, part in enumerate(message["content"]) if is_media(part)
            )


def media_fault(index: int, place: int, part: Any) -> Fault:
    return Fault("dropped", index, f"content[{place}], a part of type {part_type(part)!r}")


def _is_text(part: Any) -> bool:
    return type(part) is dict and "text" in part and part_type(part) == "text"


def _misprints(messages: list[Message], prompt: str) -> Iterator[Fault]:
    """A template misprints all of a kind or none, so one of each kind is sought."""
    tried = set()
    for index, message in enumerate(messages):
        content = message.get("content")
        if has_parts(message) and content:
            part = next((part for part in content if not is_media(part)), None)
            kind = message["role"], type(part)
            if (
                part is not None
                and kind not in tried
                and _is_printed(part if type(part) is dict else content, prompt)
            ):
                yield Fault("python-value", index, "content")
            tried.add(kind)
        elif has_data(message) and (kind := ("data", type(content))) not in tried and _shows_python(content):
            tried.add(kind)
            if repr(content) in prompt:
                yield Fault("python-value", index, "content")
        for number, call in enumerate(message.get("tool_calls", ())):
            arguments = function_of(call).get("arguments")
            if (kind := ("arguments", type(arguments))) in tried or not _shows_python(arguments):
                continue
            if type(arguments) is not str:
                tried.add(kind)
                if repr(arguments) in prompt:
                    yield Fault("python-value", index, f"the arguments of tool_calls[{number}]")
            elif '"' in arguments and arguments.rstrip().endswith("}"):
                tried.add(kind)
                if json.dumps(arguments, ensure_ascii=False) in prompt:
                    yield Fault("encoded-twice", index, f"the arguments of tool_calls[{number}]")


def _shows_python(value: Any) -> bool:
    return repr(value) != json.dumps(value, ensure_ascii=False)


def _is_printed(part: Any, prompt: str) -> bool:
    return repr(part) in prompt or json.dumps(part, ensure_ascii=False) in prompt
