import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chatplate
from chatplate.replies.deltas import message_from
from tests.support.conversations import TIDE
from tests.support.templates import HARBOUR, THINK_AND_CALL

TEMPLATE = chatplate.Template(HARBOUR)
CALL = "".join(THINK_AND_CALL[3:])


def test_reasoning_and_parallel_calls():
    message = TEMPLATE.parse(f"<think>Ask.</think>Wait.{CALL}{CALL}<|im_end|>", tools=[TIDE])
    assert (message["reasoning_content"], message["content"]) == ("Ask.", "Wait.")
    assert [json.loads(call["function"]["arguments"]) for call in message["tool_calls"]] == [
        {"port": "Oslo"}
    ] * 2
    assert len({call["id"] for call in message["tool_calls"]}) == 2


def test_a_prompt_that_opened_the_reasoning():
    message = TEMPLATE.parse("2 and 2</think>4", prompt="<|im_start|>assistant\n<think>\n")
    assert message == {"role": "assistant", "content": "4", "reasoning_content": "2 and 2"}


@pytest.mark.parametrize(
    "reply", [CALL[:30], CALL.replace("tide", "other"), CALL.replace('"Oslo"', "Oslo,,")]
)
def test_a_malformed_call_is_content(reply):
    assert TEMPLATE.parse(reply, tools=[TIDE]) == {"role": "assistant", "content": reply}


def test_text_streams_as_soon_as_it_is_certain():
    parser = TEMPLATE.parser("<|im_start|>assistant\n", [TIDE])
    assert [parser.feed(chunk) for chunk in ("Hi", "<tool", "s>")] == [
        [{"content": "Hi"}],
        [],
        [{"content": "<tools>"}],
    ]


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*THINK_AND_CALL, CALL, " ", "\n", "<", "é", "<|im_end|>", '"']), max_size=8),
    st.integers(1, 9),
)
def test_any_chunking_gives_the_same_message(pieces, size):
    reply, parser = "".join(pieces), TEMPLATE.parser("<|im_start|>assistant\n", [TIDE])
    deltas = [
        delta for start in range(0, len(reply), size) for delta in parser.feed(reply[start : start + size])
    ]
    assert message_from(deltas + parser.finish()) == TEMPLATE.parse(reply, "<|im_start|>assistant\n", [TIDE])
