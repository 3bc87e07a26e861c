"""Whatever a real template writes for an assistant's turn parses back to that turn."""

import json
import re
from functools import cache

import chatplate
from chatplate.probing.alignment import beyond
from chatplate.probing.reasoning import reply_in
from chatplate.replies import call_opening, calls_problem
from tests.support.corpus import corpus_texts
from tests.support.reference import SPECIAL_TOKENS

QUESTION = {"role": "user", "content": "When is high water?"}
THOUGHT = 'Marée, "潮": 2 < 3.\n\nSo ask.'
# In alphabetical order, because some templates sort the keys.
ARGUMENTS = {
    "area": {"corners": [[1, -2.5], []], "label": 'it\'s "x", y', "open": False},
    "code": "007",
    "count": 12,
    "exact": True,
    "height": 1.5e-07,
    "limit": None,
    "note": 'Marée & "潮"\n  <b>it\'s</b> {a: [1]} C:\\new',
    "ports": ["Oslo", "12"],
    "year": "2031",
}
TYPES = {dict: "object", str: "string", int: "integer", bool: "boolean", float: "number", list: "array"}


def schema(value):
    if isinstance(value, dict):
        properties = {key: schema(item) for key, item in value.items()}
        return {"type": "object", "description": "Some.", "properties": properties, "required": []}
    items = {"items": schema(value[0])} if isinstance(value, list) else {}
    return {"type": TYPES.get(type(value), "integer"), "description": "One.", **items}


CALLS = [("get_tide-2", ARGUMENTS), ("now", {}), ("get_tide-2", {"count": 0})]
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Tides.", "parameters": schema(arguments)}}
    for name, arguments in CALLS[:2]
]


@cache
def templates():
    found = {}
    for name, source in corpus_texts("jinja/*.jinja").items():
        try:
            found[name] = chatplate.Template(source, special_tokens=SPECIAL_TOKENS)
        except chatplate.Error:
            continue
    return found


def after_question(template, turns, **options):
    try:
        return template.render([QUESTION, *turns], **options).rpartition(QUESTION["content"])[2]
    except chatplate.Error:
        return ""


def calling(calls):
    written = [
        {"id": f"functions.{name}:{place}", "function": {"name": name, "arguments": arguments}}
        for place, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": "", "tool_calls": [{"type": "function", **c} for c in written]}


def writes_calls(template):
    return "Tromsø" in after_question(template, [calling([("get_tide-2", {"code": "Tromsø"})])], tools=TOOLS)


def reply_of(template, calls):
    """The prompt, and the calls as a model would write them after it."""
    prompt, reasoning = template.render([QUESTION], tools=TOOLS), template.format.reasoning
    turn = after_question(template, [calling(calls)], tools=TOOLS)
    reply = reply_in(turn, after_question(template, [], tools=TOOLS), reasoning)
    # Some templates ask for the next reply whether or not they are told to.
    always = template.format.layout and template.format.layout.ending
    reply = reply.removesuffix(always or "").removesuffix((always or "").rstrip())
    return prompt, (reasoning.close if reasoning and reasoning.is_open_after(prompt) else "") + reply


def calls_in(message):
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return json.dumps([(one["name"], json.loads(one["arguments"])) for one in functions])


def call_faults():
    faults, writers = {}, {name: one for name, one in templates().items() if writes_calls(one)}
    for name, template in writers.items():
        if problem := calls_problem(template.format):
            faults[name] = problem
            continue
        # Some templates leave a null out.
        given = {
            k: v for k, v in ARGUMENTS.items() if v is not None or "limit" in reply_of(template, CALLS[:1])[1]
        }
        calls = CALLS if template.format.tools.parallel else CALLS[:1]
        prompt, reply = reply_of(template, calls)
        message = template.parse(reply, prompt, TOOLS)
        if calls_in(message) != json.dumps([(calls[0][0], given), *calls[1:]]) or message["content"]:
            faults[name] = (reply, message)
    return faults, len(writers)


def reasoning_faults():
    faults, total = {}, 0
    answer = {"role": "assistant", "content": "At noon.", "reasoning_content": THOUGHT}
    for name, template in templates().items():
        switch = template.format.reasoning and template.format.reasoning.switch
        variables = {switch.variable: switch.on} if switch else None
        turn = after_question(template, [answer], variables=variables)
        if THOUGHT not in turn:
            continue
        total += 1
        reply = beyond(turn, after_question(template, [], variables=variables))
        message = template.parse(reply, template.render([QUESTION], variables=variables))
        if {**message, "content": message["content"].rstrip()} != answer:
            faults[name] = (reply, message)
    return faults, total


def test_calls_parse_back_or_the_template_says_that_they_cannot():
    faults, total = call_faults()
    assert {name: fault for name, fault in faults.items() if not isinstance(fault, str)} == {}
    assert len(faults) <= 0.01 * total


def test_reasoning_parses_back():
    faults, total = reasoning_faults()
    assert total > 0
    assert faults == {}


def test_a_plain_answer_is_content():
    faults = {}
    for name, template in templates().items():
        turn = after_question(template, [{"role": "assistant", "content": "At noon."}])
        if "At noon." in turn and after_question(template, []):
            prompt, reasoning = template.render([QUESTION]), template.format.reasoning
            close = reasoning.close if reasoning and reasoning.is_open_after(prompt) else ""
            message = template.parse(close + "At noon." + "".join(template.stop[:1]), prompt)
            if message != {"role": "assistant", "content": "At noon."}:
                faults[name] = message
    assert faults == {}


def test_a_forced_call_is_parsed_from_what_follows_its_opening():
    faults = {}
    for name, template in templates().items():
        if calls_problem(template.format) or not writes_calls(template):
            continue
        prompt, reply = reply_of(template, CALLS[2:])
        opening = call_opening(template.format, prompt)
        # The name is also in the id, which comes first in some formats and stands for the name in others.
        is_after_id = re.search("{{id}}.*{{name}}", template.format.tools.before, re.S)
        rest = reply[(reply.rindex if is_after_id else reply.index)("get_tide-2") :]
        if "{{name}}" in template.format.tools.after:
            rest = 'get_tide-2", "arguments": {"count": 0}}' + template.format.tools.after.rpartition("}")[2]
        message = template.parse(opening + rest, prompt, TOOLS)
        if calls_in(message) != json.dumps(CALLS[2:]) or message["content"]:
            faults[name] = (opening, rest, message)
    assert faults == {}
