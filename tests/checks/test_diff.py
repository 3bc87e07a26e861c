import json

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import chatplate
from chatplate.checks import diff
from chatplate.checks.differences import spans
from chatplate.cli import main
from tests.support.corpus import corpus_files
from tests.support.models import tiny_gguf
from tests.support.reference import transformers_render
from tests.support.templates import HARBOUR

TURN = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
ASK = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
BASE = "{% for m in messages %}" + TURN + "{% endfor %}" + ASK


def differences(a, b):
    return diff(chatplate.Template(a), chatplate.Template(b))


def run(*arguments, **options):
    return CliRunner().invoke(main, ["diff", *map(str, arguments)], catch_exceptions=False, **options)


def test_how_a_template_is_written_does_not_matter():
    other = BASE.replace(
        TURN, "{# a turn #}{{ '<|im_start|>' ~ m['role'] ~ '\\n' ~ m['content'] }}<|im_end|>\n"
    )
    assert differences(BASE, other) == []
    assert (run(BASE, other).exit_code, run(BASE, other).output) == (0, "no differences\n")


@pytest.mark.parametrize(
    ("other", "roles", "settings"),
    [
        (BASE.replace("m.content", "m.content | trim"), "u", {}),
        (BASE.replace("in messages", "in messages if m.role != 'system'"), "su", {}),
        (BASE.replace("in messages", "in messages[-7:]"), "uauauauau", {}),
        (
            BASE.replace("in messages", "in (messages | reverse if messages | length == 3 else messages)"),
            "uau",
            {},
        ),
        (BASE + "{% if not add_generation_prompt %}.{% endif %}", "ua", {"add_generation_prompt": False}),
        (BASE + "{% if think is false %}<think></think>{% endif %}", "u", {"variables": {"think": False}}),
        (BASE + "{% if effort == 'max' %}!{% endif %}", "u", {"variables": {"effort": "max"}}),
        (BASE.replace("{{ m.content }}", "{{ m.reasoning_content }}{{ m.content }}"), "uau", {}),
        (BASE + "{% if 'bank' in messages[-1].content %}Pay.{% endif %}", "u", {}),
        (BASE + "{% for d in documents or [] %}{{ d.text }}{% endfor %}", "u", {}),
        (BASE + "{% if messages[0].role == 'assistant' %}{{ raise_exception('No') }}{% endif %}", "au", {}),
    ],
    ids="trim system window order training switch effort reasoning phrase documents refusal".split(),
)
def test_a_planted_difference_is_shown_by_its_smallest_conversation(other, roles, settings):
    first = differences(BASE, other)[0]
    assert "".join(message["role"][0] for message in first.conversation) == roles
    assert {name: getattr(first, name) for name in settings} == settings
    request = {
        name: getattr(first, name) for name in ("tools", "documents", "variables", "add_generation_prompt")
    }
    assert first.a == transformers_render(BASE, first.conversation, **request)
    if first.error is None:
        assert first.b == transformers_render(other, first.conversation, **request)
    else:
        assert (first.b, first.error) == (None, "No")


def test_a_difference_in_every_prompt_is_reported_once():
    assert [one.title for one in differences(BASE, "Ahoy. " + BASE)] == ["a user's message"]


def test_a_dropped_role_is_not_reported_again_for_each_text():
    found = differences(BASE, BASE.replace("in messages", "in messages if m.role != 'system'"))
    assert [one.title for one in found] == ["a system message", "a system message as a list of parts"]


def test_a_difference_in_calls_alone_is_found():
    first = differences(HARBOUR, HARBOUR.replace("arguments | tojson", "arguments | tojson(indent=2)"))[0]
    assert first.title == "a tool call and its result"


