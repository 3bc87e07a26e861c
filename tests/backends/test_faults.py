"""What real engines cannot be made to do on demand: each test changes one answer of a real one on its way."""

import json
import subprocess
import sys
from types import SimpleNamespace

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chatplate.backends.base import _until_stop
from tests.support.calls import ASK, TOOLS, chat
from tests.support.conversations import user
from tests.support.models import tiny_gguf
from tests.support.quirks import quirk_source
from tests.support.servers import llama_server, proxy, relay
from tests.support.serving import serving

SOURCE = quirk_source("json-calls")


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    return tiny_gguf(tmp_path_factory.mktemp("faults") / "m.gguf", SOURCE, ["<tool_call>"], ["High", " tide"])


@pytest.fixture(scope="module")
def shared(gguf):
    def answer(path, body):
        return (200, [faults[path]]) if path in faults else relay(engine + path, body)

    faults = {}
    with llama_server(gguf) as engine, proxy(answer) as url, serving(gguf, "--backend", url) as server:
        chat(server, False, ASK, temperature=0)
        yield SimpleNamespace(client=server.client, faults=faults, engine=engine)


@pytest.fixture
def server(shared):
    yield shared
    shared.faults.clear()
    chat(shared, False, ASK, temperature=0)  # it has recovered


@pytest.mark.parametrize(
    "ending",
    [b'data: {"error": {"code": 500, "message": "out of memory"}}\n\n', b"data: {\n\n", b""],
    ids=["error", "garbage", "cut"],
)
def test_text_that_arrives_with_an_error_is_kept(server, ending):
    server.faults["/completion"] = (
        b'data: {"content": "High "}\n\ndata: {"content": "tide <tool"}\n\n' + ending
    )
    texts = []
    with pytest.raises(openai.APIError, match="the engine"):
        for chunk in server.client.chat.completions.create(
            model="m", messages=ASK, tools=TOOLS[1:], stream=True
        ):
            texts.append(chunk.choices[0].delta.content or "")
    assert "".join(texts) == "High tide <tool"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("bad", [rb"\ud83c", b"\xff"])
def test_what_is_not_unicode_is_replaced(server, stream, bad):
    server.faults["/completion"] = (
        b'data: {"content": "a%sb \\ud83c\\udf0a", "stop": true, "tokens_evaluated": 1}\n\n' % bad
    )
    assert chat(server, stream, ASK)[0].content == "a\ufffdb 🌊"


def test_a_model_may_write_bytes_that_are_not_utf8(server):
    """llama-server alone fails such a reply."""
    message, reason, _ = chat(server, False, ASK, max_tokens=4, logit_bias={"255": 100})
    assert (set(message.content), reason) == ({"\ufffd"}, "length")


@pytest.mark.parametrize(
    "garbage", [b"<html>", b"[]", b'{"tokens": [1]}', b'{"tokens": [{"id": "x"}]}', b'"\xff"']
)
def test_garbage_from_tokenize_is_a_502(server, garbage):
    server.faults["/tokenize"] = garbage
    with pytest.raises(openai.InternalServerError) as caught:
        chat(server, False, [user("<|im_end|>")])
    assert caught.value.status_code == 502


def test_check_against_needs_no_extra(server, gguf):
    program = "import sys; sys.modules['aiohttp'] = None; from chatplate.cli import main; main()"
    command = [
        sys.executable,
        "-c",
        program,
        "check",
        gguf,
        "--template",
        "zephyr",
        "--against",
        server.engine,
    ]
    assert "llama-server has" in subprocess.run(command, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def in_ollama(gguf, ollama):
    gguf.with_name("Modelfile").write_text(f"FROM {gguf}\nPARAMETER num_thread 1\nPARAMETER num_ctx 2048")
    ollama.create("faults", gguf.with_name("Modelfile"))
    return "--backend-model", "faults"


def test_from_ollama_0_30_a_request_that_needs_a_hidden_marker_is_refused(gguf, ollama, in_ollama):
    def answer(path, body):
        return (
            (200, [json.dumps({"version": "0.30.2"}).encode()])
            if path == "/api/version"
            else relay(ollama.url + path, body)
        )

    with proxy(answer) as url, serving(gguf, "--backend", url, *in_ollama) as server:
        assert chat(server, False, ASK, temperature=0)[0].content == "High tide"
        with pytest.raises(openai.BadRequestError, match="leaves <tool_call> out"):
            chat(server, False, ASK, tools=TOOLS)


def test_ollama_is_not_taken_for_vllm(gguf, ollama, in_ollama):
    """Behind KubeAI it has the same routes, but it would apply its own template to our prompt."""
    with (
        serving(gguf, "--backend", ollama.url, "--engine", "vllm", *in_ollama) as server,
        pytest.raises(openai.InternalServerError, match="second template"),
    ):
        chat(server, False, ASK, max_tokens=5)


@given(st.lists(st.text("abc", max_size=4)), st.text("abc", min_size=1, max_size=4))
def test_a_stop_string_is_found_in_any_chunks(chunks, stop):
    completion, said, held = SimpleNamespace(stop_string=None), "", ""
    for chunk in chunks:
        text, held = _until_stop(held + chunk, [stop], completion)
        said += text
        if completion.stop_string:
            break
    assert said + held == "".join(chunks).partition(stop)[0]
