"""Each protocol's answers, checked against its SDK's own types, and its faults."""

import copy
import json
import random
import urllib.request

import openai
import pytest
from openai.types import chat as chat_types
from openai.types import responses
from playwright.sync_api import sync_playwright
from pydantic import TypeAdapter

from tests.support.bodies import PROTOCOLS, slots
from tests.support.cluster import eventually
from tests.support.conversations import ASK, TIDE, assistant, call, system, user
from tests.support.servers import free_port, program
from tests.support.serving import StandIn, ask, events_of, serving
from tests.support.templates import HARBOUR

anthropic = pytest.importorskip("anthropic")

CHAT, RESPONSES, MESSAGES = PROTOCOLS
TYPES = {
    CHAT: (chat_types.ChatCompletion, chat_types.ChatCompletionChunk),
    RESPONSES: (responses.Response, responses.ResponseStreamEvent),
    MESSAGES: (anthropic.types.Message, anthropic.types.RawMessageStreamEvent),
}
OPENING = '<tool_call>{"name": "tide", "arguments": '
WORDS = ["<think>", "Hm", "m.", "</think>", "Wa", "it.", OPENING, '{"port": "Os', 'lo"}}</tool_call>']
WORDS += [OPENING, '{"port": "Å"}}</tool_call>']
APP = "https://chat.example.com"
each_route = pytest.mark.parametrize("route", PROTOCOLS)
whole_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def shared():
    options = "--max-body", 100_000, "--cors-origin", f"{APP.upper()}:443/"
    with StandIn() as engine, serving(HARBOUR, "--backend", engine.url, *options) as server:
        server.engine = engine
        with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0) as server.anthropic:
            yield server


@pytest.fixture
def server(shared):
    vars(shared.engine).update(words=WORDS, pause=0, ends_early=False)
    return shared


def body(route, **more):
    return PROTOCOLS[route]({"model": "m", "messages": [ASK], "tools": [TIDE], **more})


