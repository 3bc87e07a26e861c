"""For each template of `templates/`: its Format, prompts, masks and parsed replies, as files to read.

To take in a change that is meant, run this with CHATPLATE_REWRITE_GOLDEN=1, and read `git diff`.
"""

import json
import os
from pathlib import Path

import pytest

import chatplate
from tests.support.conversations import assistant, call, result, system, tool, user
from tests.support.masks import shown, trained
from tests.support.quirks import QUIRKS, quirk

TOOLS = [tool("tide", "Tides.", port={"type": "string"})]
ASK, AGAIN = user("Oslo?"), user("Sure?")
CALL = assistant("", tool_calls=[call({"port": "Oslo"})])
BOTH = assistant("", tool_calls=[call({"port": "Oslo"}), call({"port": "Bodø"}, call_id="call_2")])

PROMPTS = {
    "system, user, assistant, user": ([system("Be kind."), ASK, assistant("High."), AGAIN], None),
    "two calls and their results": ([ASK, BOTH, result("1 m"), result("2 m", "call_2")], TOOLS),
}
MASKS = {
    "two answers": ([ASK, assistant("High."), AGAIN, assistant("Yes.")], None),
    "a call, data, two answers": (
        [ASK, CALL, result({"m": 1.8}), assistant("High."), AGAIN, assistant("Yes.")],
        TOOLS,
    ),
    "text beside a call": ([ASK, {**CALL, "content": "Wait."}], TOOLS),
    "reasoning on two answers": (
        [
            ASK,
            assistant("High.", reasoning_content="Moon."),
            AGAIN,
            assistant("Yes.", reasoning_content="Full."),
        ],
        None,
    ),
}


def short(text):
    """Without the tool's schema, which would be most of the file."""
    return text.replace(json.dumps(TOOLS[0]["function"]), "‹tide›")


def facts(value, path=""):
    """A line for each part of a Format that says something."""
    if isinstance(value, dict):
        flat = {
            key: item for key, item in value.items() if item not in ("", None, [], "yes", "none", ["", ""])
        }
        nested = {key: flat.pop(key) for key, item in list(flat.items()) if isinstance(item, dict)}
        if flat:
            yield f"{path or 'format'}: {json.dumps(flat, ensure_ascii=False)}"
        for key, item in nested.items():
            yield from facts(item, f"{path}.{key}".lstrip("."))


def prompts(template):
    for title, request in PROMPTS.items():
        prompt = template.prompt(*request)
        yield f"== {title} {sorted(prompt.rules)}\n{short(prompt.text)}∎"


def masks(template):
    for title, request in MASKS.items():
        samples = [shown(template, sample.ids, sample.mask) for sample in template.samples(*request)]
        yield from (f"== {title}: sample {n}\n{short(text)}∎" for n, text in enumerate(samples, 1))
        try:
            whole = shown(template, *template.encode_with_mask(*request))
        except chatplate.MessageError as error:
            whole = str(error)
        if [whole] != samples:
            yield f"== {title}: as one sequence\n{short(whole)}∎"


def replies(template):
    """Each trained turn is a reply of the model's, which the parser must read back."""
    for messages, tools in (
        ([ASK, BOTH], TOOLS),
        MASKS["text beside a call"],
        MASKS["reasoning on two answers"],
    ):
        sample = template.samples(messages[:2], tools)[-1]
        reply = trained(template, sample.ids, sample.mask)[-1]
        message = template.parse(reply, sample.text[: sample.text.rindex(reply)], tools)
        calls = [made["function"] for made in message.pop("tool_calls", ())]
        yield f"== {reply!r}\n{json.dumps({**message, 'calls': calls}, ensure_ascii=False)}"


PARTS = {
    "format": lambda template: facts(template.format.to_dict()),
    "prompts": prompts,
    "masks": masks,
    "replies": replies,
}


@pytest.fixture(scope="module", params=QUIRKS)
def named(request):
    return request.param, quirk(request.param)


@pytest.mark.parametrize("part", PARTS)
def test_golden(named, part):
    name, template = named
    path = Path(__file__).parent / name / f"{part}.txt"
    text = "\n".join(PARTS[part](template)) + "\n"
    if os.environ.get("CHATPLATE_REWRITE_GOLDEN"):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())
    assert text == path.read_bytes().decode(), "if that is meant, run with CHATPLATE_REWRITE_GOLDEN=1"
