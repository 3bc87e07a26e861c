"""Tools for templates that have none: what the template cannot write is put in the messages' text."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from chatplate.conversation import Conversation, Message
from chatplate.conversation.content import function_of, has_parts, is_blank, joined
from chatplate.fitting import Change
from chatplate.probing.calls import CallSyntax, ToolUse

_DESCRIPTION = """\
You can call these functions. Each line gives one, with the JSON Schema of its arguments:
{tools}

To call a function, write this, with its name and your own arguments:
{example}

Then stop: the result comes in the next message. If you need no function, just answer."""
_EXAMPLE = ("FUNCTION_NAME", {"ARGUMENT_NAME": "VALUE"}, "")
_RESULT_ROLES = ("tool", "function")


def emulate_tools(chat: Conversation, use: ToolUse) -> tuple[Conversation, tuple[Change, ...]]:
    """The chat with its tools, calls and results as text in `use.syntax`, where the template needs that.

    A system message may be added at the front. No other message is added or removed.
    """
    if use.is_native:
        return chat, ()
    messages, changes = list(chat.messages), []
    if not use.writes_calls:
        for index, message in enumerate(messages):
            if _calls_of(message):
                messages[index] = _calls_as_text(message, use.syntax)
                changes.append(Change("calls-as-text", index, "tool calls were written into the text"))
    # A template that lists tools, as LFM2's does, has its own way to write their results.
    if not (use.writes_calls or use.lists_tools):
        for index, result in _results_as_text(chat.messages):
            messages[index] = result
            changes.append(Change("results-as-text", index, "a tool's result became a user's message"))
    if chat.tools and not use.lists_tools:
        messages = _with_system_text(messages, _describe(chat.tools, use.syntax))
        changes.append(Change("tools-described", None, "the tools were described in the system text"))
        chat = replace(chat, tools=None)
    return (chat.with_messages(messages) if changes else chat), tuple(changes)


def _describe(tools: list[dict[str, Any]], syntax: CallSyntax) -> str:
    lines = (json.dumps(function_of(tool), ensure_ascii=False) for tool in tools)
    return _DESCRIPTION.format(tools="\n".join(lines), example=syntax.write([_EXAMPLE]).strip())


def _with_system_text(messages: list[Message], text: str) -> list[Message]:
    first, *rest = messages
    if first["role"] in ("system", "developer"):
        return [{**first, "content": joined([first.get("content"), text])}, *rest]
    return [{"role": "system", "content": text}, *messages]


def _calls_of(message: Message) -> list[dict[str, Any]]:
    legacy = message.get("function_call")
    return [*(message.get("tool_calls") or ()), *([legacy] if legacy else ())]


def _calls_as_text(message: Message, syntax: CallSyntax) -> Message:
    calls = [(function_of(call)["name"], _arguments(call), call.get("id", "")) for call in _calls_of(message)]
    rest = {key: value for key, value in message.items() if key not in ("tool_calls", "function_call")}
    return {**rest, "content": joined([message.get("content"), syntax.write(calls).strip()])}


def _arguments(call: dict[str, Any]) -> dict[str, Any] | str:
    """An object or, if the model that made the call broke off, the text that it wrote."""
    given = function_of(call).get("arguments")
    if is_blank(given):
        return {}
    if not isinstance(given, str):
        return given if isinstance(given, dict) else json.dumps(given, ensure_ascii=False)
    try:
        arguments = json.loads(given)
    except (ValueError, RecursionError):
        return given
    return arguments if isinstance(arguments, dict) else given


def _results_as_text(messages: list[Message]) -> Iterator[tuple[int, Message]]:
    """Text has no ids, so the results of a turn's calls are put in the order of those calls."""
    for is_result, run in groupby(range(len(messages)), lambda i: messages[i]["role"] in _RESULT_ROLES):
        if is_result:
            places = list(run)
            calls = _calls_of(messages[places[0] - 1]) if places[0] else []
            order = {call.get("id"): number for number, call in enumerate(calls) if call.get("id")}
            ranks = {place: order.get(messages[place].get("tool_call_id"), len(calls)) for place in places}
            results = (_result(messages[place]) for place in sorted(places, key=ranks.__getitem__))
            yield from zip(places, results, strict=True)


def _result(message: Message) -> Message:
    content = message.get("content", "")
    before, after = "<tool_response>\n", "\n</tool_response>"
    if has_parts(message):
        parts = [{"type": "text", "text": before}, *content, {"type": "text", "text": after}]
        return {"role": "user", "content": parts}
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    return {"role": "user", "content": before + text + after}
