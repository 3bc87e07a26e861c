"""tool_choice, strict tools and response_format, through a real llama-server and a real Ollama.

A model with random weights shows that a guarantee holds. A scripted one shows what is left free.
"""

import json
import re
from contextlib import ExitStack
from types import SimpleNamespace

import openai
import pytest

from tests.support.bodies import PROTOCOLS
from tests.support.calls import ASK, CLOCK, TIDE, TOOLS, WORD, chat, named, tool, valid_calls
from tests.support.conversations import assistant
from tests.support.models import tiny_gguf
from tests.support.quirks import quirk_source
from tests.support.servers import llama_router
from tests.support.serving import serving

JSON_SYNTAXES = ["json-calls", "bare-json", "moving-tools", "no-system"]  # the last two: a list, and no tools
SYNTAXES = [*JSON_SYNTAXES, "tagged-arguments", "python-calls", "no-end-token", "named-ids", "channels"]
CALL = ['\n{"name": "', "wave", '", "arguments": {"port": 7}}', "</tool_call>"]
SCRIPTS = {
    "thinks": ("dropped-reasoning", ["<think>", "Hmm.", "</think>", "Some", " prose."]),
    "calls": ("json-calls", ["Let me", " look.", "<tool_call>", *CALL]),
    "quotes": ("json-calls", ["Like this:\n```\n", "<tool_call>", *CALL, "\n```"]),
    "eager": ("json-calls", ["<tool_call>", *CALL]),
    "tagged-call": (
        "tagged-arguments",
        ["<parameter=port>\nOslo", "\n</parameter>\n</function>\n", "</tool_call>"],
    ),
    "short-name": ("no-end-token", ["<tool_call>", "tide", "\n<arg_key>"]),
    "talks": ("json-calls", ["Just", " prose."]),
    "harmony": (
        "channels",
        [
            "<|channel|>",
            "analysis",
            "<|message|>",
            "Hmm.",
            "<|end|>",
            "<|start|>",
            "assistant<|channel|>final<|message|>",
            "Some",
        ],
    ),
    "tags": ("tagged-arguments", ['Oslo\n"fjord"', "\n</parameter>"]),
}
OSLO = tool("tide", {"port": {"enum": ["Oslo"]}}, strict=True)
CITY = {"type": "json_schema", "json_schema": {"name": "c", "schema": OSLO["function"]["parameters"]}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, (syntax, script) in ({name: (name, ()) for name in SYNTAXES} | SCRIPTS).items():
        source = quirk_source(syntax)
        control = re.findall(r"<\|\w+\|>|\[/?[A-Z_]+\]|</?(?:think|tool_call)>|<\w+_of_turn>", source)
        tiny_gguf(folder / f"{name}.gguf", source, control, script, is_random=not script)
    return folder


@pytest.fixture(scope="module")
def servers(folder, request):
    """One `serve` for each engine, with all the models."""
    made, started = set(), {}

    def server(engine, name):
        if engine == "ollama" and name not in made:
            (folder / "Modelfile").write_text(
                f"FROM ./{name}.gguf\nPARAMETER num_thread 1\nPARAMETER num_ctx 8192"
            )
            request.getfixturevalue("ollama").create(name, folder / "Modelfile")
            made.add(name)
        if engine not in started:
            url = (
                request.getfixturevalue("ollama").url
                if made and engine == "ollama"
                else stack.enter_context(llama_router(folder))
            )
            started[engine] = stack.enter_context(serving(*sorted(folder.glob("*.gguf")), "--backend", url))
        return SimpleNamespace(client=started[engine].client, model=name)

    with ExitStack() as stack:
        yield server


@pytest.fixture(params=["llama", "ollama"])
def engine(request):
    return request.param


@pytest.mark.parametrize(
    ("engine", "syntax"),
    [*(("llama", name) for name in SYNTAXES), *(("ollama", name) for name in JSON_SYNTAXES)],
)
def test_random_weights_make_valid_calls(servers, engine, syntax):
    server, names = servers(engine, syntax), set()
    for seed in range(8):
        options = {"stream": seed % 2, "seed": seed, "temperature": 1, "max_tokens": 2000}
        names.update(valid_calls(server, tool_choice="required", **options))
        assert valid_calls(server, tool_choice=named("tide"), **options) == ["tide"]
    assert len(names) > 1  # the model chooses


def test_allowed_tools_and_one_call(servers, engine):
    choice = {
        "type": "allowed_tools",
        "allowed_tools": {"mode": "required", "tools": [named("tides"), named("clock")]},
    }
    options = {"tool_choice": choice, "parallel_tool_calls": False, "temperature": 1}
    called = [valid_calls(servers(engine, "json-calls"), seed=seed, **options) for seed in range(10)]
    assert set(map(tuple, called)) == {("tides",), ("clock",)}


@pytest.mark.parametrize("stream", [False, True])
def test_text_is_free_and_then_a_wrong_call_is_made_right(servers, engine, stream):
    server = servers(engine, "calls")
    message, reason, _ = chat(server, stream, ASK, tools=[OSLO], parallel_tool_calls=False, temperature=0)
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls]
    assert (message.content, calls, reason) == ("Let me look.", [("tide", {"port": "Oslo"})], "tool_calls")


