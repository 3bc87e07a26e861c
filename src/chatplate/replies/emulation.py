"""Tools for templates that have none: what the template cannot write is put in the messages' text."""

import json
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from chatplate.conversation import Conversation, Message
from chatplate.conversation.content import function_of, has_parts, is_blank, is_media, joined, words
from chatplate.fitting.rules import Rule
from chatplate.probing.calls import CallSyntax, ToolUse

_DESCRIPTION = """\
You can call these functions. Each line gives one, with the JSON Schema of its arguments:
{tools}

To call a function, write this, with its name and your own arguments:
{example}

Then stop: the result comes in the next message. If you need no function, just answer."""
_EXAMPLE = ("FUNCTION_NAME", {"ARGUMENT_NAME": "VALUE"}, "")


def emulation_steps(use: ToolUse) -> tuple[Rule, ...]:
    """The edits that go before all fitting. None if the template writes tools and calls itself."""
    steps = []
    # A template that lists tools, as LFM2's does, has its own way to write their results.
    if not (use.writes_calls or use.lists_tools):
        steps.append(Rule("result-as-user", "a tool's result became a user's message", _results_as_text))
    if not use.writes_calls:
        edit = partial(_calls_as_text, use.syntax)
        steps.append(Rule("call-as-text", "tool calls were written into the message's text", edit))
    if not use.lists_tools:
        edit = partial(_describe_tools, use.syntax)
        steps.append(Rule("tools-described", "the tools were described in the system text", edit))
    return tuple(steps)


def _describe_tools(syntax: CallSyntax, chat: Conversation) -> Conversation:
    if not chat.tools:
        return chat
    lines = (json.dumps(function_of(tool), ensure_ascii=False) for tool in chat.tools)
    text = _DESCRIPTION.format(tools="\n".join(lines), example=syntax.write([_EXAMPLE]).strip())
    first, *rest = chat.messages
    if first["role"] in ("system", "developer"):
        messages = [{**first, "content": joined([first.get("content"), text])}, *rest]
    else:
        messages = [{"role": "system", "content": text}, first, *rest]
    return replace(chat, messages=messages, tools=None)


def _calls_of(message: Message) -> list[dict[str, Any]]:
    legacy = message.get("function_call")
    return [*(message.get("tool_calls") or ()), *([legacy] if legacy else ())]


def _calls_as_text(syntax: CallSyntax, chat: Conversation) -> Conversation:
    messages = _paired(chat.messages)
    return chat.with_messages([_call_text(syntax, one) if _calls_of(one) else one for one in messages])


def _call_text(syntax: CallSyntax, message: Message) -> Message:
    calls = [
        (function_of(call)["name"], _arguments(syntax, call), call.get("id", ""))
        for call in _calls_of(message)
    ]
    rest = {key: value for key, value in message.items() if key not in ("tool_calls", "function_call")}
    return {**rest, "content": joined([message.get("content"), syntax.write(calls).strip()])}


def _arguments(syntax: CallSyntax, call: dict[str, Any]) -> dict[str, Any] | str:
    """Text stays as the model wrote it, unless it is an object that the syntax writes as pairs."""
    given = function_of(call).get("arguments")
    if is_blank(given):
        return {}
    if not isinstance(given, str):
        return given if isinstance(given, dict) else json.dumps(given, ensure_ascii=False)
    try:
        arguments = json.loads(given) if syntax.arguments.style == "pairs" else given
    except ValueError, RecursionError:
        return given
    return arguments if isinstance(arguments, dict) else given


def _paired(given: list[Message]) -> list[Message]:
    """Text has no ids, so each result takes its call's place in the order, and its function's name."""
    messages: list[Message] = []
    for are_results, run in groupby(given, _is_result):
        calls = _calls_of(messages[-1]) if are_results and messages else []
        places = {call["id"]: place for place, call in enumerate(calls) if call.get("id")}
        placed = [(places.get(one.get("tool_call_id"), place), one) for place, one in enumerate(run)]
        for place, one in sorted(placed, key=itemgetter(0)):
            messages.append({"name": function_of(calls[place])["name"], **one} if place < len(calls) else one)
    return messages


def _is_result(message: Message) -> bool:
    return message["role"] in ("tool", "function")


def _results_as_text(chat: Conversation) -> Conversation:
    return chat.with_messages(
        [_result_text(one) if _is_result(one) else one for one in _paired(chat.messages)]
    )


def _result_text(message: Message) -> Message:
    content = message.get("content", "")
    before, after = "<tool_response>\n", "\n</tool_response>"
    if not has_parts(message):
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        content = before + text + after
    elif any(map(is_media, content)):
        content = [{"type": "text", "text": before}, *content, {"type": "text", "text": after}]
    else:
        content = before + "\n".join(map(words, content)) + after
    rest = {key: value for key, value in message.items() if key not in ("tool_call_id", "name")}
    return {**rest, "role": "user", "content": content}
