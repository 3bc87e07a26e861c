"""Bodies of each protocol, as their SDKs' types describe them, and the requests that they mean."""

import copy
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chatplate
from chatplate.conversation import ToolChoice
from chatplate.conversation.decoders import decode
from chatplate.errors import MessageError
from tests.support.bodies import PROTOCOLS, slots
from tests.support.conversations import ASK, PLAN, TIDE, assistant, call, parts, system, user
from tests.support.templates import HARBOUR

TEMPLATE = chatplate.Template(HARBOUR)
SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}}
CHAT = {
    "messages": [
        system("Be brief."),
        user("Tide?"),
        assistant(
            "Checking.",
            reasoning_content="Ask.",
            tool_calls=[call('{"port": "Oslo"}', call_id="a"), call('{"port": "Å"}', call_id="b")],
        ),
        {"role": "tool", "tool_call_id": "a", "content": "1.8 m"},
        {"role": "tool", "tool_call_id": "b", "content": "2 m"},
        user("Thanks."),
    ],
    "tools": [{"type": "function", "function": {"name": "tide", "description": "D", "parameters": SCHEMA}}],
}
RESPONSES = {
    "instructions": "Be brief.",
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "Tide?"}]},
        {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Ask."}]},
        {
            "type": "message",
            "id": "msg_1",
            "status": "completed",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "Checking.", "annotations": []}],
        },
        {
            "type": "function_call",
            "id": "fc_1",
            "call_id": "a",
            "name": "tide",
            "arguments": '{"port":"Oslo"}',
        },
        {"type": "function_call", "call_id": "b", "name": "tide", "arguments": '{"port": "Å"}'},
        {"type": "function_call_output", "call_id": "a", "output": "1.8 m"},
        {"type": "function_call_output", "call_id": "b", "output": [{"type": "input_text", "text": "2 m"}]},
        {"role": "user", "content": "Thanks."},
    ],
    "tools": [
        {"name": "tide", "parameters": SCHEMA, "strict": False, "type": "function", "description": "D"}
    ],
}
ANTHROPIC = {
    "system": [
        {"type": "text", "text": "x-anthropic-billing-header: cc_version=2; cch=1f00a;"},
        {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}},
    ],
    "messages": [
        {"role": "user", "content": "Tide?"},
        {
            "role": "assistant",
            "content": [
                {"type": "redacted_thinking", "data": "AAAA"},
                {"type": "thinking", "thinking": "Ask.", "signature": "AAAA"},
                {"type": "text", "text": "Checking."},
                {"type": "tool_use", "id": "a", "name": "tide", "input": {"port": "Oslo"}},
                {"type": "tool_use", "id": "b", "name": "tide", "input": {"port": "Å"}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": "1.8 m"},
                {"type": "tool_result", "tool_use_id": "b", "content": [{"type": "text", "text": "2 m"}]},
                {"type": "text", "text": "Thanks."},
            ],
        },
    ],
    "tools": [{"input_schema": SCHEMA, "name": "tide", "description": "D"}],
}
PROMPT = """<|im_start|>system
Be brief.
Tools:
{"type": "function", "function": {"name": "tide", "description": "D", "parameters": \
{"type": "object", "properties": {"port": {"type": "string"}}}}}<|im_end|>
<|im_start|>user
Tide?<|im_end|>
<|im_start|>assistant
<think>Ask.</think>Checking.<tool_call>{"name": "tide", "arguments": {"port": "Oslo"}}</tool_call>\
<tool_call>{"name": "tide", "arguments": {"port": "Å"}}</tool_call><|im_end|>
<|im_start|>tool
1.8 m<|im_end|>
<|im_start|>tool
2 m<|im_end|>
<|im_start|>user
Thanks.<|im_end|>
<|im_start|>assistant
"""


@pytest.mark.parametrize("body", [CHAT, RESPONSES, ANTHROPIC], ids=["chat", "responses", "anthropic"])
def test_one_conversation_gives_one_prompt(body):
    assert TEMPLATE.render(body) == PROMPT


NAMED = ToolChoice("required", ("tide",), parallel=False)
FLAT = {"type": "function", "name": "tide"}
NESTED = {"type": "function", "function": {"name": "tide"}}


