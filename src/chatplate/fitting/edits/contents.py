"""Edits to one message's content and reasoning."""

import json
import re
from collections.abc import Callable
from typing import Any

from chatplate.conversation import Message, content, with_reasoning

_INLINE_MEDIA = re.compile(r'"data:|"(?:data|base64)": ')


def without(message: dict[str, Any], key: str) -> dict[str, Any]:
    return {k: v for k, v in message.items() if k != key} if key in message else message


def data_as_json(message: Message) -> Message:
    if not content.has_data(message):
        return message
    return {**message, "content": json.dumps(message["content"], ensure_ascii=False)}


def result_as_json(message: Message) -> Message:
    """Not one that holds a picture's bytes, which would be megabytes of noise to the model."""
    if message["role"] != "tool" or not (
        content.has_parts(message) and any(map(content.is_media, message["content"]))
    ):
        return message
    text = json.dumps(message["content"], ensure_ascii=False)
    return message if _INLINE_MEDIA.search(text) else {**message, "content": text}


def refusal_as_content(message: Message) -> Message:
    if not message.get("refusal"):
        return message
    text = content.joined([data_as_json(message).get("content"), str(message["refusal"])])
    return {**without(message, "refusal"), "content": text}


def standard_parts(message: Message) -> Message:
    """Every part made of words becomes a `text` part, or the message's reasoning."""
    if not content.has_parts(message):
        return message
    parts, reasoning = [], []
    for part in message["content"]:
        kind = content.part_type(part)
        if content.is_reasoning(part):
            reasoning.append(content.words(part))
        elif type(part) is dict and "type" in part and (kind == "text" or content.is_media(part)):
            parts.append(part)
        else:
            parts.append({"type": kind, **part} if content.is_media(part) else _text_part(part))
    if reasoning:
        message = with_reasoning(message, content.joined([message.get("reasoning_content"), *reasoning]))
    return message if parts == message["content"] else {**message, "content": parts}


def _text_part(part: Any) -> dict[str, Any]:
    return {"type": "text", "text": content.words(part)}


def media_named(suffix: str, message: Message) -> Message:
    """Media parts typed as transformers does (`image`) or as OpenAI does (`image_url`)."""
    if not content.has_parts(message) or not any(map(content.medium, message["content"])):
        return message
    return {**message, "content": [_retyped(part, suffix) for part in message["content"]]}


def _retyped(part: Any, suffix: str) -> Any:
    medium, old = content.medium(part), content.part_type(part)
    if medium is None or old == medium + suffix:
        return part
    return {**part, "type": medium + suffix, medium + suffix: part.get(old, part.get("url", ""))}


def parts_as_string(role: str, message: Message) -> Message:
    if message["role"] != role or not content.has_parts(message):
        return message
    message = standard_parts(message)
    if any(map(content.is_media, message["content"])):
        return message
    return {**message, "content": "\n".join(map(content.words, message["content"]))}


def string_as_parts(role: str, message: Message) -> Message:
    if message["role"] != role or type(message.get("content")) is not str:
        return message
    return {**message, "content": content.as_parts(message["content"])}


def missing_as_empty(message: Message) -> Message:
    return {**message, "content": ""} if message.get("content") is None else message


def empty_as_null(message: Message) -> Message:
    return {**message, "content": None} if _only_calls(message) else message


def empty_as_absent(message: Message) -> Message:
    return without(message, "content") if _only_calls(message) else message


def _only_calls(message: Message) -> bool:
    return bool(message.get("tool_calls")) and not message.get("content")


def reasoning_under(key: str, message: Message) -> Message:
    reasoning = message.get("reasoning_content")
    return {**message, key: reasoning} if reasoning else message


def reasoning_as_part(message: Message) -> Message:
    if not (reasoning := message.get("reasoning_content")) or content.has_data(message):
        return message
    rest = content.as_parts(message["content"]) if message.get("content") else []
    return {**message, "content": [{"type": "thinking", "thinking": reasoning}, *rest]}


def reasoning_apart(split: Callable[[str], tuple[str, str]], message: Message) -> Message:
    if message["role"] != "assistant" or type(text := message.get("content")) is not str:
        return message
    reasoning, answer = split(text)
    if answer == text:
        return message
    return with_reasoning(
        {**message, "content": answer}, content.joined([message.get("reasoning_content"), reasoning])
    )


def empty_reasoning(message: Message) -> Message:
    """Told that there is no reasoning, a template has no cause to look for it in the content."""
    if message["role"] != "assistant" or "reasoning_content" in message:
        return message
    return with_reasoning(message, "")
