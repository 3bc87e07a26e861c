"""Takes a request's images out before it is rendered, and leaves a placeholder in the text for each."""

import binascii
import os
import re
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from chatplate.backends.connection import unsupported
from chatplate.conversation import Request
from chatplate.conversation.content import has_parts, is_media, medium, part_type, words

PLACEHOLDER = re.compile(r"\[image-[0-9a-f]{32}\]")
_INLINE = re.compile(r"data:image/[\w.+-]+;base64,")


class Image(NamedTuple):
    data: str  # base64
    place: str  # in the request


@dataclass(slots=True)
class RequestWithImages(Request):
    images: dict[str, Image] = field(default_factory=dict)  # by placeholder


def without_images(request: Request) -> Request:
    """The template sees text, as in llama-server, since the engine writes the tokens round an image itself.

    A placeholder is random, so no message can spell it.
    """
    images: dict[str, Image] = {}
    messages = list(request.messages)
    for index, message in enumerate(messages):
        is_list = type(message) is dict and type(message.get("content")) is list
        if is_list and "role" in message and has_parts(message) and any(map(_is_medium, message["content"])):
            place = request.places[index] if request.places else f"messages[{index}]"
            messages[index] = {**message, "content": _as_text(message["content"], place, images)}
    if not images:
        return request
    given: dict[str, Any] = {one.name: getattr(request, one.name) for one in fields(Request)}
    given.update(messages=messages, images=images)
    return RequestWithImages(**given)


def _is_medium(part: Any) -> bool:
    return bool(part_type(part)) and is_media(part)


def _as_text(parts: list[Any], place: str, images: dict[str, Image]) -> str | list[Any]:
    """Text that is next to an image joins it, with nothing between."""
    joined: list[Any] = []
    was_image = False
    for number, part in enumerate(parts):
        if is_image := _is_medium(part):
            placeholder = f"[image-{os.urandom(16).hex()}]"
            images[placeholder] = _image(part, f"{place}.content[{number}]")
            part = {"type": "text", "text": placeholder}
        if (is_image or was_image) and joined and _is_text(part) and _is_text(joined[-1]):
            part = {"type": "text", "text": words(joined.pop()) + words(part)}
        joined.append(part)
        was_image = is_image
    return joined if joined[1:] else joined[0]["text"]


def _is_text(part: Any) -> bool:
    return part_type(part) == "text" and type(words(part)) is str


def _image(part: dict[str, Any], place: str) -> Image:
    if medium(part) != "image":
        raise unsupported(place, "only text and images are served")
    url = part.get("image_url")
    url = url.get("url") if isinstance(url, dict) else url
    if not (isinstance(url, str) and (inline := _INLINE.match(url))):
        raise unsupported(
            place, "an image must be inline, as data:image/png;base64,..., since no URL is fetched"
        )
    try:
        binascii.a2b_base64(data := url[inline.end() :], strict_mode=True)
    except ValueError:
        raise unsupported(place, "the image is not valid base64") from None
    return Image(data, place)
