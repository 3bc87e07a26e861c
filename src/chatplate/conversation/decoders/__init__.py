"""From a request's JSON body to a `Request`, with a module for each protocol."""

from collections.abc import Mapping
from typing import Any

from chatplate.conversation.decoders.chat import decode_chat
from chatplate.conversation.request import Intent, Request

__all__ = ["decode", "decode_chat"]


def decode(body: Mapping[str, Any], intent: Intent = "reply") -> Request:
    """For a body with no route to name its protocol. Fields that shape no prompt are passed over."""
    return decode_chat(body, intent)
