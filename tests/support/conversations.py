"""Varied requests, as keyword arguments for `render`."""


def system(content):
    return {"role": "system", "content": content}


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def call(arguments, name="tide", call_id="a1b2c3d4e"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def result(content, call_id="a1b2c3d4e"):
    return {"role": "tool", "tool_call_id": call_id, "name": "tide", "content": content}


def tool(name, description, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


TIDE = tool("tide", 'Marée < 2 m & "潮"', port={"type": "string", "description": "A harbour."})
PLAN = tool(
    "plan",
    "Plans a trip.\nSlowly.",
    stops={"type": "array", "items": {"type": "string"}, "description": "In order."},
    speed={"type": "number", "minimum": 1e-05, "default": 1.0, "maximum": 1e22, "description": "Knots."},
    boat={"type": "object", "properties": {"kind": {"type": ["string", "null"], "enum": ["yawl", None]}}},
    night={"type": "boolean", "default": False, "description": "After dark."},
)
ASK = user("How high is the tide in Oslo?")
CALL = assistant("", tool_calls=[call({"port": "Oslo"})])
TRIP = {"stops": ["Å", 'B"\n'], "speed": 2.50, "boat": {"kind": None}, "night": True}
BOTH = assistant("Checking.", tool_calls=[call({"port": "Bergen"}), call(TRIP, "plan", "f5g6h7i8j")])
THOUGHT = assistant("Four.", reasoning_content="Two and two.")

REQUESTS = {
    "one question": {"messages": [user("Hi")]},
    "system": {"messages": [system("Be brief."), user("Hi")]},
    "several turns": {
        "messages": [system("S"), user("U1"), assistant("A1"), user("U2"), assistant("A2"), user("U3")]
    },
    "ends with the answer": {"messages": [user("Hi"), assistant("Hello")], "add_generation_prompt": False},
    "no generation prompt": {"messages": [system("S"), user("Hi")], "add_generation_prompt": False},
    "whitespace": {
        "messages": [system("\n S \t"), user("  a\r\n\r\nb \n"), assistant("\n\nc\u3000"), user(" ")]
    },
    "empty texts": {"messages": [system(""), user(""), assistant(""), user("")]},
    "other scripts": {
        "messages": [user("潮汐 🌊 مرحبا <b>&'\"{{ x }}\\"), assistant("Straße İ\x00"), user("é")]
    },
    "two users": {"messages": [user("One"), user("Two")]},
    "assistant first": {"messages": [assistant("Welcome"), user("Hi")]},
    "late system": {"messages": [system("S1"), user("U1"), assistant("A1"), system("S2"), user("U2")]},
    "odd roles": {
        "messages": [{"role": "developer", "content": "D"}, user("U"), {"role": "critic", "content": "C"}]
    },
    "parts": {
        "messages": [system(parts("S")), user(parts("One", "Two")), assistant(parts("A")), user(parts("U"))]
    },
    "media": {
        "messages": [user([{"type": "image", "image": "a.png"}, *parts("What is it?"), {"type": "audio"}])]
    },
    "tools": {"messages": [system("S"), ASK], "tools": [TIDE, PLAN]},
    "no tools": {"messages": [ASK], "tools": []},
    "call and result": {
        "messages": [ASK, CALL, result("1.8 m"), assistant("1.8 m."), user("Thanks")],
        "tools": [TIDE],
    },
    "parallel calls": {
        "messages": [ASK, BOTH, result("1 m"), result('{"ok": 1}', "f5g6h7i8j")],
        "tools": [TIDE, PLAN],
    },
    "arguments as text": {
        "messages": [ASK, assistant(None, tool_calls=[call('{"port": "Oslo"}')]), result("1.8 m")],
        "tools": [TIDE],
    },
    "reasoning": {
        "messages": [user("2+2?"), THOUGHT, user("Sure?"), THOUGHT],
        "add_generation_prompt": False,
    },
    "inline reasoning": {
        "messages": [user("2+2?"), assistant("<think>\nHm.\n</think>\n\nFour."), user("Sure?")]
    },
    "thinking off": {"messages": [user("Hi")], "variables": {"enable_thinking": False, "thinking": False}},
    "thinking on": {
        "messages": [user("Hi")],
        "variables": {"enable_thinking": True, "reasoning_effort": "high"},
    },
    "documents": {"messages": [user("Hi")], "documents": [{"title": "T", "text": "Body", "doc_id": 1}]},
    "prefill": {"messages": [user("Count"), assistant("One, two, ")], "continue_final_message": True},
}
