"""The engines that a finding names are those that really fail, in a real llama-server and a real vLLM."""

import json
import time

import pytest

import chatplate
from chatplate.checks.shapes import SHAPES, failures
from chatplate.checks.tokens import LLAMA_CPP_ENDS
from tests.support import servers
from tests.support.corpus import corpus_texts
from tests.support.models import tiny_gguf
from tests.support.quirks import QUIRKS, quirk_source
from tests.support.reference import transformers_render

TOKENS = {"bos_token": "<s>", "eos_token": "<|im_end|>"}
OFFERED = next(shape.chat for shape in SHAPES if shape.name == "tools")


def as_a_client_sends(chat):
    messages = json.loads(json.dumps(chat.messages))
    for call in (call for message in messages for call in message.get("tool_calls", ())):
        if not isinstance(arguments := call["function"]["arguments"], str):
            call["function"]["arguments"] = json.dumps(arguments)
    return {"messages": messages, **({"tools": chat.tools} if chat.tools else {})}


def is_damaged(render, chat):
    """Judged by plain search, with none of chatplate's code."""
    try:
        prompt = render(chat)
    except Exception:
        return True
    texts = []
    for message in chat.messages:
        content = message.get("content") or []
        texts += [content] if isinstance(content, str) else [part["text"] for part in content]
        texts += [port for port in ("Oslo", "Bergen") if port in str(message.get("tool_calls"))]
    misprints = ("'text': '", '"type": "text"', "{'port': 'Oslo'}", '\\"port\\"')
    has_null = any(message.get("content", "") is None for message in chat.messages)
    if has_null and not is_damaged(
        render, blank := chat.with_messages([{**m, "content": m["content"] or ""} for m in chat.messages])
    ):
        return prompt.count("None") > render(blank).count("None") or any(text not in prompt for text in texts)
    if (
        "call_0123" in str(chat.messages)
        and "tide" not in prompt[prompt.find("Hello.") : prompt.find("Oslo") + 24]
    ):
        return True  # the call names no function
    return any(text not in prompt for text in texts) or any(text in prompt for text in misprints)


def verdicts(source, engine, render):
    """For each shape that `check` reaches: whether it blames this engine, and whether the engine fails."""
    template = chatplate.Template(source, special_tokens=TOKENS)
    blamed = {failure.shape.name for failure in failures(template) if failure.engine == engine}
    skipped = (
        set()
        if "tools" in blamed or (not is_damaged(render, SHAPES[0].chat) and lists_tools(render))
        else {"tools"}
    )
    for shape in SHAPES:
        if skipped & {shape.name, *shape.needs}:
            skipped.add(shape.name)
            continue
        fails = is_damaged(render, shape.chat)
        yield shape.name, shape.name in blamed, fails
        skipped |= {shape.name} if fails or shape.name in blamed else set()


def lists_tools(render):
    try:
        return "tide" in render(OFFERED)
    except Exception:
        return False


def in_transformers(source):
    return lambda chat: transformers_render(
        source, chat.messages, special_tokens=TOKENS, tools=chat.tools, add_generation_prompt=True
    )


def in_llama_server(url):
    return lambda chat: servers.post(f"{url}/apply-template", as_a_client_sends(chat))["prompt"]


def in_vllm(url, source):
    def render(chat):
        body = {**as_a_client_sends(chat), "chat_template": source}
        ids = servers.post(f"{url}/tokenize", body)["tokens"]
        return servers.post(f"{url}/detokenize", {"tokens": ids})["prompt"]

    return render


# One for each way in which the engines part: Gemma 4 under vLLM's guess at the content format, Gemma 2's
# system message, which llama.cpp merges, Kimi K2's `append`, and so on.
POPULAR = """
    Qwen-Qwen3-0.6B Qwen3.5-4B openai-gpt-oss-120b google-gemma-4-31B-it google-gemma-2-2b-it GLM-4.6
    meta-llama-Llama-3.1-8B-Instruct mistralai-Mistral-Nemo-Instruct-2407 Kimi-K2-Instruct
""".split()


@pytest.fixture(scope="module")
def sources():
    real = corpus_texts("jinja/llamacpp__*.jinja")
    own = {name: quirk_source(name) for name in sorted(QUIRKS)[::3]}
    return own | {name: real[f"llamacpp__{name}.jinja"] for name in POPULAR}


def assert_blame_is_right(results):
    assert [(name, shape) for name, shape, blamed, fails in results if blamed != fails] == []
    assert 10 < sum(blamed for _, _, blamed, _ in results) < len(results) / 2


def test_transformers_is_named_where_it_fails(sources):
    assert_blame_is_right(
        [
            (name, *verdict)
            for name, source in sources.items()
            for verdict in verdicts(source, "transformers", in_transformers(source))
        ]
    )


def test_llama_cpp_is_named_where_it_fails(sources, tmp_path):
    results = []
    for name, source in sources.items():
        with servers.llama_server(tiny_gguf(tmp_path / "m.gguf", source), "--no-warmup") as url:
            results += [(name, *verdict) for verdict in verdicts(source, "llama.cpp", in_llama_server(url))]
    assert_blame_is_right(results)


def test_vllm_is_named_where_it_fails(sources, smollm2_folder):
    url = f"http://127.0.0.1:{(port := servers.free_port())}"
    command = [servers.program("vllm"), "launch", "render", smollm2_folder, "--port", port]
    with servers.running(
        [*command, "--trust-request-chat-template"],
        lambda: servers.answers(f"{url}/health") or time.sleep(0.5),
        timeout=600,
    ):
        results = [
            (name, *verdict)
            for name, source in sources.items()
            for verdict in verdicts(source, "vLLM", in_vllm(url, source))
        ]
    assert_blame_is_right(results)


@pytest.mark.parametrize(
    "ends", [LLAMA_CPP_ENDS - {"<|end|>"}, {"<|end|>"}]
)  # beside gpt-oss's, that is no end
def test_llama_cpp_stops_at_the_tokens_that_it_knows_by_name(tmp_path, ends):
    with servers.llama_server(tiny_gguf(tmp_path / "m.gguf", control=[*ends, "<|done|>"])) as url:

        def stops_at(text):
            (token,) = servers.post(f"{url}/tokenize", {"content": text})["tokens"]
            body = {"prompt": "a", "n_predict": 2, "temperature": 0, "logit_bias": [[token, 1000]]}
            return servers.post(f"{url}/completion", body)["stop_type"] == "eos"

        assert {text for text in (*ends, "<|done|>") if stops_at(text)} == ends
