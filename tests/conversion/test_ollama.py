"""Tools, thinking and built-in renderers through our Modelfiles, in real Ollamas."""

import hashlib
import json
import re
from functools import cache

import gguf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chatplate
from chatplate.loading import from_text
from tests.conversion import renderers
from tests.conversion.native import ARGUMENTS, THINKING, TOOL, native_call
from tests.support import servers
from tests.support.chats import chat
from tests.support.conversations import ASK
from tests.support.corpus import corpus_texts
from tests.support.models import tiny_gguf
from tests.support.quirks import quirk_source
from tests.support.reference import SPECIAL_TOKENS, outcome, transformers_render
from tests.support.templates import HARBOUR

CALL = {"id": "call00100", "type": "function", "function": {"name": "tide", "arguments": ARGUMENTS}}
HISTORY = [
    ASK,
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "call00100", "name": "tide", "tool_name": "tide", "content": "1.8 m"},
]

# Like Gemma 4: tools and arguments in a notation of its own, and thinking that the system turn switches on.
OWN_NOTATION = """\
{%- macro value(v) %}
    {%- if v is string %}<|"|>{{ v }}<|"|>
    {%- elif v is mapping %}{{ '{' }}{% for k, x in v | dictsort %}{{ k }}:{{ value(x) }}{{ ',' if not loop.last }}{% endfor %}}
    {%- elif v is sequence %}[{% for x in v %}{{ value(x) }}{{ ',' if not loop.last }}{% endfor %}]
    {%- else %}{{ v | tojson }}{% endif %}
{%- endmacro %}
{{- '<|turn>system ' }}{{ '<|think|>' if enable_thinking }}
{%- for tool in tools or [] %}
    {{- '<|tool>' + tool.function.name + ' // ' + tool.function.description + ' (' }}
    {%- for key, p in tool.function.parameters.properties | dictsort %}
        {{- key + ('' if key in tool.function.parameters.required else '?') + ': ' + p.type | upper }}
        {{- ' // ' + p.description + ('' if loop.last else '; ') }}
    {%- endfor %})<tool|>
{%- endfor %}<turn|>
{%- for m in messages %}
    {{- '<|turn>' + m.role + ' ' }}
    {%- if m.reasoning_content %}{{ '<|channel>thought\\n' + m.reasoning_content + '<channel|>' }}{% endif %}
    {{- m.content }}
    {%- for call in m.tool_calls or [] %}
        {{- '<|tool_call>call:' + call.function.name + value(call.function.arguments) }}<tool_call|>
    {%- endfor %}<turn|>
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|turn>assistant ' + ('' if enable_thinking else '<|channel>thought\\n<channel|>') }}
{%- endif %}"""  # noqa: E501


@pytest.fixture(scope="module")
def old_ollama(tmp_path_factory):
    with servers.ollama(tmp_path_factory.mktemp("old"), "ollama-0.11") as server:
        yield server


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("modelfiles")


def create(ollama, folder, source, reply="Hi.", **options):
    """Makes the model "converted", which always gives this reply. Returns the source's conversion."""
    # Ollama drops a call that comes in one token with other text.
    script = [piece for piece in re.split(r"^(\s+)", reply) if piece]
    path = folder / f"{hashlib.sha256(reply.encode()).hexdigest()[:12]}.gguf"
    if not path.exists():
        tiny_gguf(path, script=script)
    template = chatplate.Template(source, special_tokens=SPECIAL_TOKENS)
    conversion = chatplate.convert(template, "ollama", base=str(path), **options)
    (folder / "Modelfile").write_bytes(conversion.text.encode())
    ollama.create("converted", folder / "Modelfile")
    return conversion


def calls_of(answer):
    calls = [call["function"] for call in answer["message"].get("tool_calls", [])]
    return [(call["name"], call["arguments"]) for call in calls]


def verdict(conversion, area):
    return next((one for one in conversion.proof if one.area == area), None)


def theirs(source, messages, variables=None, **options):
    return transformers_render(
        source, messages, variables, add_generation_prompt=True, **options
    ).removeprefix("<s>")


def unspaced(prompt):
    """Ollama writes JSON without spaces."""
    return re.sub(r'(?<=[,:{\[])\s+(?=["{\[\d])|\s+(?=[}\]])', "", prompt)


