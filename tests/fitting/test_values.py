"""Whatever is in a request reaches the prompt, or a change or an error says why not."""

import json
import random
import re
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chatplate
from tests.fitting.cases import CALL, TOOL, U2, A, U, outcome, result, say
from tests.support.corpus import corpus_texts
from tests.support.quirks import QUIRKS, quirk_source
from tests.support.reference import SPECIAL_TOKENS

# Each @ becomes a word that is used once, so that finding it proves that this very value arrived.
TEXTS = (
    "@",
    "  @ and @\n",
    '@ said "no" \\ @',
    "@ < é 潮 & '@'",
    "@\n\n    @\r\n@",
    "[1] @: the </think> tag ends @.",
    "@:\n```\n<think>\n@\n</think>\n```\n@",
    "<tool_response>@</tool_response>",
    "@ <tool_call>@</tool_call> [THINK]@[/THINK] <channel|>@",
    '{"@": [null, "@"]}',
)
DATA = (
    "#",
    {"content": "@", "exit_code": "#"},
    {"text": "@", "value": "@", "next": None},
    [{"output": "@", "exit_code": "#"}],
    [{"type": "video", "title": "@"}, {"type": "file", "path": "@"}],
    [{"type": "text", "text": "@", "score": "#"}],
    {"@": {"rows": [["#", "@"], []], "ok": False}},
    ["@", "#"],
)
FIELDS = (
    {"type": "string", "description": "@"},
    {"type": "string", "enum": ["@", "@"]},
    {"type": ["integer", "null"], "minimum": "#"},
    {"anyOf": [{"type": "string", "pattern": "@"}, {"type": "null"}], "default": None},
    {
        "type": "array",
        "items": {"type": "object", "properties": {"@": {"type": "number", "description": "@"}}},
    },
    {"$ref": "#/$defs/Place"},
)
PLACE = {"type": "object", "properties": {"@": {"type": "string", "description": "@"}}}


def random_request(chance):
    """An agent's history, and the words and numbers in it. Reasoning's words start with r, not w."""
    numbers = count(70001)

    def filled(value, letter="w"):
        if isinstance(value, dict):
            return {filled(key): filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return [filled(item) for item in value]
        if value == "#":
            return next(numbers)
        return re.sub("@", lambda _: f"{letter}{next(numbers)}", value) if isinstance(value, str) else value

    def text():
        return filled(chance.choice(TEXTS))

    def say(role):
        content = [{"type": "text", "text": text()} for _ in range(2)] if chance.random() < 0.15 else text()
        reasons = role == "assistant" and chance.random() < 0.3
        return {
            "role": role,
            "content": content,
            **({"reasoning_content": filled("@", "r")} if reasons else {}),
        }

    def call():
        arguments = filled({"@": chance.choice((*TEXTS, *DATA)), "days": "#"})
        arguments = json.dumps(arguments) if chance.random() < 0.5 else arguments
        function = {"name": chance.choice(("tide", "python")), "arguments": arguments}
        return {"id": f"call_{chance.getrandbits(64):x}", "type": "function", "function": function}

    def tool(name):
        fields = {chance.choice(("@", "description")): chance.choice(FIELDS)}
        schema = {"type": "object", "properties": fields}
        schema |= {"$defs": {"Place": PLACE}} if "$ref" in repr(fields) else {}
        return filled(
            {"type": "function", "function": {"name": name, "description": "@", "parameters": schema}}
        )

    messages = [say("system")] if chance.random() < 0.5 else []
    for _ in range(chance.randint(1, 2)):
        messages.append(say("user"))
        if chance.random() < 0.7:
            calls = [call() for _ in range(chance.randint(1, 2))]
            messages.append(
                {
                    "role": "assistant",
                    "content": chance.choice((None, "", "\n\n", text())),
                    "tool_calls": calls,
                }
            )
            results = (filled(chance.choice((*TEXTS, *DATA, ""))) for _ in calls)
            messages += [{"role": "tool", "tool_call_id": c["id"], "content": next(results)} for c in calls]
        if chance.random() < 0.8:
            messages.append(say("assistant"))
    return messages, [tool("tide"), tool("python")] if chance.random() < 0.7 else None


def fate(template, messages, tools):
    """The prompt and its changes, or the error."""
    try:
        prompt = template.prompt(messages, tools)
    except chatplate.Error as error:
        return None, str(error)
    return re.sub(r"\d\d:\d\d:\d\d", "", prompt.text), prompt.changes


def lost(messages, tools, text, changes):
    rules = {change.rule for change in changes}
    owed = re.findall(r"w?7\d{4}", re.sub(r"r7\d{4}|call_\w+", "", repr(messages)))
    owed += [] if "schema-dropped" in rules else re.findall(r"w?7\d{4}", repr(tools))
    owed += [] if "reasoning-dropped" in rules else re.findall(r"r7\d{4}", repr(messages))
    return [word for word in owed if word not in text.lower()]


@settings(max_examples=300)
@given(st.sampled_from(QUIRKS), st.randoms(use_true_random=False))
def test_every_value_arrives(name, chance):
    messages, tools = random_request(chance)
    text, changes = fate(
        chatplate.Template(quirk_source(name), special_tokens=SPECIAL_TOKENS), messages, tools
    )
    assert text is not None, changes
    assert lost(messages, tools, text, changes) == []


@pytest.mark.parametrize("part", range(2))
def test_every_value_arrives_in_real_templates_whatever_came_before(part):
    faults, refused, total = [], 0, 0
    for name, source in sorted(corpus_texts("jinja/*.jinja").items())[part::2]:
        used = chatplate.Template(source, special_tokens=SPECIAL_TOKENS)
        if outcome(used, [U, A, U2]) != "whole":
            continue
        for seed in range(12):
            messages, tools = random_request(random.Random(f"{name}{seed}"))
            text, changes = ending = fate(used, messages, tools)
            total, refused = total + 1, refused + (text is None)
            if text is not None and (words := lost(messages, tools, text, changes)):
                faults.append((name, seed, words))
        if fate(chatplate.Template(source, special_tokens=SPECIAL_TOKENS), messages, tools) != ending:
            faults.append((name, "a new template disagrees"))
    print(f"{refused} of {total} refused")
    assert faults == []
    assert refused <= 0.01 * total


@pytest.mark.parametrize("letters", ["SUA", "SUAUA", "SUCR", "UCRCR", "UCRCRAU", "CRAUCR"])
def test_real_templates_lose_no_text_when_all_texts_are_the_same(letters):
    def chat(text):
        roles = {"S": "system", "U": "user", "A": "assistant"}
        makers = {"C": lambda said: {**CALL, "content": said}, "R": result}
        return [
            say(roles[letter], text(n)) if letter in roles else makers[letter](text(n))
            for n, letter in enumerate(letters)
        ]

    kept = 0
    for name, source in corpus_texts("jinja/*.jinja").items():
        template = chatplate.Template(source, special_tokens=SPECIAL_TOKENS)
        try:
            apart = template.render(chat(lambda n: f"High tide at {n}."), [TOOL])
        except chatplate.Error:
            continue
        same = template.render(chat(lambda n: "High tide at noon."), [TOOL])
        assert same.count("High tide") >= apart.count("High tide"), name
        kept += 1
    assert kept > len(corpus_texts("jinja/*.jinja")) * 0.9
