"""Finds a conversation's texts and values in its prompt, however the template has spelled them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from markupsafe import escape

from chatplate.conversation import Message
from chatplate.conversation.content import function_of, has_parts, is_media, is_reasoning, words
from chatplate.fitting.delimiters import Delimiters
from chatplate.fitting.edits.calls import parsed_arguments

MISSING = -1
# A text is sought this near first, and then ever further, so a long chat costs no more for each message.
_NEAR = 2000
_HEAD = 24  # finding a text's head and comparing the rest is quicker than finding all of it
_NUMBER = re.compile(r"-?[\d.]+(?:e[+-]\d+)?")
_GO_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}


def all_in_order(messages: list[Message], prompt: str, delimiters: Delimiters, after_tools: int = 0) -> bool:
    """Whether each message is in the prompt, after the one before it."""
    end = after_system = 0
    if messages and messages[0]["role"] == "system":
        # It may be anywhere: Mistral writes it into the last user turn.
        text = messages[0].get("content")
        if type(text) is str and (start := prompt.find(text[:_HEAD])) >= 0 and prompt.startswith(text, start):
            after_system = start + len(text)
        elif MISSING in ends(messages[0], prompt, 0, delimiters):
            return False
        messages = messages[1:]
    # Turns alternate, so the template's text before a message is most often as long as two messages ago.
    gap = next_gap = 0
    for message in messages:
        if type(text := message.get("content")) is str and "tool_calls" not in message:
            gap, next_gap = next_gap, gap
            if gap and prompt.startswith(text, start := end + gap):
                end = start + len(text)
                continue
            # The first is most often just after the system text and the tools.
            start = prompt.find(text[:_HEAD], low := end or after_tools or after_system, low + _NEAR)
            if start < 0 and not end:
                start = prompt.find(text[:_HEAD])
            if start >= 0 and prompt.startswith(text, start):
                gap, end = start - end, start + len(text)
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
        end = start
        for part in message["content"]:
            if end >= 0 and not (is_media(part) or is_reasoning(part)):
                end = _text_end(words(part), message["role"], prompt, end, delimiters, anywhere)
        found.append(end)
    elif content is not None:
        found.append(data_end(content, prompt, start, anywhere))
    for call in message.get("tool_calls", ()):
        function = function_of(call)
        name, arguments = function["name"], function.get("arguments")
        place = prompt.find(name, start, start + _NEAR) + 1
        if place and type(arguments) is dict and _are_in(arguments, prompt[place : place + _NEAR]):
            start = end = place
        else:
            place = place or locate(name, prompt, start, anywhere)
            end = _arguments_end(arguments, prompt, start, anywhere) if place >= 0 else MISSING
            if end >= 0:
                start = end = max(place, end)
        found.append(end)
    return found


def _arguments_end(arguments: Any, prompt: str, start: int, anywhere: bool) -> int:
    if type(arguments) is str:
        if (place := prompt.find(arguments, start, start + _NEAR + len(arguments))) >= 0:
            return place + len(arguments)
        # The template may have parsed the string and written it anew, as Ollama does.
        parsed = parsed_arguments(arguments)
        if parsed and (end := data_end(parsed, prompt, start, anywhere)) >= 0:
            return end
    return data_end(arguments, prompt, start, anywhere)


def _are_in(arguments: dict[str, Any], text: str) -> bool:
    """`data_end`'s answer for most calls, whose few keys and values stand unescaped after the name."""
    for key, value in arguments.items():
        if type(key) is not str or key not in text:
            return False
        if (kind := type(value)) is str or kind is int or kind is float:
            if str(value) not in text:
                return False
        elif kind is not bool and not all(map(text.__contains__, _collect(value, []))):
            return False
    return True


def _last(found: list[int], start: int) -> int:
    return MISSING if MISSING in found else max(found, default=start)


def _text_end(text: str, role: str, prompt: str, start: int, delimiters: Delimiters, anywhere: bool) -> int:
    place = prompt.find(text[:_HEAD], start, start + _NEAR)
    if place >= 0 and prompt.startswith(text, place):
        return place + len(text)
    if role == "assistant":
        text = delimiters.split_reasoning(text)[1]
    return _last([locate(piece, prompt, start, anywhere) for piece in delimiters.without_flags(text)], start)


def data_end(data: Any, prompt: str, start: int, anywhere: bool = False) -> int:
    """A place before the end of JSON data, if all its keys and values are there. Templates may sort them."""
    end, near, travelled = start, prompt[start : start + _NEAR], 0
    for text in _collect(data, []):
        if text in near:
            continue
        place = locate(text, prompt, end, anywhere)
        if place < 0 and end > start:
            place = locate(text, prompt, start, anywhere)
        if place < 0 and _NUMBER.fullmatch(text):  # Go writes 2.0 as 2, and 1234567 as 1.234567e+06
            place = max(locate(other, prompt, start, anywhere) for other in (text.removesuffix(".0"), "e+"))
        if place < 0:
            return MISSING
        travelled += abs(place - end)
        if travelled > 64 * len(prompt):
            break  # thousands of keys, sorted: seeking them all would take quadratic time
        end, near = place, prompt[max(start, place - _NEAR // 2) : place + _NEAR]
    return end


def _collect(value: Any, texts: list[str]) -> list[str]:
    """Each notation has its own words for true and false, so their key stands for them. Null is no value."""
    kind = type(value)
    if kind is dict:
        for key, item in value.items():
            if type(item) is type(key) is str:
                texts += key, item
            elif item is not None:
                texts.append(str(key))
                _collect(item, texts)
    elif kind is list or kind is tuple:
        for item in value:
            _collect(item, texts)
    elif kind is not bool and value is not None:
        texts.append(str(value))
    return texts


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
