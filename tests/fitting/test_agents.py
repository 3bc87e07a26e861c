"""What goes wrong in agents' prompts, on real templates. Each expected text was read off the template."""

import json

import pytest

import chatplate
from tests.fitting.cases import CALL, RESULT, TOOL, U2, A, U, call, calling, result, say
from tests.support.corpus import corpus_files
from tests.support.reference import SPECIAL_TOKENS, transformers_render

GEMMA, GPT_OSS, QWEN3 = "google-gemma-4-31B-it", "openai-gpt-oss-120b", "Qwen-Qwen3-0.6B"


def real(name):
    source = corpus_files(f"jinja/*__{name}.jinja")[0].read_text("utf-8")
    return chatplate.Template(source, special_tokens=SPECIAL_TOKENS)


def rules(prompt):
    return {change.rule for change in prompt.changes}


def tool(**properties):
    schema = {"type": "object", "properties": properties}
    return {
        "type": "function",
        "function": {"name": "tide", "description": "The tide.", "parameters": schema},
    }


@pytest.mark.parametrize("name", [QWEN3, "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "GLM-4.6"])
@pytest.mark.parametrize(
    "answer", ["[1] Keep: the </think> tag ends it.", "So:\n```\n<think>\nR\n</think>\n```\nDone."]
)
def test_an_answer_that_shows_a_tag_is_kept(name, answer):
    assert answer in real(name).render([U, say("assistant", answer), U2])


def test_reasoning_in_the_content_goes_but_a_tag_after_it_stays():
    prompt = real(QWEN3).prompt([U, say("assistant", "<think>\nHmm.\n</think>\n\nThe </think> tag."), U2])
    assert "assistant\nThe </think> tag.<|im_end|>" in prompt.text and "reasoning-dropped" in rules(prompt)


def test_old_reasoning_that_is_dropped_is_reported():
    prompt = real(QWEN3).prompt(
        [U, {**A, "reasoning_content": "Hmm."}, U2, {**A, "reasoning_content": "So."}]
    )
    assert [(change.rule, change.index) for change in prompt.changes] == [("reasoning-dropped", 1)]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("GLM-4.6", [{"output": "ok", "exit_code": 137}]),
        ("mistralai-Mistral-Nemo-Instruct-2407", {"content": "ok", "exit_code": 137}),
        ("StepFun3.5-Flash", 137),
        *(
            (name, [record])
            for name in ("Qwen3.5-4B", "glm4-0414")
            for record in ({"type": "video", "title": "Tides"}, {"type": "file", "path": "a"})
        ),
    ],
)
def test_a_result_that_is_data_keeps_every_value(name, data):
    assert json.dumps(data) in real(name).render([U, CALL, result(data)], [TOOL])


def test_records_with_a_type_are_not_media():
    assert '"title": "Tides"' in real(GPT_OSS).render(
        [U, CALL, result([{"type": "video", "title": "Tides"}])], [TOOL]
    )


def test_arguments_as_a_string_give_what_the_object_gives():
    assert 'call:tide{port:<|"|>@Oslo<|"|>}' in real(GEMMA).render([U, CALL, RESULT], [TOOL])


@pytest.mark.parametrize(
    "optional", [{"type": ["string", "null"]}, {"anyOf": [{"type": "string"}, {"type": "null"}]}]
)
def test_an_optional_parameter_keeps_its_meaning(optional):
    assert 'nullable:true,type:<|"|>STRING<|"|>}' in real(GEMMA).render([U], [tool(port=optional)])


def test_what_a_notation_cannot_say_goes_into_the_description():
    prompt = real(GEMMA).prompt(
        [U], [tool(description={"type": "string"}, days={"type": "integer", "minimum": 1})]
    )
    assert 'JSON Schema of description: {"type": "string"}' in prompt.text
    assert 'JSON Schema of days: {"type": "integer", "minimum": 1}' in prompt.text
    assert rules(prompt) == {"schema-note"}


