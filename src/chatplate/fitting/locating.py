"""Finds a conversation's texts and values in its prompt, however the template has spelled them."""

import json
from collections.abc import Iterator
from typing import Any

from markupsafe import escape

from chatplate.conversation import Message
from chatplate.conversation.content import function_of, has_parts, is_media, is_reasoning, words
from chatplate.fitting.delimiters import Delimiters

MISSING = -1
# A text is sought this near first, and then ever further, so a long chat costs no more for each message.
_NEAR = 2000
_HEAD = 24  # finding a text's head and comparing the rest is quicker than finding all of it
_GO_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}


def all_in_order(messages: list[Message], prompt: str, delimiters: Delimiters) -> bool:
    """Whether each message is in the prompt, after the one before it."""
    find, is_at, end = prompt.find, prompt.startswith, 0
    if messages and messages[0]["role"] == "system":
        # It may be anywhere: Mistral writes it into the last user turn.
        text = messages[0].get("content")
        if not (type(text) is str and is_at(text, find(text[:_HEAD]))) and MISSING in ends(
            messages[0], prompt, 0, delimiters
        ):
            return False
        messages = messages[1:]
    for message in messages:
        if "tool_calls" not in message and type(text := message.get("content")) is str:
            start = find(text[:_HEAD], end, end + _NEAR)
            if start >= 0 and is_at(text, start):
                end = start + len(text)
                continue
        found = ends(message, prompt, end, delimiters)
        if MISSING in found:
            return False
        # From the last call, not the furthest: Gemma 4 writes the text beside a call after its result.
        end = found[-1] if found else end
    return True


def ends(
    message: Message, prompt: str, start: int, delimiters: Delimiters, anywhere: bool = False
) -> list[int]:
    """Where the content ends, if there is any, and then each call. MISSING for those that are not found."""
    found = []
    content = message.get("content")
    if type(content) is str:
        if content:
            found.append(_text_end(content, message["role"], prompt, start, delimiters, anywhere))
    elif has_parts(message):
        texts = [words(part) for part in message["content"] if not (is_media(part) or is_reasoning(part))]
        found.append(
            _last([_text_end(t, message["role"], prompt, start, delimiters, anywhere) for t in texts], start)
        )
    elif content is not None:
        found.append(data_end(content, prompt, start, anywhere))
    for call in message.get("tool_calls", ()):
        function = function_of(call)
        arguments = data_end(function.get("arguments"), prompt, start, anywhere)
        found.append(MISSING if locate(function["name"], prompt, start, anywhere) < 0 else arguments)
    return found


def _last(found: list[int], start: int) -> int:
    return MISSING if MISSING in found else max(found, default=start)


def _text_end(text: str, role: str, prompt: str, start: int, delimiters: Delimiters, anywhere: bool) -> int:
    if (place := prompt.find(text, start, start + _NEAR)) >= 0:
        return place + len(text)
    if role == "assistant":
        text = delimiters.split_reasoning(text)[1]
    return _last([locate(piece, prompt, start, anywhere) for piece in delimiters.without_flags(text)], start)


def data_end(data: Any, prompt: str, start: int, anywhere: bool = False) -> int:
    """Where the last key or value of JSON data ends. They may come in any order, as templates sort them."""
    end, limit, pending = start, start + _NEAR, [data]
    for value in pending:  # grows as it is walked
        kind = type(value)
        if kind is not str:
            if kind is dict:
                for key, item in value.items():
                    if item is not None:
                        pending += key, item
                continue
            if kind is list or kind is tuple:
                pending += value
                continue
            if kind is bool or value is None:
                continue  # each notation has its own words for these, so their key stands for them
            value = str(value)
        place = prompt.find(value, start, limit)
        if place >= 0:
            place += len(value)
        elif kind is str:
            place = locate(value, prompt, end, anywhere) if end > limit - _NEAR // 2 else MISSING
            place = locate(value, prompt, start, anywhere) if place < 0 else place
        else:  # Go writes 2.0 as 2, and 1234567 as 1.234567e+06
            place = max(locate(text, prompt, start, anywhere) for text in (value.removesuffix(".0"), "e+"))
        if place < 0:
            return MISSING
        if place > end:
            end = place
    return end


def locate(text: str, prompt: str, start: int, anywhere: bool = False) -> int:
    """Where the nearest copy of `text` after `start` ends. With `anywhere`, an earlier one gives `start`."""
    text, reach = text.strip(), _NEAR + 2 * len(text)
    while True:
        end = _end_between(text, prompt, start, start + reach)
        if end >= 0:
            return end
        if anywhere and _end_between(text, prompt, max(0, start - reach), start + len(text)) >= 0:
            return start
        if start + reach >= len(prompt) and not (anywhere and reach < start):
            return MISSING
        reach *= 8


def _end_between(text: str, prompt: str, low: int, high: int) -> int:
    for spelling in _spellings(text):
        if (place := prompt.find(spelling, low, high)) >= 0:
            return place + len(spelling)
    # A template may indent lines, drop blank ones or change the case.
    pieces = text.lower().split()
    stretch = prompt[low:high].lower()
    if pieces[-1] not in stretch or (solid := "".join(pieces)) not in "".join(stretch.split()):
        return MISSING
    return min(high, low + max(0, stretch.find(pieces[-1], len(solid) - len(pieces[-1]))) + len(pieces[-1]))


def _spellings(text: str) -> Iterator[str]:
    yield text
    yield (quoted := json.encoder.encode_basestring(text)[1:-1])
    yield from {
        json.dumps(text)[1:-1],
        json.encoder.encode_basestring(quoted)[1:-1],
        quoted.translate(_GO_ESCAPES),
        repr(text)[1:-1],
        str(escape(text)),
    } - {text, quoted}


def is_written(text: str, prompt: str, low: int = 0, high: int | None = None) -> bool:
    text = text.strip()
    return _end_between(text, prompt, low, len(prompt) if high is None else high) >= 0


def reasoning_left_out(messages: list[Message], prompt: str, delimiters: Delimiters) -> Iterator[int]:
    """The positions of the messages whose reasoning is not in the prompt."""
    end = 0
    for position, message in enumerate(messages):
        start = end
        if message["role"] != "system":
            end = max([end, *ends(message, prompt, end, delimiters, anywhere=True)[-1:]])
        if message["role"] == "assistant":
            for text in reasoning_of(message, delimiters):
                if not is_written(text, prompt, max(0, start - _NEAR), end + _NEAR + 2 * len(text)):
                    yield position
                    break


def reasoning_of(message: Message, delimiters: Delimiters) -> list[str]:
    """In its field, in parts, or at the start of the content."""
    texts = [message.get("reasoning_content")]
    if type(content := message.get("content")) is str:
        texts.append(delimiters.split_reasoning(content)[0])
    elif has_parts(message):
        texts += [words(part) for part in message["content"] if is_reasoning(part)]
    return [text for text in texts if type(text) is str and text.strip()]
