"""OpenAI's chat completions, whose messages and tools are already in a `Request`'s form."""

from typing import Any

from chatplate.conversation.decoders.fields import (
    Body,
    each,
    effort_of,
    openai_tool_choice,
    optional,
    request_of,
    required,
    schema_of,
    within,
)
from chatplate.conversation.request import Intent, Request


def decode_chat(body: Body, intent: Intent = "reply") -> Request:
    messages = required(body, "messages", list)
    tools, choice = optional(body, "tools", list), openai_tool_choice(body)
    if has_legacy_functions(body):
        tools = each(lambda function: {"type": "function", "function": function}, body, "functions")
        choice = openai_tool_choice(body, "function_call")._replace(parallel=False)
    effort = optional(body, "reasoning_effort", str)
    if effort is None and isinstance(body.get("reasoning"), dict):  # OpenRouter's clients
        effort = within(effort_of, body, "reasoning")
    schema = response_schema(body)
    # A data set's column, or an Anthropic body that is plain in every other way.
    system = optional(body, "system", str)
    if system and messages[:1] != [opening := {"role": "system", "content": system}]:
        places = ["system", *(f"messages[{index}]" for index in range(len(messages)))]
        return request_of(body, intent, [opening, *messages], tools, choice, effort, schema, places)
    return request_of(body, intent, messages, tools, choice, effort, schema)


def response_schema(body: Body) -> Any:
    """`json_schema` is llama-server's own field."""
    schema = within(schema_of, body, "response_format")
    return optional(body, "json_schema", dict) if schema is None else schema


def has_legacy_functions(body: Body) -> bool:
    """Such a client also expects its one call back under `function_call`."""
    return bool(body.get("functions")) and not body.get("tools")
