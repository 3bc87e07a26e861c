"""Anthropic's Messages API, where calls, their results and reasoning are blocks of a message's content."""

from itertools import chain

from chatplate.conversation.decoders.fields import (
    CONTENT,
    Body,
    Json,
    assistant_message,
    content_of,
    each,
    effort_of,
    fault,
    format_of,
    function_tool,
    image_part,
    optional,
    request_of,
    required,
    schema_of,
    text_part,
    tool_call,
    within,
)
from chatplate.conversation.request import AUTO, Intent, Request, ToolChoice

# Holds the text of arguments that are no JSON object, in a block whose input has to be one.
INVALID_JSON = "INVALID_JSON"
# Claude Code sends this as a system block. It differs between requests, so it would defeat a prefix cache.
_BILLING_HEADER = "x-anthropic-billing-header:"


def decode_anthropic(body: Body, intent: Intent = "reply") -> Request:
    if body.get("thread"):
        raise fault("thread", "nothing is stored here, so send the whole conversation in messages")
    required(body, "messages", list)
    turns = each(_messages, body, "messages")
    messages = [*chain.from_iterable(turns)]
    places = [f"messages[{index}]" for index, turn in enumerate(turns) for _ in turn]
    if system := content_of([part for part in _parts(body, "system") if not _is_billing_header(part)]):
        messages, places = [{"role": "system", "content": system}, *messages], ["system", *places]
    tools, choice = each(_tool, body, "tools"), within(_tool_choice, body, "tool_choice") or AUTO
    effort, schema = within(effort_of, body, "output_config"), within(format_of, body, "output_config")
    if schema is None:  # the field's name while it was in beta
        schema = within(schema_of, body, "output_format")
    return request_of(body, intent, messages, tools, choice, effort, schema, places)


def _is_billing_header(part: Json) -> bool:
    text: str = part.get("text", "")
    return text.startswith(_BILLING_HEADER) and "\n" not in text.rstrip()


def _messages(message: Json) -> list[Json]:
    role = message.get("role")
    if role not in ("user", "assistant", "system"):
        raise fault("role", 'must be "user", "assistant" or "system"')
    if message.get("tool_calls"):
        raise fault("tool_calls", "is a field of chat completions: send tool_use blocks")
    if isinstance(content := required(message, "content", CONTENT), str):
        return [{"role": role, "content": content}]
    parts: list[Json] = []
    reasoning: list[str] = []
    calls: list[Json] = []
    results: list[Json] = []
    is_assistant = role == "assistant"

    def read(block: Json) -> None:
        kind = block.get("type")
        if kind == "tool_result" and not is_assistant:
            results.append(_result(block))
        elif kind == "tool_use" and is_assistant:
            given = required(block, "input", dict)
            arguments = given.get(INVALID_JSON, given) if len(given) == 1 else given
            calls.append(tool_call(required(block, "id", str), required(block, "name", str), arguments))
        elif kind == "thinking" and is_assistant:
            reasoning.append(required(block, "thinking", str))
        elif kind != "redacted_thinking":  # which only its own model can read
            parts.extend(_block(block))

    each(read, message, "content")
    if is_assistant:
        return [assistant_message(parts, reasoning, calls)]
    return [*results, {"role": role, "content": content_of(parts)}] if parts or not results else results


def _result(block: Json) -> Json:
    parts = _parts(block, "content")
    if block.get("is_error"):  # templates have no place for it but the text
        if not (parts and "text" in parts[0]):
            parts.insert(0, text_part("Error"))
        elif "error" not in parts[0]["text"][:40].lower():
            parts[0] = text_part(f"Error: {parts[0]['text']}")
    return {"role": "tool", "tool_call_id": required(block, "tool_use_id", str), "content": content_of(parts)}


def _parts(holder: Body, key: str) -> list[Json]:
    if isinstance(content := optional(holder, key, CONTENT), str):
        return [text_part(content)]
    return [*chain.from_iterable(each(_block, holder, key))]


def _block(block: Json) -> list[Json]:
    kind = block.get("type")
    if kind == "search_result":
        return [*_labels(block, "title", "source"), *each(_simple_block, block, "content")]
    if kind == "document":
        required(block, "source", dict)
        return [*_labels(block, "title", "context"), *(within(_document, block, "source") or ())]
    if kind == "tool_reference":  # what a search for tools finds; here, all are in the prompt already
        return [text_part(required(block, "tool_name", str))]
    return [_simple_block(block)]


def _labels(block: Json, *keys: str) -> list[Json]:
    return [text_part(label) for key in keys if (label := optional(block, key, str))]


def _document(source: Json) -> list[Json]:
    if source.get("type") not in ("text", "content"):
        raise fault("type", "only a document of plain text is supported")
    content = required(source, key := "data" if source["type"] == "text" else "content", CONTENT)
    return [text_part(content)] if isinstance(content, str) else each(_simple_block, source, key)


def _simple_block(block: Json) -> Json:
    if (kind := block.get("type")) == "text":
        return text_part(required(block, "text", str))
    if kind != "image":
        raise fault("type", f"a block of type {kind!r:.60} is not supported here")
    if image := within(_image, block, "source"):
        return image
    raise fault("source", "is required")


def _image(source: Json) -> Json:
    if source.get("type") == "url":
        return image_part(required(source, "url", str))
    return image_part(f"data:{required(source, 'media_type', str)};base64,{required(source, 'data', str)}")


def _tool(tool: Json) -> Json:
    if (kind := tool.get("type")) not in (None, "custom"):
        raise fault("type", f"{kind!r:.60} is not supported; only tools with an input_schema are")
    examples = optional(tool, "input_examples", list)
    schema = required(tool, "input_schema", dict if examples else (dict, str))
    return function_tool(tool, {**schema, "examples": examples} if examples else schema)


def _tool_choice(choice: Json) -> ToolChoice:
    kind = choice.get("type")
    if kind == "tool":
        return ToolChoice("required", (required(choice, "name", str),), parallel=False)
    if kind not in ("auto", "any", "none"):
        raise fault("type", 'must be "auto", "any", "tool" or "none"')
    parallel = not optional(choice, "disable_parallel_tool_use", bool)
    return ToolChoice("required" if kind == "any" else kind, None, parallel)
