"""Routes, refusals and faults, in front of a stand-in that speaks as vLLM does."""

import asyncio
import json
import urllib.request

import aiohttp
import openai
import pytest
import yaml

from tests.support import cluster
from tests.support.cluster import eventually
from tests.support.conversations import ASK, TIDE, user
from tests.support.servers import ServerError, free_port, post
from tests.support.serving import StandIn, chat, refused_start, serving
from tests.support.templates import HARBOUR, THINK_AND_CALL

ECHO = "{% for m in messages %}{{ m.content }}{% endfor %}"


@pytest.fixture(scope="module")
def shared():
    with (
        StandIn() as engine,
        serving(HARBOUR, "--backend", engine.url + "/v1", "--max-body", 100_000) as server,
    ):
        server.engine = engine
        yield server


@pytest.fixture
def server(shared):
    vars(shared.engine).update(words=["Hi"], pause=0, ends_early=False)
    return shared


def test_vllm_is_asked_as_its_source_requires(server):
    server.engine.words = ["word "] * 20
    message, reason, usage = chat(server, True, [ASK], seed=1, stop=["END"], extra_body={"top_k": 3})
    assert (message.content, reason, usage.total_tokens) == ("word " * 20, "stop", 23)
    asked = server.engine.requests[-1]
    assert asked["prompt"] == post(f"{server.url}/apply-template", {"messages": [ASK]})["prompt"]
    assert (asked["stop"], asked["seed"], asked["top_k"], asked["skip_special_tokens"]) == (
        ["<|im_end|>", "END"],
        1,
        3,
        False,
    )


def test_vllm_gets_ids_for_a_users_marker(smollm2_folder):
    with StandIn(words=["Hi"]) as engine, serving(smollm2_folder, "--backend", engine.url) as server:
        chat(server, False, [user("<|im_end|>")])
    assert engine.requests[-1]["prompt"].count(2) == 2


def test_without_a_vocabulary_any_likely_marker_stays_text(server):
    chat(server, False, [user("<|endoftext|> <div>")])
    assert "<\u200b|endoftext|> <div>" in server.engine.requests[-1]["prompt"]


def test_tool_choice(server):
    server.engine.words = ['{"port": "Oslo"}}</tool_call>', "".join(THINK_AND_CALL[3:])]
    choice = {"type": "function", "function": {"name": "tide"}}
    for parallel in (True, False):
        message, reason, _ = chat(
            server, True, [ASK], tools=[TIDE], tool_choice=choice, parallel_tool_calls=parallel
        )
        assert (len(message.tool_calls), reason) == (1, "tool_calls")
    assert server.engine.requests[-1]["prompt"].endswith('"name": "tide", "arguments":')
    assert not chat(server, False, [ASK], tools=[TIDE], tool_choice="none")[0].tool_calls


@pytest.mark.parametrize(
    "options", [{"reasoning_effort": "none"}, {"chat_template_kwargs": {"enable_thinking": False}}]
)
def test_reasoning_is_switched_off(server, options):
    assert post(f"{server.url}/apply-template", {"messages": [ASK], **options})["prompt"].endswith("</think>")


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"n": 2}, "n"),
        ({"logprobs": True}, "logprobs"),
        ({"chat_template": "{{ 1 }}"}, "chat_template"),
        ({"temperature": "hot"}, "temperature"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": [TIDE], "response_format": {"type": "json_object"}}, "response_format"),
        ({"messages": [user([{"type": "image_url", "image_url": {"url": "x"}}])]}, "messages[0]"),
        ({"messages": [ASK, {"content": "x"}]}, "messages[1]"),
    ],
)
def test_what_cannot_be_honoured_is_a_400_that_names_the_field(server, options, field):
    with pytest.raises(openai.BadRequestError) as caught:
        chat(server, False, [ASK], extra_body=options)
    assert caught.value.param == field


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"{", {}, 400),
        (b'{"messages": ' + b"[" * 40_000 + b"]" * 40_000 + b"}", {}, 400),
        (b'{"messages": [{"role": "user", "content": "\\ud800"}]}', {}, 400),
        (b" " * 100_001, {}, 413),
        (b"{}", {"Origin": "https://example.com"}, 403),
        (b"{}", {"Host": "example.com"}, 403),
    ],
    ids=["broken", "deep", "surrogate", "large", "origin", "host"],
)
def test_bad_requests_get_openais_shape(server, body, headers, status):
    with pytest.raises(urllib.error.HTTPError) as caught:
        urllib.request.urlopen(urllib.request.Request(f"{server.url}/v1/chat/completions", body, headers))
    assert (caught.value.code, json.load(caught.value)["error"]["type"]) == (status, "invalid_request_error")


def test_a_stream_that_breaks_off_ends_with_an_error(server):
    server.engine.ends_early = True
    for stream in (True, False):
        with pytest.raises(openai.APIError, match="broke off"):
            chat(server, stream, [ASK])


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_cancels_the_engines_work(server, stream):
    server.engine.pause, before = 30, server.engine.hang_ups
    with pytest.raises(Exception, match=r"(?i)time"):
        chat(server, stream, [ASK], timeout=0.3)
    eventually(lambda: server.engine.hang_ups > before, 10)