def test_whitespace_is_visible_and_coloured():
    other = BASE.replace("assistant\n", "assistant \t")
    done = run(BASE, other)
    assert done.exit_code == 1
    assert done.stdout.splitlines()[3:] == [
        "Given a user's message:",
        '    user: "Hello."',
        "  …",
        "  Hello.<|im_end|>↵",
        "- <|im_start|>assistant↵",
        "+ <|im_start|>assistant·→",
    ]
    assert "\x1b[32m\x1b[7m·→" in run(BASE, other, color=True).stdout


def test_a_templates_escape_codes_do_not_reach_the_terminal():
    assert "\x1b" not in run(BASE, BASE + "\x1b]0;title\x07").stdout


def folder(path, eos_token_id=258, end_id=258, **tokens):
    """What `tiny_gguf` would have been converted from."""
    added = {257: "<s>", end_id: "<|im_end|>", 259: "<|im_start|>"}
    config = {"chat_template": BASE, "bos_token": "<s>", "eos_token": "<|im_end|>", "add_bos_token": True}
    config["added_tokens_decoder"] = {n: {"content": text, "special": True} for n, text in added.items()}
    path.mkdir()
    (path / "tokenizer_config.json").write_text(json.dumps(config | tokens))
    (path / "generation_config.json").write_text(json.dumps({"eos_token_id": eos_token_id}))
    return path


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"eos_token_id": [258, 259]}, [("stop strings", "<|im_end|>", "<|im_end|>, <|im_start|>")]),
        ({"bos_token": "<|im_start|>"}, [("bos_token", "<s>", "<|im_start|>")]),
        ({"add_bos_token": False}, [("whether the tokenizer adds BOS", "yes", "no")]),
        ({"end_id": 300, "eos_token_id": 300}, [("the id of <|im_end|>", "258", "300")]),
    ],
)
def test_a_gguf_beside_its_original(tmp_path, changes, expected):
    done = run(tiny_gguf(tmp_path / "m.gguf", BASE), folder(tmp_path / "original", **changes), "--json")
    assert [(one["title"], one["a"], one["b"]) for one in json.loads(done.stdout)] == expected
    assert done.exit_code == bool(expected)


def test_a_modelfile_beside_its_jinja(tmp_path):
    model = tiny_gguf(tmp_path / "m.gguf", "{{ bos_token }}" + BASE)
    go = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    go += "<|im_start|>assistant\n"
    (tmp_path / "Modelfile").write_text(f'FROM ./m.gguf\nTEMPLATE """{go}"""\nSYSTEM Be kind.\n')
    first = json.loads(run(model, tmp_path / "Modelfile", "--json").stdout)[0]
    assert first["b"] == "<|im_start|>system\nBe kind.<|im_end|>\n" + first["a"]


@pytest.mark.parametrize("source", ["absent.jinja", "{% if messages %}", "{{ 'x' * 10**9 }}"])
def test_trouble_is_not_taken_for_a_difference(source):
    done = run("chatml", source)
    assert (done.exit_code, done.stdout, done.stderr[:7]) == (2, "", "Error: ")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(*[st.lists(st.sampled_from(["a", "<b>", " ", "\n", "\r", "é"])).map("".join)] * 2)
def test_spans_lose_no_text(a, b):
    assert ["".join(side) for side in zip(*spans(a, b), strict=True)] == [a, b]


def test_real_templates_equal_themselves_and_differ_from_chatml():
    for path in corpus_files("jinja/*.jinja")[::70]:
        assert (run(path, path).exit_code, run(path, "chatml", "--all").exit_code) == (0, 1), path.name


def test_a_cut_in_long_text_is_found_and_shown_in_brief():
    whole = "{% for m in messages %}{{ m.role }}) {{ m.content | string }};{% endfor %}"
    cut = whole.replace("string", "string | truncate(5000)")
    for arguments in (["diff", whole, cut], ["check", cut]):
        done = CliRunner().invoke(main, arguments)
        assert done.exit_code == 1
        assert "a long message" in done.stdout
        assert max(map(len, done.stdout.splitlines())) < 300