@pytest.mark.parametrize(
    ("body", "choice"),
    [
        (CHAT | {"tool_choice": NESTED}, NAMED),
        (RESPONSES | {"tool_choice": FLAT}, NAMED),
        (ANTHROPIC | {"tool_choice": {"type": "tool", "name": "tide"}}, NAMED),
        ({"messages": [ASK], "functions": [TIDE["function"]], "function_call": {"name": "tide"}}, NAMED),
        ({"messages": [ASK], "functions": [TIDE["function"]]}, ToolChoice(parallel=False)),
        (CHAT | {"parallel_tool_calls": False}, ToolChoice(parallel=False)),
        (
            CHAT
            | {
                "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [NESTED]}}
            },
            ToolChoice("auto", ("tide",)),
        ),
        (
            RESPONSES | {"tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [FLAT]}},
            ToolChoice("required", ("tide",)),
        ),
        (
            ANTHROPIC | {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
            ToolChoice("required", parallel=False),
        ),
    ],
)
def test_tool_choice(body, choice):
    assert decode(body).tool_choice == choice


@pytest.mark.parametrize("written", PROTOCOLS.values())
def test_strict_is_for_the_server_and_not_in_the_prompt(written):
    (tool,) = CHAT["tools"]
    prompt = TEMPLATE.prompt(
        written(CHAT | {"tools": [tool | {"function": {"strict": True, **tool["function"]}}]})
    )
    assert (prompt.text, prompt.request.tool_choice.strict) == (PROMPT, {"tide"})


@pytest.mark.parametrize(
    "body",
    [
        CHAT | {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}},
        CHAT | {"response_format": {"type": "json_object", "schema": SCHEMA}},
        CHAT | {"json_schema": SCHEMA},
        RESPONSES | {"text": {"format": {"type": "json_schema", "name": "n", "schema": SCHEMA}}},
        ANTHROPIC | {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        ANTHROPIC | {"output_format": {"type": "json_schema", "schema": SCHEMA}},
    ],
)
def test_a_response_format_is_a_schema(body):
    assert decode(body).response_schema == SCHEMA


def test_an_image_is_a_chat_part_in_every_protocol():
    url, text = "data:image/png;base64,AAAA", {"type": "text", "text": "What?"}
    expected = [user([{"type": "image_url", "image_url": {"url": url}}, text])]
    block = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    assert decode({"messages": [user([block, text])]}).messages == expected
    part = {"type": "input_image", "image_url": url, "detail": "auto"}
    assert decode({"input": [user([part, text | {"type": "input_text"}])]}).messages == expected


def test_a_failed_result_and_a_document_are_text():
    blocks = [
        {"type": "tool_result", "tool_use_id": "a", "content": "No such port.", "is_error": True},
        {"type": "document", "title": "Log", "source": {"type": "text", "data": "Calm."}},
        {"type": "search_result", "title": "Tides", "source": "almanac", "content": parts("High.")},
        {"type": "tool_reference", "tool_name": "tide"},
    ]
    result, question = decode({"messages": [user(blocks)]}).messages
    assert result["content"] == "Error: No such port."
    assert question["content"] == parts("Log", "Calm.", "Tides", "almanac", "High.", "tide")


def test_a_prefill_of_one_text_part_is_a_string():
    assert decode({"messages": [ASK, assistant(parts("One,"))]}).messages == [ASK, assistant("One,")]


def test_rows_of_data_sets_are_not_taken_for_other_protocols():
    with pytest.raises(MessageError, match="expected a list of messages"):
        decode({"instruction": "Translate.", "input": "Hei", "output": "Hi"})
    row = {"system": "Be brief.", "thinking": "A column.", **CHAT, "messages": CHAT["messages"][1:]}
    assert TEMPLATE.render(row) == TEMPLATE.render(row | CHAT) == PROMPT
    data = {"role": "tool", "content": [{"source": "almanac", "height": 1.8}]}
    assert decode({"messages": [ASK, data]}).messages == [ASK, data]


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (CHAT | {"tools": "tide"}, "tools"),
        (CHAT | {"tool_choice": "always"}, "tool_choice"),
        (CHAT | {"tool_choice": {"type": "function", "function": {"name": "wind"}}}, "tool_choice"),
        (CHAT | {"tool_choice": {"type": "function", "function": {}}}, "tool_choice.function.name"),
        ({"messages": [ASK], "tool_choice": "required"}, "tool_choice"),
        (
            CHAT | {"response_format": {"type": "json_schema", "json_schema": {}}},
            "response_format.json_schema.schema",
        ),
        (
            CHAT | {"chat_template_kwargs": {"enable_thinking": "false"}},
            "chat_template_kwargs.enable_thinking",
        ),
        (RESPONSES | {"previous_response_id": "resp_1"}, "previous_response_id"),
        (RESPONSES | {"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"input": [ASK, {"id": "msg_1"}]}, "input[1]"),
        ({"input": [ASK, {"type": "web_search_call"}]}, "input[1].type"),
        ({"input": [{"type": "function_call", "name": "tide", "arguments": "{}"}]}, "input[0].call_id"),
        ({"input": [user([{"type": "input_file", "file_id": "f"}])]}, "input[0].content[0].type"),
        (ANTHROPIC | {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0].type"),
        (ANTHROPIC | {"messages": CHAT["messages"]}, "messages[2].tool_calls"),
        (ANTHROPIC | {"thinking": {"type": "deep"}}, "thinking.type"),
        ({"messages": [user([{"type": "tool_result"}])]}, "messages[0].content[0].tool_use_id"),
        # Found only after decoding, where it is the third message.
        ({"instructions": "S", "input": [ASK, {"role": " ", "content": "x"}]}, "input[1]"),
    ],
)
def test_an_error_names_the_field(body, field):
    with pytest.raises(MessageError) as caught:
        TEMPLATE.render(body)
    assert caught.value.field == field and str(caught.value).startswith(f"{field}: ")


def test_a_chat_row_imports_no_other_decoder():
    code = "import sys; from chatplate.conversation.decoders import decode; decode({'messages': []})"
    code += "; print([name for name in sys.modules if name.endswith(('anthropic', 'responses', 'aiohttp'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


TEXT = st.text('ab é潮"\\\n{}', max_size=6).map("x{}y".format)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "text", "user", "function", "tool_use"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "text"]), inner),
    max_leaves=3,
)