@pytest.mark.parametrize("name", [GEMMA, GPT_OSS, "Qwen3-Coder"])
def test_a_schema_that_the_notation_can_say_is_left_alone(name):
    template, tools = real(name), [tool(unit={"type": "string", "description": "Unit.", "enum": ["m", "ft"]})]
    assert template.render([U], tools) == transformers_render(
        template.script.source, [U], tools=tools, add_generation_prompt=True
    )


@pytest.mark.parametrize("name", ["Kimi-K2.5", "moonshotai-Kimi-K2-Thinking"])
def test_an_id_that_is_all_a_template_writes_names_the_function(name):
    prompt = real(name).render(
        [U, calling(call({"port": "Oslo"}, "call_1")), result("1.8 m", "call_1")], [TOOL]
    )
    assert "<|tool_call_begin|>functions.tide:0<|tool_call_argument_begin|>" in prompt
    assert "## Return of functions.tide:0" in prompt


def test_a_native_call_stays_native_before_a_user_turn():
    assert "[TOOL_CALLS]tide[ARGS]" in real("mistralai-Ministral-3-14B-Reasoning-2512").render(
        [U, CALL, RESULT, U2], [TOOL]
    )


@pytest.mark.parametrize("content", [None, ""])
def test_no_empty_answer_follows_a_call(content):
    template = real("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B")
    prompt = template.render([U, {**CALL, "content": content}, RESULT], [TOOL])
    assert "<｜tool▁calls▁end｜><｜end▁of▁sentence｜><｜tool▁outputs▁begin｜>" in prompt


def test_blank_text_beside_a_call_is_left_alone():
    messages = [U, calling(call({"port": "Oslo"}), content="\n\n"), RESULT]
    assert real("meta-llama-Llama-3.1-8B-Instruct").prompt(messages, [TOOL]).changes == ()


@pytest.mark.parametrize("beside", [None, "Let me look."])
def test_a_history_that_ends_in_a_result_leaves_the_turn_open(beside):
    prompt = real(GEMMA).render([U, {**CALL, "content": beside}, RESULT], [TOOL])
    assert prompt.endswith("<tool_response|>") and (beside or "") in prompt


def test_no_result_depends_on_earlier_calls():
    source = (
        "{% for m in messages if m.name != 'python' %}"
        "[{{ m.content }}{{ m.tool_calls | default([]) | tojson }}]{% endfor %}"
    )
    used = chatplate.Template(source)
    used.render([U, CALL, result("ok", name="search")])
    messages = [U, CALL, result("ok", name="python")]
    assert "ok" in used.render(messages) == chatplate.Template(source).render(messages)


def test_an_answer_that_shows_a_tag_is_kept_when_the_user_quotes_it():
    text = "The </think> tag ends it."
    assert real(QWEN3).render([U, say("assistant", text), say("user", text)]).count(text) == 2


PORT = {"type": "object", "properties": {"port": {"type": "string", "enum": ["Oslo"]}}}


@pytest.mark.parametrize("name", [GEMMA, GPT_OSS, "NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use"])
@pytest.mark.parametrize(
    "fields",
    [
        {"parameters": {"$ref": "#/$defs/Port", "$defs": {"Port": PORT}}},
        {"parameters": {"type": "object", "anyOf": [PORT, {"type": "object"}]}},
        {"parameters": {"properties": {"ports": {"type": "object", "additionalProperties": PORT}}}},
        {"parameters": {"properties": {"pair": {"type": "array", "items": [PORT, PORT]}}}},
        {"input_schema": PORT},
    ],
)
def test_no_kind_of_schema_is_lost(name, fields):
    function = {"name": "tide", "description": "The tide.", **fields}
    assert "Oslo" in real(name).render([U], [{"type": "function", "function": function}])


@pytest.mark.parametrize("name", [QWEN3, "GLM-4.6"])
def test_results_follow_the_order_of_their_calls(name):
    calls = calling(call({"port": "Oslo"}, "call_1"), call({"port": "Bergen"}, "call_2"))
    prompt = real(name).prompt([U, calls, result("0.9 m", "call_2"), result("1.8 m", "call_1")], [TOOL])
    assert prompt.text.index("1.8 m") < prompt.text.index("0.9 m")
    assert "result-order" in rules(prompt) and prompt.origins == [(0,), (1,), (3,), (2,)]
