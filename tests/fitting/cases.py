"""The message shapes that users send, and a judge of prompts that knows nothing of how fitting works."""

import re

from chatplate import Error, MessageError, RefusalError


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def call(arguments, call_id="call_0123456789abcdef"):
    return {"id": call_id, "type": "function", "function": {"name": "tide", "arguments": arguments}}


def calling(*calls, content=None, **fields):
    return say("assistant", content, tool_calls=list(calls), **fields)


def result(content, call_id="call_0123456789abcdef", **fields):
    return say("tool", content, tool_call_id=call_id, **fields)


S, S2 = say("system", "Answer as @pilot would."), say("system", "Use @metres now.")
U, U2 = say("user", "How high is the @water today?"), say("user", "And by @dusk then?")
A, A2 = say("assistant", "About @knee deep."), say("assistant", "It will @fall soon.")
CALL, RESULT = calling(call('{"port": "@Oslo"}')), result("1.8 m at @noon")
SCHEMA = {"type": "object", "properties": {"port": {"type": "string", "description": "Where"}}}
FUNCTION = {
    "name": "tide",
    "description": 'Marée < 2 m & "潮"',
    "parameters": {**SCHEMA, "required": ["port"]},
}
TOOL = {"type": "function", "function": FUNCTION}
SECOND = "call_fedcba9876543210"

SHAPES = {
    "system": [S, U],
    "system, history": [S, U, A, U2],
    "system, ends with assistant": [S, U, A],
    "only system": [S],
    "two systems": [S, S2, U],
    "late system": [S, U, A, S2, U2],
    "only a late system": [U, A, S2, U2],
    "trailing system": [U, S2],
    "system after assistant": [U, A, S2],
    "developer": [{**S, "role": "developer"}, U],
    "system and developer": [S, {**S2, "role": "developer"}, U],
    "user, user": [U, U2],
    "assistant, assistant": [U, A, A2, U2],
    "assistant first": [A, U],
    "system, assistant first": [S, A, U],
    "empty system": [say("system", ""), U],
    "empty user": [U, A, say("user", "")],
    "empty assistant": [U, say("assistant", ""), U2],
    "null assistant": [U, say("assistant", None), U2],
    "unknown role": [U, A, say("narrator", "A @gull lands."), U2],
    "user parts": [say("user", parts("Is @one", "or @two?"))],
    "parts everywhere": [{**m, "content": parts(m["content"])} for m in (S, U, A, U2)],
    "no parts": [U, say("assistant", []), U2],
    "refusal": [U, say("assistant", None, refusal="I @cannot say."), U2],
    "refusal part": [U, say("assistant", [{"type": "refusal", "refusal": "I @cannot say."}]), U2],
    "empty calls": [U, {**A, "tool_calls": []}, U2],
    "reasoning": [U, {**A, "reasoning": "Hmm."}, U2],
    "reasoning in content": [U, say("assistant", "<think>\nHmm.\n</think>\n\nAbout @knee deep."), U2],
    "string arguments": [U, CALL, RESULT],
    "object arguments": [U, calling(call({"port": "@Oslo"})), RESULT],
    "empty arguments": [U, calling(call("")), RESULT],
    "null arguments": [U, calling(call("null")), RESULT],
    "cut arguments": [U, calling(call('{"@port": ')), RESULT],
    "call last": [U, CALL],
    "call, history": [S, U, CALL, RESULT, A, U2],
    "user after result": [U, CALL, RESULT, U2],
    "text beside call": [S, U, {**CALL, "content": "Let me @look."}, RESULT],
    "old text beside call": [U, {**CALL, "content": "Let me @look."}, RESULT, A, U2],
    "reasoning beside call": [U, {**CALL, "content": "Let me @look.", "reasoning_content": "Hmm."}, RESULT],
    "two rounds": [U, CALL, RESULT, calling(call({"port": "@Bergen"}, SECOND)), result("@ebb", SECOND)],
    "parallel calls": [
        U,
        calling(call('{"port": "@Oslo"}'), call('{"port": "@Bergen"}', SECOND)),
        RESULT,
        result("@ebb", SECOND),
    ],
    "result in parts": [U, CALL, result(parts("1.8 m at @noon"))],
    "result as data": [U, CALL, result({"when": "@noon", "height": 1.8})],
    "result without call": [U, RESULT],
    "no ids": [
        U,
        calling({"function": {"name": "tide", "arguments": {"port": "@Oslo"}}}),
        say("tool", "@noon"),
    ],
    "legacy function": [
        U,
        say("assistant", None, function_call={"name": "tide", "arguments": '{"port": "@Oslo"}'}),
        say("function", "1.8 m at @noon", name="tide"),
    ],
}
TOOL_LISTS = {
    "tool": [TOOL],
    "flat tool": [FUNCTION],
    "bare tool": [{"type": "function", "function": {"name": "tide"}}],
}
_MISPRINTS = ("None", "'type': 'text'", '"type": "text"', "'port': '@", "'when': '", '\\"port\\": \\"@')


def damage(messages, prompt, baseline=""):
    """What is wrong with a prompt. Words that start with @ must arrive. `baseline` is the template's own."""
    lost = [word for word in re.findall(r"@\w+", repr(messages)) if word not in prompt]
    return lost + [text for text in _MISPRINTS if text in prompt and text not in baseline]


def outcome(template, messages, tools=None):
    """Either "whole" or "refused", or else what went wrong."""
    try:
        baseline = template.render([say("user", "Hi")], tools)
        prompt = template.render(messages, tools)
    except MessageError, RefusalError:
        return "refused"
    except Error as error:
        return f"crashed: {error}"
    faults = damage(messages, prompt, baseline) + ["no tool"] * bool(tools and "tide" not in prompt)
    return f"damaged: {faults}" if faults else "whole"
