"""The forms that a message's content takes."""

from typing import Any

from chatplate.conversation import Message

# The key that holds the words, for each type of part that is made of words. Any other part is media.
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_REASONING_KEYS = {"thinking": "thinking", "reasoning": "text"}
_MEDIA_WORDS = ("image", "audio", "video", "file")
# All that OpenAI's, Anthropic's, MCP's and transformers' parts hold, beside the key that their type names.
_PART_KEYS = frozenset(
    "type text annotations cache_control citations logprobs meta _meta signature "
    "base64 data detail image image_url mimeType mime_type source url".split()
)


def part_type(part: Any) -> str | None:
    """None for a value that is no content part."""
    if type(part) is str:
        return "text"
    if type(part) is not dict:
        return None
    if "type" not in part:
        return next((key for key in ("text", "image", "image_url", "audio", "video") if key in part), None)
    return part["type"] if type(part["type"]) is str else None


def medium(part: Any) -> str | None:
    """Which medium a part holds, whichever way its type is spelled."""
    return next((word for word in _MEDIA_WORDS if word in (part_type(part) or "")), None)


def is_media(part: Any) -> bool:
    kind = part_type(part)
    return kind not in _TEXT_KEYS and kind not in _REASONING_KEYS


def is_reasoning(part: Any) -> bool:
    return part_type(part) in _REASONING_KEYS


def words_key(part: Any) -> str:
    kind = part_type(part) or ""
    return _TEXT_KEYS.get(kind) or _REASONING_KEYS[kind]


def words(part: Any) -> Any:
    return part if type(part) is str else part.get(words_key(part))


def has_parts(message: Message) -> bool:
    """A tool may also answer with a list that is just data."""
    content = message.get("content")
    if not isinstance(content, list | tuple):
        return False
    if message["role"] not in ("tool", "function"):
        return True
    return bool(content) and all(map(_is_typed_part, content))


def _is_typed_part(part: Any) -> bool:
    """Not a record that happens to have a type, such as {"type": "video", "title": "Tides"}."""
    if type(part) is not dict or "type" not in part or part.keys() - _PART_KEYS - {part_type(part)}:
        return False
    if is_media(part):
        return medium(part) in ("image", "audio", "video")
    return type(words(part)) is str


def has_data(message: Message) -> bool:
    return not isinstance(message.get("content"), str | None) and not has_parts(message)


def as_parts(content: Any) -> list[Any]:
    return list(content) if isinstance(content, list | tuple) else [{"type": "text", "text": content}]


def joined(contents: list[Any]) -> Any:
    """Several contents as one, with a blank line between each two."""
    filled = [content for content in contents if content]
    if all(type(content) is str for content in filled):
        return "\n\n".join(filled)
    parts: list[Any] = []
    for content in filled:
        first, *rest = as_parts(content)
        if parts and part_type(parts[-1]) == part_type(first) == "text":
            first = {"type": "text", "text": f"{words(parts.pop())}\n\n{words(first)}"}
        parts += (first, *rest)
    return parts


def function_of(item: dict[str, Any]) -> dict[str, Any]:
    """The object that holds the name, in a tool or a call, whether that is wrapped or flat."""
    inner = item.get("function")
    return inner if type(inner) is dict else item


def with_function(item: dict[str, Any], **fields: Any) -> dict[str, Any]:
    inner = function_of(item)
    return {**item, **fields} if inner is item else {**item, "function": {**inner, **fields}}


def is_blank(arguments: Any) -> bool:
    return arguments is None or (type(arguments) is str and arguments.strip() in ("", "null"))
