"""Edits to tool calls and their results."""

import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count, groupby
from operator import itemgetter
from typing import Any

from chatplate.conversation import REASONING_KEYS, Message, with_reasoning
from chatplate.conversation.content import function_of, is_blank, joined, with_function
from chatplate.conversation.plain import MAX_DEPTH, is_plain
from chatplate.fitting.edits.contents import data_as_json, parts_as_string, without

type Call = dict[str, Any]
_ID_LENGTH = 9
_ID_SIGNS = str.maketrans("", "", "_-.:")


def each_call(edit: Callable[[Call], Call], message: Message) -> Message:
    if "function_call" in message and edit is blank_as_empty:
        message = {**message, "function_call": edit(message["function_call"])}
    if calls := message.get("tool_calls"):
        return {**message, "tool_calls": [edit(call) for call in calls]}
    return message


def blank_as_empty(call: Call) -> Call:
    return with_function(call, arguments={}) if is_blank(function_of(call).get("arguments")) else call


def wrapped(call: Call) -> Call:
    if function_of(call) is not call:
        return call if "type" in call else {"type": "function", **call}
    function = {"name": call["name"], "arguments": call["arguments"]}
    return {**call, "type": "function", "function": function}


def flattened(call: Call) -> Call:
    return {**call, **function_of(call)}


def parsed_arguments(text: str) -> dict[str, Any] | None:
    """None unless the text is a JSON object, nested within the limit."""
    try:
        arguments = json.loads(text)
    except ValueError, RecursionError:
        return None
    return (
        arguments if type(arguments) is dict and (len(text) < 2 * MAX_DEPTH or is_plain(arguments)) else None
    )


def arguments_as_object(call: Call) -> Call:
    if type(given := function_of(call)["arguments"]) is dict:
        return call
    parsed = parsed_arguments(given) if type(given) is str else None
    return with_function(call, arguments={"arguments": given} if parsed is None else parsed)


def arguments_as_string(call: Call) -> Call:
    return with_function(call, arguments=_arguments_text(call))


def values_as_text(call: Call) -> Call:
    """For a template that joins each value to its own text, and so fails on a number or a list."""
    if type(arguments := function_of(call)["arguments"]) is not dict:
        return call
    texts = {k: v if type(v) is str else json.dumps(v, ensure_ascii=False) for k, v in arguments.items()}
    return with_function(call, arguments=texts)


def _arguments_text(call: Call) -> str:
    arguments = function_of(call)["arguments"]
    return arguments if type(arguments) is str else json.dumps(arguments, ensure_ascii=False)


def modern_calls(message: Message) -> Message:
    if message["role"] == "function":
        return {**message, "role": "tool"}
    if "function_call" not in message:
        return message
    call = {"type": "function", "function": message["function_call"]}
    return {**without(message, "function_call"), "tool_calls": [*message.get("tool_calls", ()), call]}


def no_empty_calls(message: Message) -> Message:
    return message if message.get("tool_calls") else without(message, "tool_calls")


def calls_as_text(message: Message) -> Message:
    if not message.get("tool_calls"):
        return message
    lines = "\n".join(map(_call_text, message["tool_calls"]))
    return {
        **without(message, "tool_calls"),
        "content": joined([data_as_json(message).get("content"), lines]),
    }


def _call_text(call: Call) -> str:
    name = json.dumps(function_of(call)["name"], ensure_ascii=False)
    return f'{{"name": {name}, "arguments": {_arguments_text(call)}}}'


def _answered(messages: list[Message]) -> Iterator[tuple[Message, Call | None]]:
    """Each message with the call that it answers: by its id, or else the next in order."""
    by_id: dict[Any, Call] = {}
    waiting: deque[Call] = deque()
    for message in messages:
        if message["role"] == "tool":
            in_order = waiting.popleft() if waiting else None
            yield message, by_id.get(message.get("tool_call_id"), in_order)
            continue
        if calls := message.get("tool_calls"):
            waiting = deque(calls)
            by_id |= {call["id"]: call for call in calls if call.get("id")}
        yield message, None


def results_in_order(messages: list[Message]) -> list[Message]:
    """Most templates write no ids, so only its place tells the model which call a result answers."""
    turns: list[Message] = []
    for are_results, run in groupby(messages, lambda message: message["role"] == "tool"):
        if are_results and turns and len(calls := turns[-1].get("tool_calls", ())) > 1:
            places = {call["id"]: place for place, call in enumerate(calls) if call.get("id")}
            placed = [(places.get(one.get("tool_call_id"), place), one) for place, one in enumerate(run)]
            turns += [one for _, one in sorted(placed, key=itemgetter(0))]
        else:
            turns += run
    return turns


