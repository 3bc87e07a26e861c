import json

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import chatplate
from chatplate.cli import main
from chatplate.dialects.jinja.writer import on_one_line
from chatplate.loading import from_text
from chatplate.probing.builtins import BUILTINS
from tests.support.chats import chat
from tests.support.conversations import REQUESTS
from tests.support.corpus import corpus_texts
from tests.support.models import tiny_gguf
from tests.support.quirks import quirk_source
from tests.support.reference import SPECIAL_TOKENS, outcome
from tests.support.templates import HARBOUR, NUMBERED


def statuses(conversion):
    return {one.area: one.status for one in conversion.proof}


def run(*arguments):
    return CliRunner().invoke(main, ["convert", *map(str, arguments)])


@pytest.mark.parametrize("target", ["jinja", "ollama", "localai", "jan"])
def test_every_builtin_converts(target):
    for name in list(BUILTINS)[:: 1 if target == "ollama" else 3]:
        proof = statuses(chatplate.convert(chatplate.load(name), target))
        assert {proof["plain chat"], proof["system"], proof["padded text"]} == {"exact"}, name


def assert_converts_exactly(template, *chats):
    modelfile, config = (from_text(chatplate.convert(template, to).text) for to in ("ollama", "localai"))
    for converted in (modelfile, config, from_text(chatplate.convert(modelfile, "jinja").text)):
        for messages in chats:
            assert converted.render(messages) == template.render(messages)


def test_system_text_that_is_written_twice_stays_so():
    template = chatplate.Template(
        "{% for m in messages %}{% if m.role == 'system' %}Mind: {{ m.content | trim }};{% endif %}"
        "{{ m.role }}) {{ m.content | trim }};{% endfor %}assistant) "
    )
    assert_converts_exactly(template, chat("UAU"), chat("SUAU", " {}\n"))
    with pytest.raises(chatplate.ConversionError, match="system text more than once"):
        chatplate.convert(template, "jan-parts", lossy=True)


@pytest.mark.parametrize("first", [0, 1])
def test_numbered_questions_keep_their_numbers(first):
    source = (
        "{% set n = namespace(asked=FIRST) %}{% for m in messages %}{% if m.role == 'user' %}"
        "Ask {{ n.asked }}) {% set n.asked = n.asked + 1 %}{% else %}{{ m.role }}) {% endif %}"
        "{{ m.content }};{% endfor %}assistant) "
    )
    template = chatplate.Template(source.replace("FIRST", str(first)))
    assert_converts_exactly(template, chat("UAU"), chat("S" + "UA" * 5000 + "U"))
    assert chatplate.convert(template, "thebloke").text.endswith(f";Ask {first}) {{prompt}};assistant) ")


def test_what_the_engine_does_is_reported_as_such():
    conversion = chatplate.convert(chatplate.Template(HARBOUR), "ollama", context_length=99, base="m.gguf")
    assert {(one.area, one.by_engine) for one in conversion.losses} == {
        ("role order", True),
        ("tools", True),
    }
    assert conversion.text.startswith("FROM m.gguf\n")
    assert conversion.text.endswith('PARAMETER stop "<|im_end|>"\nPARAMETER num_ctx 99\n')


