import copy
import json
from collections import Counter
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chatplate
from tests.fitting.cases import (
    CALL,
    RESULT,
    S2,
    SHAPES,
    TOOL,
    TOOL_LISTS,
    U2,
    A,
    S,
    U,
    call,
    calling,
    damage,
    outcome,
    parts,
    result,
    say,
)
from tests.support import reference
from tests.support.corpus import corpus_texts
from tests.support.quirks import quirk_source
from tests.support.templates import HARBOUR

STRICT = (
    "{% for m in messages %}{% if m.role != ('assistant' if loop.index0 % 2 else 'user') %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}"
    "[{{ m.role }}]{{ m.content | trim + ';' }}{% endfor %}"
)


def test_real_templates_damage_no_shape():
    counts, faults = Counter(), []
    for name, source in corpus_texts("jinja/*.jinja").items():
        template = chatplate.Template(source, special_tokens=reference.SPECIAL_TOKENS)
        if outcome(template, [U]) != "whole" or outcome(template, [U, A, U2]).startswith("crashed"):
            continue
        requests = [(title, messages, None) for title, messages in SHAPES.items()]
        if outcome(template, [U], [TOOL]) == "whole":
            requests += [
                (title, messages, [TOOL]) for title, messages in SHAPES.items() if "call" in repr(messages)
            ]
            requests += [(title, [U], tools) for title, tools in TOOL_LISTS.items()]
        for title, messages, tools in requests:
            counts[ending := outcome(template, messages, tools)] += 1
            faults += [] if ending in ("whole", "refused") else [(name, title, ending)]
    print(counts["whole"], counts["refused"], counts.total())
    assert faults == []
    assert counts["whole"] >= 0.99 * counts.total()


@pytest.mark.parametrize(
    ("messages", "prompt"),
    [
        ([say("system", "S"), say("user", "U")], "[user]S\n\nU;"),
        ([say("developer", "S"), say("user", "U")], "[user]S\n\nU;"),
        ([say("user", "1"), say("user", "2")], "[user]1\n\n2;"),
        (
            [say("user", "1"), say("assistant", "A"), say("system", "S"), say("user", "2")],
            "[user]1;[assistant]A;[user]S\n\n2;",
        ),
        ([say("user", parts("1", "2"))], "[user]1\n2;"),
    ],
)
def test_a_chat_is_changed_as_little_as_possible(messages, prompt):
    template = chatplate.Template(STRICT)
    assert template.render(messages) == prompt
    assert template.prepare(messages).changes


def test_a_chat_that_renders_whole_is_left_alone():
    messages = [S, U, calling(call({"port": "Oslo"}), content=""), RESULT, A, U, U2]
    template = chatplate.Template(HARBOUR)
    assert template.prepare(messages, [TOOL]).changes == ()
    assert template.render(messages, [TOOL]) == reference.transformers_render(
        HARBOUR, messages, tools=[TOOL], add_generation_prompt=True
    )


def test_a_string_is_wrapped_for_a_template_that_reads_only_parts():
    assert (
        chatplate.Template("{% for p in messages[0].content %}{{ p.text }}{% endfor %}").render(
            [say("user", "U")]
        )
        == "U"
    )


@pytest.mark.parametrize(
    ("given", "written"), [('{"a": 1}', '{"a": 1}'), ("", "{}"), ("null", "{}"), ('{"a": ', '{\\"a\\": ')]
)
def test_arguments_reach_the_prompt_once(given, written):
    assert (
        written
        in chatplate.Template(HARBOUR).render([U, calling(call(given)), RESULT]).partition('"arguments": ')[2]
    )


def test_call_ids_are_rewritten_alike_and_the_same_on_every_turn():
    template = chatplate.Template(
        "{% for m in messages %}{{ m.content or '' }}"
        "{% for c in m.tool_calls or [] %}{{ c.function | tojson }}{% endfor %}"
        "{% set id = m.tool_call_id or (m.tool_calls and m.tool_calls[0].id) %}{% if id %}"
        "{{ '#' + id + '#' if id | length == 9 else raise_exception('nine') }}{% endif %}{% endfor %}"
    )
    short, longer = (template.render([U, CALL, RESULT, *more]).split("#")[1::2] for more in ([], [A, U2]))
    assert short == longer == [short[0]] * 2