def named_results(messages: list[Message]) -> list[Message]:
    return [
        {**message, "name": function_of(call)["name"]} if call and not message.get("name") else message
        for message, call in _answered(messages)
    ]


def linked_results(messages: list[Message]) -> list[Message]:
    """Ids for the calls and results that have none."""
    numbered = [_numbered(message, index) for index, message in enumerate(messages)]
    return [
        {**message, "tool_call_id": call["id"] if call else _short_id(index)}
        if message["role"] == "tool" and not message.get("tool_call_id")
        else message
        for index, (message, call) in enumerate(_answered(numbered))
    ]


def _numbered(message: Message, index: int) -> Message:
    if not (calls := message.get("tool_calls")):
        return message
    calls = [{**call, "id": call.get("id") or _short_id(f"{index}x{n}")} for n, call in enumerate(calls)]
    return {**message, "tool_calls": calls}


def short_ids(messages: list[Message]) -> list[Message]:
    """Each depends only on the ids before it, so it is the same on every turn."""
    short: dict[Any, str] = {}
    taken: set[str] = set()

    def shortened(given: Any) -> str:
        if given not in short:
            text = _short_id(given)
            # "call_1_get_weather" and "call_2_get_weather" end alike.
            short[given] = _short_id(len(short)) if text in taken else text
            taken.add(short[given])
        return short[given]

    return [
        {**message, "tool_call_id": shortened(message["tool_call_id"])}
        if "tool_call_id" in message
        else each_call(lambda call: {**call, "id": shortened(call.get("id"))}, message)
        for message in messages
    ]


def naming_ids(messages: list[Message]) -> list[Message]:
    """For a template that writes only a call's id, which must then name it. Kimi K2: `functions.tide:0`."""
    numbers, ids = count(), {}

    def renamed(call: Call) -> Call:
        name, number = function_of(call)["name"], next(numbers)
        is_native = re.fullmatch(rf"functions\.{re.escape(name)}:\d+", str(call.get("id")))
        ids[id(call)] = call["id"] if is_native else f"functions.{name}:{number}"
        return {**call, "id": ids[id(call)]}

    return [
        {**message, "tool_call_id": ids[id(call)]} if call else each_call(renamed, message)
        for message, call in _answered(messages)
    ]


def _short_id(given: object) -> str:
    """An id's end, which is its random part. A repaired template can do the same in Jinja."""
    return str(given).translate(_ID_SIGNS).rjust(_ID_LENGTH, "0")[-_ID_LENGTH:]


def one_call_a_turn(messages: list[Message]) -> list[Message]:
    """Each of several calls gets a turn of its own, followed by its result."""
    turns: list[list[Message]] = []
    turn_of: dict[int, list[Message]] = {}
    for message, answered in _answered(messages):
        calls = message.get("tool_calls", ())
        if answered and id(answered) in turn_of:
            turn_of[id(answered)].append(message)
        elif len(calls) > 1:
            silent = {k: v for k, v in message.items() if k not in REASONING_KEYS and k != "content"}
            split = [[{**(silent if n else message), "tool_calls": [call]}] for n, call in enumerate(calls)]
            turn_of = dict(zip(map(id, calls), split, strict=True))
            turns += split
        else:
            turn_of = {}
            turns.append([message])
    return [message for turn in turns for message in turn]


def text_before_calls(messages: list[Message]) -> list[Message]:
    split: list[Message] = []
    for message in messages:
        if _has_text_and_calls(message):
            text = {k: v for k, v in message.items() if k not in REASONING_KEYS and k != "tool_calls"}
            split += (text, without(message, "content"))
        else:
            split.append(message)
    return split


def text_as_reasoning(messages: list[Message]) -> list[Message]:
    """Only in the calls that end the chat, since templates drop older reasoning."""
    turns = list(messages)
    for index in reversed(range(len(turns))):
        message = turns[index]
        if message["role"] != "tool" and not message.get("tool_calls"):
            break
        message = parts_as_string("assistant", message)
        if _has_text_and_calls(message) and type(text := message["content"]) is str:
            turns[index] = with_reasoning(
                {**message, "content": ""}, joined([message.get("reasoning_content"), text])
            )
    return turns


def _has_text_and_calls(message: Message) -> bool:
    text = message.get("content")
    return bool(message.get("tool_calls") and (text.strip() if type(text) is str else text))
