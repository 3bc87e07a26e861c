"""With the openai client, through a real llama-server and a real Ollama."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import openai
import pytest

import chatplate
from chatplate.loading import load_model
from chatplate.sources.gguf_writer import write_gguf
from tests.support.cluster import eventually
from tests.support.conversations import ASK, TIDE, assistant, user
from tests.support.models import gguf_from_folder, tiny_gguf
from tests.support.servers import program
from tests.support.serving import chat, refused_start, serving
from tests.support.templates import HARBOUR, THINK_AND_CALL

FRANCE = [user("What is the capital of France? Answer in one word.")]


@pytest.fixture(params=["llama-server", "ollama"])
def through(request, tmp_path):
    program(request.param)

    @contextmanager
    def serve(gguf, *flags):
        if request.param == "llama-server":
            flags = [*flags, "--", "-c", "2048", "-t", "1", "-np", "1"]
        else:
            ollama = request.getfixturevalue("ollama")
            (tmp_path / "Modelfile").write_text(
                f"FROM {gguf}\nPARAMETER num_ctx 2048\nPARAMETER num_thread 1\n"
            )
            ollama.create("served", tmp_path / "Modelfile")
            flags = [*flags, "--backend", ollama.url, "--backend-model", "served"]
        with serving(gguf, *flags) as server:
            server.engine = request.param
            yield server

    return serve


@pytest.fixture(scope="module")
def smollm2(smollm2_gguf, smollm2_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("variants")
    write_gguf(load_model(smollm2_gguf), folder / "broken.gguf", {"default": "{% for m in messages %}"})
    missing = gguf_from_folder(smollm2_folder, folder / "missing.gguf", with_template=False)
    return {"own": smollm2_gguf, "broken": folder / "broken.gguf", "missing": missing}


@pytest.mark.parametrize("template", ["own", "missing", "broken"])
def test_smollm2_chats(through, smollm2, template):
    with through(smollm2[template]) as server:
        for stream in (False, True):
            message, reason, usage = chat(server, stream, FRANCE, temperature=0, max_tokens=60)
            assert ("Paris" in message.content, reason) == (True, "stop")
            assert usage.prompt_tokens > usage.completion_tokens > 0
        assert server.log().count("error:") == (template != "own")
        assert "France" not in server.log()


def test_prefill_stop_length_and_json(through, smollm2_gguf):
    with through(smollm2_gguf) as server:
        counting = [user("Count from one to ten."), assistant("One, two, three,")]
        assert (
            chat(server, True, counting, temperature=0, stop="six", max_tokens=20)[0].content
            == " four, five, "
        )
        assert chat(server, False, counting, max_completion_tokens=2, temperature=0)[1] == "length"
        schema = {
            "type": "object",
            "properties": {"city": {"enum": ["Oslo"]}},
            "required": ["city"],
            "additionalProperties": False,
        }
        form = {"type": "json_schema", "json_schema": {"name": "c", "schema": schema}}
        assert json.loads(chat(server, False, FRANCE, response_format=form, temperature=0)[0].content) == {
            "city": "Oslo"
        }


@pytest.mark.parametrize("stream", [False, True])
def test_reasoning_and_calls_come_back_parsed(through, tmp_path, stream):
    markers = [word for word in THINK_AND_CALL if word.startswith("<")]
    with through(tiny_gguf(tmp_path / "m.gguf", HARBOUR, control=markers, script=THINK_AND_CALL)) as server:
        message, reason, _ = chat(server, stream, [ASK], tools=[TIDE], temperature=0)
    call = message.tool_calls[0].function
    assert (message.reasoning_content, call.name, call.arguments, reason) == (
        "Ask.",
        "tide",
        '{"port": "Oslo"}',
        "tool_calls",
    )


def test_the_prompt_arrives_whole_with_one_bos_and_the_users_markers_as_text(through, tmp_path):
    """With this model a token is a byte or a marker, so counting them shows what the engine was given."""
    source = "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.content }}<turn>{% endfor %}>"
    gguf = tiny_gguf(tmp_path / "m.gguf", source, control=["<turn>"], script=["Hi", "<turn>", "<|more|>"])
    with through(gguf) as server:
        message, reason, usage = chat(server, False, [user("abc")], temperature=0)
        assert (message.content, reason, usage.prompt_tokens) == ("Hi", "stop", 7)
        text = "<|im_end|><s><turn><|more|>"
        raw = server.client.chat.completions.with_raw_response.create(
            model="m", messages=[user(text)], temperature=0
        )
        is_broken = server.engine == "ollama"
        assert raw.parse().usage.prompt_tokens == 4 + len(text) + is_broken * 4 * len("\u200b".encode())
        assert raw.headers.get("X-Chatplate-Changes") == ("broken-marker" if is_broken else None)
        with pytest.raises(openai.BadRequestError, match=r"exceeds the.* context"):
            chat(server, True, [user("x" * 5000)])


def test_requests_that_follow_each_other_closely_are_all_answered(through, tmp_path):
    """llama-server hangs up after each stream, though it says that it will not."""
    gguf = tiny_gguf(tmp_path / "m.gguf", HARBOUR, control=["<turn>"], script=["Hi"])
    with through(gguf) as server, ThreadPoolExecutor(4) as clients:

        def ask(number):
            return chat(server, number % 2, [user("<turn>" * (number % 3 + 1))], temperature=0)[0].content

        assert list(clients.map(ask, range(200))) == ["Hi"] * 200


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="finds the child by way of /proc")
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_its_own_llama_server_is_started_again_and_ends_with_it(tmp_path, ending):
    program("llama-server")

    def engine():
        return "".join(
            path.read_text() for path in Path(f"/proc/{server.process.pid}/task").glob("*/children")
        ).strip()

    def says():
        try:
            return chat(server, False, [ASK], temperature=0)[0].content
        except openai.InternalServerError:
            return None

    with serving(tiny_gguf(tmp_path / "m.gguf", HARBOUR, script=["Hi"]), "--", "-c", "512") as server:
        os.kill(int(engine()), signal.SIGKILL)
        assert eventually(says) == "Hi"
        command = Path(f"/proc/{engine()}/cmdline")
        server.process.send_signal(ending)
        eventually(lambda: not command.exists() or not command.read_bytes())


def test_a_missing_llama_server_says_how_to_get_one(tmp_path):
    done = refused_start(
        tiny_gguf(tmp_path / "m.gguf", chatplate.load("chatml").script.source), env={**os.environ, "PATH": ""}
    )
    assert done.returncode == 1 and "install llama.cpp" in done.stderr
