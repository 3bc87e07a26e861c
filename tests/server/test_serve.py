"""The server as a process: its workers, its files, and an engine that comes and goes."""

import asyncio
import json
import urllib.request

import aiohttp
import openai
import pytest
import yaml

from tests.support import cluster
from tests.support.cluster import eventually
from tests.support.conversations import ASK, user
from tests.support.servers import ServerError, free_port, post
from tests.support.serving import StandIn, chat, refused_start, serving

ECHO = "{% for m in messages %}{{ m.content }}{% endfor %}"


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


@pytest.mark.parametrize("text", ["x", "x" * 100], ids=["small", "large"])
def test_a_heavy_render_does_not_hold_up_others(text):
    """A large body gets a thread at once. Small ones do after the first has proved slow."""
    source = (
        "{% for a in messages %}{% for b in messages %}{% if a.role == b.content %}"
        "{% endif %}{% endfor %}{% endfor %}" + ECHO
    )
    body = {"messages": [user(text)] * 900}

    async def order():
        async with aiohttp.ClientSession() as session:
            heavy = asyncio.create_task(session.post(f"{server.url}/apply-template", json=body).__aenter__())
            answered = 0
            while not heavy.done():
                await (await session.get(f"{server.url}/health")).read()
                answered += 1
            return answered, heavy.result().status

    with serving(source, "--backend", "http://127.0.0.1:1") as server:
        if text == "x":
            post(f"{server.url}/apply-template", body)
        answered, status = asyncio.run(order())
    assert answered > 5 and status == 200


def test_a_body_of_very_many_values_is_refused_but_not_a_text_that_spells_them():
    values = [[], "a\\", '"'] * 200_000
    with serving(ECHO, "--backend", "http://127.0.0.1:1") as server:
        with pytest.raises(ServerError, match=r"413.*500,000 values"):
            post(f"{server.url}/apply-template", {"messages": [ASK], "metadata": values})
        messages = [user("\\"), user(text := json.dumps(values))]
        assert post(f"{server.url}/apply-template", {"messages": messages})["prompt"].endswith(text)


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
