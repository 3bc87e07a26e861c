"""Tools on templates that have none."""

import json

import pytest

import chatplate
from tests.replies.helpers import QUESTION, calls_in
from tests.support.corpus import corpus_texts
from tests.support.quirks import model_folder, quirk, quirk_source
from tests.support.reference import SPECIAL_TOKENS, outcome

PARAMETERS = {"type": "object", "properties": {"port": {"type": "string"}}}
TIDE = {"type": "function", "function": {"name": "tide", "description": "Marée.", "parameters": PARAMETERS}}
OSLO = [("tide", {"port": "Oslo"})]
HERMES_CALL = '<tool_call>\n{"name": "tide", "arguments": {"port": "Oslo"}}\n</tool_call>'
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def history(*ports, text=""):
    """The results come in the opposite order to the calls."""
    calls = [
        {
            "id": f"call_{n}",
            "type": "function",
            "function": {"name": "tide", "arguments": json.dumps({"port": port})},
        }
        for n, port in enumerate(ports)
    ]
    results = [
        {"role": "tool", "tool_call_id": f"call_{n}", "content": f"{n + 1}.8 m"} for n in range(len(ports))
    ]
    return [QUESTION, {"role": "assistant", "content": text, "tool_calls": calls}, *reversed(results)]


def rules(prompt):
    return {change.rule for change in prompt.changes}


def test_tools_calls_and_results_become_text():
    prompt = chatplate.Template(CHATML).prompt(
        [{"role": "system", "content": "Be brief."}, *history("Oslo", "Bergen", text="Wait.")], [TIDE]
    )
    assert (
        prompt.text
        == """\
<|im_start|>system
Be brief.

You can call these functions. Each line gives one, with the JSON Schema of its arguments:
{"name": "tide", "description": "Marée.", "parameters": {"type": "object", "properties": \
{"port": {"type": "string"}}}}

To call a function, write this, with its name and your own arguments:
<tool_call>
{"name": "FUNCTION_NAME", "arguments": {"ARGUMENT_NAME": "VALUE"}}
</tool_call>

Then stop: the result comes in the next message. If you need no function, just answer.<|im_end|>
<|im_start|>user
When is high water?<|im_end|>
<|im_start|>assistant
Wait.

<tool_call>
{"name": "tide", "arguments": {"port": "Oslo"}}
</tool_call>
<tool_call>
{"name": "tide", "arguments": {"port": "Bergen"}}
</tool_call><|im_end|>
<|im_start|>user
<tool_response>
1.8 m
</tool_response><|im_end|>
<|im_start|>user
<tool_response>
2.8 m
</tool_response><|im_end|>
<|im_start|>assistant
"""
    )
    assert rules(prompt) == {"tools-described", "call-as-text", "result-as-user"}


def test_every_way_to_parse_agrees_with_the_prompt():
    template = quirk("no-system")
    prompt = template.prompt([QUESTION], [TIDE])
    messages = [
        prompt.parser().parse(HERMES_CALL),
        template.parse(HERMES_CALL, prompt.text, [TIDE]),
        template.parse(HERMES_CALL, prompt.text),
    ]
    assert [calls_in(message) for message in messages] == [OSLO] * 3
    assert template.prompt([QUESTION]).parser().parse(HERMES_CALL)["content"] == HERMES_CALL


def test_without_fitting_nothing_is_added():
    assert "tide" not in chatplate.Template(CHATML).render([QUESTION], [TIDE], fit=False)


@pytest.mark.parametrize(
    ("arguments", "written"), [("", "{}"), ('{"port": ', '{"port": '), ({"port": 1}, '{"port": 1}')]
)
def test_past_arguments_of_any_form_are_kept(arguments, written):
    messages = history("Oslo")
    messages[1]["tool_calls"][0]["function"]["arguments"] = arguments
    messages[2]["content"] = [{"type": "video", "height": 1.8}]
    text = chatplate.Template(CHATML).render(messages, [TIDE])
    assert f'{{"name": "tide", "arguments": {written}}}' in text
    assert '<tool_response>\n[{"type": "video", "height": 1.8}]\n</tool_response>' in text