def test_a_name_that_starts_another_can_be_chosen(servers):
    tools = [tool("tides", {"port": {"enum": ["Oslo"]}}), OSLO]
    options = {"tool_choice": "required", "parallel_tool_calls": False, "temperature": 1}
    for seed in range(8):
        assert valid_calls(servers("llama", "short-name"), tools=tools, seed=seed, **options) == ["tide"]


@pytest.mark.parametrize("syntax", ["tagged-arguments", "python-calls"])
def test_a_schema_that_is_a_reference_is_held(servers, syntax):
    schema = {"$ref": "#/$defs/Port", "$defs": {"Port": OSLO["function"]["parameters"]}}
    tools = [{"type": "function", "function": {"name": "tide", "parameters": schema}}]
    assert valid_calls(servers("llama", syntax), tools=tools, tool_choice=named("tide")) == ["tide"]


DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
PAIR = {"type": "array", "items": [{"const": 1}, {"const": 2}], "minItems": 2, "maxItems": 2}
WRITTEN_BY_ZOD = {
    "pointer": {"from": {"anyOf": [{"enum": ["Oslo"]}]}, "to": {"$ref": "#/properties/from/anyOf/0"}},
    "recursion": {"port": {"const": 1}, "next": {"type": "array", "items": {"$ref": "#"}, "maxItems": 1}},
    "tuple": {"at": PAIR},
    "escapes": {"code": {"type": "string", "pattern": r"^\d{2}\-[\w\.-]\s\/\+$"}},
    "unanchored": {"port": {"enum": ["Oslo"]}, "code": {"type": "string", "maxLength": 3, "pattern": r"\S*"}},
}


@pytest.mark.parametrize("kind", WRITTEN_BY_ZOD)
@pytest.mark.parametrize(
    ("engine", "syntax"), [("llama", "json-calls"), ("llama", "tagged-arguments"), ("ollama", "json-calls")]
)
def test_references_and_patterns_are_held_however_they_are_spelled(servers, engine, syntax, kind):
    tools = [tool("tide", WRITTEN_BY_ZOD[kind], strict=True, **DRAFT_7)]
    options = {"tools": tools, "tool_choice": named("tide"), "seed": 1, "temperature": 1, "max_tokens": 2000}
    assert valid_calls(servers(engine, syntax), **options) == ["tide"]


def test_a_schema_that_would_crash_the_validator_is_refused(servers):
    chain = {f"a{number}": {"$ref": f"#/$defs/a{number + 1}"} for number in range(20_000)} | {"a20000": {}}
    form = {"type": "json_schema", "json_schema": {"schema": {"$ref": "#/$defs/a0", "$defs": chain}}}
    with pytest.raises(openai.BadRequestError, match="response_format has more than 10,000 objects"):
        chat(servers("llama", "talks"), False, ASK, extra_body={"response_format": form})


