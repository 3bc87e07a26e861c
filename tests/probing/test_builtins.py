import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import chatplate
from chatplate.cli import main
from chatplate.dialects.jinja.generator import write_jinja
from chatplate.probing.builtins import BUILTINS, builtin_for_tokens, find_builtin
from chatplate.probing.layout import fill
from tests.support.chats import PADDED, chat, plain_grid
from tests.support.corpus import corpus_texts
from tests.support.reference import transformers_render

GOLDEN = Path(__file__).parent / "golden"
GRID = {
    "user": chat("U"),
    "user-assistant": chat("UA"),
    "system-user": chat("SU"),
    "system-user-assistant-user-padded": chat("SUAU", PADDED),
}

# The model's own template for each built-in that the corpus has one for.
MODELS = {
    "alfred": "ollama__alfred-26",
    "bailing": "llamacpp-test__inclusionAI-Ling-lite",
    "chatglm3": "llamacpp-test__ChatGLM3",
    "chatglm4": "gguf__glm4-9b",
    "chatml": "llamacpp-test__teknium-OpenHermes-2.5-Mistral-7B",
    "codellama-70b-instruct": "hfjs__codellama-CodeLlama-70b-Instruct-hf",
    "command-r": "llamacpp-test__CohereForAI-c4ai-command-r-plus",
    "deepseek": "hfjs__deepseek-ai-deepseek-coder-33b-instruct",
    "deepseek-ocr": "vllm__deepseek_ocr",
    "deepseek2": "hfjs__deepseek-ai-deepseek-llm-7b-chat",
    "deepseek3": "gguf__deepseek-v3-671b",
    "exaone3": "gguf__exaone3.5-7.8b",
    "exaone4": "axolotl__exaone4",
    "gemma": "axolotl__gemma3",
    "glmedge": "llamacpp-test__GLMEdge",
    "granite": "llamacpp-test__ibm-granite-granite-3.0-8b-instruct",
    "granite-4.0": "gguf__granite4",
    "granite-instruct": "gguf__granite-code-3b",
    "hunyuan-dense": "xinference__Hy-MT2-1.8B",
    "hunyuan-moe": "vllm__tool_hunyuan_a13b",
    "kimi-k2": "llamacpp__moonshotai-Kimi-K2",
    "llama2": "gguf__llama2-7b",
    "llama3": "llamacpp-test__Llama-3",
    "llama4": "gguf__llama4",
    "megrez": "llamacpp-test__Infinigence-Megrez-3B-Instruct",
    "minicpm": "llamacpp-test__MiniCPM-3B-OpenHermes-2.5-v2-GGUF",
    "mistral-v1": "llamacpp-test__mistralai-Mistral-7B-Instruct-v0.2",
    "mistral-v3": "llamacpp-test__Mistral-Large-Instruct-2407",
    "mistral-v3-tekken": "llamacpp__mistralai-Mistral-Nemo-Instruct-2407",
    "mistral-v7": "llamacpp-test__mistralai-Mistral-Large-Instruct-2411",
    "mistral-v7-tekken": "gguf__mistral-small-24b",
    "monarch": "llamacpp-test__mlabonne-AlphaMonarch-7B",
    "openchat": "hfjs__openchat-openchat-3.5-0106",
    "phi3": "llamacpp__microsoft-Phi-3.5-mini-instruct",
    "phi4": "llamacpp-test__phi-4",
    "rwkv-world": "llamacpp__llama-cpp-rwkv-world",
    "seed_oss": "llamacpp__ByteDance-Seed-OSS",
    "solar-instruct": "hfjs__upstage-SOLAR-10.7B-Instruct-v1.0",
    "vicuna": "llamacpp-test__eachadea-vicuna-13b-1.1",
    "vicuna-orca": "llamacpp-test__Orca-Vicuna",
    "zephyr": "hfjs__HuggingFaceH4-zephyr-7b-beta",
}

every_builtin = pytest.mark.parametrize("builtin", BUILTINS.values(), ids=BUILTINS)


@every_builtin
def test_golden_prompts(builtin):
    template = chatplate.load(builtin.name)
    for case, messages in GRID.items():
        assert template.render(messages).encode() == (GOLDEN / builtin.name / case).read_bytes()


def test_no_golden_file_is_left_over():
    files = {(path.parent.name, path.name) for path in GOLDEN.glob("*/*")}
    assert files == {(name, case) for name in BUILTINS for case in GRID}


