"""From a request's JSON body to a `Request`, with a module for each protocol."""

from typing import Any

from chatplate.conversation.decoders.chat import decode_chat
from chatplate.conversation.decoders.fields import Body
from chatplate.conversation.request import Intent, Request
from chatplate.errors import MessageError
lazy from chatplate.conversation.decoders.anthropic import decode_anthropic
lazy from chatplate.conversation.decoders.responses import decode_responses

__all__ = ["decode", "decode_chat"]

_ANTHROPIC_FIELDS = ("stop_sequences", "output_config", "output_format")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "redacted_thinking")
_RESPONSES_FIELDS = frozenset(
    """input instructions tools tool_choice parallel_tool_calls reasoning text stream temperature top_p
    max_output_tokens previous_response_id store include metadata chat_template_kwargs documents
    add_generation_prompt continue_final_message""".split()
)


def decode(body: Body, intent: Intent = "reply") -> Request:
    """For a body with no route to name its protocol. Fields that shape no prompt are passed over."""
    if (messages := body.get("messages")) is None:
        if not _is_responses(body):
            raise MessageError('expected a list of messages, or a request with "messages" or "input"')
        return decode_responses(body, intent)
    if _has_anthropic_fields(body) or (type(messages) is list and _has_anthropic_blocks(messages)):
        return decode_anthropic(body, intent)
    return decode_chat(body, intent)


def _is_responses(body: Body) -> bool:
    """A data set's row may have an `input` too (Alpaca's does), and its other columns must not be lost."""
    given = body.get("input")
    if not isinstance(given, str):
        return given is not None
    return body.keys() <= _RESPONSES_FIELDS or (
        "model" in body and body.keys().isdisjoint(("instruction", "output", "response", "answer"))
    )


def _has_anthropic_fields(body: Body) -> bool:
    """A body with none of these, and no block of Anthropic's own, reads the same as chat."""
    tools, choice = body.get("tools"), body.get("tool_choice")
    return (
        type(body.get("system")) is list
        or (type(choice) is dict and choice.get("type") in ("auto", "any", "tool", "none"))
        or (type(tools) is list and any(type(t) is dict and t.get("input_schema") is not None for t in tools))
        or any(type(body.get(key)) in (list, dict) for key in _ANTHROPIC_FIELDS)
    )


def _has_anthropic_blocks(messages: list[Any]) -> bool:
    for message in messages:
        # What a chat's tool returns is data, whatever its keys.
        if (
            type(message) is dict
            and type(content := message.get("content")) is list
            and message.get("role") in ("user", "assistant")
        ):
            for block in content:
                if type(block) is dict and (
                    block.get("type") in _ANTHROPIC_BLOCKS
                    or block.get("source") is not None
                    or block.get("signature") is not None
                ):
                    return True
    return False
