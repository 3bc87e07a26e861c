"""OpenAI's chat completions, whose messages and tools are already in a `Request`'s form."""

from chatplate.conversation.decoders.fields import (
    Body,
    objects,
    openai_tool_choice,
    optional,
    request_of,
    required,
    response_schema,
)
from chatplate.conversation.request import Intent, Request


def decode_chat(body: Body, intent: Intent = "reply") -> Request:
    messages = required(body, "messages", list)
    tools, choice = optional(body, "tools", list), openai_tool_choice(body)
    if has_legacy_functions(body):
        functions = objects(optional(body, "functions", list), "functions")
        tools = [{"type": "function", "function": function} for _, function in functions]
        choice = openai_tool_choice(body, "function_call")._replace(parallel=False)
    effort = optional(body, "reasoning_effort", str)
    if effort is None and isinstance(reasoning := body.get("reasoning"), dict):  # OpenRouter's clients
        effort = optional(reasoning, "effort", str, at="reasoning")
    schema = response_schema(optional(body, "response_format", dict), "response_format")
    if schema is None:  # llama-server's own field
        schema = optional(body, "json_schema", dict)
    # A data set's column, or an Anthropic body that is plain in every other way.
    system = optional(body, "system", str)
    if system and messages[:1] != [opening := {"role": "system", "content": system}]:
        places = ["system", *(f"messages[{index}]" for index in range(len(messages)))]
        return request_of(body, intent, [opening, *messages], tools, choice, effort, schema, places)
    return request_of(body, intent, messages, tools, choice, effort, schema)


def has_legacy_functions(body: Body) -> bool:
    """Such a client also expects its one call back under `function_call`."""
    return bool(body.get("functions")) and not body.get("tools")
