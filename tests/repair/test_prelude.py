"""The fixed template, run by plain transformers."""

import json
from random import Random

import pytest

import chatplate
from chatplate.repair import repaired_text
from chatplate.repair.macros import macros_for
from tests.support import repairs
from tests.support.conversations import TIDE, assistant, call, parts, result, system, user
from tests.support.corpus import corpus_texts
from tests.support.quirks import QUIRKS, quirk_source
from tests.support.reference import outcome, transformers_render


def template_of(source):
    return chatplate.Template(source, special_tokens=repairs.TOKENS)


def rendered(name, messages, **options):
    fixed = repaired_text(template_of(quirk_source(name)))
    return transformers_render(fixed, messages, add_generation_prompt=True, **options)


@pytest.mark.parametrize("name", QUIRKS)
def test_each_chat_gives_what_render_gives(name):
    template = template_of(source := quirk_source(name))
    fixed = chatplate.fix(template).text
    assert source.removesuffix("\n") in fixed
    assert [shape for shape in repairs.SHAPES if not repairs.is_whole(fixed, shape)] == []
    assert chatplate.fix(template_of(fixed)).text == fixed
    random = Random(name)
    for _ in range(25):
        messages, tools = repairs.random_chat(random)
        if expected := outcome(chatplate.Error, template.render, messages, tools, add_generation_prompt=True):
            assert transformers_render(fixed, messages, tools=tools, add_generation_prompt=True) == expected


def test_real_templates_come_through_whole_and_no_sound_prompt_changes():
    for name, source in list(corpus_texts("jinja/llamacpp__*.jinja").items())[::6]:
        fixed = chatplate.fix(template := template_of(source)).text
        if repairs.is_whole(fixed, "string content"):
            assert [shape for shape in repairs.SHAPES if not repairs.is_whole(fixed, shape)] == [], name
        assert repairs.changed_prompts(template, fixed) == [], name


def test_system_text_and_turns_are_arranged_for_a_strict_template():
    chat = [
        system("Rule"),
        assistant("Hi"),
        user(parts("A", "B")),
        user("C"),
        assistant("D"),
        system("E"),
        user("F"),
    ]
    turns = [("user", "Rule"), ("model", "Hi"), ("user", "A\nB\n\nC"), ("model", "D"), ("user", "E\n\nF")]
    written = "".join(f"<start_of_turn>{role}\n{text}<end_of_turn>\n" for role, text in turns)
    assert rendered("no-system", chat) == f"<s>{written}<start_of_turn>model\n"


def test_a_picture_is_an_error_and_not_dropped():
    source = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    with pytest.raises(Exception, match="no place for a part of type image_url"):
        transformers_render(
            repaired_text(template_of(source)), [user([{"type": "image_url", "image_url": {}}])]
        )


def test_results_follow_the_order_of_their_calls_where_text_has_no_ids():
    calls = [call({"port": "Oslo"}, call_id="one"), call({"port": "Bergen"}, call_id="two")]
    chat = [user("Tides?"), assistant("", tool_calls=calls), result("Second", "two"), result("First", "one")]
    prompt = rendered("no-system", chat, tools=[TIDE])
    assert "<tool_response>\nFirst\n</tool_response>\n\n<tool_response>\nSecond\n</tool_response>" in prompt


def test_a_call_and_its_result_get_the_same_short_id():
    chat = repairs.SHAPES["long call id"].messages
    assert rendered("moving-tools", chat, tools=[TIDE]).count('"789abcdef"') == 2


@pytest.mark.parametrize("name", ["bare-json", "no-system"])
def test_an_empty_part_beside_a_call_is_no_text(name):
    """vLLM passes "" in that form to a template that loops over content."""
    asking, calling, answer = repairs.CALLING.messages
    chats = ([asking, {**calling, "content": content}, answer] for content in ("", parts("")))
    assert len({rendered(name, chat, tools=[TIDE]) for chat in chats}) == 1


def test_a_mention_of_the_closing_tag_is_kept():
    chat = [user("How?"), assistant("Keep: the </think> tag ends it."), user("Why?")]
    source = (
        "{% for m in messages %}{{ m.role }}: "
        "{{ m.content if m.reasoning_content is defined else m.content.split('</think>')[-1] }};{% endfor %}"
    )
    assert "Keep: the </think> tag ends it." in transformers_render(repaired_text(template_of(source)), chat)


def test_only_the_repairs_that_are_needed_are_written():
    conversion = chatplate.fix(template_of(quirk_source("json-calls")))
    assert "The role developer becomes system." in conversion.notes
    assert not any(word in " ".join(conversion.notes) for word in ("merged", "nearest user", "described"))
    assert "fit_merge" not in conversion.text


def test_what_jinja_cannot_do_is_a_loss():
    (loss,) = chatplate.fix(template_of(quirk_source("opened-reasoning"))).losses[-1:]
    assert (loss.area, loss.status) == ("reasoning", "not expressible")
    assert "mentions </think>" in loss.detail


