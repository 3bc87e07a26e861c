"""What the proof claims, in the engines themselves."""

import json
import os
from collections import Counter

import pytest
import yaml

import chatplate
from chatplate.dialects.ollama.request import received_tools
from tests.conversion.native import native_call
from tests.support.chats import PADDED, chat
from tests.support.conversations import ASK, TIDE
from tests.support.corpus import corpus_files, corpus_texts
from tests.support.models import tiny_gguf
from tests.support.quirks import quirk_source
from tests.support.reference import SPECIAL_TOKENS, outcome, transformers_render
from tests.support.servers import llama_server, post
from tests.support.templates import HARBOUR, THINK_AND_CALL

STEP = int(os.environ.get("CHATPLATE_CORPUS_STEP", "5"))  # 1 tries every template
# None of these is among the proof's own conversations.
CHATS = {
    "plain chat": [chat("U", "Søk\n{}?"), chat("UAUAUAU")],
    "system": [chat("SU", "«{}»"), chat("SUAUAUAU")],
    "padded text": [chat("SUAUAU", PADDED)],
}


def conversions(target):
    """Each real template that renders a plain chat, with its conversion unless that is refused."""
    for name, source in list(corpus_texts("jinja/*.jinja").items())[::STEP]:
        if outcome(Exception, transformers_render, source, chat("U"), add_generation_prompt=True):
            template = chatplate.Template(source, special_tokens=SPECIAL_TOKENS)
            yield name, template, outcome(chatplate.Error, chatplate.convert, template, target)


def judged(name, template, conversion, real_prompt):
    """Whether plain and system chats are transformers' wherever it renders them. Fails on a false claim."""
    claims, equal = {one.area: one.status for one in conversion.proof}, True
    for area, chats in CHATS.items():
        for messages in chats:
            real, fitted = real_prompt(messages), template.prepare(messages).chat.messages
            # A template that reads only parts is given parts.
            given = fitted if [m["role"] for m in fitted] == [m["role"] for m in messages] else messages
            theirs = outcome(
                Exception, transformers_render, template.script.source, given, add_generation_prompt=True
            )
            same = real == (theirs or template.render(messages)).removeprefix("<s>")
            assert same or claims[area] != "exact", (name, area, real)
            equal &= same or area == "padded text"
    return equal


