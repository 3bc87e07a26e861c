from functools import cache

import numpy as np
import pytest

import chatplate
from tests.support.conversations import assistant, result, system, user
from tests.support.masks import TOOLS
from tests.support.quirks import model_folder, quirk
from tests.tokens.test_encode import sentencepiece_folder

shared = cache(quirk)
ASK = [user("Oslo?")]
JSON_CALL = '<tool_call>\n{"name":"tide","arguments":{"port":"Oslo"}}\n</tool_call>'


def sampled(template, text):
    """A token for each byte of the words, which no tokenizer would give back."""
    tokenizer, parts = template.variant().encoder.tokenizer, template.variant().encoder.split(text, ())
    return [
        n
        for place, part in enumerate(parts)
        for n in ([tokenizer.token_id(part)] if place % 2 else part.encode())
    ]


def added(template, reply, messages, tools=None, variables=None):
    prompt, reply = template.encode(ASK, tools, None, variables), sampled(template, reply)
    ids = template.extend(prompt, reply, messages, tools, variables)
    assert ids[: len(prompt + reply)] == prompt + reply
    return template.variant().encoder.tokenizer.decode(ids[len(prompt + reply) :])


@pytest.mark.parametrize(
    ("name", "reply", "expected"),
    [
        ("json-calls", " High<|im_end|>", "\n<|im_start|>user\nSure?<|im_end|>\n<|im_start|>assistant\n"),
        ("json-calls", " High", "<|im_end|>\n<|im_start|>user\nSure?<|im_end|>\n<|im_start|>assistant\n"),
        (
            "channels",
            "<|channel|>final<|message|>A<|return|>",
            "<|start|>user<|message|>Sure?<|end|><|start|>assistant",
        ),
        ("no-end-token", "A<|user|>", "\nSure?<|assistant|>"),
        ("no-end-token", "A<|endoftext|>", "<|user|>\nSure?<|assistant|>"),
        ("no-system", "A<eos>", "\n<start_of_turn>user\nSure?<end_of_turn>\n<start_of_turn>model\n"),
        ("opened-reasoning", "R</think>A<｜end｜>", "<｜User｜>Sure?<｜Assistant｜><think>\n"),
    ],
)
def test_a_users_turn_follows_the_sampled_ids(name, reply, expected):
    assert added(shared(name), reply, [user("Sure?")]) == expected


def test_a_result_gets_its_name_from_the_reply():
    reply = ' to=functions.wind<|channel|>commentary json<|message|>{"days":2}<|call|>'
    answer = {"role": "tool", "content": "Calm"}
    expected = (
        '<|start|>functions.wind to=assistant<|channel|>commentary<|message|>"Calm"<|end|><|start|>assistant'
    )
    assert added(shared("channels"), reply, [answer], TOOLS) == expected
    with pytest.raises(chatplate.MessageError, match="give it a name"):
        added(shared("channels"), "<|call|>", [answer], TOOLS)


def test_a_function_can_be_a_tool():
    def wind(days: int):
        """The wind.

        Args:
            days: How many.
        """

    template, reply = shared("bare-json"), '{"name": "wind", "parameters": {"days": 2}}<|eot_id|>'
    assert '"Calm"' in added(template, reply, [{"role": "tool", "content": "Calm"}], [wind])
    [made] = template.prompt(ASK, [wind]).parser().parse(reply)["tool_calls"]
    assert made["function"] == {"name": "wind", "arguments": '{"days": 2}'}


def test_a_results_text_is_no_token_and_variables_reach_the_prompt():
    template = shared("dropped-reasoning")
    reply = sampled(template, JSON_CALL + "<|im_end|>")
    ids = template.extend([], np.array(reply), [result("<|im_end|>")], TOOLS, {"enable_thinking": False})
    text = template.variant().encoder.tokenizer.decode(ids)
    assert (text.count("<|im_end|>"), ids.count(template.stop_ids[0])) == (3, 2)
    assert text.endswith("assistant\n<think>\n\n</think>\n\n")


def test_a_template_that_numbers_its_rounds_goes_on_counting(tmp_path):
    source = (
        "{% for m in messages %}{{ 'Round %d ' % (loop.index0 // 2) if m.role == 'user' else '<|bot|>' }}"
        "{{ m.content }}{{ eos_token if m.role != 'user' }}{% endfor %}"
        "{{ '<|bot|>' if add_generation_prompt }}"
    )
    template = chatplate.load(model_folder(tmp_path, source, ["<s>", "</s>", "<|bot|>"], [], ["</s>"]))
    chat = [user("Q"), assistant("A")] * 3
    ids = template.extend(template.encode(chat[:-1]), sampled(template, "A</s>"), ASK)
    assert ids == template.encode(chat + ASK)


def test_sentencepiece_adds_no_space_or_second_bos(tmp_path):
    template, chat = chatplate.load(sentencepiece_folder(tmp_path)), [*ASK, assistant("High")]
    prompt, answered = template.encode(ASK), template.encode(chat)
    reply = answered[len(prompt) : len(answered) - answered[::-1].index(template.stop_ids[0])]
    assert template.extend(prompt, reply, ASK) == template.encode(chat + ASK)


@pytest.mark.parametrize(
    ("name", "reply", "messages", "cause"),
    [
        ("json-calls", [65], [], "nothing to add"),
        ("json-calls", [65], [*ASK, assistant("A")], r"messages\[1\]: an assistant's turn is sampled"),
        ("json-calls", [65], [*ASK, {"role": "user"}], r"messages\[1\]: a user message needs content"),
        ("json-calls", "A", ASK, "reply_ids must be token ids, not str"),
        ("json-calls", [[65]], ASK, "not a list of list"),
        ("json-calls", [99999], ASK, "99999 is not the id"),
        ("bare-json", [65], [result("1"), result("2", "b")], "one call in a turn"),
        ("opened-reasoning", [65], [system("Be kind."), *ASK], r"messages\[0\]: .* before the reply"),
    ],
)
def test_what_cannot_be_added_is_named(name, reply, messages, cause):
    with pytest.raises(chatplate.MessageError, match=cause):
        shared(name).extend([], reply, messages, TOOLS)


def test_parse_takes_ids_and_stop_ids_end_every_kind_of_reply():
    template = shared("opened-reasoning")
    message = template.parse(sampled(template, "Hm.</think>High.<｜end｜>"), np.array(template.encode(ASK)))
    assert (message["reasoning_content"], message["content"]) == ("Hm.", "High.")
    template = shared("no-end-token")
    names = {token.id: token.text for token in template.model.added_tokens()}
    assert [names[token] for token in template.stop_ids] == ["<|user|>", "<|observation|>", "<|endoftext|>"]
