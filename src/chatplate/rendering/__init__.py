"""transformers' calling convention: what a template is given, and what is done with its output."""

from chatplate.rendering.chat import REASONING_KEYS, Chat, Message, plain_chat
from chatplate.rendering.renderer import JinjaScript, Renderer, Script

__all__ = ["REASONING_KEYS", "Chat", "JinjaScript", "Message", "Renderer", "Script", "plain_chat"]
