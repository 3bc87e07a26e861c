"""Conversations that reach every corner of a template."""


def turn(role, content, **rest):
    return {"role": role, "content": content, **rest}


def call(name, **arguments):
    return {"id": f"id-{name}", "type": "function", "function": {"name": name, "arguments": arguments}}


def tool(name, description, **parameters):
    function = {"name": name, "description": description, "parameters": {"type": "object", **parameters}}
    return {"type": "function", "function": function}


TOOLS = [
    tool(
        "weather",
        "Weather <now> & later, in °C",
        required=["town"],
        additionalProperties=False,
        properties={
            "town": {"type": "string", "description": 'A "town"', "minLength": 1},
            "days": {"type": ["integer", "null"], "enum": [1, 2.5, 10_000_000, None]},
            "at": {
                "anyOf": [{"type": "number"}, {"type": "array", "items": {"type": "string", "maxLength": 9}}]
            },
        },
    ),
    tool(
        "save", "", properties={"note": {"type": "object", "properties": {"z": {"type": "string"}, "a": {}}}}
    ),
    tool("ping", "No parameters"),
]
CALLS = [
    call("weather", town="Zürich <CH>", days=3, at=[1e21, 0.1, True, None, {"z": 1, "a": ""}]),
    call("ping"),
]

SYSTEM, USER, ASSISTANT = turn("system", "Be brief."), turn("user", "Hi"), turn("assistant", "Hello")
QUESTION = turn("user", " 日本語のテキストは十五バイトより長い 🙂 {{ .X }} %s\n")
THOUGHT = turn("assistant", "Four", thinking="Two and two")
RESULTS = [turn("tool", '{"c": 21}', tool_call_id="id-weather", tool_name="weather"), turn("tool", "pong")]

PLAIN_CHATS = [
    [USER],
    [SYSTEM, USER],
    [SYSTEM, USER, ASSISTANT, QUESTION],
    [USER, ASSISTANT, QUESTION, ASSISTANT],
    [SYSTEM, SYSTEM, USER, USER, ASSISTANT, ASSISTANT, turn("system", "Later."), turn("USER", "Loud")],
    [ASSISTANT, turn("user", ""), turn("assistant", ""), turn("developer", "Odd"), USER],
    [
        turn("control", "thinking"),
        turn("document 7", "A fact."),
        turn("document", "More."),
        turn("context", "C"),
        USER,
    ],
    [USER, THOUGHT, QUESTION, THOUGHT],
]
TOOL_CHATS = [
    [USER],
    [SYSTEM, QUESTION, turn("assistant", "", tool_calls=CALLS), *RESULTS],
    [USER, turn("assistant", "Wait", thinking="Hm", tool_calls=CALLS[:1]), RESULTS[0], ASSISTANT, QUESTION],
]
