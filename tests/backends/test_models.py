"""Which weights answer, what passes through to them, and what each release of Ollama needs."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import openai
import pytest

import chatplate
from chatplate.backends.llama import Llama
from chatplate.backends.ollama import Ollama
from chatplate.backends.vllm import Vllm
from chatplate.checks import check
from tests.support import servers
from tests.support.calls import ASK, chat
from tests.support.conversations import user
from tests.support.models import SMOLLM2, tiny_gguf
from tests.support.servers import ServerError, free_port, llama_router, llama_server, post
from tests.support.serving import refused_start, serving

SOURCE = "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}>"
GO_SOURCE = "{{ range .Messages }}<|im_start|>{{ .Content }}<|im_end|>{{ end }}>"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tiny_gguf(folder / "a.gguf", SOURCE, script=["I am", " a."])
    tiny_gguf(folder / "b.gguf", SOURCE + "> ", script=["I am", " b."])
    return folder


def says(server, model, text="Hi", **options):
    """With these models a token is a byte or a marker, so the count shows which template was used."""
    message, _, usage = chat(
        SimpleNamespace(client=server.client, model=model), False, [user(text)], **options, temperature=0
    )
    return message.content, usage.prompt_tokens


def create(ollama, name, gguf, *lines):
    modelfile = gguf.with_suffix(".modelfile")
    modelfile.write_text(
        "\n".join([f"FROM {gguf}", "PARAMETER num_thread 1", "PARAMETER num_ctx 256", *lines])
    )
    ollama.create(name, modelfile)


def test_weights_that_the_engine_does_not_hold_are_an_error(folder):
    with llama_server(folder / "a.gguf") as url, serving(*folder.glob("*.gguf"), "--backend", url) as server:
        assert says(server, "a") == ("I am a.", 6)
        with pytest.raises(openai.NotFoundError, match="llama-server does not hold b"):
            says(server, "b")
        done = refused_start(*folder.glob("*.gguf"), "--backend", url, "--backend-model", "a")
        assert "names one model" in done.stderr


def test_a_lone_model_is_paired_unless_the_engine_shows_another_file(folder):
    with llama_server(folder / "a.gguf", "--alias", "theirs") as url:
        with (
            serving(folder / "b.gguf", "--backend", url) as server,
            pytest.raises(openai.NotFoundError, match=r"does not hold b.*--backend-model"),
        ):
            says(server, "b")
        for source in [folder / "a.gguf"], ["chatml"], [folder / "b.gguf", "--backend-model", "theirs"]:
            with serving(*source, "--backend", url) as server:
                assert says(server, "any")[0] == "I am a."


def test_a_lone_model_is_not_paired_with_vllms_other_repository(smollm2_folder):
    def answer(path, _):
        listed = {"data": [{"id": "theirs", "root": "another/SmolLM2-135M-Instruct"}]}
        return (200, [json.dumps(listed).encode()]) if path == "/v1/models" else (404, [])

    with (
        servers.proxy(answer) as url,
        serving(SMOLLM2, "--backend", url) as server,
        pytest.raises(openai.NotFoundError, match="vLLM does not hold"),
    ):
        says(server, "any")


def test_an_engine_that_comes_back_with_other_weights_is_noticed(folder):
    port = free_port()
    with serving(*folder.glob("*.gguf"), "--backend", f"http://127.0.0.1:{port}") as server:
        with llama_server(folder / "a.gguf", port=port):
            assert says(server, "a")[0] == "I am a."
        with llama_server(folder / "b.gguf", port=port):
            for cause in ("another model", "does not hold a"):
                with pytest.raises(openai.APIError, match=cause):
                    says(server, "a")


def test_llama_servers_router(folder):
    def differences(name, **options):
        findings = check(chatplate.load(folder / name), against=url, **options)
        return [one for one in findings if one.rule == "engine-differs" and one.severity == "error"]

    with llama_router(folder) as url:
        for sources in (folder.glob("*.gguf"), ()):
            with serving(*sources, "--backend", url) as server:
                assert sorted(one.id for one in server.client.models.list()) == ["a", "b"]
                assert [says(server, name) for name in "ab"] == [("I am a.", 6), ("I am b.", 8)]
                assert says(server, "a", "<|im_end|>")[1] == 14
                with pytest.raises(openai.NotFoundError):
                    says(server, "c")
        assert not differences("b.gguf") and differences("b.gguf", engine_model="a")


def test_with_no_model_ollamas_are_served_with_their_templates(folder, ollama):
    create(ollama, "own-a", folder / "a.gguf", f'TEMPLATE """{GO_SOURCE}"""', "SYSTEM Yo")
    create(ollama, "own-b", folder / "b.gguf")  # it gets no template, so it is not fit for chat
    with serving("--backend", ollama.url) as server:
        assert {"own-a:latest", "own-b:latest"} <= {one.id for one in server.client.models.list()}
        assert says(server, "own-a") == ("I am a.", 10)
    with serving("--backend", ollama.url, "--template", SOURCE) as server:
        assert says(server, "own-b") == ("I am b.", 6)


def test_a_gguf_in_the_hubs_cache_is_served_by_its_id(folder, tmp_path):
    servers.program("llama-server")
    repository, commit = tmp_path / "models--owner--name-GGUF", "0" * 40
    (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    for name, quantisation in (("a", "Q4_K_M"), ("b", "Q8_0")):
        os.link(folder / f"{name}.gguf", snapshot / f"name-{quantisation}.gguf")
    env = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    with serving("owner/name-GGUF:Q8_0", "--", "-c", "256", "-t", "1", env=env) as server:
        assert [(one.id, one.max_model_len) for one in server.client.models.list()] == [
            ("owner/name-GGUF:Q8_0", 256)
        ]
        assert says(server, "any") == ("I am b.", 8)


@pytest.fixture(scope="module")
def llama(folder):
    with llama_server(folder / "a.gguf") as url, serving(folder / "a.gguf", "--backend", url) as server:
        server.engine = url
        yield server


def test_the_engines_own_options_reach_it(llama):
    options = {"grammar": 'root ::= "held"', "max_tokens": -1, "dry_multiplier": 0.5, "repeat_penalty": 1.1}
    assert says(llama, "a", extra_body=options)[0] == "held"
    for reuses in (True, False):
        usage = chat(llama, False, [user("Hi")], temperature=0, extra_body={"cache_prompt": reuses})[2]
        assert usage.prompt_tokens_details.cached_tokens == 5 * reuses


@pytest.mark.parametrize(
    "field",
    ["id_slot", "lora", "prompt", "n_cmpl", "response_fields", "multimodal_data", "min_tokens", "top_p"],
)
def test_other_fields_are_a_400_that_names_them(llama, field):
    with pytest.raises(openai.BadRequestError) as caught:
        says(llama, "a", extra_body={field: 7})
    assert caught.value.param == field


def test_log_probabilities_and_tokens_are_the_engines(llama, folder, ollama):
    asked = {"messages": ASK, "logprobs": True, "top_logprobs": 2, "temperature": 0, "max_tokens": 2}
    alone = post(f"{llama.engine}/v1/chat/completions", asked)["choices"][0]["logprobs"]["content"]
    create(ollama, "a", folder / "a.gguf")
    with serving(folder / "a.gguf", "--backend", ollama.url) as other:
        for server in (llama, other):
            ours = post(f"{server.url}/v1/chat/completions", asked)["choices"][0]["logprobs"]["content"]
            assert [(one["token"], one["bytes"], len(one["top_logprobs"])) for one in ours] == [
                (one["token"], one["bytes"], 2) for one in alone
            ]
            assert ours[0]["logprob"] == pytest.approx(alone[0]["logprob"], abs=0.01)
            counted = post(f"{server.url}/v1/messages/count_tokens", {"model": "a", "messages": [user("Hi")]})
            assert counted["input_tokens"] == 6
        with pytest.raises(ServerError, match=r"400.*no route that tokenizes"):
            post(f"{other.url}/tokenize", {"content": "a"})
    assert post(f"{llama.url}/tokenize", {"content": "a<s>"}) == {"tokens": [97, 257]}


def test_embeddings_work_where_the_engine_has_them(llama, folder):
    with pytest.raises(openai.BadRequestError, match="--embeddings"):
        llama.client.embeddings.create(model="a", input="tide")
    with (
        llama_server(folder / "a.gguf", "--embeddings", "--pooling", "mean") as url,
        serving("--backend", url) as server,
    ):
        alone = post(f"{url}/v1/embeddings", {"input": "tide"})["data"][0]["embedding"]
        assert server.client.embeddings.create(model="a", input="tide").data[0].embedding == pytest.approx(
            alone
        )


@pytest.fixture(scope="module")
def old_ollama(tmp_path_factory):
    with servers.ollama(tmp_path_factory.mktemp("ollama"), "ollama-0.11") as server:
        yield server


def test_ollama_0_11_never_cuts_the_prompt(folder, old_ollama):
    create(old_ollama, "a", folder / "a.gguf")
    with serving(folder / "a.gguf", "--backend", old_ollama.url) as server:
        assert says(server, "a") == says(server, "a", max_tokens=9) == ("I am a.", 6)
        assert says(server, "a", "x" * 251) == ("I am", 255)  # a second token would push out the first
        with pytest.raises(openai.BadRequestError, match="exceeds the context length of 256"):
            says(server, "a", "x" * 300, max_tokens=1)


def test_a_stream_that_ollama_ends_for_repeating_keeps_its_text(ollama, tmp_path):
    """Ollama takes any two runs of spaces for the same token."""
    script = ["Go", *(" " * count + "\t" for count in range(1, 40))]
    create(ollama, "repeats", gguf := tiny_gguf(tmp_path / "repeats.gguf", SOURCE, script=script))
    with serving(gguf, "--backend", ollama.url) as server:
        for stream in (False, True):
            message, reason, usage = chat(server, stream, [user("Hi")], temperature=0)
            assert (message.content, reason, usage.prompt_tokens) == ("".join(script[:32]), "length", 6)


def test_the_docs_list_each_engines_options():
    page = (Path(__file__).parents[2] / "docs/engines.md").read_text("utf-8")
    for kind in (Llama, Ollama, Vllm):
        assert f"| {kind.title} | {', '.join(f'`{name}`' for name in sorted(kind.own_options))} |" in page