@every_builtin
def test_transformers_renders_its_jinja_as_its_layout_says(builtin):
    for messages, prompted in plain_grid():
        prompt = transformers_render(
            write_jinja(builtin.layout),
            messages,
            special_tokens=builtin.special_tokens,
            add_generation_prompt=prompted,
        )
        assert prompt == fill(builtin.layout.write(messages, prompted), builtin.special_tokens)


def test_they_agree_with_the_models_own_templates():
    sources = corpus_texts("jinja/*.jinja")
    for name, file in MODELS.items():
        tokens = {"bos_token": "", "eos_token": "", **BUILTINS[name].special_tokens}
        for messages in (chat("SU", PADDED), chat("SUAUAU", PADDED)):
            theirs = transformers_render(
                sources[f"{file}.jinja"], messages, special_tokens=tokens, add_generation_prompt=True
            )
            assert chatplate.load(name).render(messages) == theirs, name


@every_builtin
@pytest.mark.parametrize("fit", [True, False])
def test_no_message_is_dropped(builtin, fit):
    template = chatplate.load(builtin.name)
    for letters in ("S", "SA", "SSU", "UU", "AU", "UAA", "SUAA", "SUASU", "UAS", "SUU"):
        messages = chat(letters)
        try:
            prompt = template.render(messages, fit=fit)
        except chatplate.MessageError, chatplate.RefusalError:
            assert not fit or "U" not in letters, letters
        else:
            assert all(prompt.count(message["content"]) == 1 for message in messages), letters


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"role": "tool", "content": "1.8 m"}, "Unsupported role: tool"),
        (
            {"role": "assistant", "tool_calls": [{"function": {"name": "tide"}}]},
            "Tool calls are not supported",
        ),
        ({"role": "user", "content": [{"type": "image"}]}, "Only text parts"),
    ],
)
def test_what_it_cannot_write_is_refused(message, cause):
    with pytest.raises(chatplate.RefusalError, match=cause):
        chatplate.load("chatml").render([*chat("U"), message], fit=False)


@every_builtin
def test_it_is_recognised_and_stops_as_it_says(builtin):
    found = chatplate.Template(write_jinja(builtin.layout), special_tokens=builtin.special_tokens).format
    assert BUILTINS[found.family].layout == builtin.layout
    assert builtin.stop
    assert found.stop == builtin.stop


def test_a_models_eos_does_not_replace_a_familys_own_marker():
    template = chatplate.Template(
        write_jinja(BUILTINS["llama3"].layout), special_tokens={"eos_token": "<|end_of_text|>"}
    )
    assert template.render(chat("UA")).endswith("assistant 1<|eot_id|>")
    assert template.stop == ["<|eot_id|>"]


def test_names_and_aliases():
    for builtin in BUILTINS.values():
        assert {find_builtin(name.upper()).name for name in (builtin.name, *builtin.aliases)} == {
            builtin.name
        }
    assert find_builtin("Llama-3").name == "llama3"
    assert find_builtin("seed-oss").name == "seed_oss"
    assert find_builtin("llama3.jinja") is None


@pytest.mark.parametrize(
    ("tokens", "name"),
    [
        ("<|im_start|> <|im_end|>", "chatml"),
        ("<|im_start|> <|im_end|> <|im_sep|>", "phi4"),
        ("<|im_start|> <|im_end|> <start_of_turn> <end_of_turn>", "gemma"),
        ("<|start_header_id|> <|end_header_id|> <|eot_id|>", "llama3"),
        ("[INST] [/INST]", "mistral-v3"),
        ("[INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT]", "mistral-v7"),
        ("[INST] [/INST] <start_of_turn> <end_of_turn>", None),
        ("<|start_header_id|>", None),
        ("<s> </s>", None),
    ],
)
def test_control_tokens_identify_a_family(tokens, name):
    assert builtin_for_tokens(tokens.split()) == BUILTINS.get(name)


def templates(*arguments):
    return CliRunner().invoke(main, ["templates", *arguments])


def test_the_command_lists_them():
    assert [line.split()[0] for line in templates().stdout.splitlines()] == ["NAME", *BUILTINS]
    listed = json.loads(templates("--json").stdout)
    assert [entry["name"] for entry in listed] == list(BUILTINS)
    assert json.loads(templates("monarch", "--json").stdout)["example"] == "<s>user\nHi</s>\n<s>assistant\n"


def test_the_command_prints_one_as_jinja():
    assert templates("Gemma3").stdout == write_jinja(BUILTINS["gemma"].layout)


def test_the_command_suggests_a_name():
    result = templates("zepyhr")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "did you mean zephyr" in result.stderr