def test_a_tool_that_may_be_forced_needs_a_name(servers):
    tools = [{"type": "function", "function": {"description": "The tide."}}]
    with pytest.raises(openai.BadRequestError, match=r"tools\[0\]"):
        chat(servers("llama", "eager"), False, ASK, tools=tools, tool_choice="required")


def test_without_a_guarantee_a_call_is_the_models_own(servers):
    loose = tool("tide", {"port": WORD})
    call = chat(servers("llama", "calls"), False, ASK, tools=[loose], temperature=0)[0].tool_calls[0].function
    assert (call.name, call.arguments) == ("wave", '{"port": 7}')


def test_a_call_in_a_code_fence_stays_text(servers, engine):
    message, reason, _ = chat(servers(engine, "quotes"), True, ASK, tools=[OSLO], temperature=0)
    assert (message.content, message.tool_calls, reason) == ("".join(SCRIPTS["quotes"][1]), None, "stop")


def test_a_reply_with_no_call_costs_no_more(servers, engine):
    loose = tool("tide", {"port": {"enum": ["Oslo"]}})
    free, held = (
        chat(servers(engine, "talks"), False, ASK, tools=[one], temperature=0) for one in (loose, OSLO)
    )
    assert (held[0].content, held[1], held[2].total_tokens) == ("Just prose.", "stop", free[2].total_tokens)


@pytest.mark.parametrize(
    ("engine", "model"), [("llama", "thinks"), ("ollama", "thinks"), ("llama", "harmony")]
)
def test_reasoning_stays_free(servers, engine, model):
    server = servers(engine, model)
    message = chat(server, True, ASK, tools=[OSLO], tool_choice=named("tide"), temperature=0)[0]
    assert (message.reasoning_content, message.content or None) == ("Hmm.", None)
    assert json.loads(message.tool_calls[0].function.arguments) == {"port": "Oslo"}
    message = chat(server, False, ASK, response_format=CITY, temperature=0)[0]
    assert (message.reasoning_content, json.loads(message.content)) == ("Hmm.", {"port": "Oslo"})


def test_tools_and_a_response_format_work_together(servers, engine):
    options = {"tools": [OSLO], "response_format": CITY, "temperature": 0}
    message, reason, _ = chat(servers(engine, "talks"), False, ASK, **options)
    assert (json.loads(message.content), reason) == ({"port": "Oslo"}, "stop")
    assert valid_calls(servers(engine, "eager"), parallel_tool_calls=False, **options) == ["tide"]


@pytest.mark.parametrize(
    ("prefill", "options"),
    [
        ("{", {"response_format": CITY}),
        ("<think>Hm.</think>Sure: ", {"response_format": CITY}),
        ('<tool_call>\n{"name": "tide", "arguments": {"port": "B', {"tools": [OSLO]}),
    ],
)
def test_a_prefill_cannot_begin_what_must_be_held(servers, prefill, options):
    with pytest.raises(openai.BadRequestError, match=r"cannot be honoured.*begun"):
        chat(servers("llama", "thinks"), True, [*ASK, assistant(prefill)], **options)


@pytest.mark.parametrize("prefill", ["<think>Well", "<think>Well.</think>\n\n"])
def test_reasoning_may_be_prefilled_before_an_answer_that_is_held(servers, prefill):
    messages = [*ASK, assistant(prefill)]
    message = chat(servers("llama", "thinks"), False, messages, response_format=CITY, temperature=0)[0]
    assert json.loads(message.content) == {"port": "Oslo"}


@pytest.mark.parametrize("route", PROTOCOLS)
@pytest.mark.parametrize("syntax", ["json-calls", "tagged-arguments"])
def test_a_schema_that_is_json_text_is_held_in_each_protocol(servers, syntax, route):
    function = OSLO["function"] | {"parameters": json.dumps(OSLO["function"]["parameters"])}
    tools = [{"type": "function", "function": function}]
    body = {"model": syntax, "messages": ASK, "tools": tools, "tool_choice": "required", "max_tokens": 99}
    said = servers("llama", syntax).client.post(route[3:], body=PROTOCOLS[route](body), cast_to=str)
    assert re.search(r'\{"port":"Oslo"\}', re.sub(r"\\[nt]|[\\ ]", "", said))