def test_most_real_templates_get_their_own_call_back_as_a_call(ollama, folder):
    sources = corpus_texts("jinja/*.jinja")
    replies = {name: found[1] for name, source in sources.items() if (found := native_call(source))}
    refused, wrong = {}, {}
    for name in sorted(replies, key=replies.get):  # so that each scripted model is loaded once
        conversion = outcome(chatplate.Error, create, ollama, folder, sources[name], replies[name])
        tools = conversion and verdict(conversion, "tools")
        if not tools or tools.status == "not expressible":
            refused[name] = tools and tools.detail
            continue
        answer = ollama.chat("converted", [ASK], tools=[TOOL])
        if calls_of(answer) != [("tide", ARGUMENTS)]:
            wrong[name] = replies[name], answer["message"]
        real = ollama.prompt("converted", HISTORY, tools=[TOOL])
        if "\nRENDERER " not in conversion.text:  # the proof is of our reading, so that must be Ollama's too
            assert real == from_text(conversion.text).render(HISTORY, [TOOL], fit=False), name
        if tools.status == "exact" or tools.by_engine:
            variables = {} if verdict(conversion, "default thinking") is None else THINKING
            own = outcome(Exception, theirs, sources[name], HISTORY, variables, tools=[TOOL]) or real
            own, real = (re.sub(r"^<bos>|call00100|functions\.tide:0", "", text) for text in (own, real))
            assert own == real or (tools.by_engine and unspaced(own) == unspaced(real)), name
    print(f"{len(replies) - len(refused) - len(wrong)} of {len(replies)}", *refused.items(), sep="\n")
    assert len(refused) + len(wrong) <= 0.2 * len(replies)
    assert wrong == {}


@pytest.mark.parametrize(
    ("name", "parser"),
    [
        ("json-calls", None),
        ("bare-json", None),
        ("moving-tools", None),
        ("named-ids", None),
        ("tagged-arguments", "qwen3-coder"),
        ("channels", "harmony"),
        ("own notation", "gemma4"),
    ],
)
def test_an_agents_round_works_in_each_syntax(ollama, folder, name, parser):
    source = OWN_NOTATION if name == "own notation" else quirk_source(name)
    conversion = create(ollama, folder, source, native_call(source)[1])
    assert re.findall("^PARSER (.*)", conversion.text, re.M) == [parser] * bool(parser)
    assert calls_of(ollama.chat("converted", [ASK], tools=[TOOL])) == [("tide", ARGUMENTS)]
    expected = theirs(source, HISTORY, THINKING, tools=[TOOL])
    expected = expected.replace("call00100", "functions.tide:0") if name == "named-ids" else expected
    assert unspaced(ollama.prompt("converted", HISTORY, tools=[TOOL])) == unspaced(expected)


def test_nested_arguments_and_optional_parameters_keep_the_templates_notation(ollama, folder):
    create(ollama, folder, OWN_NOTATION)
    tool = json.loads(json.dumps(TOOL).replace('["days", "port"]', '["port"]'))
    arguments = {"a": [1, "x", {"b": True, "c": []}], "d": {"e": 'a "b"\n'}}
    messages = [
        ASK,
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"function": {"name": "tide", "arguments": arguments}}],
        },
        HISTORY[2],
    ]
    prompt = ollama.prompt("converted", messages, tools=[tool], think=False)
    assert "days?: INTEGER" in prompt
    assert prompt == theirs(OWN_NOTATION, messages, tools=[tool])


TEXTS = st.lists(st.sampled_from(['"', "\n", "\\", "{{", "<", "&", "é", " ", "a", "[", "{"]), max_size=4).map(
    "".join
)
KEYS = st.text("abz_é", min_size=1, max_size=3)
VALUES = st.recursive(
    TEXTS | st.booleans() | st.none() | st.integers(-(10**15), 10**15),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@cache
def own_notation_in_go():
    return from_text(chatplate.convert(chatplate.Template(OWN_NOTATION), "ollama").text)


@settings(max_examples=60)
@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_arguments_keep_the_templates_notation(arguments):
    call = {"function": {"name": "tide", "arguments": arguments}}
    messages = [ASK, {"role": "assistant", "content": "", "tool_calls": [call]}, HISTORY[2]]
    assert own_notation_in_go().render(messages, [TOOL], fit=False) == theirs(
        OWN_NOTATION, messages, THINKING, tools=[TOOL]
    )


def test_what_a_flat_listing_has_no_place_for_still_reaches_the_model(ollama, folder):
    create(ollama, folder, OWN_NOTATION)
    tool = json.loads(json.dumps(TOOL).replace('"A port."', '"A port.", "enum": ["Oslo", "Bergen"]'))
    assert '"enum":["Oslo","Bergen"]' in ollama.prompt("converted", [ASK], tools=[tool])


def test_calls_that_ollama_would_lose_are_refused(ollama, folder):
    source = quirk_source("tagged-arguments").replace("tool_call>", "invoke>")
    assert "no parser for calls like <invoke>" in verdict(create(ollama, folder, source), "tools").detail
    with pytest.raises(servers.ServerError, match="does not support tools"):
        ollama.chat("converted", [ASK], tools=[TOOL])


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        (None, "<|channel>thought\nHm.<channel|>High."),
        ("*google-gemma-4-31B-it", "<|channel>thought\nHm.<channel|>High."),
        ("*google-gemma-4-31B-it-interleaved", "<|channel>thought\nHm.<channel|>High."),
        ("*deepseek-ai-DeepSeek-V3.1", "Hm.</think>High."),
        ("llamacpp__GLM-4.6", "<think>Hm.</think>High."),
        ("llamacpp__GLM-4.7-Flash", "Hm.</think>High."),
    ],
)
def test_thinking_is_switched_and_parsed(ollama, folder, name, reply):
    (source,) = corpus_texts(f"jinja/{name}.jinja").values() if name else [OWN_NOTATION]
    create(ollama, folder, source, reply)
    for think in (True, False):
        expected = theirs(source, chat("SUAU"), dict.fromkeys(THINKING, think))
        assert ollama.prompt("converted", chat("SUAU"), think=think).removeprefix("<bos>") == expected
    message = ollama.chat("converted", [ASK], think=True)["message"]
    assert (message["thinking"], message["content"]) == ("Hm.", "High.")


