"""What the tests of replies share."""

import json
import re

from chatplate.replies.deltas import message_from

QUESTION = {"role": "user", "content": "When is high water?"}
BROKEN = "arguments that are not valid JSON"
# Any tag or control token, such as `<parameter=port>`, `<|"|>`, `[ARGS]` or MiniMax's `]<]minimax[>[`.
_MARKER = re.compile(r"\]<\]\w+\[>\[|<!\[CDATA\[|\]\]>|<[^<>\n]+>|\[/?[A-Z_]+\]")
_TYPES = {dict: "object", str: "string", int: "integer", bool: "boolean", float: "number", list: "array"}


def schema(value):
    if isinstance(value, dict):
        properties = {key: schema(item) for key, item in value.items()}
        return {"type": "object", "description": "Some.", "properties": properties, "required": []}
    items = {"items": schema(value[0])} if isinstance(value, list) and value else {}
    return {"type": _TYPES.get(type(value), "integer"), "description": "One.", **items}


def tool(name, /, **example):
    function = {"name": name, "description": "A tool.", "parameters": schema(example)}
    return {"type": "function", "function": function}


def calls_in(message):
    """Each call as a name and its arguments."""
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return [(function["name"], _loaded(function["arguments"])) for function in functions]


def _loaded(arguments):
    try:
        return json.loads(arguments)
    except ValueError, RecursionError:
        assert arguments.strip(), "clients take blank arguments for none"
        return BROKEN


def streamed(parser, reply, size=1):
    deltas = [delta for at in range(0, len(reply), size) for delta in parser.feed(reply[at : at + size])]
    return message_from(deltas + parser.finish())


def without_each_marker(reply):
    return [reply[: marker.start()] + reply[marker.end() :] for marker in _MARKER.finditer(reply)]