def test_a_chat_tool_with_an_input_schema_is_held(servers):
    tools = [{"name": "tide", "input_schema": OSLO["function"]["parameters"]}]
    message = chat(servers("llama", "json-calls"), False, ASK, tools=tools, tool_choice=named("tide"))[0]
    assert json.loads(message.tool_calls[0].function.arguments) == {"port": "Oslo"}


def test_a_tagged_string_is_the_models_own_text(servers):
    tools = [tool("tide", {"port": {"type": ["string", "null"]}, "to": {"type": "string"}}, strict=True)]
    message = chat(
        servers("llama", "tags"), True, ASK, tools=tools, tool_choice=named("tide"), temperature=0
    )[0]
    assert json.loads(message.tool_calls[0].function.arguments) == dict.fromkeys(
        ["port", "to"], 'Oslo\n"fjord"'
    )


def test_the_stages_count_as_one_reply(servers, engine):
    server, options = servers(engine, "thinks"), {"tools": [TIDE], "temperature": 0}
    free = chat(server, False, ASK, **options)[2]
    message, reason, usage = chat(server, False, ASK, tool_choice="required", max_tokens=12, **options)
    assert (message.reasoning_content, reason, usage.completion_tokens) == ("Hmm.", "length", 12)
    with pytest.raises(json.JSONDecodeError):
        json.loads(message.tool_calls[0].function.arguments)
    # Ollama counts the prompt only for a stage that it ends itself, and the call's opening is in that one.
    assert 0 <= usage.prompt_tokens - free.prompt_tokens <= (0 if engine == "llama" else 60)


def test_a_call_that_needs_no_choice_still_has_usage(servers, engine):
    message, _, usage = chat(servers(engine, "talks"), False, ASK, tools=[CLOCK], tool_choice=named("clock"))
    assert message.tool_calls[0].function.arguments == "{}" and usage.prompt_tokens > 50


@pytest.mark.parametrize("stream", [False, True])
def test_what_an_engine_cannot_enforce_is_an_error_if_it_fails(servers, engine, stream):
    tools = [tool("tide", {"port": {"enum": ["Oslo"], "not": {"const": "Oslo"}}}, strict=True)]
    with pytest.raises(openai.APIError, match=r"does not fit tools\[0\].function.parameters"):
        chat(servers(engine, "json-calls"), stream, ASK, tools=tools, tool_choice="required")


def test_a_tool_is_not_made_strict_by_its_neighbour(servers):
    tools = [OSLO, tool("wave", {"port": {"enum": [7], "not": {"const": 7}}})]
    message = chat(servers("llama", "calls"), False, ASK, tools=tools, temperature=0, max_tokens=200)[0]
    assert json.loads(message.tool_calls[0].function.arguments) == {"port": 7}


def test_ollama_takes_no_grammar_so_tagged_arguments_are_only_validated(servers):
    options = {"tool_choice": named("tide"), "temperature": 0}
    assert valid_calls(servers("ollama", "tagged-call"), tools=[OSLO], **options) == ["tide"]
    with pytest.raises(openai.InternalServerError, match="does not fit"):
        valid_calls(servers("ollama", "tagged-call"), **options)


@pytest.mark.parametrize("schema", [{"type": "dict"}, {"$ref": "other.json"}, {"pattern": "("}])
def test_a_bad_schema_is_refused_only_if_it_is_strict(servers, schema):
    server, options = servers("llama", "json-calls"), {"tool_choice": named("tide"), "max_tokens": 3}
    with pytest.raises(openai.BadRequestError, match="not a valid JSON Schema"):
        chat(server, False, ASK, tools=[tool("tide", {"a": schema}, strict=True)], **options)
    assert chat(server, False, ASK, tools=[tool("tide", {"a": schema})], **options)[0].tool_calls


def test_the_engines_own_grammar_cannot_join_ours(servers):
    with pytest.raises(openai.BadRequestError, match="grammar"):
        chat(servers("llama", "talks"), False, ASK, tools=TOOLS, extra_body={"grammar": 'root ::= "a"'})