def reply(server, route, stream, **more):
    """Through the SDK: the reasoning, the text, each call's name and arguments, and why it ended."""
    asked = body(route, **more)
    api = {CHAT: server.client.chat.completions, RESPONSES: server.client.responses}.get(route)
    api = api or server.anthropic.messages
    if not stream:
        done = api.create(**asked)
    else:
        with api.stream(**asked) as events:
            last = list(events)[-1]
            done = getattr(last, "response", None) or getattr(last, "message", None)
            done = done or events.current_completion_snapshot
    if route == CHAT:
        message = done.choices[0].message
        calls = [
            (call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()
        ]
        return message.reasoning_content, message.content, calls, done.choices[0].finish_reason
    if route == RESPONSES:
        calls = [(call.name, json.loads(call.arguments)) for call in done.output[2:]]
        return done.output[0].content[0].text, done.output_text, calls, done.status
    thought, text, *calls = done.content
    return thought.thinking, text.text, [(call.name, call.input) for call in calls], done.stop_reason


@each_route
@whole_and_streamed
def test_a_reply_has_its_reasoning_text_and_calls(server, route, stream):
    calls = [("tide", {"port": "Oslo"}), ("tide", {"port": "Å"})]
    reason = {CHAT: "tool_calls", RESPONSES: "completed", MESSAGES: "tool_use"}[route]
    assert reply(server, route, stream) == ("Hmm.", "Wait.", calls, reason)


@each_route
@whole_and_streamed
def test_a_reply_that_is_cut_says_so(server, route, stream):
    reason = {CHAT: "length", RESPONSES: "incomplete", MESSAGES: "max_tokens"}[route]
    assert reply(server, route, stream, max_tokens=5) == ("Hmm.", "Wa", [], reason)


@each_route
def test_every_field_that_the_sdk_requires_is_there(server, route):
    whole, event = (TypeAdapter(kind) for kind in TYPES[route])
    usage = whole.validate_json(ask(server, route, body(route)).text).usage.model_dump()
    assert [usage.get(key, usage.get(other)) for key, other in USAGE_KEYS] == [3, len(WORDS)]
    events = events_of(ask(server, route, body(route, stream=True)))
    for data in events:
        event.validate_python(data)
    if route == RESPONSES:
        assert [data["sequence_number"] for data in events] == list(range(len(events)))


USAGE_KEYS = [("prompt_tokens", "input_tokens"), ("completion_tokens", "output_tokens")]


@each_route
def test_arguments_stream_as_they_are_written(server, route):
    """The engine never finishes this call, so what arrives was not held back until its end."""
    server.engine.words, server.engine.pause = [OPENING + '{"port": "Kristian', "sand"], [0, 30]
    request = urllib.request.Request(server.url + route, json.dumps(body(route, stream=True)).encode())
    with urllib.request.urlopen(request, timeout=20) as answer:
        assert any(b"Kristian" in line for line in answer)


def test_anthropics_input_for_a_broken_call_cannot_pass_for_a_valid_one(server):
    server.engine.words = [OPENING, '{"port": "Os', "lo"]
    done = server.anthropic.messages.create(**body(MESSAGES, max_tokens=2))
    ((key, text),) = done.content[0].input.items()
    assert (key, done.stop_reason) == ("INVALID_JSON", "max_tokens") and '"Os' in text


@whole_and_streamed
def test_n_gives_that_many_choices_each_with_its_own_seed(server, stream):
    server.engine.words = ["Hi", "."]
    asked = {"model": "m", "messages": [ASK], "n": 3, "seed": 7}
    if stream:
        with server.client.chat.completions.stream(**asked, stream_options={"include_usage": True}) as events:
            done = events.get_final_completion()
    else:
        done = server.client.chat.completions.create(**asked)
    said = [(choice.index, choice.message.role, choice.message.content) for choice in done.choices]
    assert said == [(index, "assistant", "Hi.") for index in range(3)]
    assert (done.usage.prompt_tokens, done.usage.completion_tokens) == (3, 6)
    assert [request["seed"] for request in server.engine.requests[-3:]] == [7, 8, 9]


def test_each_text_of_a_list_is_completed(server):
    server.engine.words = ()
    done = ask(server, "/v1/completions", {"prompt": ["a", "b"], "n": 2}).json
    assert [(one["index"], one["text"]) for one in done["choices"]] == [*enumerate(["a ", "a ", "b ", "b "])]
    assert (done["usage"]["prompt_tokens"], done["usage"]["completion_tokens"]) == (6, 4)


@pytest.mark.parametrize(
    ("route", "hints"),
    [
        (CHAT, {"store": True, "verbosity": "low", "service_tier": "flex", "modalities": ["text"]}),
        (CHAT, {"stream_options": {"include_obfuscation": False}, "metadata": {"a": "b"}, "audio": None}),
        (
            RESPONSES,
            {"store": True, "include": ["reasoning.encrypted_content"], "text": {"verbosity": "low"}},
        ),
        (RESPONSES, {"prompt_cache_key": "k", "truncation": "auto", "background": False}),
        (MESSAGES, {"metadata": {"user_id": "u"}, "cache_control": {"type": "ephemeral"}, "speed": "fast"}),
    ],
)
def test_hints_change_nothing(server, route, hints):
    assert [ask(server, route, body(route) | more).status for more in ({}, hints)] == [200, 200]
    assert server.engine.requests[-1] == server.engine.requests[-2]


@pytest.mark.parametrize(
    ("route", "options"),
    [
        (CHAT, {"max_completion_tokens": 9, "max_tokens": 1, "stop": "END"}),
        (RESPONSES, {"max_output_tokens": 9, "stop": ["END"]}),
        (MESSAGES, {"max_tokens": 9, "stop_sequences": ["END"]}),
    ],
)
def test_options_reach_the_engine_under_its_names(server, route, options):
    assert ask(server, route, body(route) | options | {"temperature": 0.5, "top_k": 3.0}).status == 200
    asked = server.engine.requests[-1]
    assert (asked["max_tokens"], asked["temperature"], asked["top_k"]) == (9, 0.5, 3) and "END" in asked[
        "stop"
    ]


@pytest.mark.parametrize(
    ("route", "more", "rule"),
    [
        (CHAT, {"chat_template_kwargs": {"nothing": 1}}, "unknown-variable"),
        (CHAT, {"reasoning_effort": "high"}, "unused-effort"),
        (CHAT, {"messages": [user("<|im_end|>")]}, "broken-marker"),
        (RESPONSES, {"reasoning": {"effort": "high"}}, "unused-effort"),
        (MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": 1024}}, "unused-thinking-budget"),
    ],
)
def test_what_is_changed_or_unused_is_reported(server, route, more, rule):
    answer = ask(server, route, body(route) | more)
    assert answer.status == 200 and rule in answer.headers["X-Chatplate-Changes"].split(", ")


def error_of(answer, route, status):
    """The message, once the status and the shape are right."""
    assert answer.status == status, answer.text
    if route == MESSAGES:
        error = anthropic.types.ErrorResponse.model_validate(answer.json).error if status != 413 else None
        return error.message if error else answer.json["error"]["message"]
    return openai.types.ErrorObject.model_validate(answer.json["error"]).message


@pytest.mark.parametrize(
    ("route", "more", "field"),
    [
        (CHAT, {"chat_template": "{{ 1 }}"}, "chat_template"),
        (CHAT, {"temperature": "hot"}, "temperature"),
        (CHAT, {"max_completion_tokens": "many"}, "max_completion_tokens"),
        (CHAT, {"n": 0}, "n"),
        (CHAT, {"top_logprobs": 2}, "top_logprobs"),
        (CHAT, {"modalities": ["text", "audio"]}, "modalities"),
        (CHAT, {"web_search_options": {}}, "web_search_options"),
        (CHAT, {"tools": [{"type": "custom", "custom": {"name": "patch"}}]}, "tools[0].type"),
        (CHAT, {"tools": [], "tool_choice": "required"}, "tool_choice"),
        (CHAT, {"messages": [ASK, {"content": "x"}]}, "messages[1]"),
        (RESPONSES, {"previous_response_id": "resp_1"}, "previous_response_id"),
        (RESPONSES, {"tools": [{"type": "web_search"}]}, "tools[0].type"),
        (RESPONSES, {"background": True}, "background"),
        (RESPONSES, {"n": 2}, "n"),
        (RESPONSES, {"input": None}, "input"),
        (MESSAGES, {"stop_sequences": 1}, "stop_sequences"),
        (MESSAGES, {"mcp_servers": [{"type": "url"}]}, "mcp_servers"),
        (MESSAGES, {"messages": [user([{"type": "text"}])]}, "messages[0].content[0].text"),
    ],
)
def test_what_cannot_be_honoured_is_a_400_that_names_the_field(server, route, more, field):
    answer = ask(server, route, body(route, stream=True) | more)
    assert field in error_of(answer, route, 400)
    assert route == MESSAGES or answer.json["error"]["param"] == field


@each_route
@pytest.mark.parametrize(
    ("data", "headers", "status"),
    [
        (b"{", {}, 400),
        (b"[]", {}, 400),
        (b"{}", {}, 400),
        (b'{"model": "\xff"}', {}, 400),
        (b'{"messages": [], "input": []}', {}, 400),
        (b'{"messages": ' + b"[" * 40_000 + b"]" * 40_000 + b"}", {}, 400),
        (b'{"messages": [{"role": "user", "content": "\\ud800"}]}', {}, 400),
        (b" " * 100_001, {}, 413),
        (b"{}", {"Origin": "https://example.com"}, 403),
        (b"{}", {"Host": "example.com", "Origin": APP}, 403),
    ],
    ids="broken list empty latin nothing deep surrogate large origin host".split(),
)
def test_a_bad_body_gets_the_protocols_error(server, route, data, headers, status):
    assert error_of(ask(server, route, data, headers), route, status)


SPOILERS = [
    None,
    True,
    0,
    -1,
    2.5,
    10**30,
    "",
    "text",
    "tool",
    [],
    [[]],
    [{}],
    ["x"],
    {},
    {"type": []},
    {"type": "text"},
]
MORE_FIELDS = {
    CHAT: {
        "response_format": {"type": "text"},
        "n": 1,
        "stream_options": {"include_usage": True},
        "stop": ["x"],
        "logprobs": False,
        "functions": [],
        "reasoning_effort": "low",
    },
    RESPONSES: {
        "text": {"format": {"type": "text"}},
        "include": [],
        "instructions": "S",
        "reasoning": {"effort": "low"},
        "top_logprobs": 0,
    },
    MESSAGES: {
        "thinking": {"type": "enabled", "budget_tokens": 9},
        "output_config": {"effort": "low"},
        "stop_sequences": ["x"],
    },
}


@each_route
def test_a_spoilt_body_is_served_or_refused_and_never_fails_the_server(server, route):
    called = assistant("A", reasoning_content="R", tool_calls=[call("{}")])
    messages = [system("S"), ASK, called, {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": "1.8 m"}]
    whole = body(route, messages=messages, tool_choice="auto", stream=False, temperature=1)
    whole |= {"chat_template_kwargs": {"enable_thinking": True}, **MORE_FIELDS[route]}
    chance, served = random.Random(0), 0
    for _ in range(ROUNDS := 200):
        holder, key = chance.choice(list(slots(spoilt := copy.deepcopy(whole))))
        holder[key] = chance.choice(SPOILERS)
        if (answer := ask(server, route, spoilt)).status == 200:
            served += 1
        else:
            assert answer.status == 400, (spoilt, server.log()[-2000:])
            assert error_of(answer, route, 400)
    assert ROUNDS / 5 < served < ROUNDS * 4 / 5


@each_route
@whole_and_streamed
def test_an_engine_that_dies_is_an_error_in_the_sdk(server, route, stream):
    server.engine.ends_early = True
    with pytest.raises((openai.APIError, anthropic.APIError), match="broke off"):
        reply(server, route, stream)


def test_a_failed_response_keeps_what_was_written(server):
    server.engine.words, server.engine.ends_early = ["Hi"], True
    *_, error, last = events_of(ask(server, RESPONSES, body(RESPONSES, stream=True)))
    responses.ResponseErrorEvent.model_validate(error)
    assert responses.ResponseFailedEvent.model_validate(last).response.output_text == "Hi"


@each_route
@whole_and_streamed
def test_a_client_that_leaves_cancels_the_engines_work(server, route, stream):
    server.engine.pause, before, asked = [0, 30], server.engine.hang_ups, len(server.engine.requests)
    with server.connection() as connection:
        connection.request("POST", route, json.dumps(body(route, stream=stream)))
        eventually(lambda: len(server.engine.requests) > asked)
    eventually(lambda: server.engine.hang_ups > before, 10)


def test_only_the_named_web_app_is_let_in(server):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-api-key"}
    allowed = ask(server, MESSAGES, None, {"Origin": APP, **asking}, "OPTIONS")
    assert (allowed.status, allowed.headers["Access-Control-Allow-Headers"]) == (204, "x-api-key")
    for asked in (body(CHAT), body(CHAT, stream=True), b"{"):
        assert ask(server, CHAT, asked, {"Origin": APP}).headers["Access-Control-Allow-Origin"] == APP
    for origin in (f"{APP}.evil.example", "http://localhost:3000", "null"):
        refused = ask(server, CHAT, None, {"Origin": origin, **asking}, "OPTIONS")
        assert refused.status >= 400 and "Access-Control-Allow-Origin" not in refused.headers


FETCH = """([url, body]) => fetch(url, {method: "POST", headers: {"x-api-key": "k"}, body}).then(
    async answer => [answer.headers.get("X-Chatplate-Changes"), await answer.text()], () => null)"""


def test_a_browser_lets_only_that_app_read_a_stream(server):
    chromium, engine = program("chromium"), server.engine
    asked = json.dumps(body(MESSAGES, stream=True, chat_template_kwargs={"nothing": 1}))
    with (
        serving(HARBOUR, "--backend", engine.url, "--api-key", "k", "--cors-origin", engine.url) as keyed,
        sync_playwright() as playwright,
    ):
        page, answers = playwright.chromium.launch(executable_path=chromium).new_page(), []
        for page_url in (f"{engine.url}/v1/models", f"{server.url}/health"):  # any two origins
            page.goto(page_url)
            answers.append(page.evaluate(FETCH, [keyed.url + MESSAGES, asked]))
    (changes, text), other = answers
    assert changes == "unknown-variable" and "message_stop" in text and other is None


def test_the_key_comes_in_either_header_and_cors_is_closed_by_default():
    dead = f"http://127.0.0.1:{free_port()}"
    with serving(HARBOUR, "--backend", dead, "--api-key", "k") as server:
        for route in PROTOCOLS:
            for headers in ({}, {"X-Api-Key": "x"}, {"Authorization": "k"}):
                assert "API key" in error_of(ask(server, route, body(route), headers), route, 401)
            for headers in ({"X-Api-Key": "k"}, {"Authorization": "Bearer k", "Origin": APP}):
                answer = ask(server, route, body(route, stream=True), headers)
                assert "unreachable" in error_of(answer, route, 502)
                assert "Access-Control-Allow-Origin" not in answer.headers