def test_a_change_to_basic_chat_writes_nothing_unless_lossy(tmp_path):
    refused = run(NUMBERED, "--to", "ollama", "-o", tmp_path / "Modelfile")
    assert (refused.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert "\n  + …1] user: Question 1\\n[2] assistant: \n" in refused.stderr
    assert run(NUMBERED, "--to", "ollama", "-o", tmp_path, "--lossy").exit_code == 0
    assert "exists; pass --force" in run("chatml", "--to", "ollama", "-o", tmp_path / "Modelfile").stderr


def test_the_file_goes_to_stdout_and_the_proof_to_stderr():
    done = run("chatml", "--to", "localai")
    assert yaml.safe_load(done.stdout)["stopwords"] == ["<|im_end|>"]
    assert "plain chat" in done.stderr


def test_a_fallback_is_never_written(tmp_path):
    with pytest.raises(chatplate.ConversionError, match="has no chat template"):
        chatplate.convert(chatplate.load(tiny_gguf(tmp_path / "m.gguf")), "jinja", lossy=True)


def test_an_unknown_eos_is_not_dropped_in_silence():
    source = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    assert "eos_token, which is unknown" in run(source, "--to", "ollama").stderr
    assert '"</s>"' in run(source, "--to", "ollama", "--eos", "</s>").stdout


@pytest.mark.parametrize("add_bos", [True, False])
def test_bos_is_written_only_if_the_engine_adds_none(tmp_path, add_bos):
    template = chatplate.load(tiny_gguf(tmp_path / "m.gguf", add_bos=add_bos), template="gemma")
    assert ("<s>" in chatplate.convert(template, "ollama").text) is not add_bos


def test_a_bos_that_opens_every_turn_stays(smollm2_folder):
    unknown = chatplate.Template(HARBOUR, special_tokens={"bos_token": "<|im_start|>"})
    for template in (chatplate.load(smollm2_folder), unknown):
        assert from_text(chatplate.convert(template, "ollama").text).render(chat("U")) == template.render(
            chat("U")
        )


def test_jinja_from_a_modelfile_writes_the_bos_that_ollama_would_add(tmp_path):
    tiny_gguf(tmp_path / "m.gguf")
    (tmp_path / "Modelfile").write_text('FROM ./m.gguf\nTEMPLATE "{{ .System }}|{{ .Prompt }}>"\nSYSTEM Hm')
    text = chatplate.convert(chatplate.load(tmp_path / "Modelfile"), "jinja").text
    assert chatplate.Template(text, special_tokens=SPECIAL_TOKENS).render(chat("U")) == "<s>Hm|user 0>"


def test_tools_and_reasoning_survive_a_trip_through_ollama():
    modelfile = chatplate.convert(chatplate.Template(HARBOUR), "ollama").text
    proof = statuses(chatplate.convert(from_text(modelfile), "jinja"))
    assert proof["plain chat"] == proof["system"] == "exact"
    assert proof["tools"] != "not expressible"


def test_a_tool_template_joins_the_default_one_in_a_single_file():
    template = chatplate.Template("plain {{ messages[0].content }} \n", tool_use=HARBOUR)
    assert chatplate.convert(template, "jinja").losses == []
    assert list(chatplate.convert(template, "hf").files)[1].endswith("tool_use.jinja")


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("A{system_message}B{prompt}C", {"system_prompt": "A", "user_prompt": "B", "ai_prompt": "C"}),
        ("B\n{prompt}C", {"user_prompt": "B\n", "ai_prompt": "C"}),
    ],
)
def test_parts_and_strings_are_each_others_reverse(text, parts):
    written = chatplate.convert(chatplate.load(text), "jan-parts").text
    assert json.loads(written) == parts
    assert chatplate.convert(chatplate.load(written), "thebloke").text == text


@pytest.mark.parametrize("ending", ["\n", "\r\n\n"])
def test_a_line_break_that_a_file_would_lose_is_not_called_exact(ending):
    template = chatplate.load(json.dumps({"user_prompt": "Q: ", "ai_prompt": f" A:{ending}"}))
    with pytest.raises(chatplate.ConversionError, match=r"- Q: Question 1 A:\\.*\n  \+ Q: Question 1 A:"):
        chatplate.convert(template, "thebloke")
    assert statuses(chatplate.convert(template, "jan-parts"))["plain chat"] == "exact"


def test_a_flat_target_lists_what_it_loses_over_several_turns():
    assert (
        statuses(chatplate.convert(chatplate.load("mistral-v7"), "thebloke"))["several turns"] == "different"
    )


def test_real_templates_mean_the_same_on_one_line():
    for name, source in list(corpus_texts("jinja/*.jinja").items())[::3]:
        line = on_one_line(source)
        assert "\n" not in line and line == line.strip()
        templates = [chatplate.Template(text, special_tokens=SPECIAL_TOKENS) for text in (source, line)]
        for request in (REQUESTS["several turns"], REQUESTS["parallel calls"]):
            first, second = (outcome(chatplate.Error, one.render, **request, fit=False) for one in templates)
            assert first == second, name


AWKWARD = st.lists(
    st.sampled_from(['"', '"""', "\n", "\r\n", " ", "\\", "#}", "}}", "{%", "\xa0", "é", "$(x)", ": ", "'"]),
    max_size=4,
)