@pytest.fixture(scope="module")
def create(ollama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    tiny_gguf(folder / "model.gguf")

    def create(name, text):
        (folder / "Modelfile").write_bytes(text.encode())
        ollama.create(name, folder / "Modelfile")

    return create


def test_real_templates_in_ollama(ollama, create, record_property):
    counts = Counter()
    for number, (name, template, conversion) in enumerate(conversions("ollama")):
        counts["all"] += 1
        if conversion is None:
            counts["refused"] += 1
            continue
        create(model := f"converted-{number}", conversion.text)
        # Ollama thinks unless it is told not to.
        fields = {"think": False} if any('"think": false' in one.detail for one in conversion.proof) else {}

        def real_prompt(messages, model=model, fields=fields):
            return ollama.prompt(model, messages, **fields).removeprefix("<bos>")

        counts["equal"] += judged(name, template, conversion, real_prompt)
        counts.update(f"{one.area}: {'engine' if one.by_engine else one.status}" for one in conversion.proof)
    print(sorted(counts.items()))
    assert counts["all"] - counts["refused"] >= 0.95 * counts["all"]
    assert counts["equal"] >= 0.9 * counts["all"]


def test_real_templates_in_localais_go(go):
    counts = Counter()
    for name, template, conversion in conversions("localai"):
        counts["all"] += 1
        if conversion:
            config = yaml.safe_load(conversion.text)
            counts["converted"] += 1
            counts["equal"] += judged(
                name, template, conversion, lambda chat, c=config: go.localai_prompt(c, chat)
            )
    print(counts)
    assert counts["converted"] >= 0.97 * counts["all"]


def test_real_go_templates_as_jinja_in_transformers_and_llama_server(tmp_path):
    model, paths, alike = (
        tiny_gguf(tmp_path / "m.gguf", add_bos=False),
        corpus_files("go/*.gotmpl")[::STEP],
        0,
    )
    for path in paths:
        source = chatplate.load(path, dialect="go")
        if conversion := outcome(chatplate.Error, chatplate.convert, source, "jinja"):
            (tmp_path / "t.jinja").write_bytes(conversion.text.encode())
            with llama_server(model, "--chat-template-file", tmp_path / "t.jinja") as url:
                for messages in CHATS["plain chat"] + CHATS["system"]:
                    prompt = source.render(messages)
                    assert (
                        transformers_render(conversion.text, messages, add_generation_prompt=True) == prompt
                    )
                    assert post(f"{url}/apply-template", {"messages": messages})["prompt"] == prompt, (
                        path.name
                    )
            alike += 1
    print(alike, len(paths))
    assert alike >= 0.95 * len(paths)


def test_smollm2_keeps_its_default_system_prompt_answers_and_stops(ollama, create, smollm2_gguf):
    template = chatplate.load(smollm2_gguf)
    create("smollm2-converted", chatplate.convert(template, "ollama").text)
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    assert ollama.prompt("smollm2-converted", messages) == template.render(messages)
    assert "SmolLM" in template.render(messages)
    answer = ollama.chat("smollm2-converted", messages, options={**ollama.OPTIONS, "temperature": 0})
    assert ("Paris" in answer["message"]["content"], answer["done_reason"]) == (True, "stop")


@pytest.mark.parametrize("real", [False, True])
def test_ollama_parses_a_call_and_its_thinking(ollama, create, tmp_path, real):
    source = corpus_files("jinja/*Qwen3-0.6B.jinja")[0].read_text("utf-8") if real else HARBOUR
    template = chatplate.load(tiny_gguf(tmp_path / "m.gguf", source, script=THINK_AND_CALL))
    create("scripted-converted", chatplate.convert(template, "ollama").text)
    message = ollama.chat("scripted-converted", [ASK], tools=received_tools([TIDE]))["message"]
    call = message["tool_calls"][0]["function"]
    assert (message["thinking"], call["name"], call["arguments"]) == ("Ask.", "tide", {"port": "Oslo"})


@pytest.mark.parametrize("target", ["gguf", "jan"])
def test_llama_server_uses_what_is_written(tmp_path, target):
    template = chatplate.load(
        tiny_gguf(tmp_path / "old.gguf", "old {{ messages[0].content }}"), template=HARBOUR
    )
    chatplate.convert(template, target).save(tmp_path / "new")
    arguments = (
        [tmp_path / "new"]
        if target == "gguf"
        else [tmp_path / "old.gguf", "--chat-template-file", tmp_path / "new"]
    )
    with llama_server(*arguments) as url:
        prompt = post(f"{url}/apply-template", {"messages": chat("UAU")})["prompt"]
    assert prompt == template.render(chat("UAU")), json.dumps(prompt)


@pytest.mark.parametrize("name", ["json-calls", "bare-json", "moving-tools", "named-ids", "channels"])
def test_localai_adds_no_tool_of_its_own_and_finds_the_models_calls(go, name):
    source = quirk_source(name)
    template = chatplate.Template(source, special_tokens=SPECIAL_TOKENS)
    settings = yaml.safe_load(chatplate.convert(template, "localai").text)["function"]
    assert (settings["disable_no_action"], settings["grammar"]) == (True, {"disable": True})
    nested = '"port": {"a}": ["\\"{", {"b": 1}]}'
    reply = "Well. " + native_call(source)[1].replace('"port": "Oslo"', nested) * 2
    # LocalAI takes each match's groups `name` and `arguments`.
    found = go.run("{{ matches .Role .Content | toJson }}", Role=settings["response_regex"][0], Content=reply)
    assert json.loads(found) == [{"name": "tide", "arguments": f'{{"days": 2, {nested}}}'}] * 2
