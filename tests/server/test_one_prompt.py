"""The same body gives the same prompt in the library, `render --input`, the playground and `serve`."""

import json

import pytest
from click.testing import CliRunner

import chatplate
from chatplate.cli import main
from chatplate.playground.session import Session, Work
from chatplate.playground.workspace import Workspace
from tests.support.bodies import PROTOCOLS
from tests.support.conversations import TIDE, assistant, call, system, user
from tests.support.serving import StandIn, ask, serving
from tests.support.templates import HARBOUR

HI = user("Hi")
START = "<|im_start|>system\nYou keep a harbour.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n"
START += "<|im_start|>assistant\n"
WITH_TOOLS = START.replace("harbour.", f"harbour.\nTools:\n{json.dumps(TIDE, ensure_ascii=False)}")
STRICT = {"type": "function", "function": {**TIDE["function"], "strict": True}}
LOOP = [
    assistant(None, reasoning_content="Ask.", tool_calls=[call('{"port": "Oslo"}', call_id="a")]),
    {"role": "tool", "tool_call_id": "a", "content": "1.8 m"},
]
CASES = {
    "plain": ({}, START),
    "system": ({"messages": [system("S"), HI]}, START.replace("You keep a harbour.", "S")),
    "tools": ({"tools": [TIDE]}, WITH_TOOLS),
    "a strict tool": ({"tools": [STRICT]}, WITH_TOOLS),
    "an empty list of tools": ({"tools": []}, START),
    "no tool may be called": ({"tools": [TIDE], "tool_choice": "none"}, START),
    "no reasoning": ({"reasoning_effort": "none"}, START + "<think></think>"),
    "an effort": ({"reasoning_effort": "high"}, START),
    "a variable": ({"chat_template_kwargs": {"enable_thinking": False}}, START + "<think></think>"),
    "a prefill": ({"messages": [HI, assistant("One, two,")]}, START + "One, two,"),
    "a finished answer": (
        {"messages": [HI, assistant("A")], "add_generation_prompt": True},
        START + "A<|im_end|>\n<|im_start|>assistant\n",
    ),
    "a tool loop": (
        {"messages": [HI, *LOOP], "tools": [TIDE]},
        WITH_TOOLS
        + '<think>Ask.</think><tool_call>{"name": "tide", "arguments": {"port": "Oslo"}}</tool_call>'
        "<|im_end|>\n<|im_start|>tool\n1.8 m<|im_end|>\n<|im_start|>assistant\n",
    ),
}


@pytest.fixture(scope="module")
def server():
    with StandIn(words=["Hi"]) as engine, serving(HARBOUR, "--backend", engine.url) as server:
        server.engine = engine
        yield server


@pytest.mark.parametrize("route", PROTOCOLS)
@pytest.mark.parametrize("case", CASES)
def test_one_body_gives_one_prompt_everywhere(server, route, case):
    more, expected = CASES[case]
    body, template = PROTOCOLS[route]({"model": "m", "messages": [HI], **more}), chatplate.Template(HARBOUR)
    assert ask(server, route, body).status == 200
    workspace = Workspace(HARBOUR, dict.fromkeys(("template", "tokenizer", "dialect", "strict")))
    previewed = Session(workspace).preview(Work(workspace.files, json.dumps(body)))
    prompts = {
        "library": template.render(body),
        "render": CliRunner().invoke(main, ["render", HARBOUR, "--input", "-"], json.dumps(body)).stdout,
        "playground": "".join(segment.text for segment in previewed.get("segments", ())),
        "apply-template": ask(server, "/apply-template", body).json["prompt"],
        "engine": server.engine.requests[-1]["prompt"],
    }
    assert prompts == dict.fromkeys(prompts, expected)
