"""What a source turns out to be."""

import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import chatplate
from chatplate.loading import config_of, files_of, from_text, load_all, load_model
from tests.support.models import tiny_gguf
from tests.support.sources import HI, file_server, labelled, sample_gguf, write_files

LINES = "{% for m in messages %}\n[{{ m.content }}]\n{% endfor %}\n"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("text", [LINES, "[{{ .Prompt }}]\n", "[{prompt}]\n"])
@pytest.mark.parametrize(("bom", "line_end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_any_dialect_as_text_or_as_a_saved_file(text, bom, line_end):
    saved = bom + text.replace("\n", line_end)
    Path("t.jinja").write_bytes(saved.encode())
    for template in (chatplate.load(saved), chatplate.load("t.jinja"), from_text(saved)):
        assert template.render(HI).removesuffix("\n") == "[Hi]"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf_16_reads_like_utf_8(encoding):
    Path("t.jinja").write_bytes(LINES.replace("\n", "\r\n").encode(encoding))
    assert chatplate.load("t.jinja").render(HI).removesuffix("\n") == "[Hi]"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (("é" + LINES).encode("cp1252"), "encoding"),
        (bytes(64), "not a text file"),
        (rb"{{ \"a\" + messages[0].content }}\n", "JSON"),
        (b"", "empty"),
        (b"just words", "not a template"),
    ],
)
def test_a_bad_file_is_named(data, cause):
    Path("t.jinja").write_bytes(data)
    with pytest.raises(chatplate.Error, match=rf"(?s)t\.jinja.*{cause}"):
        chatplate.load("t.jinja")


@pytest.mark.parametrize(
    "typo", ["typo.jinja", "dir/typo.jinja", "./a/b", "chatmll", "", "a\0b", Path("chatml"), 7]
)
def test_a_typo_is_never_a_prompt(typo):
    with pytest.raises(chatplate.SourceError):
        chatplate.load(typo)
    with pytest.raises(chatplate.SourceError):
        chatplate.load("chatml", template=typo)


def test_a_folder_named_like_a_builtin_is_the_source_but_not_the_template():
    write_files(Path("chatml"), {"chat_template.jinja": labelled("own")})
    assert chatplate.load("chatml").render(HI) == "own:Hi"
    assert chatplate.load("chatml", template="ChatML").render(HI).startswith("<|im_start|>user")


def test_a_modelfile_supplies_the_model_and_stop_strings(tmp_path):
    sample_gguf(tmp_path / "m.gguf", labelled("own"))
    write_files(tmp_path, {"Modelfile": "FROM ./m.gguf\nPARAMETER stop END\nPARAMETER num_ctx 99\n"})
    template = chatplate.load("Modelfile")
    assert (template.render(HI), template.stop[0], template.model.context_length) == ("own:Hi", "END", 99)
    assert files_of(template) == (tmp_path / "Modelfile", tmp_path / "m.gguf")
    assert load_model("Modelfile").special_tokens["bos_token"] == "<s>"

    (tmp_path / "m.gguf").unlink()
    with pytest.raises(chatplate.SourceError, match=r"Modelfile has no template.*m\.gguf"):
        chatplate.load("Modelfile")


def test_a_config_with_a_template_needs_no_model(tmp_path):
    write_files(tmp_path, {"Modelfile": 'FROM ./gone.gguf\nTEMPLATE "[{{ .Prompt }}]"\nPARAMETER stop END\n'})
    assert chatplate.load("Modelfile").render(HI) == "[Hi]"
    assert "END" not in chatplate.load("Modelfile", template="chatml").stop
    assert "END" in chatplate.load("chatml", template="Modelfile").stop


def test_a_config_that_names_itself(tmp_path):
    write_files(tmp_path, {"Modelfile": "FROM ./Modelfile\n"})
    with pytest.raises(chatplate.SourceError, match="name each other"):
        chatplate.load("Modelfile")


