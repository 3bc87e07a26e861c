"""Tools with awkward schemas, and a check of calls to them that uses none of our code."""

import json

import jsonschema_rs
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.support.conversations import user

ASK = [user("When is high tide in Oslo?")]


def tool(name, properties, required=None, strict=False, **more):
    required = list(properties) if required is None else required
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    function = {"name": name, "description": f"Gives the {name}.", "parameters": schema | more}
    return {"type": "function", "function": function | ({"strict": True} if strict else {})}


def named(name):
    return {"type": "function", "function": {"name": name}}


WORD = {"type": "string", "maxLength": 6}
PLACE = {
    "type": "object",
    "properties": {"lat": {"enum": [1, 10]}},
    "required": ["lat"],
    "additionalProperties": False,
}
TIDE = tool(
    "tide",
    {
        "port": WORD,
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
        "unit": {"enum": ["m", "m2", 'f"t', None]},
        "high": {"type": "boolean"},
        "near": {"type": "array", "items": {"$ref": "#/$defs/Place"}, "maxItems": 2},
    },
    strict=True,
    **{"$defs": {"Place": PLACE}},
)
TIDES = tool(
    "tides", {"at": {"type": ["number", "null"]}, "port": WORD, "all": {"type": "boolean"}}, ["port"]
)
CLOCK = tool("clock", {})
TOOLS = [TIDE, TIDES, CLOCK]


def chat(server, stream, messages, **options):
    """The message, the finish reason and the usage. The client's own joining of a stream checks its shape."""
    options |= {"model": getattr(server, "model", "m"), "messages": messages}
    if not stream:
        done = server.client.chat.completions.create(**options)
    else:
        state = ChatCompletionStreamState()
        for chunk in server.client.chat.completions.create(
            stream=True, stream_options={"include_usage": True}, **options
        ):
            state.handle_chunk(chunk)
        done = state.current_completion_snapshot
    return done.choices[0].message, done.choices[0].finish_reason, done.usage


def valid_calls(server, stream=False, tools=TOOLS, messages=ASK, **options):
    """The names of the reply's calls, each of which must fit its tool."""
    message, reason, _ = chat(server, stream, messages, tools=tools, **options)
    schemas = {one["function"]["name"]: one["function"]["parameters"] for one in tools}
    assert reason == "tool_calls", message
    for call in message.tool_calls:
        # 1e999 is JSON, though it is too large for a float.
        arguments = json.loads(call.function.arguments, parse_float=lambda text: min(abs(float(text)), 1e300))
        jsonschema_rs.validate(schemas[call.function.name], arguments)
    return [call.function.name for call in message.tool_calls]
