"""transformers' calling convention: what a template is given, and what is done with its output."""

from chatplate.rendering.chat import (
    REASONING_KEYS,
    Chat,
    Message,
    chat_of,
    listed,
    plain_chat,
    plain_message,
    with_reasoning,
)
from chatplate.rendering.plain import is_plain
from chatplate.rendering.renderer import JinjaScript, Renderer, Script

__all__ = [
    "REASONING_KEYS",
    "Chat",
    "JinjaScript",
    "Message",
    "Renderer",
    "Script",
    "chat_of",
    "is_plain",
    "listed",
    "plain_chat",
    "plain_message",
    "with_reasoning",
]
