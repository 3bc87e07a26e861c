"""What a caller asks for (`Request`), and what a template is given (`Conversation`)."""

from chatplate.conversation.messages import (
    REASONING_KEYS,
    Conversation,
    Message,
    conversation_of,
    listed,
    plain_conversation,
    plain_message,
    with_reasoning,
)
from chatplate.conversation.plain import is_plain
from chatplate.conversation.request import Intent, Request, ToolChoice

__all__ = [
    "REASONING_KEYS",
    "Conversation",
    "Intent",
    "Message",
    "Request",
    "ToolChoice",
    "conversation_of",
    "is_plain",
    "listed",
    "plain_conversation",
    "plain_message",
    "with_reasoning",
]
