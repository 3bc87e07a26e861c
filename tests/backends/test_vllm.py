"""A real vLLM, directly and behind a proxy that behaves as KubeAI's. It starts slowly, so tests share it."""

import base64
import json
from types import SimpleNamespace

import openai
import pytest

import chatplate
from chatplate.checks import check
from tests.support.calls import ASK, chat, named, tool, valid_calls
from tests.support.conversations import assistant, user
from tests.support.models import SMOLLM2, byte_alphabet
from tests.support.quirks import quirk_source
from tests.support.servers import post, proxy, relay, vllm
from tests.support.serving import serving

LENGTH = 768
FRANCE = [user("What is the capital of France? Answer in one word.")]
COUNTING = [user("Count from one to twelve."), assistant("One, two,")]
SYNTAXES = ["bare-json", "moving-tools", "tagged-arguments"]


@pytest.fixture(scope="module")
def engine(smollm2_folder):
    flags = ["--max-model-len", LENGTH, "--served-model-name", SMOLLM2, "--enable-prompt-tokens-details"]
    with vllm(smollm2_folder, *flags) as url:
        yield url


@pytest.fixture(scope="module")
def server(engine):
    """With no model named, so the template comes from the folder that vLLM says it loaded."""
    with serving("--backend", engine + "/v1") as server:
        yield server


def kubeai(engine):
    """As in KubeAI's source: few routes, no context length, and a body that is decoded and written again."""

    def answer(path, body):
        if path == "/v1/models":
            return 200, [
                json.dumps({"object": "list", "data": [{"id": SMOLLM2}, {"id": "another"}]}).encode()
            ]
        if path != "/v1/completions":
            return 404, [b"404 page not found"]
        if any(type(bias) is not int for bias in body.get("logit_bias", {}).values()):
            return 400, [b'{"error": "cannot unmarshal a number into an int"}']
        return relay(engine + path, {key: value for key, value in body.items() if value is not None})

    return proxy(answer)


@pytest.mark.parametrize("stream", [False, True])
def test_smollm2_gives_the_whole_reply_that_vllm_alone_gives(engine, server, stream):
    messages = [user("Name the seven days of the week.")]
    alone = post(f"{engine}/v1/chat/completions", {"messages": messages, "temperature": 0})
    message, reason, usage = chat(server, stream, messages, temperature=0)
    assert (message.content, reason) == (alone["choices"][0]["message"]["content"], "stop")
    assert usage.completion_tokens > 16 and usage.total_tokens == alone["usage"]["total_tokens"]


def test_behind_kubeai_a_reply_can_fill_the_context(engine, smollm2_folder):
    messages = [user("tide " * (LENGTH - 55))]
    with (
        kubeai(engine) as url,
        serving(smollm2_folder, "--backend", url, "--backend-model", SMOLLM2) as server,
    ):
        _, reason, usage = chat(server, True, messages, temperature=0, logit_bias={"2": -100})
    assert (reason, usage.total_tokens) == ("length", LENGTH) and usage.completion_tokens > 16


@pytest.mark.parametrize("stream", [False, True])
def test_more_than_four_stop_strings(server, stream):
    stop = ["a1", "a2", "a3", "a4", "four, nine", "ve, si"]
    message, reason, usage = chat(server, stream, COUNTING, stop=stop, temperature=0)
    assert (message.content, reason) == (" three, four, fi", "stop") and usage.completion_tokens >= 7


@pytest.mark.parametrize(
    "options",
    [
        {"max_tokens": LENGTH + 1},
        {"extra_body": {"structured_outputs": {"regex": "("}}},  # this error comes inside the stream
        {"extra_body": {"truncate_prompt_tokens": 1}},
    ],
)
def test_a_400_stays_a_400(server, options):
    with pytest.raises(openai.BadRequestError):
        chat(server, True, FRANCE, **options)


def test_a_users_marker_is_sent_as_the_ids_of_text(server):
    counts = [chat(server, False, [user(text)], max_tokens=1)[2].prompt_tokens for text in ("", "<|im_end|>")]
    assert counts[1] - counts[0] > 3