@settings(max_examples=40)
@given(st.tuples(AWKWARD, AWKWARD, AWKWARD), st.sampled_from(["ollama", "localai", "jan"]))
def test_any_text_in_a_template_stays_text(texts, target):
    first, second, third = (repr("".join(pieces)) for pieces in texts)
    turn = f"{{{{ '<' ~ m.role ~ '>' ~ {second} ~ m.content ~ {third} ~ '<end>' }}}}"
    template = chatplate.Template(f"{{{{ {first} }}}}{{% for m in messages %}}{turn}{{% endfor %}}")
    text = chatplate.convert(template, target).text
    read = from_text(text, dialect="jinja" if target == "jan" else target)
    assert read.render(chat("SUAU"), fit=False) == template.render(chat("SUAU"))


def test_a_copy_that_fails_in_transformers_is_not_called_exact():
    appending = "{% set seen = [] %}{% set _ = seen.append(call) %}{{- '<tool_call>"
    template = chatplate.Template(HARBOUR.replace("{{- '<tool_call>", appending))
    (tools,) = chatplate.convert(template, "jinja").losses
    assert (tools.area, tools.status) == ("tools", "not expressible")
    assert "the source itself fails on a call and its result" in tools.detail


def test_what_only_fitting_renders_is_not_called_exact():
    conversion = chatplate.convert(chatplate.Template(quirk_source("no-system")), "ollama")
    system = next(one for one in conversion.proof if one.area == "system")
    assert (system.status, system.is_fatal) == ("different", False)
    assert system.detail.startswith("on purpose: the source refuses a chat of system/user")


def test_a_proof_gives_one_cause_and_a_diff_in_lines_that_fit(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    proof = run(HARBOUR, "--to", "ollama", "--base", "m.gguf").stderr
    assert max(map(len, proof.splitlines())) <= 80
    assert proof.count("merges") == 1
    assert (
        "role order        different: Ollama merges neighbouring messages of one role\n"
        "    - …art|>user\\nQuestion 1<|im_end|>\\n<|im_start|>user\\nQuestion 2<|im_e…\n"
        "    + …art|>user\\nQuestion 1\\n\\nQuestion 2<|im_end|>\\n<|im_start|>assistan…\n"
    ) in proof


def test_a_fault_is_not_hidden_behind_the_spelling_of_json():
    source = HARBOUR.replace(
        "{{- message.content or '' }}", "{{- message.content | replace('Result 2', '!') }}"
    )
    tools = next(
        one for one in chatplate.convert(chatplate.Template(source), "ollama").proof if one.area == "tools"
    )
    assert not tools.by_engine
    assert "two calls" in tools.detail


def test_an_unset_switch_that_is_a_third_state_keeps_its_prompt():
    source = HARBOUR.replace("is false else ''", "is false else '<think>' if enable_thinking else ''")
    conversion = chatplate.convert(chatplate.Template(source), "ollama")
    assert from_text(conversion.text).render(chat("U")).endswith("assistant\n")
    assert (statuses(conversion)["plain chat"], statuses(conversion)["reasoning"]) == ("exact", "different")


def test_a_modelfiles_parser_survives_a_copy():
    source = 'FROM m.gguf\nPARSER qwen3\nTEMPLATE "{{ .System }}{{ .Prompt }}>"'
    assert "\nPARSER qwen3\n" in chatplate.convert(from_text(source), "ollama").text


@pytest.mark.parametrize("version", ["", "new", "1", "0.x"])
def test_a_release_that_is_none_is_refused(version):
    assert "is not a release of Ollama" in run("chatml", "--to", "ollama", "--ollama-version", version).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["jinja", "--base", "m.gguf"], "--base is only for --to ollama or localai"),
        (["localai", "--ollama-version", "0.11.11"], "--ollama-version is only for --to ollama"),
        (["kubeai"], "takes a file with a `kind: Model` in it"),
    ],
)
def test_what_would_be_ignored_is_refused(arguments, cause):
    assert cause in run("chatml", "--to", *arguments).stderr


def test_a_source_that_cuts_long_text_is_not_exact():
    source = "{% for m in messages %}{{ m.role }}) {{ m.content[:5000] }};{% endfor %}assistant) "
    with pytest.raises(chatplate.ConversionError, match="with a long text"):
        chatplate.convert(chatplate.Template(source), "ollama")


def test_a_source_that_writes_later_calls_another_way_is_not_exact():
    source = HARBOUR + "{{ 'Again' if messages | selectattr('tool_calls') | list | length > 1 }}"
    (loss,) = (
        one for one in chatplate.convert(chatplate.Template(source), "ollama").losses if "call" in str(one)
    )
    assert (loss.area, loss.by_engine) == ("tools", False)
    assert "a call after a result" in loss.detail
