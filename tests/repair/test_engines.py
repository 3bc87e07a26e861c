"""The fixed template in a real llama-server and a real vLLM."""

import json

import pytest

import chatplate
from chatplate.checks.engines import loops_over_content
from chatplate.engine.parsing import parse
from chatplate.repair import repaired_text
from tests.support import repairs, servers
from tests.support.conversations import ASK, TIDE
from tests.support.models import tiny_gguf
from tests.support.quirks import quirk_source

# Between them they need nearly every snippet.
NAMES = "no-system moving-tools bare-json named-ids channels dropped-reasoning python-calls opened-reasoning".split()


def fixed(name, training=False):
    return repaired_text(chatplate.Template(quirk_source(name)), training)


@pytest.mark.parametrize(("name", "training"), [*((name, False) for name in NAMES), ("no-system", True)])
def test_llama_server_gives_the_same_prompts_and_detects_no_less(name, training, tmp_path):
    servers.program("llama-server")
    tiny_gguf(model := tmp_path / "tiny.gguf", add_bos=False)
    source, text = quirk_source(name), fixed(name, training)
    before, after = (repairs.in_llama_server(model, one) for one in (source, text))
    assert repairs.engine_differences(source, text, before, after, repairs.TINY_TOKENS) == []
    assert before.detected <= after.detected


def test_vllm_gives_the_same_prompts(smollm2_folder):
    with repairs.vllm_renderer(smollm2_folder) as read:
        for name in NAMES:
            source, text = quirk_source(name), fixed(name)
            assert loops_over_content(parse(text)) == loops_over_content(parse(source)), name
            assert (
                repairs.engine_differences(source, text, read(source), read(text), repairs.SMOLLM2_TOKENS)
                == []
            )


_ARGUMENTS = '{"port": "Oslo"}'
_TAGGED = ["<tool_call>", f'\n{{"name": "tide", "arguments": {_ARGUMENTS}}}\n', "</tool_call>"]


@pytest.mark.parametrize(
    ("name", "script", "reasoning"),
    [
        ("no-system", _TAGGED, None),  # it had no tools at all
        ("bare-json", [f'{{"name": "tide", "parameters": {_ARGUMENTS}}}'], None),
        ("dropped-reasoning", ["<think>", "\nHm.\n", "</think>", "\n\n", *_TAGGED], "Hm."),
    ],
)
def test_llama_server_reads_calls_and_reasoning(name, script, reasoning, tmp_path):
    tiny_gguf(model := tmp_path / "tiny.gguf", fixed(name), script=script)
    with servers.llama_server(model, "--no-warmup", "-c", "4096") as url:
        body = {"messages": [ASK], "tools": [TIDE], "temperature": 0, "max_tokens": 30}
        message = servers.post(f"{url}/v1/chat/completions", body)["choices"][0]["message"]
    (call,) = message["tool_calls"]
    assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == ("tide", {"port": "Oslo"})
    assert message.get("reasoning_content", "").strip() == (reasoning or "")
