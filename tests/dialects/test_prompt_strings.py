import json

import pytest
import yaml

import chatplate
from chatplate.dialects.prompt_string import Parts, split
from tests.support.chats import chat
from tests.support.corpus import corpus_files
from tests.support.models import tiny_gguf

SU = chat("SU")


def test_corpus_strings_split_and_render():
    entries = json.loads(corpus_files("prompt-strings.json")[0].read_bytes())
    for text in (entry["prompt_template"] for entry in entries):
        has_system = split(text, "t").system_prompt is not None
        prompt = chatplate.load(text).render(SU if has_system else SU[1:])
        assert prompt == text.format(system_message="system 0", system_prompt="system 0", prompt="user 1")


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("A{system_message}B{prompt}C", ("A", "B", "C")),
        ("A{system_prompt}B{ Prompt }C", ("A", "B", "C")),
        ("{system}B{instruction}", ("", "B", "")),
        ("B{prompt}C", (None, "B", "C")),
        ('{"a": 1} {prompt} {}', (None, '{"a": 1} ', " {}")),
    ],
)
def test_splitting(text, parts):
    assert split(text, "t") == Parts(*parts)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("A{prompt}B{system_message}C", "must come before"),
        ("{system_message}B{prompt}C{prompt}D", "second place"),
        ("A{system_message}B", "no {prompt}"),
        ("{context} {prompt}", "{context} is not a marker"),
    ],
)
def test_what_cannot_be_split_says_why(text, cause):
    with pytest.raises(chatplate.SourceError, match=cause):
        chatplate.load(text)


def test_system_text_is_never_lost_and_a_marker_in_a_message_stays_text():
    assert (
        chatplate.load("B{prompt}C").render(chat("SU", "{}{{prompt}}"))
        == "Bsystem 0{prompt}\n\nuser 1{prompt}C"
    )
    assert chatplate.load("A{system_message}B{prompt}C").render(chat("U")) == "ABuser 0C"


SETTINGS = {"prompt_template": "A{system_message}B{prompt}C", "ctx_len": 99}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"id": "m", "settings": SETTINGS, "parameters": {"stop": ["END"]}}, indent="\t"),
        yaml.safe_dump({**SETTINGS, "stop": ["END"]}),
        yaml.safe_dump({"prompt_template": SETTINGS["prompt_template"], "ctx_size": 99, "stop": ["END"]}),
        json.dumps(
            {"system_prompt": "A", "user_prompt": "B", "ai_prompt": "C", "stop": "END", "ctx_len": 99}
        ),
    ],
)
def test_jans_files_render_as_jan_does(text):
    template = chatplate.load(text)
    assert template.render(chat("SUAU")) == "Asystem 0Buser 1Cassistant 2Buser 3C"
    assert template.render(chat("U")) == "Buser 0C"
    assert (template.declared_stop, template.model.context_length) == (("END",), 99)


@pytest.mark.parametrize(
    ("override", "prompt"),
    [
        (None, "own user 0"),
        ("{{ bos_token }}!{{ messages[0].content }}", "<s>!user 0"),
        ("mine.jinja", "file user 0"),
    ],
)
def test_todays_model_yml(tmp_path, override, prompt):
    tiny_gguf(tmp_path / "model.gguf", "own {{ messages[0].content }}")
    (tmp_path / "mine.jinja").write_text("file {{ messages[0].content }}")
    config = {"model_path": "llamacpp/models/m/model.gguf", "chat_template": override}
    (tmp_path / "model.yml").write_text(yaml.safe_dump(config))
    assert chatplate.load(tmp_path / "model.yml").render(chat("U")) == prompt


@pytest.mark.parametrize(
    ("saved", "prompt"),
    [(b"Q: {prompt} A:\r\n", "Q: user 0 A:"), (b"Q: {prompt}\r\nA:\r\n", "Q: user 0\nA:\n")],
)
def test_the_line_break_that_ends_a_file_of_one_line_is_the_editors(tmp_path, saved, prompt):
    (tmp_path / "prompt.txt").write_bytes(saved)
    assert chatplate.load(tmp_path / "prompt.txt").render(chat("U")) == prompt


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"```json\n{json.dumps(SETTINGS)}\n```\n", "Markdown fence"),
        (f"// exported\n{json.dumps(SETTINGS)}", "not valid"),
        (
            "apiVersion: chatplate.dev/v1\nkind: model\nspec:\n  chatTemplate: Q {prompt}\n",
            "no `kind: Model`",
        ),
    ],
)
def test_a_spoiled_config_is_never_taken_for_the_template_in_it(text, cause):
    with pytest.raises(chatplate.SourceError, match=cause):
        chatplate.load(text)


def test_a_template_may_print_another_kind_of_manifest():
    example = 'Reply like {"apiVersion": "v1", "kind": "Pod", "spec": {}}. '
    assert chatplate.load(example + "{{ messages[0].content }}").render(chat("U")) == example + "user 0"