@pytest.mark.parametrize(
    ("messages", "tools", "cause"),
    [
        (
            [U, A, say("user", [*parts("Look"), {"type": "image_url", "image_url": {"url": "x"}}])],
            None,
            r"messages\[2\].*content\[1\]",
        ),
        ([U, {"content": "x"}], None, r"messages\[1\]: it has no role"),
        ([U, "Hi"], None, r"messages\[1\]: a message must be an object"),
        ([], None, "empty"),
    ],
)
def test_what_cannot_be_expressed_is_named(messages, tools, cause):
    with pytest.raises(chatplate.MessageError, match=cause):
        chatplate.Template(STRICT).render(messages, tools)


@pytest.mark.parametrize("key", ["reasoning", "reasoning_content", "thinking"])
def test_reasoning_goes_under_the_name_that_the_template_reads(key):
    template = chatplate.Template("{% for m in messages %}{{ m.reasoning }}{{ m.content }}{% endfor %}")
    assert template.render([say("user", "U"), say("assistant", "A", **{key: "R"})]) == "URA"


def test_a_variable_that_is_not_read_is_a_warning_that_lists_those_that_are():
    with pytest.warns(match="'think'; it reads: enable_thinking"):
        chatplate.Template(HARBOUR).render([U], variables={"think": False})


def test_a_trimmed_answer_is_continued():
    messages = [say("user", "U"), say("assistant", "One, two, ")]
    assert (
        chatplate.Template(STRICT).render(messages, continue_final_message=True)
        == "[user]U;[assistant]One, two,"
    )


TEMPLATES = [
    chatplate.Template(STRICT),
    chatplate.Template(HARBOUR),
    chatplate.load("llama2"),
    chatplate.load("gemma"),
]


@settings(max_examples=150)
@given(
    st.sampled_from(TEMPLATES),
    st.lists(st.sampled_from([S, S2, U, U2, A, CALL, RESULT, result(parts("@ebb"))]), min_size=1, max_size=7),
)
def test_any_order_comes_out_whole_and_the_callers_data_stays(template, messages):
    before = copy.deepcopy(messages)
    assert damage(messages, template.render(messages)) == []
    assert messages == before


CUTTING = "{% for m in messages %}[{{ m.content.split('</think>')[-1] }}]{% endfor %}"


@pytest.mark.parametrize(
    ("answer", "kept"),
    [
        ("<think>R</think>A", "A"),
        ("R\n</think>\nA", "\nA"),
        ("The </think> tag.", "The </think> tag."),
        ("<think>R</think>The </think> tag.", "The </think> tag."),
    ],
)
def test_a_template_may_cut_reasoning_and_nothing_else(answer, kept):
    prompt = chatplate.Template(CUTTING).prompt([say("user", "U"), say("assistant", answer)])
    assert prompt.text == f"[U][{kept}]"
    assert ("reasoning-dropped" in {change.rule for change in prompt.changes}) is ("R" in answer)


def test_a_flag_that_the_template_takes_out_is_no_loss():
    template = chatplate.Template(
        "{% for m in messages %}[{{ m.content.replace('/quiet', '') }}]{% endfor %}"
    )
    assert template.render([say("system", "Be /quiet brief."), say("user", "U")]) == "[Be  brief.][U]"


def test_a_short_text_is_not_taken_for_the_templates_own():
    deaf = "user {% for m in messages if m.role != 'system' %}[{{ m.content }}]{% endfor %} user"
    assert (
        chatplate.Template(deaf).render([say("user", "U"), A, say("system", "user"), U2]).count("user") == 3
    )


def test_a_function_is_described_as_transformers_describes_it():
    def tide(port: str, unit: Literal["m", "ft"] = "m", days: list[int] | None = None) -> float:
        """The tide at a port.

        Args:
            port: Where to look,
                by name.
            unit: The unit.
            days: Days from now.

        Returns:
            The height.
        """

    expected = reference.transformers_render(HARBOUR, [U], tools=[tide], add_generation_prompt=True)
    assert chatplate.Template(HARBOUR).render([U], [tide]) == expected


