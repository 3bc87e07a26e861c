"""Every built-in beside a real llama-server: its format of that name, and our Jinja run by it."""

import re
import subprocess
from pathlib import Path

import pytest

from chatplate.dialects.jinja.generator import write_jinja
from chatplate.probing.builtins import BUILTINS
from chatplate.probing.layout import BOS, EOS, Tail, Turn, fill
from tests.support import servers
from tests.support.chats import chat, plain_grid
from tests.support.models import tiny_gguf

NOT_IN_LLAMA_CPP = {
    "alfred",
    "alpaca",
    "chatqa",
    "codellama-70b-instruct",
    "falcon-instruct",
    "granite-instruct",
    "magicoder",
    "solar-instruct",
    "starcoder2-instruct",
}
TRIM, NO_TRIM = {"trim": "both"}, {"trim": "none"}
EXAONE_TRIMS = {"system": TRIM, "user": TRIM, "assistant": TRIM}

# What has to change in our layout to give llama.cpp's prompts. A dict changes part of a turn.
DIFFERENCES = {
    "bailing2": {"system": {"close": "<|role_end|>"}},
    "chatglm4": {"generation_prompt": "<|assistant|>\n"},
    "command-r": {"system": TRIM},
    "deepseek3": {"system": {"close": "\n\n"}},
    "exaone3": {**EXAONE_TRIMS, "default_system": None},
    "exaone4": {
        "system": Turn("[|system|]", "[|endofturn|]\n", "both"),
        "user": Turn("[|user|]", "\n", "both"),
        "assistant": Turn("[|assistant|]", "[|endofturn|]\n", "both"),
        "generation_prompt": "[|assistant|]",
    },
    "falcon3": {"assistant": {"close": "\n"}},
    "gemma": {"system": TRIM},
    "gpt-oss": {
        "start": "",
        "system": Turn("<|start|>system<|message|>", "<|end|>"),
        "assistant": Turn("<|start|>assistant<|message|>", "<|return|>"),
        "last_assistant": None,
    },
    "hunyuan-dense": {
        "user": {"close": "<｜hy_Assistant｜>"},
        "generation_prompt": "",
        "ending": "",
    },
    "hunyuan-moe": {"system_user": None},
    "llama2": {
        "system": Turn("", "\n"),
        "user": Turn("[INST] ", " [/INST]"),
        "system_user": None,
        "assistant": Turn("", EOS),
    },
    "llama4": {"user": TRIM, "assistant": TRIM},
    "mistral-v3": {"system_place": "first_user"},
    "mistral-v3-tekken": {"system_place": "first_user"},
    "openchat": {"system": {"open": ""}},
    "rwkv-world": {"system": TRIM, "ending": "Assistant:", "after_assistant": Tail("", "")},
    "smolvlm": {"system": Turn("", "\n\n")},
    "solar-open": {"system": {"open": "<|begin|>system<|content|>"}},
    "zephyr": {role: {"close": "<|endoftext|>\n"} for role in ("system", "user", "assistant")},
}
DROPS_SYSTEM = {"yandex"}
WRITES_ITS_BOS = {"gigachat", "hunyuan-ocr"}  # the others leave it to the tokenizer


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_gguf(tmp_path_factory.mktemp("builtins") / "tiny.gguf", add_bos=False)


def applied(url, messages, prompted):
    body = {"messages": messages, "add_generation_prompt": prompted}
    return servers.post(f"{url}/apply-template", body)["prompt"]


def as_llama_cpp(name, changes):
    layout = BUILTINS[name].layout
    for field, change in changes.items():
        value = getattr(layout, field)._replace(**change) if isinstance(change, dict) else change
        layout = layout._replace(**{field: value})
    prompts = []
    for messages, prompted in plain_grid():
        kept = [message for message in messages if message["role"] != "system" or name not in DROPS_SYSTEM]
        prompt = layout.write(kept, prompted)
        prompts.append(
            fill(
                prompt if name in WRITES_ITS_BOS else prompt.removeprefix(BOS), BUILTINS[name].special_tokens
            )
        )
    return prompts


def test_every_name_in_llama_servers_help_is_a_builtin():
    usage = subprocess.run([servers.program("llama-server"), "--help"], capture_output=True, text=True).stdout
    listed = re.search(r"list of built-in templates:(.*?)\(env", usage, re.DOTALL)[1]
    assert set(listed.replace(",", " ").split()) == set(BUILTINS) - NOT_IN_LLAMA_CPP


@pytest.mark.parametrize("name", sorted(set(BUILTINS) - NOT_IN_LLAMA_CPP))
def test_differs_from_llama_cpp_exactly_as_listed(name, model):
    with servers.llama_server(model, "--no-jinja", "--chat-template", name, "--no-prefill-assistant") as url:
        theirs = [applied(url, *request) for request in plain_grid()]
    changes = DIFFERENCES.get(name, {})
    assert as_llama_cpp(name, changes) == theirs
    for needed in changes:
        assert as_llama_cpp(name, {field: changes[field] for field in changes if field != needed}) != theirs


def test_the_manual_lists_the_same_differences():
    manual = (Path(__file__).parents[2] / "docs/builtins.md").read_text("utf-8")
    table = manual.partition("## Differences from llama.cpp")[2].partition("\n## ")[0]
    assert set(re.findall(r"^\| `([^`]+)`", table, re.MULTILINE)) == {*DIFFERENCES, *DROPS_SYSTEM}


@pytest.mark.parametrize("name", BUILTINS)
def test_its_jinja_runs_in_llama_server(name, model, tmp_path):
    builtin, tokens = BUILTINS[name], {"bos_token": "<s>", "eos_token": "<|im_end|>"}
    path = tmp_path / "template.jinja"
    path.write_bytes(write_jinja(builtin.layout).encode())
    with servers.llama_server(model, "--chat-template-file", path, "--no-prefill-assistant") as url:
        for messages, prompted in plain_grid():
            ours = fill(builtin.layout.write(messages, prompted), tokens)
            # llama-server makes this change in the output of any gpt-oss template.
            assert applied(url, messages, prompted) in (ours, ours.replace("<|return|>", "<|end|>"))
        with pytest.raises(servers.ServerError, match="Unsupported role: tool"):
            applied(url, [*chat("U"), {"role": "tool", "content": "1.8 m"}], True)