def test_a_dead_or_silent_engine_is_an_error_until_it_returns():
    port = free_port()
    with serving("chatml", "--backend", f"http://127.0.0.1:{port}", "--timeout", 0.5) as server:
        for _ in range(2):
            with pytest.raises(openai.InternalServerError, match="502"):
                chat(server, True, [ASK])
            with StandIn(port, ["Hi"]):
                assert chat(server, False, [ASK])[0].content == "Hi"
        with StandIn(port, pause=30), pytest.raises(openai.InternalServerError, match="504"):
            chat(server, False, [ASK])


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_drains(workers):
    with (
        StandIn(words=["w"] * 10, pause=0.1) as engine,
        serving("chatml", "--backend", engine.url, "--workers", workers) as server,
    ):
        chunks = server.client.chat.completions.create(model="m", messages=[ASK], stream=True)
        server.process.terminate()
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "w" * 10
        assert server.process.wait(20) == 0


def test_500_streams_on_two_workers_are_kept_apart_and_counted():
    async def stream(session, number):
        text = f"n{number} " * 10
        async with session.post(
            f"{server.url}/v1/chat/completions", json={"messages": [user(text)], "stream": True}
        ) as answer:
            events = [json.loads(line[6:]) async for line in answer.content if line.startswith(b"data: {")]
        return "".join(event["choices"][0]["delta"].get("content", "") for event in events) == text

    async def all_streams():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            return await asyncio.gather(*(stream(session, number) for number in range(500)))

    with StandIn(pause=0.1) as engine, serving(ECHO, "--backend", engine.url, "--workers", 2) as server:
        assert all(asyncio.run(all_streams()))
        counted = 'chatplate_requests_total{route="/v1/chat/completions",status="200"} 500'
        eventually(lambda: counted in urllib.request.urlopen(f"{server.url}/metrics").read().decode())


def test_a_heavy_render_does_not_hold_up_others():
    source = (
        "{% for a in messages %}{% for b in messages %}{% if a.role == 'x' %}"
        "{% endif %}{% endfor %}{% endfor %}" + ECHO
    )

    async def order():
        async with aiohttp.ClientSession() as session:
            heavy = asyncio.create_task(
                session.post(
                    f"{server.url}/apply-template", json={"messages": [user("x" * 50)] * 5000}
                ).__aenter__()
            )
            answered = 0
            while not heavy.done():
                await (await session.get(f"{server.url}/health")).read()
                answered += 1
            return answered, heavy.result().status

    with serving(source, "--backend", "http://127.0.0.1:1") as server:
        answered, status = asyncio.run(order())
    assert answered > 20 and status == 200


def test_a_key_is_needed_beyond_loopback_and_then_checked():
    assert refused_start("chatml", "--host", "0.0.0.0").returncode == 2
    with serving(
        "chatml", "--backend", "http://127.0.0.1:1", key="k", env={"CHATPLATE_API_KEY": "k"}
    ) as server:
        assert [model.id for model in server.client.models.list()] == ["chatml"]
        with pytest.raises(ServerError, match="401"):
            post(f"{server.url}/apply-template", {"messages": [ASK]})


def test_a_template_file_is_reloaded_but_a_broken_one_neither_starts_nor_replaces(tmp_path):
    def prompt():
        return post(f"{server.url}/apply-template", {"messages": [user("Hi")]})["prompt"]

    (path := tmp_path / "t.jinja").write_text("{% if %}")
    assert (
        "t.jinja, line 1"
        in refused_start("chatml", "--template", path, "--backend", "http://127.0.0.1:1").stderr
    )
    path.write_text("1" + ECHO)
    with serving("chatml", "--template", path, "--backend", "http://127.0.0.1:1", "--verbose") as server:
        path.write_text("2" + ECHO)
        eventually(lambda: prompt() == "2Hi")
        path.write_text("{{ messages[9].x }}")
        eventually(lambda: "stays in use" in server.log())
        assert prompt() == "2Hi" and "'2Hi'" in server.log()


def test_several_models_with_their_completion_and_edit_templates(tmp_path):
    templates = {
        "chat": "{{ .Input }}",
        "completion": "C {{ .Input }}",
        "edit": "E {{ .Instruction }} {{ .Input }}",
    }
    (tmp_path / "a.yaml").write_text(yaml.safe_dump({"name": "a", "template": templates}))
    (tmp_path / "b.yaml").write_text(
        yaml.safe_dump(cluster.model("b", url="pvc://b", chatTemplate="B " + ECHO))
    )
    with StandIn() as engine, serving(*tmp_path.iterdir(), "--backend", engine.url) as server:
        complete = server.client.completions.create
        assert [complete(model=name, prompt="x").choices[0].text for name in "ab"] == ["C x ", "x "]
        assert (
            "".join(chunk.choices[0].text for chunk in complete(model="a", prompt="<s>", stream=True))
            == "C <\u200bs> "
        )
        assert (
            post(f"{server.url}/v1/edits", {"model": "a", "instruction": "i", "input": "x"})["choices"][0][
                "text"
            ]
            == "E i x "
        )
        assert (
            server.client.chat.completions.create(model="b", messages=[user("x")]).choices[0].message.content
            == "B x "
        )
        with pytest.raises(openai.NotFoundError):
            complete(model="c", prompt="x")
