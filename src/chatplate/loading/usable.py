"""Whether a model's own template is of any use. One that only needs tools, media or variables is."""

import time
from collections.abc import Iterator
from itertools import product
from typing import Any

from chatplate.conversation import Conversation, Message
from chatplate.errors import LimitError, RefusalError, TemplateError
from chatplate.renderer import Renderer

_MAX_SECONDS = 1.0  # of processor time: each try is bounded, but there are many
_WORD = "zebrawood"
_TEXT_PART = {"type": "text", "text": _WORD}
_PARAMETERS = {
    "type": "object",
    "properties": {"a": {"type": "string", "description": "A"}},
    "required": ["a"],
}
_TOOLS = [{"type": "function", "function": {"name": "f", "description": "F", "parameters": _PARAMETERS}}]
_DOCUMENTS = [{"title": "T", "text": "D"}]
_SUPPLIED = {"messages", "tools", "documents", "add_generation_prompt", "raise_exception", "strftime_now"}


def require_working(renderer: Renderer) -> None:
    """`require_usable`, with the template's name in every error."""
    try:
        require_usable(renderer)
    except TemplateError as error:
        error.name = error.name or renderer.script.name
        raise


def require_usable(renderer: Renderer) -> None:
    """Raises the first fault, unless some chat gets through. For most templates the first does."""
    if not _is_unicode(renderer.script.source):
        raise TemplateError("the text is not valid UTF-8")
    faults: list[TemplateError] = []
    deadline = time.thread_time() + _MAX_SECONDS
    for chat in _chats(renderer):
        if time.thread_time() > deadline:
            raise LimitError("it takes too long over the shortest chats")
        try:
            if _WORD in renderer.render(chat).lower():
                return
        except LimitError:
            raise
        except TemplateError as error:
            faults.append(error)
    # A template that looks at the messages and says what it wants instead is still better than a fallback.
    refuses = "messages" in renderer.program.variables and any(isinstance(f, RefusalError) for f in faults)
    if not refuses and not _writes_media(renderer):
        raise faults[0] if faults else TemplateError("no message's text reaches the prompt")


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _chats(renderer: Renderer) -> Iterator[Conversation]:
    conversations: list[list[Message]] = [
        [{"role": role, "content": content} for role in roles]
        for roles in (["user"], ["system", "user"], ["user", "assistant"])
        for content in (_WORD, [_TEXT_PART], [{"type": "image"}, _TEXT_PART])
    ]
    for messages in conversations:
        yield Conversation(messages, add_generation_prompt=True)
    unset = renderer.program.variables - _SUPPLIED - renderer.special_tokens.keys()
    values: tuple[Any, ...] = ("x" * 64, 1, [], {})
    for variables in (None, *(dict.fromkeys(unset, value) for value in values if unset)):
        for tools, messages in product((_TOOLS, []), conversations):
            yield Conversation(messages, tools, _DOCUMENTS, variables, add_generation_prompt=True)


def _writes_media(renderer: Renderer) -> bool:
    """A speech or vision model's template may have no place for text at all."""
    prompts = set()
    for kind in ("text", "image", "audio", "video"):
        try:
            prompts.add(
                renderer.render(Conversation([{"role": "user", "content": [{"type": kind, kind: "x"}]}]))
            )
        except TemplateError:
            continue
    return len(prompts) > 1
