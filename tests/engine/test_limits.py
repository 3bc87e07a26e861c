import json
import subprocess
import sys

import pytest

import chatplate
from tests.engine import runaways
from tests.support.chats import chat
from tests.support.corpus import corpus_texts
from tests.support.reference import SPECIAL_TOKENS, outcome


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_every_runaway_is_refused_under_a_cap_on_memory():
    done = subprocess.run([sys.executable, runaways.__file__], capture_output=True, timeout=300, check=True)
    endings = zip(runaways.RUNAWAYS, json.loads(done.stdout), strict=True)
    assert [(source[-80:], cause) for source, (cause, _) in endings if cause != "refused"] == []


@pytest.mark.parametrize(
    ("body", "messages"),
    [
        ("{% if m.role %}{{ m.content }}{% endif %}" * 200, chat("U", "x" * 1_000_000)),
        ("{% if m.role %}{{ m.content | trim }}{% endif %}" * 200, chat("U", "x" * 1_000_000)),
        ("{% for _ in range(200) %}{{ m.content }}{% endfor %}", chat("U", "x" * 1_000_000)),
        (
            "{% macro f() %}{{ m.content }}{% endmacro %}" + "{% set _ = f() %}" * 200,
            chat("U", "x" * 1_000_000),
        ),
        (("{% if m.role %}" + "x" * 1000 + "{% endif %}") * 200, chat("U" * 1000)),
        ("{% for _ in messages %}" + "x" * 200 + "{% endfor %}", chat("U" * 1000)),
    ],
    ids=["copies", "trimmed copies", "inner loop", "macro", "literals", "every pair"],
)
def test_all_that_a_loop_over_messages_writes_is_metered(body, messages):
    source = "{% for m in messages %}" + body + "{% endfor %}"
    with pytest.raises(chatplate.LimitError, match="builds more text"):
        chatplate.Template(source).render(messages, fit=False)


def test_budgets_grow_with_the_input():
    messages = chat("S" + "UA" * 4999 + "U", "{} " + "word " * 640)
    template = chatplate.load("llama3")
    assert len(template.render(messages)) > 32_000_000


def test_text_gathered_in_a_namespace_is_charged_only_for_what_it_gains():
    source = "{% set ns = namespace(all='') %}{% for m in messages %}"
    source += "{% set ns.all = ns.all ~ m.content %}{% endfor %}{{ ns.all }}"
    messages = chat("UA" * 1000, "{} " + "word " * 200)
    assert chatplate.Template(source).render(messages, fit=False) == "".join(m["content"] for m in messages)


def test_a_template_may_look_through_the_whole_chat_for_each_message():
    source = (
        "{% for a in messages %}{% for b in messages if a.content == b.content %}.{% endfor %}{% endfor %}"
    )
    assert chatplate.Template(source).render(chat("UA" * 500), fit=False) == "." * 1000


@pytest.mark.parametrize("lookup", [".role", ".get('role')"])
def test_nested_lookups_are_compiled_once(lookup):
    expression = "m.role"
    for _ in range(30):
        expression = f"(m if true else {expression}){lookup}"
    template = chatplate.Template("{% for m in messages %}{{ " + expression + " ~ m.content }}{% endfor %}")
    assert template.render(chat("U")) == "useruser 0"


def test_no_real_template_is_refused_a_long_chat():
    messages = chat("UA" * 250 + "U", "{} " + "word " * 100)
    refused = [
        name
        for name, source in corpus_texts("jinja/*.jinja").items()
        if outcome(chatplate.LimitError, render_or_refuse, source, messages) is None
    ]
    assert refused == []


def render_or_refuse(source, messages):
    try:
        return chatplate.Template(source, special_tokens=SPECIAL_TOKENS).render(messages, fit=False)
    except chatplate.LimitError:
        raise
    except chatplate.Error as error:
        return error