@st.composite
def chats(draw):
    messages = [system(draw(TEXT))] if draw(st.booleans()) else []
    for turn in range(draw(st.integers(0, 3))):
        messages.append(user(draw(TEXT)))
        ids = [f"call_{turn}_{place}" for place in range(draw(st.integers(0, 2)))]
        reply = assistant(draw(st.none() | TEXT if ids else TEXT))
        if draw(st.booleans()):
            reply["reasoning_content"] = draw(TEXT)
        if ids:
            reply["tool_calls"] = [call(json.dumps({"port": draw(TEXT)}), call_id=id) for id in ids]
        messages += [reply, *({"role": "tool", "tool_call_id": id, "content": draw(TEXT)} for id in ids)]
    messages += [user(draw(TEXT)), *([assistant(draw(TEXT))] if draw(st.booleans()) else [])]
    more = {"tool_choice": st.sampled_from(["none", "required"]), "reasoning_effort": st.just("none")}
    return {"messages": messages, "tools": [TIDE, PLAN], **draw(st.fixed_dictionaries({}, optional=more))}


@settings(max_examples=60)
@given(chats())
def test_any_conversation_gives_one_prompt_with_all_its_text(body):
    (prompt,) = {TEMPLATE.render(written(body)) for written in PROTOCOLS.values()}
    assert all(message["content"] in prompt for message in body["messages"] if message["content"])


@settings(max_examples=150)
@given(chats(), st.sampled_from(list(PROTOCOLS.values())), st.data())
def test_a_spoilt_body_is_refused_clearly_or_keeps_its_other_text(chat, written, data):
    """Refusing everything fails too: the body must be taken before it is spoilt, and with a new field."""
    last = user("The last word.")
    body = copy.deepcopy(written(chat | {"messages": [*chat["messages"], last]}))
    assert TEMPLATE.render(body | {"unheard_of": data.draw(JSON)}) == TEMPLATE.render(body)
    turns = body.get("input") or body["messages"]
    holder, key = data.draw(st.sampled_from([*slots(turns[:-1]), *slots(body.get("tools"), 2)]))
    holder[key] = data.draw(JSON)
    before = copy.deepcopy(body)
    try:
        assert last["content"] in TEMPLATE.render(body)
    except MessageError as error:
        assert any(name in str(error) for name in ("messages", "input", "tool")), error
    except chatplate.TemplateError:
        assert written is dict  # whose messages reach the template with any keys that they have
    assert body == before
