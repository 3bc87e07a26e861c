"""Faults with one right answer."""

import json

import jinja2
import pytest

import chatplate
from chatplate.model import Model
from chatplate.repair import unescaped
from chatplate.repair.source import without_mutation
from tests.support.conversations import assistant, system, user
from tests.support.reference import SPECIAL_TOKENS, transformers_render

TURNS = "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}<|end|>\n{% endfor %}"
ASK = "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
PROMPT = "<|user|>\nHi<|end|>\n<|assistant|>\n"


def fixed(source, **options):
    text = chatplate.fix(chatplate.Template(source, special_tokens=SPECIAL_TOKENS, **options)).text
    assert chatplate.fix(chatplate.Template(text)).text == text
    return text


def prompt_of(text, messages=None):
    return transformers_render(text, messages or [user("Hi")], add_generation_prompt=True)


def test_pasted_escapes_are_decoded():
    assert prompt_of(fixed(json.dumps(TURNS + ASK)[1:-1])) == PROMPT


def test_escapes_in_a_prompt_string_are_decoded():
    text = chatplate.fix(chatplate.load(r"Q: {prompt}\nA:")).text
    assert prompt_of(text) == "Q: Hi\nA:"


def test_a_template_on_one_line_keeps_its_own_escapes():
    source = r"{% for m in messages %}{{ m.role + ': \"' + m.content + '\n' }}{% endfor %}"
    assert source in fixed(source)


def test_any_json_string_is_decoded():
    text = 'a\\n"b"\n\t🌊é\\'
    assert unescaped(json.dumps(text)) == unescaped(json.dumps(text)[1:-1] + "\n") == text


@pytest.mark.parametrize("start", ["{{ bos_token }}{{ bos_token }}", "{{ bos_token }}\n<s>"])
def test_a_doubled_bos_becomes_one(start):
    assert prompt_of(fixed(start + TURNS + ASK)) == f"<s>{PROMPT}"


def test_space_before_bos_goes_only_where_an_engine_would_add_another():
    source = "\n{{ bos_token }}" + TURNS + ASK
    assert prompt_of(fixed(source, model=Model(adds_bos=True))) == f"<s>{PROMPT}"
    assert prompt_of(fixed(source)) == f"\n<s>{PROMPT}"


@pytest.mark.parametrize("end", ["", "\n"])
def test_a_missing_generation_prompt_is_added(end):
    text = fixed(TURNS + end)
    assert prompt_of(text) == PROMPT
    assert transformers_render(text, [user("Hi")]) == "<|user|>\nHi<|end|>\n"


def test_a_generation_prompt_that_is_always_there_is_not_doubled():
    source = (
        TURNS.replace("{{ m.content", "{{ '<|say|>' if m.role == 'assistant' }}{{ m.content")
        + "<|assistant|>\n\n"
    )
    assert prompt_of(fixed(source)) == PROMPT


@pytest.mark.parametrize(
    "source",
    [
        "{% set ns = namespace(all=[]) %}{% for m in messages %}{%- set _ = ns.all.append(m.content) -%}\n"
        "{% endfor %}{% set first = ns.all.pop(0) %}{{ first }}|{{ ns.all | join(',') }}",
        "{% set all = [] %}{% for m in messages %}{% set _ = all.extend([m.content, 'all']) %}{% endfor %}"
        "{% set _ = all.insert(0, '%}') %}{% set last = all.pop() %}{{ all | join(',') }} all {{ last }}",
        "{% set seen = {'n': 0} %}{% for m in messages %}{{ seen.n }}{{ m.content }}"
        "{% set _ = seen.update({'n': seen['n'] + 1}) %}{% endfor %}",
        "{% set first = messages.pop(0) %}[{{ first.content }}]"
        "{% for m in messages %}{{ m.content }}{% endfor %}",
        "{% set all = [] %}{% for m in messages %}{{ all.append(m.content) or '' }}{% endfor %}"
        "{{ all | join(',') }}",
    ],
)
def test_forbidden_calls_do_what_they_do_outside_the_sandbox(source):
    chat = [system("S"), user("U"), assistant("A"), user("V")]
    with pytest.raises(jinja2.exceptions.SecurityError):
        prompt_of(source, chat)
    expected = jinja2.Environment(trim_blocks=True).from_string(source).render(messages=list(chat))
    assert transformers_render(fixed(source), chat) == expected


def test_a_call_that_cannot_be_mended_is_a_loss():
    source = TURNS.replace("<|end|>", "{% set _ = m.update({'a': 1}) if m.role == 'system' %}")
    conversion = chatplate.fix(chatplate.Template(source))
    assert any("sandbox" in loss.detail for loss in conversion.losses)


def test_bad_arguments_are_named():
    with pytest.raises(chatplate.Error, match="takes a Template, not str"):
        chatplate.fix(TURNS)
    with pytest.raises(chatplate.Error, match="'ollama' is not a target of fix"):
        chatplate.fix(chatplate.Template(TURNS), target="ollama")


@pytest.mark.parametrize("junk", ["{{", "{%'", "{#", "{{\\'"])
def test_text_that_only_looks_like_tags_is_passed_over(junk):
    source = TURNS + "{% raw %}" + junk * 100_000 + "{% endraw %}"
    assert without_mutation(source) == (source, [])