def test_several_models_in_one_file(tmp_path):
    models = "".join(f"- name: {name}\n  template:\n    chat: {name}\n" for name in "ab")
    write_files(tmp_path, {"models.yaml": models, "a.tmpl": "A {{.Input}}", "b.tmpl": "B {{.Input}}"})
    first, second = load_all("models.yaml")
    assert (config_of(first).name, config_of(second).name) == ("a", "b")
    assert second.render(HI).startswith("B ")
    assert tmp_path / "b.tmpl" in files_of(second)
    with pytest.raises(chatplate.SourceError, match=r"2 models \(a, b\)"):
        chatplate.load("models.yaml")


def test_a_model_of_a_running_ollama(ollama, tmp_path, monkeypatch):
    tiny_gguf(tmp_path / "m.gguf")
    write_files(tmp_path, {"Modelfile": 'FROM ./m.gguf\nTEMPLATE "[{{ .Prompt }}]"\n'})
    ollama.create("loaded", tmp_path / "Modelfile")
    monkeypatch.setenv("OLLAMA_HOST", ollama.env["OLLAMA_HOST"])
    assert chatplate.load("ollama://loaded").render(HI) == ollama.prompt("loaded", HI)


def test_a_tokenizer_for_a_gguf_or_a_bare_template(smollm2_folder, tmp_path):
    path = sample_gguf(tmp_path / "m.gguf", labelled("own"))
    with pytest.raises(chatplate.SourceError, match="--tokenizer"):
        chatplate.load(labelled("own")).encode(HI)
    renamed = shutil.copy(smollm2_folder / "tokenizer.json", tmp_path / "other.json")
    assert chatplate.load(path, tokenizer=renamed).encode(HI)[-3:] == [845, 42, 26843]
    assert chatplate.load(path, tokenizer=smollm2_folder).model.special_tokens["eos_token"] == "</s>"
    bare = chatplate.load(labelled("") + "{{ eos_token }}", tokenizer=smollm2_folder)
    assert bare.render(HI) == ":Hi<|im_end|>"


def test_a_template_depends_on_files_that_could_yet_appear(tmp_path):
    write_files(tmp_path, {"m/tokenizer_config.json": {}, "t.jinja": LINES})
    files = files_of(chatplate.load("m", template="t.jinja"))
    assert {tmp_path / "t.jinja", tmp_path / "m/chat_template.jinja"} <= set(files)
    assert files_of(chatplate.load(LINES)) == ()


def test_a_strangers_text_reads_no_file_and_no_url(tmp_path):
    path = sample_gguf(tmp_path / "m.gguf", labelled("private"))
    write_files(tmp_path, {"t.jinja": labelled("private"), "t.tmpl": "private {{.Input}}"})
    with file_server({"/t": labelled("private").encode()}) as server:
        for text in (
            "t.jinja",
            str(path),
            f"{server.url}/t",
            f"FROM {path}",
            "name: a\ntemplate:\n  chat: t\n",
        ):
            with suppress(chatplate.Error):
                assert "private" not in from_text(text).render(HI)
    assert not server.requests


def test_a_strangers_text_has_the_models_tokens_and_templates(tmp_path):
    model = load_model(sample_gguf(tmp_path / "m.gguf", labelled("own")))
    assert from_text("monarch\n", model).render(HI) == "<s>user\nHi</s>\n<s>assistant\n"
    assert from_text(None, model).render(HI) == from_text("default", model).render(HI) == "own:Hi"
    assert (
        from_text('{"chat_template": "{{ bos_token + messages[0].content }}"}', model).render(HI) == "<s>Hi"
    )


@given(
    st.lists(st.sampled_from(["{", "}", "%", '"chat_template":', '"', "\n", "FROM ", ".", "prompt", "\0"]))
)
def test_any_text_gives_a_template_or_one_of_our_errors(pieces):
    with suppress(chatplate.Error):
        assert isinstance(from_text("".join(pieces)), chatplate.Template)
