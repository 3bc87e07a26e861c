"""OpenAI's chat completions, with the fields that vLLM and llama-server add."""

from collections.abc import Mapping
from typing import Any

from chatplate.conversation.content import function_of
from chatplate.conversation.request import Intent, Request, ToolChoice
from chatplate.errors import MessageError


def decode_chat(body: Mapping[str, Any], intent: Intent = "reply") -> Request:
    if (messages := field(body, "messages", list)) is None:
        raise MessageError('expected a list of messages, or an object with "messages"')
    variables = dict(field(body, "chat_template_kwargs", dict) or {})
    thinking = variables.pop("enable_thinking", None)
    prompted = field(body, "add_generation_prompt", bool)
    continued = field(body, "continue_final_message", bool, str)
    if intent == "reply":
        if continued is None:
            continued = prompted is None and is_prefill(messages)
        prompted = not continued if prompted is None else prompted
    return Request(
        messages,
        field(body, "tools", list) or None,
        field(body, "documents", list) or None,
        variables or None,
        prompted,
        continued or False,
        intent=intent,
        tool_choice=_tool_choice(body),
        thinking=None if thinking is None else bool(thinking),
        reasoning_effort=field(body, "reasoning_effort", str),
    )


def is_prefill(messages: list[Any]) -> bool:
    """Whether the last message is the start of the reply that is asked for."""
    last = messages[-1] if messages and type(messages[-1]) is dict else {}
    return last.get("role") == "assistant" and bool(last.get("content")) and not last.get("tool_calls")


def _tool_choice(body: Mapping[str, Any]) -> ToolChoice:
    choice: Any = field(body, "tool_choice", str, dict) or "auto"
    parallel = field(body, "parallel_tool_calls", bool) is not False
    if choice in ("auto", "none", "required"):
        return ToolChoice(choice, None, parallel)
    if type(choice) is dict and type(name := function_of(choice).get("name")) is str:
        return ToolChoice("required", (name,), parallel=False)
    raise MessageError('"tool_choice" must be "auto", "none", "required" or a function by name')


def field(body: Mapping[str, Any], key: str, *kinds: type) -> Any:
    value = body.get(key)
    if value is not None and not isinstance(value, kinds):
        raise MessageError(f'"{key}" must be a {kinds[0].__name__}, not {type(value).__name__}')
    return value
