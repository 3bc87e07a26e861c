import copy

import pytest

import chatplate
from chatplate.errors import SandboxError, TemplateSyntaxError
from tests.support.corpus import corpus_texts

HI = [{"role": "user", "content": "Hi", "list": [1]}]


def render(source, messages=HI):
    return chatplate.Template(source, name="t.jinja").render(messages, fit=False)


def test_an_open_block_is_named_with_its_line():
    with pytest.raises(TemplateSyntaxError, match=r"t.jinja, line 2: .*'for'") as caught:
        render("Hello\n{% for m in messages %}{{ m.content }}")
    assert caught.value.excerpt == "{% for m in messages %}{{ m.content }}"


@pytest.mark.parametrize(
    ("source", "line", "cause"),
    [
        ("{% if a %}\n{% for m in a %}\n{% endfor %}\nend", 1, "{% endif %} before the end of the template"),
        (
            "{% for m in a %}\n{% if m %}\n{% else %}\n{% endfor %}",
            2,
            "{% endif %} before the 'endfor' on line 4",
        ),
        (
            "{% if a %}\n  {% if b %}\n    {% if c %}\n  {% endif %}\n{% endif %}",
            3,
            "'if' block is never closed",
        ),
        ("{% if a %}\n  {% if b %}\n  {% endif %}\n", 1, "'if' block is never closed"),
        ("a\r\n{% macro f() %}\r\n\r\nb", 2, "{% endmacro %}"),
        ("\n{% generation %}\n\nb", 2, "{% endgeneration %}"),
        ("{% if a %}\n  {% for b in a %}\n{% elif c %}\n{% endif %}", 2, "before the 'elif' on line 3"),
        ("\n{% set a %}\n\nb", 2, "{% endset %}"),
        ("\n{# note\n\nb", 2, "end of comment"),
        ("\n{% raw %}\n\nb", 2, "end of raw"),
        ("{% if a %}\n\n{% endfi %}", 3, "unknown tag 'endfi'"),
        ("{% if a %}\n{% endif %}\n{% endif %}", 3, "unknown tag 'endif'"),
    ],
)
def test_an_unclosed_block_is_reported_where_it_opened(source, line, cause):
    with pytest.raises(TemplateSyntaxError) as caught:
        render(source)
    assert caught.value.line == line
    assert cause in caught.value.cause


def test_a_block_opened_above_qwen3s_template_is_reported_at_line_1():
    (source,) = corpus_texts("jinja/llamacpp__Qwen-Qwen3-0.6B.jinja").values()
    with pytest.raises(TemplateSyntaxError) as caught:
        render("{% if messages %}\n" + source)
    assert (caught.value.line, caught.value.excerpt) == (1, "{% if messages %}")


def test_a_failure_has_the_line_on_which_it_happened():
    with pytest.raises(chatplate.TemplateError) as caught:
        render("{% for m in messages %}\n{{ m.role }}\n{{ m.content + 1 }}\n{% endfor %}")
    assert (caught.value.line, caught.value.excerpt) == (3, "{{ m.content + 1 }}")


def test_a_missing_argument_names_its_macro():
    with pytest.raises(chatplate.TemplateError, match="parameter 'a' of greet"):
        render("{% macro greet(a) %}{{ a.b }}{% endmacro %}{{ greet() }}")


def test_a_templates_own_refusal_is_distinct():
    with pytest.raises(chatplate.RefusalError, match="line 1: No thanks"):
        render("{{ raise_exception('No thanks') }}")


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages.__class__.__mro__ }}",
        "{{ raise_exception.__globals__.x }}",
        "{{ (messages | attr('__class__')).x }}",
        "{{ '{0.__class__.__mro__}'.format(messages) }}",
        "{{ cycler.__init__.__globals__ }}",
        "{{ (messages | select).gi_frame.f_back }}",
        "{% include 'other' %}",
        "{% import 'other' as o %}",
        "{{ messages.append(1) }}",
        "{{ messages[0].update(role='x') }}",
        "{{ messages[0].list.clear() }}",
    ],
)
def test_the_sandbox_holds(source):
    with pytest.raises(SandboxError):
        render(source)


@pytest.mark.parametrize(
    "source", ["{{ messages | indent }}", "{% set m = messages[0] %}{% set m.role = 1 %}"]
)
def test_the_callers_data_is_not_changed(source):
    messages = copy.deepcopy(HI)
    with pytest.raises(chatplate.TemplateError):
        render(source, messages)
    assert messages == HI


@pytest.mark.parametrize("text", ['"""', "{x}", "v1", "'\\\n", "\0", "#1"])
def test_template_text_never_becomes_code(text):
    assert (
        render(f"a{{% raw %}}{text}.{{% endraw %}}{{{{ messages[0].content ~ {text!r} }}}}")
        == f"a{text}.Hi{text}"
    )
