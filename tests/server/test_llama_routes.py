"""Counts, log probabilities and the engine's other routes, beside llama-server's own answers."""

import openai
import pytest

from tests.support import models
from tests.support.bodies import PROTOCOLS
from tests.support.conversations import ASK, TIDE, user
from tests.support.servers import llama_server, post
from tests.support.serving import ask, events_of, serving
from tests.support.templates import HARBOUR

anthropic = pytest.importorskip("anthropic")

CHAT, RESPONSES, MESSAGES = PROTOCOLS
SCRIPT = ["<think>", "Hmm.", "</think>", "Hello", " there"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    gguf = models.tiny_gguf(tmp_path_factory.mktemp("routes") / "tiny.gguf", HARBOUR, script=SCRIPT)
    with (
        llama_server(gguf, "--embeddings", "--pooling", "mean") as url,
        serving(gguf, "--backend", url) as server,
        anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0) as server.anthropic,
    ):
        server.engine_url = url
        yield server


def test_counts_are_the_engines_in_every_protocol(server):
    chat = {"model": "m", "messages": [user("Count me.")], "tools": [TIDE]}
    tokens = post(server.engine_url + CHAT, chat)["usage"]["prompt_tokens"]
    items, blocks = PROTOCOLS[RESPONSES](chat), PROTOCOLS[MESSAGES](chat)
    assert server.client.responses.input_tokens.count(**items).input_tokens == tokens
    counted = {key: value for key, value in blocks.items() if key != "max_tokens"}
    assert server.anthropic.messages.count_tokens(**counted).input_tokens == tokens

    usage = server.client.chat.completions.create(**chat).usage
    cached = usage.prompt_tokens_details.cached_tokens
    assert usage.prompt_tokens == tokens and tokens - 2 < cached <= tokens
    usage = server.client.responses.create(**items).usage
    assert (usage.input_tokens, usage.input_tokens_details.cached_tokens) == (tokens, cached)
    with server.anthropic.messages.stream(**blocks) as events:
        usage = events.get_final_message().usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (tokens - cached, cached)


def test_models_have_their_context_length(server):
    assert [(model.id, model.context_length) for model in server.client.models.list()] == [("tiny", 2048)]
    assert [(model.id, model.max_input_tokens) for model in server.anthropic.models.list()] == [
        ("tiny", 2048)
    ]


def test_anthropic_is_told_which_stop_sequence_ended_the_reply(server):
    done = server.anthropic.messages.create(
        model="m", messages=[ASK], max_tokens=9, stop_sequences=["x", " there"]
    )
    assert (done.content[1].text, done.stop_reason, done.stop_sequence) == (
        "Hello",
        "stop_sequence",
        " there",
    )


def test_a_chats_log_probabilities_are_the_engines(server):
    def listed(choices):
        tokens = [token for choice in choices for token in (choice.get("logprobs") or {}).get("content", ())]
        return [
            (token["token"], token["bytes"], [round(other["logprob"], 3) for other in token["top_logprobs"]])
            for token in tokens
            if token["token"] in SCRIPT
        ]

    asked = {"messages": [ASK], "logprobs": True, "top_logprobs": 2}
    expected, whole = listed(post(server.engine_url + CHAT, asked)["choices"]), ask(server, CHAT, asked)
    openai.types.chat.ChatCompletion.model_validate(whole.json)
    assert len(expected) == len(SCRIPT) and listed(whole.json["choices"]) == expected
    chunks = events_of(ask(server, CHAT, asked | {"stream": True}))
    assert listed(chunk["choices"][0] for chunk in chunks) == expected


def test_a_responses_text_has_the_log_probabilities_of_its_own_tokens(server):
    asked = {"model": "m", "input": "Hi", "include": ["message.output_text.logprobs"], "top_logprobs": 1}
    (text,) = server.client.responses.create(**asked).output[1].content
    assert [(token.token, len(token.top_logprobs)) for token in text.logprobs] == [
        ("Hello", 1),
        (" there", 1),
    ]
    deltas = [
        event
        for event in server.client.responses.create(**asked, stream=True)
        if "output_text.delta" in event.type
    ]
    assert [token.token for event in deltas for token in event.logprobs] == ["Hello", " there"]


def test_a_completion_has_log_probabilities_in_the_older_shape(server):
    done = ask(server, "/v1/completions", {"prompt": "a", "logprobs": 1, "max_tokens": 3}).json
    logprobs = openai.types.Completion.model_validate(done).choices[0].logprobs
    assert (logprobs.tokens, logprobs.text_offset) == (SCRIPT[:3], [0, 7, 11])


def test_embeddings_and_tokens_are_the_engines(server):
    theirs = post(f"{server.engine_url}/v1/embeddings", {"input": ["tide", "Hello"]})["data"]
    ours = server.client.embeddings.create(model="m", input=["tide", "Hello"]).data
    assert [one.embedding for one in ours] == [pytest.approx(one["embedding"]) for one in theirs]
    assert post(f"{server.url}/tokenize", {"content": "ab<|im_end|>"})["tokens"] == [97, 98, 258]


@pytest.mark.parametrize("route", PROTOCOLS)
def test_a_prompt_that_is_too_long_is_a_400(server, route):
    answer = ask(server, route, PROTOCOLS[route]({"messages": [user("x" * 3000)], "stream": True}))
    assert answer.status == 400 and "context" in answer.json["error"]["message"]
