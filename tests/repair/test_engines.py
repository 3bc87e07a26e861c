"""The fixed template in a real llama-server and a real vLLM."""

import json

import pytest

import chatplate
from chatplate.checks.engines import loops_over_content
from chatplate.conversation import plain_conversation
from chatplate.engine.parsing import parse
from chatplate.repair import repaired_text
from chatplate.repair.cases import TOOLS, chat_of
from chatplate.repair.conditions import CONDITIONS, holds
from tests.support import repairs, servers
from tests.support.conversations import ASK, TIDE
from tests.support.models import tiny_gguf
from tests.support.quirks import quirk_source

# Between them they need nearly every snippet.
NAMES = "no-system moving-tools bare-json named-ids channels python-calls opened-reasoning".split()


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


def test_llama_server_gets_parts_where_the_template_loops_over_a_string(tmp_path):
    source = (
        "{% for m in messages %}{% for part in m.content %}{{ '[IMG]' if part.type == 'image' }}{% endfor %}"
        "{{ m.role }}: {{ m.content if m.content is string else m.content[0].text }};{% endfor %}"
        "{{ 'assistant: ' if add_generation_prompt }}"
    )
    text = repaired_text(chatplate.Template(source))
    with servers.llama_server(tiny_gguf(tmp_path / "tiny.gguf", text), "--no-warmup") as url:
        answer = servers.post(f"{url}/apply-template", {"messages": repairs.SHAPES["user parts"].messages})
    assert answer["prompt"] == "user: First half\nSecond half;assistant: "


def test_llama_server_puts_results_in_the_order_of_their_calls(tmp_path):
    asking, calling, first, second = chat_of("UPRR")
    with servers.llama_server(tiny_gguf(tmp_path / "tiny.gguf", fixed("json-calls")), "--no-warmup") as url:
        body = {"messages": [asking, calling, second, first], "tools": TOOLS}
        prompt = servers.post(f"{url}/apply-template", body)["prompt"]
    assert prompt.index(first["content"]) < prompt.index(second["content"])


def test_llama_server_tests_each_condition_as_we_do(tmp_path):
    tests = (
        f"{{% if n == {n} %}}{{{{ 1 if ({one.expression}) else 0 }}}}{{% endif %}}"
        for n, one in enumerate(CONDITIONS)
    )
    source = "{% for m in messages %}{{ m.content }}{% endfor %}" + "".join(tests)
    with servers.llama_server(tiny_gguf(tmp_path / "tiny.gguf", source), "--no-warmup") as url:
        for letters, tools in (("USU", None), ("SUCRAUU", TOOLS), ("UBRBR", TOOLS)):
            chat = plain_conversation(chat_of(letters), tools)
            body = {"messages": chat.messages, **({"tools": tools} if tools else {})}
            for number, condition in enumerate(CONDITIONS):
                answer = servers.post(
                    f"{url}/apply-template", {**body, "chat_template_kwargs": {"n": number}}
                )
                assert int(answer["prompt"][-1]) == holds(condition, chat), condition.name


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
