"""A chat completions body, written again as a client of each other protocol would write it."""

import json


def _function(tool):
    return {key: value for key, value in tool["function"].items() if value is not None}


def as_responses(body):
    items = []
    for message in body["messages"]:
        role, content = message["role"], message.get("content")
        if thought := message.get("reasoning_content"):
            parts = [{"type": "reasoning_text", "text": thought}]
            items.append({"type": "reasoning", "id": "rs_1", "summary": [], "content": parts})
        if role == "tool":
            items.append(
                {"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}
            )
        elif content is not None:
            part = {"type": "output_text" if role == "assistant" else "input_text", "text": content}
            items.append({"type": "message", "role": role, "content": [part]})
        for call in message.get("tool_calls", ()):
            items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    made = {key: value for key, value in body.items() if key != "messages"} | {"input": items}
    if "tools" in body:
        made["tools"] = [{"type": "function", **_function(tool)} for tool in body["tools"]]
    if "max_tokens" in body:
        made["max_output_tokens"] = made.pop("max_tokens")
    if "reasoning_effort" in body:
        made["reasoning"] = {"effort": made.pop("reasoning_effort")}
    return made


def as_anthropic(body):
    made = {"max_tokens": 1000, **body, "messages": []}
    for index, message in enumerate(body["messages"]):
        role, content = message["role"], message.get("content")
        blocks = [] if content is None else [{"type": "text", "text": content}]
        if role == "system" and index == 0:
            made["system"] = blocks
            continue
        if role == "tool":
            role = "user"
            blocks = [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}]
        if thought := message.get("reasoning_content"):
            blocks.insert(0, {"type": "thinking", "thinking": thought, "signature": ""})
        for call in message.get("tool_calls", ()):
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
        if role == "user" and index and body["messages"][index - 1]["role"] == "tool":
            made["messages"][-1]["content"] += blocks
        else:
            made["messages"].append({"role": role, "content": blocks})
    if "tools" in body:
        made["tools"] = [
            {"input_schema" if key == "parameters" else key: value for key, value in _function(tool).items()}
            for tool in body["tools"]
        ]
    if "tool_choice" in body:
        made["tool_choice"] = {"type": body["tool_choice"].replace("required", "any")}
    if (effort := made.pop("reasoning_effort", None)) == "none":
        made["thinking"] = {"type": "disabled"}
    elif effort:
        made["output_config"] = {"effort": effort}
    return made


# Each route, and what turns a chat body into its own.
PROTOCOLS = {"/v1/chat/completions": dict, "/v1/responses": as_responses, "/v1/messages": as_anthropic}


def slots(value, depth=9):
    """Each list or object inside `value`, with each of its keys."""
    for key in range(len(value)) if type(value) is list else value if type(value) is dict and depth else ():
        yield value, key
        yield from slots(value[key], depth - 1)