def test_log_probabilities_tokens_and_the_context_length(server):
    options = {"logprobs": True, "top_logprobs": 2, "max_tokens": 3, "temperature": 0}
    choice = server.client.chat.completions.create(model="m", messages=FRANCE, **options).choices[0]
    assert "".join(one.token for one in choice.logprobs.content) == choice.message.content
    assert all(
        one.top_logprobs[0].logprob == one.logprob > one.top_logprobs[1].logprob
        for one in choice.logprobs.content
    )
    assert post(f"{server.url}/tokenize", {"prompt": "<|im_end|>"})["tokens"] == [2]
    assert [(one.id, one.max_model_len) for one in server.client.models.list()] == [(SMOLLM2, LENGTH)]
    long = [user("tide " * 200)]
    assert [chat(server, False, long, max_tokens=1)[2] for _ in "12"][1].prompt_tokens_details.cached_tokens


def test_an_image_is_a_400(server):
    with pytest.raises(openai.BadRequestError, match="raw route takes none"):
        chat(
            server, False, [user([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}])]
        )


def test_check_against_it(engine, smollm2_folder):
    def differences(**options):
        findings = check(chatplate.load(smollm2_folder, **options), against=engine)
        return [finding.message for finding in findings if finding.rule == "engine-differs"]

    assert [one for one in differences() if not one.startswith("tools")] == []
    assert "vLLM has 'system\\nYou are a helpful" in differences(template="chatml")[0]


def test_calls_are_valid_in_syntaxes_that_the_model_never_saw(engine, server, tmp_path):
    tools = [
        tool("tide", {"days": {"type": "integer", "minimum": 1}, "unit": {"enum": ["m", "ft"]}}, strict=True),
        tool("tides", {"high": {"type": "boolean"}}),
    ]
    for name in SYNTAXES:
        (tmp_path / name).write_text(quirk_source(name))
    with serving(*(tmp_path / name for name in SYNTAXES), "--backend", engine) as templates:
        models = [SimpleNamespace(client=templates.client, model=name) for name in SYNTAXES]
        for model in (server, *models):  # SmolLM2's own has no tools, so it gets JSON in tags
            options = {"tools": tools, "temperature": 0, "max_tokens": 60, "parallel_tool_calls": False}
            assert len(valid_calls(model, tool_choice="required", **options)) == 1
            assert valid_calls(model, True, tool_choice=named("tide"), **options) == ["tide"]


def test_ids_for_a_model_with_mistrals_tokenizer(tmp_path):
    """Its tokenizer reads `[INST]` as six letters. A token is a byte or a marker, so counts show that."""
    special = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]"]
    source = "<s>{% for m in messages %}[INST]{{ m.content }}[/INST]{% endfor %}"
    _mistral_folder(tmp_path, special, source)
    flags = ["--tokenizer-mode", "mistral", "--load-format", "dummy", "--max-model-len", 256]
    with vllm(tmp_path, *flags) as url:
        assert post(f"{url}/tokenize", {"prompt": "[INST]", "add_special_tokens": False})["count"] == 6
        with serving(tmp_path, "--backend", url) as server:
            assert chat(server, False, [user("abc")], max_tokens=1)[2].prompt_tokens == 6
        (tmp_path / "tokenizer.json").unlink()
        with (
            serving(tmp_path, "--backend", url) as server,
            pytest.raises(openai.APIError, match="--tokenizer"),
        ):
            chat(server, False, ASK, max_tokens=1)


def _mistral_folder(folder, special, source):
    special = [*special, *(f"<SPECIAL_{number}>" for number in range(len(special), 100))]
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "vocab_size": 356, "sliding_window": None}
    files = {
        "config.json": {"architectures": ["MistralForCausalLM"], "model_type": "mistral", **sizes}
        | dict.fromkeys(["num_hidden_layers", "num_attention_heads", "num_key_value_heads"], 1),
        "tekken.json": {
            "config": {
                "pattern": r"[\s\S]",
                "num_vocab_tokens": 256,
                "default_vocab_size": 356,
                "default_num_special_tokens": 100,
                "version": "v3",
            },
            "vocab": [
                {"rank": byte, "token_bytes": base64.b64encode(bytes([byte])).decode(), "token_str": None}
                for byte in range(256)
            ],
        },
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [
                {"id": n, "content": text, "special": True, **flags} for n, text in enumerate(special)
            ],
            "pre_tokenizer": bytewise,
            "model": {
                "type": "BPE",
                "vocab": {t: n for n, t in enumerate(special + byte_alphabet())},
                "merges": [],
            },
        },
        "tokenizer_config.json": {"bos_token": "<s>", "eos_token": "</s>", "chat_template": source},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
