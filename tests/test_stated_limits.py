"""The sizes of templates, values and YAML in docs/limits.md, just under each and far over."""

import json

import pytest

import chatplate
from chatplate.loading import from_text
from tests.support.sources import HI
from tests.support.templates import HARBOUR


def nested(depth):
    value = "x"
    for _ in range(depth):
        value = [value]
    return value


def render(source, **options):
    return from_text(source + "{{ messages[0].content }}", dialect="jinja").render(HI, **options)


def go(source):
    return from_text(source + "{{ .Prompt }}", dialect="go").render(HI)


def localai(extra):
    return from_text("template:\n  chat_message: '{{.Content}}'\n" + extra, dialect="localai").render(HI)


LIMITS = {
    "Jinja's characters": (lambda n: render("x" * n), 999_000),
    "Jinja's tokens": (lambda n: render("{{1}}" * (n // 3)), 59_000),
    "Go's characters": (lambda n: go("x" * n), 1_048_000),
    "Go's tokens": (lambda n: go("{{1}}" * (n // 3)), 29_000),
    "Go's levels": (lambda n: go("{{ if 1 }}" * n + "{{ end }}" * n), 60),
    "an integer's bits": (lambda n: render("{{ 2 ** bits }}", variables={"bits": n}), 1023),
    "a range": (lambda n: render("{{ range(size) | length }}", variables={"size": n}), 100_000),
    "one value": (lambda n: render("{{ 'x' * size }}", variables={"size": n}), 7_900_000),
    "levels in tools": (lambda n: render("{{ tools | tojson }}", tools=[{"name": "a", "b": nested(n)}]), 120),
    "levels in a template's values": (
        lambda n: render(
            "{% set ns = namespace(v=1) %}{% for i in range(n) %}{% set ns.v = [ns.v] %}{% endfor %}"
            "{{ ns.v }}",
            variables={"n": n},
        ),
        250,
    ),
    "YAML's characters": (lambda n: localai("a: " + "x" * n), 8_300_000),
    "YAML's levels": (lambda n: localai("a: " + "[" * n + "]" * n), 60),
    "YAML's values": (lambda n: localai(f"a: &a [{'1,' * 999}]\nb: [{'*a,' * (n // 1000)}]"), 198_000),
}


@pytest.mark.parametrize("name", LIMITS)
def test_just_under_works_and_far_over_is_refused(name):
    attempt, size = LIMITS[name]
    assert "Hi" in attempt(size)
    with pytest.raises(chatplate.Error, match=r"limit|more than|too (deep|large|long)"):
        attempt(10 * size)


def test_arguments_that_are_nested_too_deeply_make_a_broken_call():
    def parsed(depth):
        arguments = '{"a": ' + "[" * depth + "]" * depth + "}"
        reply = f'<tool_call>{{"name": "f", "arguments": {arguments}}}</tool_call>'
        return chatplate.Template(HARBOUR).parse(reply)["tool_calls"][0]["function"]["arguments"]

    assert list(json.loads(parsed(95))) == ["a"]
    assert parsed(100_000).count("[") == 100_000
    with pytest.raises(json.JSONDecodeError):
        json.loads(parsed(150))
