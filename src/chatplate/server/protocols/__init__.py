"""Each protocol reads a body's options, and encodes the events of its reply."""

from chatplate.server.protocols.anthropic import Messages
from chatplate.server.protocols.base import Protocol
from chatplate.server.protocols.chat import Chat, Completions, Edits
from chatplate.server.protocols.responses import Responses

__all__ = ["Chat", "Completions", "Edits", "Messages", "Protocol", "Responses"]