def test_a_level_of_thinking_reaches_a_template_that_prints_it(ollama, folder):
    source = "Effort: {{ reasoning_effort | default('medium') }}" + quirk_source("channels")
    create(ollama, folder, source)
    assert ollama.prompt("converted", [ASK], think="high") == theirs(
        source, [ASK], {"reasoning_effort": "high"}
    )
    assert ollama.prompt("converted", [ASK]) == theirs(source, [ASK])


@pytest.mark.parametrize("name", ["json-calls", "moving-tools", "bare-json"])
def test_the_release_that_kubeai_pins_runs_an_agents_round(old_ollama, folder, name):
    source = quirk_source(name)
    create(old_ollama, folder, source, native_call(source)[1])
    assert calls_of(old_ollama.chat("converted", HISTORY, tools=[TOOL])) == [("tide", ARGUMENTS)]
    assert unspaced(old_ollama.prompt("converted", HISTORY, tools=[TOOL])) == unspaced(
        theirs(source, HISTORY, tools=[TOOL])
    )


def test_that_release_runs_a_listing_of_our_own(old_ollama, folder):
    source = OWN_NOTATION.replace(
        "'<|tool_call>call:' + call.function.name + value(call.function.arguments)",
        "'<|tool_call>' + call.function.name + call.function.arguments | tojson",
    )
    create(old_ollama, folder, source)
    assert unspaced(old_ollama.prompt("converted", HISTORY, tools=[TOOL])) == unspaced(
        theirs(source, HISTORY, tools=[TOOL])
    )


def test_that_release_gets_no_line_that_it_cannot_read(old_ollama, folder):
    source = quirk_source("tagged-arguments")
    with pytest.raises(servers.ServerError, match="command must be one of"):
        create(old_ollama, folder, source)
    conversion = create(old_ollama, folder, source, ollama_version="0.11.11")
    assert "need the parser qwen3-coder, from Ollama 0.12.0" in verdict(conversion, "tools").detail
    assert old_ollama.prompt("converted", chat("SUAU")) == theirs(source, chat("SUAU"))


def test_the_recorded_renderers_are_ollamas(ollama, folder):
    assert renderers.record(ollama, folder) == json.loads(renderers.TABLE.read_bytes())


def test_a_renderer_is_named_for_a_template_that_behaves_as_it_does(ollama, folder):
    (source,) = corpus_texts("jinja/llamacpp__google-gemma-4-31B-it.jinja").values()
    assert "\nRENDERER gemma4-large\n" in create(ollama, folder, source).text
    expected = theirs(source, HISTORY, THINKING, tools=[TOOL])
    assert ollama.prompt("converted", HISTORY, tools=[TOOL]) == f"<bos>{expected}"
    assert "RENDERER" not in create(ollama, folder, source.replace("declaration:", "function:")).text


def test_an_inherited_renderer_is_what_the_proof_judges(ollama, folder, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", ollama.url)
    tiny_gguf(folder / "base.gguf")
    (folder / "Base").write_text("FROM ./base.gguf\nRENDERER gemma4")
    ollama.create("rendering", folder / "Base")
    with pytest.raises(
        chatplate.ConversionError, match="built-in renderer gemma4, which overrules any TEMPLATE"
    ):
        chatplate.convert(chatplate.Template(HARBOUR), "ollama", base="rendering")
    # Some renderer writes ChatML, so naming that one gives the right prompts after all.
    chatml = chatplate.load("chatml")
    (folder / "Modelfile").write_text(chatplate.convert(chatml, "ollama", base="rendering").text)
    ollama.create("converted", folder / "Modelfile")
    assert ollama.prompt("converted", chat("SUAU")) == theirs(chatml.script.source, chat("SUAU"))


@pytest.mark.parametrize("architecture", ["gemma4", "laguna", "nemotron_h", "llama"])
def test_a_renderer_that_an_import_sets_is_foreseen(ollama, tmp_path, architecture):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", architecture)
    writer.add_chat_template(HARBOUR)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    (tmp_path / "Modelfile").write_text('FROM ./m.gguf\nTEMPLATE "{{ .Prompt }}"')
    ollama.create("imported", tmp_path / "Modelfile")
    is_forced = "\nRENDERER " in servers.post(f"{ollama.url}/api/show", {"model": "imported"})["modelfile"]
    conversion = chatplate.convert(chatplate.load(tmp_path / "m.gguf"), "ollama", lossy=True)
    assert (verdict(conversion, "plain chat").status == "exact") is not is_forced
    assert is_forced is (architecture != "llama")
