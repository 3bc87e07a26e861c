import json
import shutil

import pytest
from transformers import AutoTokenizer

import chatplate
from tests.support.sources import HI, TIDE, labelled, sample_gguf, write_files

TOKENS = "{{ bos_token }}|{{ eos_token }}|{{ pad_token }}|{{ messages[0].content }}"
VOCABULARY = {"added_tokens": [], "model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}


def config(**settings):
    return {"tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", **settings}}


def named(**templates):
    return [{"name": name, "template": text} for name, text in templates.items()]


LAYOUTS = {
    "config": config(chat_template=labelled("config")),
    "list": config(chat_template=named(default=labelled("d"), tool_use=labelled("t"), rag="{% broken")),
    "three that disagree": {
        **config(chat_template=labelled("config")),
        "chat_template.json": {"chat_template": labelled("json")},
        "chat_template.jinja": labelled("jinja"),
    },
    "config before chat_template.json": {
        **config(chat_template=labelled("config")),
        "chat_template.json": {"chat_template": labelled("json")},
    },
    "a file hides the config's tool_use": {
        **config(chat_template=named(default=labelled("d"), tool_use=labelled("t"))),
        "chat_template.jinja": labelled("jinja"),
    },
    "additional": {
        **config(),
        "chat_template.jinja": labelled("jinja"),
        "additional_chat_templates/tool_use.jinja": labelled("tools"),
    },
    "tokens as objects": config(
        chat_template=TOKENS, bos_token={"__type": "AddedToken", "content": "<s>"}, eos_token="</s>"
    ),
    "tokens in the map": {
        **config(chat_template=TOKENS, eos_token="<old>"),
        "special_tokens_map.json": {"bos_token": {"content": "<s>"}, "eos_token": "</s>"},
    },
    "the class's tokens": config(chat_template=TOKENS, tokenizer_class="Qwen2Tokenizer"),
}


@pytest.mark.parametrize("tools", [None, TIDE])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_reads_as_in_transformers(tmp_path, layout, tools):
    write_files(tmp_path, {"tokenizer.json": VOCABULARY, **LAYOUTS[layout]})
    expected = AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(HI, tools=tools, tokenize=False)
    for source in (tmp_path, str(tmp_path / "tokenizer_config.json")):
        assert chatplate.load(source).render(HI, tools, fit=False) == expected


def test_smollm2(smollm2_folder, smollm2_gguf):
    expected = AutoTokenizer.from_pretrained(smollm2_folder).apply_chat_template(
        HI, tokenize=False, add_generation_prompt=True
    )
    for source in (smollm2_folder, smollm2_gguf):
        template = chatplate.load(source)
        assert template.render(HI) == expected
        assert (template.model.end_tokens, template.model.adds_bos) == (("<|im_end|>",), False)
        assert ("<|im_start|>", 1, True) in template.model.added_tokens()


def test_a_processors_template_serves_when_it_is_the_only_one(tmp_path):
    write_files(tmp_path, {**config(), "chat_template.json": {"chat_template": labelled("json")}})
    assert chatplate.load(tmp_path).render(HI) == "json:Hi"


def test_a_models_template_file_has_the_models_tokens(tmp_path):
    write_files(tmp_path, {**config(eos_token="</s>"), "chat_template.jinja": TOKENS})
    assert chatplate.load(tmp_path / "chat_template.jinja").render(HI) == "|</s>||Hi"


def test_a_config_under_another_name(tmp_path):
    write_files(tmp_path, {"saved (1).json": {"chat_template": TOKENS, "eos_token": "</s>"}})
    assert chatplate.load(tmp_path / "saved (1).json").render(HI) == "|</s>||Hi"
    write_files(tmp_path, {"noted.json": "// saved\n" + json.dumps({"chat_template": TOKENS})})
    with pytest.raises(chatplate.SourceError, match=r"not valid JSON: .*line 1"):
        chatplate.load(tmp_path / "noted.json")


def test_a_gguf_serves_when_the_files_beside_it_have_no_template(tmp_path):
    sample_gguf(write_files(tmp_path, config()) / "m.gguf", labelled("gguf"))
    assert chatplate.load(tmp_path).render(HI) == "gguf:Hi"
    shutil.copy(tmp_path / "m.gguf", tmp_path / "n.gguf")
    with pytest.raises(chatplate.SourceError, match="holds 2 GGUF models"):
        chatplate.load(tmp_path)


def test_a_config_with_a_bom_and_crlf(tmp_path):
    text = json.dumps({"chat_template": labelled("own")}, indent=1).replace("\n", "\r\n")
    (tmp_path / "tokenizer_config.json").write_bytes(text.encode("utf-8-sig"))
    assert chatplate.load(tmp_path).render(HI) == "own:Hi"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "is not a model"),
        ({"tokenizer_config.json": '{\n"a": }'}, "tokenizer_config.json is not valid JSON: .*line 2"),
        ({"tokenizer_config.json": "[]"}, "expected a JSON object"),
        ({"tokenizer_config.json": "[" * 100_000}, "nested too deeply"),
    ],
)
def test_a_bad_folder_is_named(tmp_path, files, cause):
    with pytest.raises(chatplate.SourceError, match=cause):
        chatplate.load(write_files(tmp_path, files))
