"""Anthropic's Messages API, where calls, their results and reasoning are blocks of a message's content."""

from typing import Any

from chatplate.conversation.decoders.fields import (
    Body,
    assistant_message,
    content_of,
    fault,
    function_tool,
    image_part,
    objects,
    optional,
    request_of,
    required,
    response_schema,
    text_part,
    tool_call,
)
from chatplate.conversation.request import AUTO, Intent, Request, ToolChoice

# Holds the text of arguments that are no JSON object, in a block whose input has to be one.
INVALID_JSON = "INVALID_JSON"
# Claude Code sends this as a system block. It differs between requests, so it would defeat a prefix cache.
_BILLING_HEADER = "x-anthropic-billing-header:"


def decode_anthropic(body: Body, intent: Intent = "reply") -> Request:
    messages: list[dict[str, Any]] = []
    places: list[str] = []
    system = _parts(optional(body, "system", str, list), "system")
    if content := content_of([part for part in system if not _is_billing_header(part)]):
        messages, places = [{"role": "system", "content": content}], ["system"]
    for at, message in objects(required(body, "messages", list), "messages"):
        made = _messages(message, at)
        messages += made
        places += [at] * len(made)
    tools = [_tool(tool, at) for at, tool in objects(optional(body, "tools", list), "tools")]
    config = optional(body, "output_config", dict) or {}
    effort = optional(config, "effort", str, at="output_config")
    schema = response_schema(optional(config, "format", dict, at="output_config"), "output_config.format")
    if schema is None:  # the field's name while it was in beta
        schema = response_schema(optional(body, "output_format", dict), "output_format")
    return request_of(body, intent, messages, tools, _tool_choice(body), effort, schema, places)


def _is_billing_header(part: dict[str, Any]) -> bool:
    text: str = part.get("text", "")
    return text.startswith(_BILLING_HEADER) and "\n" not in text.rstrip()


def _messages(message: dict[str, Any], at: str) -> list[dict[str, Any]]:
    role = message.get("role")
    if role not in ("user", "assistant", "system"):
        raise fault(f"{at}.role", 'must be "user", "assistant" or "system"')
    if message.get("tool_calls"):
        raise fault(f"{at}.tool_calls", "is a field of chat completions: send tool_use blocks")
    content = required(message, "content", str, list, at=at)
    if isinstance(content, str):
        return [{"role": role, "content": content}]
    if role == "assistant":
        return [_assistant(content, f"{at}.content")]
    results, parts = [], []
    for place, block in objects(content, f"{at}.content"):
        if block.get("type") == "tool_result":
            results.append(_result(block, place))
        else:
            parts += _block(block, place)
    return [*results, {"role": role, "content": content_of(parts)}] if parts or not results else results


def _assistant(blocks: list[Any], at: str) -> dict[str, Any]:
    parts, reasoning, calls = [], [], []
    for place, block in objects(blocks, at):
        kind = block.get("type")
        if kind == "tool_use":
            id, name = required(block, "id", str, at=place), required(block, "name", str, at=place)
            given = required(block, "input", dict, at=place)
            calls.append(tool_call(id, name, given.get(INVALID_JSON, given) if len(given) == 1 else given))
        elif kind == "thinking":
            reasoning.append(required(block, "thinking", str, at=place))
        elif kind != "redacted_thinking":  # which only its own model can read
            parts += _block(block, place)
    return assistant_message(parts, reasoning, calls)


def _result(block: dict[str, Any], at: str) -> dict[str, Any]:
    parts = _parts(optional(block, "content", str, list, at=at), f"{at}.content")
    if optional(block, "is_error", bool, at=at):  # templates have no place for it but the text
        if not (parts and parts[0]["type"] == "text"):
            parts.insert(0, text_part("Error"))
        elif "error" not in parts[0]["text"][:40].lower():
            parts[0] = text_part(f"Error: {parts[0]['text']}")
    id = required(block, "tool_use_id", str, at=at)
    return {"role": "tool", "tool_call_id": id, "content": content_of(parts)}


def _parts(content: str | list[Any] | None, at: str, is_nested: bool = False) -> list[dict[str, Any]]:
    if isinstance(content, str):
        return [text_part(content)]
    return [part for place, block in objects(content, at) for part in _block(block, place, is_nested)]


def _block(block: dict[str, Any], at: str, is_nested: bool = False) -> list[dict[str, Any]]:
    kind = block.get("type")
    if kind == "text":
        return [text_part(required(block, "text", str, at=at))]
    if kind == "image":
        return [_image(required(block, "source", dict, at=at), f"{at}.source")]
    if kind == "search_result" and not is_nested:
        content = _parts(required(block, "content", list, at=at), f"{at}.content", is_nested=True)
        return [*_labels(block, at, "title", "source"), *content]
    if kind == "document" and not is_nested:
        source, place = required(block, "source", dict, at=at), f"{at}.source"
        if source.get("type") not in ("text", "content"):
            raise fault(f"{place}.type", "only a document of plain text is supported")
        key = "data" if source["type"] == "text" else "content"
        content = _parts(required(source, key, str, list, at=place), f"{place}.{key}", is_nested=True)
        return [*_labels(block, at, "title", "context"), *content]
    raise fault(f"{at}.type", f"a block of type {kind!r:.60} is not supported here")


def _labels(block: dict[str, Any], at: str, *keys: str) -> list[dict[str, Any]]:
    return [text_part(label) for key in keys if (label := optional(block, key, str, at=at))]


def _image(source: dict[str, Any], at: str) -> dict[str, Any]:
    if source.get("type") == "url":
        return image_part(required(source, "url", str, at=at))
    media_type, data = required(source, "media_type", str, at=at), required(source, "data", str, at=at)
    return image_part(f"data:{media_type};base64,{data}")


def _tool(tool: dict[str, Any], at: str) -> dict[str, Any]:
    if (kind := tool.get("type")) not in (None, "custom"):
        raise fault(f"{at}.type", f"{kind!r:.60} is not supported; only tools with an input_schema are")
    schema = required(tool, "input_schema", dict, at=at)
    if examples := optional(tool, "input_examples", list, at=at):
        tool = {**tool, "input_schema": {**schema, "examples": examples}}
    return function_tool(tool, "input_schema", at)


def _tool_choice(body: Body) -> ToolChoice:
    if (choice := optional(body, "tool_choice", dict)) is None:
        return AUTO
    kind = choice.get("type")
    if kind == "tool":
        return ToolChoice("required", (required(choice, "name", str, at="tool_choice"),), parallel=False)
    if kind not in ("auto", "any", "none"):
        raise fault("tool_choice.type", 'must be "auto", "any", "tool" or "none"')
    parallel = not optional(choice, "disable_parallel_tool_use", bool, at="tool_choice")
    return ToolChoice("required" if kind == "any" else kind, None, parallel)