type Unit = Literal["m", "ft"]
type Tree = list[Tree]


def test_a_type_alias_stands_for_its_value():
    def tide(unit: Unit):
        """The tide.

        Args:
            unit: The unit.
        """

    (tool,) = chatplate.Template(HARBOUR).prompt([U], [tide]).conversation.tools
    unit = {"type": "string", "enum": ["m", "ft"], "description": "The unit."}
    assert tool["function"]["parameters"]["properties"] == {"unit": unit}
    tide.__annotations__ = {"unit": Tree}
    with pytest.raises(chatplate.MessageError, match="tide has a type hint that holds itself"):
        chatplate.Template(HARBOUR).render([U], [tide])


def test_frozen_messages_and_tools_give_the_same_prompt():
    template = chatplate.Template(HARBOUR)
    assert template.render((frozendict(U),), (frozendict(TOOL),)) == template.render([U], [TOOL])


def test_a_function_with_no_docstring_is_named():
    def tide(port: str): ...

    with pytest.raises(chatplate.MessageError, match="tide cannot be a tool: it has no docstring"):
        chatplate.Template(HARBOUR).render([U], [tide])


def test_data_that_holds_itself_is_refused():
    loop = []
    loop += [loop, loop]
    with pytest.raises(chatplate.MessageError, match="nested"):
        chatplate.Template(HARBOUR).render([U, CALL, result(loop)])


@pytest.mark.parametrize("system", ["user", "Answer as a pilot would."])
def test_a_dropped_system_text_is_not_taken_for_its_double(system):
    template = chatplate.Template(
        "{% for m in messages if m.role != 'system' or messages[-1].role == 'user' %}"
        "[{{ m.role }}]{{ m.content }}{% endfor %}"
    )
    messages = [say("system", system), say("user", "Hi"), say("assistant", f"You said: {system}")]
    assert template.render(messages) == f"[user]{system}\n\nHi[assistant]You said: {system}"


def test_text_beside_a_later_call_is_not_taken_for_the_result_that_repeats_it():
    template = chatplate.Template(
        "{% for m in messages %}[{{ m.role }}]{{ m.content if loop.index0 < 2 or not m.tool_calls }}"
        "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}{% endfor %}"
    )
    step = [{**CALL, "content": "High tide."}, result("High tide.")]
    assert template.render([U, *step, *step]).count("High tide.") == 4


def test_parameters_given_as_json_text_are_a_schema():
    schema = {"type": "object", "properties": {"port": {"type": "string"}, "days": {"type": "integer"}}}
    as_object, as_text, broken = (
        [{"type": "function", "function": {"name": "tide", "description": "Tide.", "parameters": given}}]
        for given in (schema, json.dumps(schema), "{port")
    )
    template = chatplate.Template(quirk_source("tagged-arguments"))
    prompt = template.prompt([U], as_text)
    assert prompt.text == template.render([U], as_object)
    assert "tool-form" in prompt.rules
    reply = "<tool_call>\n<function=tide>\n<parameter=port>\n7\n</parameter>\n</function>\n</tool_call>"
    assert prompt.parser().parse(reply)["tool_calls"][0]["function"]["arguments"] == '{"port": "7"}'
    with pytest.raises(chatplate.MessageError, match="parameters of the tool 'tide' are not a JSON object"):
        template.render([U], broken)


def test_a_later_message_does_not_pass_for_a_part_of_a_schema():
    template = chatplate.Template(
        "{% for t in tools %}{{ t.function.name }}: {{ t.function.description }} "
        "({{ t.function.parameters.properties | join(', ') }})\n{% endfor %}"
        "{% for m in messages %}[{{ m.role }}]{{ m.content }}"
        "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}{% endfor %}"
    )
    schema = {"type": "object", "properties": {"days": {"minimum": 3}}}
    tools = [{"type": "function", "function": {"name": "tide", "description": "Tide.", "parameters": schema}}]
    listing = 'tide: Tide. JSON Schema of days: {"minimum": 3} (days)\n[user]'
    assert template.render([U], tools).startswith(listing)
    assert template.render([U, A, say("user", "A minimum of 3.")], tools).startswith(listing)