def test_each_text_of_a_pair_is_repaired_for_its_own_chats():
    template = chatplate.Template(
        quirk_source("no-system"), tool_use=quirk_source("json-calls"), special_tokens=repairs.TOKENS
    )
    fixed = chatplate.fix(template).text
    for shape in repairs.SENT.values():
        assert repairs.in_transformers(fixed, shape) == template.render(shape.messages, shape.tools)
    assert chatplate.fix(template_of(fixed)).text == fixed


def test_a_long_history_stays_within_our_own_limits():
    template = template_of(quirk_source("no-system"))
    chat = [user("Go"), *repairs.SHAPES["string arguments"].messages[1:] * 1100]
    assert template_of(repaired_text(template)).render(chat, [TIDE], fit=False) == template.render(
        chat, [TIDE]
    )


_PARSER = (
    "{% set fit = namespace() %}"
    + "".join(macros_for("fit_parse(", ""))
    + "{{ fit_parse(messages[0].content) }}{{ fit.value | tojson }}"
)


def _value(random, depth=0):
    kind = random.randrange(5 if depth > 2 else 7)
    text = "".join(random.choices('ab "\\/\n\t{}[],:é潮🌊\x00u', k=random.randrange(6)))
    if kind < 5:
        return [
            text,
            text,
            random.randint(-99, 10**20),
            random.uniform(-1, 1) ** 21,
            random.choice([True, False, None]),
        ][kind]
    items = [_value(random, depth + 1) for _ in range(random.randrange(4))]
    return items if kind == 5 else {f"{text}{n}": item for n, item in enumerate(items)}


def test_json_is_read_as_python_reads_it():
    random = Random(0)
    for _ in range(300):
        text = json.dumps(
            {"a": _value(random)}, ensure_ascii=random.random() < 0.5, indent=random.choice([None, 1])
        )
        cut = random.randrange(len(text))
        for given in (text, text[:cut]):
            expected = json.dumps(outcome(ValueError, json.loads, given), ensure_ascii=False)
            assert transformers_render(_PARSER, [user(given)]) == expected, given


@pytest.mark.parametrize(
    "text",
    [
        r'{"a": "C:\users"}',
        r'{"a": "\d"}',
        '{"a" 1}',
        '{"a": 1,}',
        '{"a": 1}}',
        "{1: 2}",
        '{"a": [1}',
        '{"a": b}',
        '{"a": 1} "',
        '{"a": 1_0}',
        '{"a": 1 2}',
    ],
)
def test_broken_json_is_not_taken_for_an_object(text):
    assert transformers_render(_PARSER, [user(text)]) == "null"


_NATIVE = (
    "{% for tool in tools or [] %}<|tool|>{{ tool | tojson }}{% endfor %}{% set ns = namespace(calls=0) %}"
    "{% for m in messages %}<|{{ m.role }}|>{{ TEXT }}"
    "{% set ns.calls = ns.calls + (1 if m.tool_calls else 0) %}"
    "{% for c in m.tool_calls %}<call>{{ c.function | tojson }}</call>{% endfor %}<|end|>{% endfor %}"
    "{{ '<|assistant|>' if add_generation_prompt }}"
)


def test_results_follow_the_order_of_native_calls():
    calls = [call({"port": "Oslo"}, call_id="one"), call({"port": "Bergen"}, call_id="two")]
    chat = [user("Tides?"), assistant("", tool_calls=calls), result("Second", "two"), result("First", "one")]
    fixed = repaired_text(template_of(_NATIVE.replace("TEXT", "m.content")))
    assert transformers_render(fixed, chat, tools=[TIDE]).endswith("First<|end|><|tool|>Second<|end|>")


def test_text_beside_a_later_call_is_kept():
    template = template_of(_NATIVE.replace("TEXT", "m.content if not (m.tool_calls and ns.calls)"))
    steps = [(assistant(f"Step {n}", tool_calls=[call({"port": "Oslo"})]), result("1.8 m")) for n in range(3)]
    chat = [user("Tides?"), *(message for step in steps for message in step), assistant("High"), user("Why?")]
    prompt = transformers_render(repaired_text(template), chat, tools=[TIDE])
    assert [f"Step {n}" in prompt for n in range(3)] == [True] * 3
    (finding,) = (one for one in chatplate.check(template) if one.shapes == ("text-beside-later-call",))
    assert (finding.rule, finding.fixable) == ("dropped-message", True)


def test_a_loss_is_listed_once_and_not_blamed_on_tools():
    losses = chatplate.fix(template_of(quirk_source("opened-reasoning"))).losses
    assert [loss.area for loss in losses if "</think>" in loss.detail] == ["reasoning"]


def test_the_clock_plays_no_part_in_the_repairs_or_the_proof():
    source = quirk_source("opened-reasoning")
    timed, still = (
        chatplate.fix(template_of(start + source)) for start in ("{{ strftime_now('%f') }}", "000")
    )
    assert timed.notes == still.notes
    assert [one[:3] for one in timed.proof] == [one[:3] for one in still.proof]