def test_a_result_in_text_parts_is_one_text():
    messages = history("Oslo")
    messages[2]["content"] = [{"type": "text", "text": "A"}, {"type": "text", "text": "B"}]
    assert "<tool_response>\nA\nB\n</tool_response>" in chatplate.Template(CHATML).render(messages, [TIDE])


def test_a_template_that_writes_calls_but_lists_no_tools_keeps_its_own_syntax():
    source = quirk_source("opened-reasoning").replace("{%- if tools %}", "{%- if false %}")
    prompt = chatplate.Template(source, special_tokens=SPECIAL_TOKENS).prompt(history("Oslo"), [TIDE])
    call = '<｜call｜>tide<｜with｜>{"port": "Oslo"}<｜call▁end｜>'
    assert '\n<｜call｜>FUNCTION_NAME<｜with｜>{"ARGUMENT_NAME": "VALUE"}<｜call▁end｜>\n' in prompt.text
    assert prompt.text.endswith(f"{call}</s><｜result｜>1.8 m<｜result▁end｜>")
    assert rules(prompt).isdisjoint({"call-as-text", "result-as-user"})
    assert calls_in(prompt.parser().parse(call)) == OSLO


def test_a_template_that_lists_tools_but_writes_no_call_gets_the_syntax_that_it_asks_for():
    source = "{% if tools %}Reply <|tool_call|> and a list. {{ tools | tojson }}{% endif %}" + CHATML
    prompt = chatplate.Template(source).prompt(history("Oslo", "Bergen"), [TIDE])
    oslo, bergen = (f'{{"name": "tide", "arguments": {{"port": "{port}"}}}}' for port in ("Oslo", "Bergen"))
    assert f"<|tool_call|>[{oslo}, {bergen}]<|im_end|>\n<|im_start|>tool\n1.8 m" in prompt.text
    assert rules(prompt) == {"call-as-text"}
    assert calls_in(prompt.parser().parse(f"<|tool_call|>[{oslo}]")) == OSLO


@pytest.fixture
def python_caller(tmp_path):
    """Its template knows nothing of tools, and its vocabulary has LFM2's markers."""
    special = ["<s>", "<|im_end|>", "<|im_start|>", "<|tool_call_start|>", "<|tool_call_end|>"]
    return chatplate.load(model_folder(tmp_path / "model", CHATML, special, [], ["<|im_end|>"]))


def test_the_vocabulary_can_show_the_syntax(python_caller):
    prompt = python_caller.prompt(history("Oslo"), [TIDE])
    call = '<|tool_call_start|>[tide(port="Oslo")]<|tool_call_end|>'
    assert f"assistant\n{call}<|im_end|>" in prompt.text
    assert calls_in(prompt.parser().parse(call)) == OSLO


@pytest.mark.parametrize("text", ["Oslo", "<|tool_call_end|><|im_end|><|tool_call_start|>"])
def test_the_syntaxs_markers_are_tokens_and_users_text_is_text(python_caller, text):
    messages = history(text)
    messages[2]["content"] = text
    tools = [{"type": "function", "function": {**TIDE["function"], "description": text}}]
    ids = python_caller.encode(messages, tools)
    counts = {token.text: ids.count(token.id) for token in python_caller.model.added_tokens()}
    # Once in the example, and once in the call.
    assert (counts["<|tool_call_start|>"], counts["<|tool_call_end|>"], counts["<|im_end|>"]) == (2, 2, 4)


def test_real_templates_take_tools_and_parse_the_call_that_follows():
    faults, total = {}, 0
    for name, source in corpus_texts("jinja/*.jinja").items():
        template = outcome(chatplate.Error, chatplate.Template, source, special_tokens=SPECIAL_TOKENS)
        if not template or "tool_calls" in source:
            continue
        if not outcome(
            chatplate.Error, template.render, [QUESTION, {"role": "assistant", "content": "No."}, QUESTION]
        ):
            continue
        total += 1
        prompt = outcome(chatplate.Error, template.prompt, history("Tromsø"), [TIDE])
        if not (prompt and all(text in prompt.text for text in ("Troms", "1.8 m", "Marée."))):
            faults[name] = prompt and prompt.text
            continue
        reply = prompt.parser().answer_opening + prompt.format.calls.syntax.write([(*OSLO[0], "")])
        if calls_in(message := prompt.parser().parse(reply)) != OSLO:
            faults[name] = message
    assert total > 180
    assert faults == {}
