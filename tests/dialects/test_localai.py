import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import chatplate
from chatplate import dialects
from chatplate.dialects.localai.script import PromptSource
from chatplate.loading import config_of, load_all
from tests.dialects.battery import CALLS, PLAIN_CHATS, RESULTS, SYSTEM, TOOLS, USER, turn
from tests.support.corpus import corpus_files
from tests.support.models import tiny_gguf
from tests.support.reference import outcome

AS_SENT = [
    {**call, "function": {**call["function"], "arguments": json.dumps(call["function"]["arguments"])}}
    for call in CALLS
]
REQUESTS = [(chat, None) for chat in PLAIN_CHATS] + [
    ([SYSTEM, USER, turn("assistant", text, tool_calls=AS_SENT), *RESULTS], TOOLS) for text in ("", "Wait")
]
CONFIG = """\
name: mine
stopwords: [END]
template:
  chat: "{{ .Input }}>"
  chat_message: "{{ .RoleName }}:{{ .Content }}"
"""


def test_corpus_configs_agree_with_go(go):
    compared = 0
    for path in corpus_files("localai/*.yaml"):
        reading = dialects.read(path.read_text("utf-8"), name=path.name, folder=path.parent)
        config = yaml.safe_load(path.read_text("utf-8"))
        if reading.script is None:
            assert config["template"]["use_tokenizer_template"]
            continue
        for key, value in config["template"].items():
            if len(str(value)) < 50 and (file := path.with_name(f"{value}.tmpl")).exists():
                config["template"][key] = file.read_text("utf-8")
        template = chatplate.Template(reading.script)
        for messages, tools in REQUESTS:
            ours = outcome(chatplate.Error, template.render, messages, tools, fit=False)
            assert ours == go.localai_prompt(config, messages, tools), (path.name, messages)
        for key, script in reading.prompts.items():
            program = outcome(chatplate.Error, script.compile)
            assert (program and program.run({"input": "I"})) == go.run(config["template"][key], Input="I")
        compared += 1
    assert compared > 20


def test_configs_that_are_not_valid_yaml_are_refused_by_line():
    for path in corpus_files("localai-invalid/*.yaml"):
        with pytest.raises(chatplate.SourceError, match=r"line \d+: not valid YAML"):
            chatplate.load(path)


VALUES = st.recursive(
    st.sampled_from(
        [".Input", ".MessageIndex", "$.Instruction", '"é<\\n"', "`a`", "1", "2.5", "true", "'a'"]
    ),
    lambda value: st.one_of(
        st.builds("({} {})".format, st.sampled_from(["not", "len", "toJson", "print", "html", "js"]), value),
        st.builds(
            "({} {} {})".format,
            st.sampled_from(["and", "or", "eq", "ne", "lt", "println", 'printf "%v|%5s"', 'printf "%q%03d"']),
            value,
            value,
        ),
    ),
    max_leaves=4,
)
BODIES = st.recursive(
    st.one_of(
        st.sampled_from([" text\n", "{{/* note */}}", "{{ $v }}"]), st.builds("{{{{- {} }}}}".format, VALUES)
    ),
    lambda body: st.one_of(
        st.builds("{}{}".format, body, body),
        st.builds("{{{{ if {} -}}}}{}{{{{ else }}}}{}{{{{ end }}}}".format, VALUES, body, body),
        st.builds("{{{{ with $v := {} }}}}{{{{ . }}}}{{{{ $v }}}}{{{{ end }}}}{}".format, VALUES, body),
        st.builds("{{{{ range $i := 2 }}}}{{{{ $v = $i }}}}{{{{ end }}}}{}".format, body),
    ),
    max_leaves=5,
)


@settings(max_examples=300)
@given(BODIES)
def test_generated_go_templates_agree_with_go(go, body):
    source = '{{ $v := "" }}' + body
    ours = outcome(chatplate.Error, lambda: PromptSource(source, "t").compile().run({"input": "In é"}))
    assert ours == go.run(source, Input="In é")


def test_a_gallery_file_with_overrides():
    gallery = {"name": "g", "config_file": CONFIG, "overrides": {"template": {"chat": "[{{ .Input }}]"}}}
    template = chatplate.load(yaml.safe_dump(gallery))
    assert template.render([USER]) == "[user:Hi]"
    assert template.declared_stop == ("END",)


def test_a_list_holds_several_models():
    configs = [yaml.safe_load(CONFIG) | {"name": name} for name in "ab"]
    assert [config_of(one).name for one in load_all(yaml.safe_dump(configs))] == ["a", "b"]


def test_jinja_in_chat_message():
    config = {"template": {"jinja_template": True, "chat_message": "{{ messages[0].content }}!"}}
    assert chatplate.load(yaml.safe_dump(config)).render([USER]) == "Hi!"


@pytest.mark.parametrize(
    "section",
    [{}, {"function": "F" + "{{ .Input }}"}, {"use_tokenizer_template": True, "chat": "{{ .Input }}"}],
)
def test_the_ggufs_template_is_used_when_none_is_configured(tmp_path, section):
    tiny_gguf(tmp_path / "m.gguf", "<{{ messages[0].content }}>")
    (tmp_path / "m.yaml").write_text(yaml.safe_dump({"parameters": {"model": "m.gguf"}, "template": section}))
    assert chatplate.load(tmp_path / "m.yaml").render([USER]) == "<Hi>"


def test_a_template_file_is_found_beside_the_config_and_nowhere_else(tmp_path):
    (tmp_path / "models").mkdir()
    config = tmp_path / "models" / "m.yaml"
    for folder in (tmp_path, tmp_path / "models"):
        (folder / "wrap.tmpl").write_bytes(b"\xef\xbb\xbf{{ .Input }}\r\n>")
    config.write_text("template:\n  chat: wrap\n")
    assert chatplate.load(config).render([USER]) == "Hi\n>"
    for value, cause in (("../wrap", "outside the config's folder"), ("typo", "typo.tmpl, which is not")):
        config.write_text(f"template:\n  chat: {value}\n")
        with pytest.raises(chatplate.SourceError, match=cause):
            chatplate.load(config)


def test_a_failing_template_is_an_error_that_names_it():
    with pytest.raises(chatplate.TemplateError, match=r"template.chat_message, line 1: .*field Text"):
        chatplate.load(CONFIG.replace(".Content", ".Text")).render([USER])
