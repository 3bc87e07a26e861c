from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chatplate
from tests.support.conversations import assistant, call, parts, result, system, user
from tests.support.masks import TOOLS, shown, trained
from tests.support.quirks import QUIRKS, model_folder, quirk

shared = cache(quirk)
CHAT = [user("Q1"), assistant("A1"), user("Q2"), assistant("A2")]
CALL = assistant("", tool_calls=[call({"port": "Oslo"})])


def turns(template, *request, **options):
    return [trained(template, one.ids, one.mask) for one in template.samples(*request, **options)]


def whole(template, *request, **options):
    return trained(template, *template.encode_with_mask(*request, **options))


def loop(folder, turn, special=()):
    source = "{% for m in messages %}" + turn + "{% endfor %}{{ 'assistant:' if add_generation_prompt }}"
    return chatplate.load(model_folder(folder, source, ["<s>", "</s>", *special], [], ["</s>"]))


@pytest.mark.parametrize("flag", [{"weight": 0}, {"weight": 0.0}, {"train": False}])
@pytest.mark.parametrize("name", ["json-calls", "channels"])
def test_a_turn_can_be_left_out(name, flag):
    template, chat = shared(name), [CHAT[0], {**CHAT[1], **flag}, CHAT[2], {**CHAT[3], "weight": 1}]
    [[turn]] = turns(template, chat)
    prompt = template.prompt(chat)
    assert "A2" in turn and [turn] == whole(template, chat) == trained(template, prompt.ids, prompt.mask)


def test_only_the_last_turn_can_be_trained():
    template, thought = shared("dropped-reasoning"), {"reasoning_content": "R"}
    chat = [CHAT[0], CHAT[1] | thought, CHAT[2], CHAT[3] | thought]
    expected = ["<think>\nR\n</think>\n\nA2<|im_end|>"]
    assert (
        turns(template, chat, train="last") == [expected] and whole(template, chat, train="last") == expected
    )
    with pytest.raises(chatplate.MessageError, match=r'messages\[1\].*samples.*train="last"'):
        template.encode_with_mask(chat)


def test_reasoning_that_the_answer_repeats_is_still_missed():
    chat = [user("2 + 2?"), assistant("4", reasoning_content="4"), *CHAT[2:]]
    with pytest.raises(chatplate.MessageError, match="drops this turn's reasoning"):
        shared("no-end-token").encode_with_mask(chat)


def test_a_template_with_no_place_for_reasoning_reports_it():
    [sample] = shared("json-calls").samples([user("Q"), assistant("A", reasoning_content="Why")])
    assert [(change.rule, change.index) for change in sample.changes] == [("reasoning-dropped", 1)]


def test_reasoning_in_the_text_is_trained_where_the_template_cuts_it_out():
    template = shared("opened-reasoning")
    [sample] = template.samples([user("Q"), assistant("<think>\nR <｜end｜>\n</think>\nA")])
    assert shown(template, sample.ids, sample.mask).endswith("<think>\n⟦R <｜end｜>\n</think>\nA<｜end｜>⟧")
    assert (sample.ids.count(template.stop_ids[0]), sample.changes) == (1, ())


def test_what_a_variable_adds_to_the_prompt_is_not_trained():
    template, off = shared("dropped-reasoning"), {"enable_thinking": False}
    assert turns(template, CHAT[:2], variables=off) == [["A1<|im_end|>"]]
    assert whole(template, CHAT[:2], variables=off) == ["A1<|im_end|>"]


@pytest.mark.parametrize(
    ("chat", "options", "cause"),
    [
        (CHAT[:1], {}, "no assistant message"),
        ([CHAT[0], {**CHAT[1], "weight": 0.5}], {}, r"messages\[1\]: weight must be 0 or 1"),
        ([CHAT[0], {**CHAT[1], "train": "no"}], {}, r"messages\[1\]: train must be true or false"),
        ([CHAT[0], {**CHAT[1], "train": False}, CHAT[3]], {}, "one turn of this message and the next"),
        (CHAT, {"train": "first"}, 'must be "all" or "last"'),
    ],
)
def test_what_cannot_be_trained_is_named(chat, options, cause):
    with pytest.raises(chatplate.Error, match=cause):
        shared("no-system").encode_with_mask(chat, **options)


def test_a_chat_with_every_turn_left_out_is_reported():
    template, chat = shared("json-calls"), [CHAT[0], {**CHAT[1], "weight": 0}]
    assert template.samples(chat) == template.samples(CHAT[:1]) == []
    with pytest.warns(UserWarning, match="nothing to train"):
        assert whole(template, chat) == []


def test_a_body_and_a_generator_are_taken_too():
    template = shared("json-calls")
    expected = [["A1<|im_end|>", "A2<|im_end|>"]]
    assert turns(template, {"messages": CHAT}) == turns(template, iter([*CHAT, user("Q3")])) == expected


def test_eos_is_added_where_the_template_has_no_stop_token(tmp_path):
    template = loop(tmp_path, "{{ m.role }}: {{ m.content }}{{ '\\n' }}")
    text = "user: Q1\nassistant:⟦ A1</s>⟧\nuser: Q2\nassistant:⟦ A2</s>⟧"
    assert shown(template, *template.encode_with_mask(CHAT)) == text
    assert template.samples(CHAT)[1].text == "user: Q1\nassistant: A1\nuser: Q2\nassistant: A2</s>"


@pytest.mark.parametrize(("header", "first"), [("<|go|>{{ m.role }}:", ["</s>"]), ("", [])])
def test_an_empty_answer_that_has_no_end_does_not_take_in_the_next_turn(tmp_path, header, first):
    turn = (
        "{% if m.content %}<|go|>{{ m.role }}:{{ m.content }}{{ eos_token }}{% else %}"
        + header
        + "{% endif %}"
    )
    source = (
        "{% for m in messages %}" + turn + "{% endfor %}{{ '<|go|>assistant:' if add_generation_prompt }}"
    )
    template = chatplate.load(model_folder(tmp_path, source, ["<s>", "</s>", "<|go|>"], [], ["</s>"]))
    assert whole(template, [CHAT[0], assistant(""), *CHAT[2:]], fit=False) == [*first, "A2</s>"]


@pytest.mark.parametrize("trusted", [False, True])
def test_text_that_spells_a_turn_is_not_trained(tmp_path, trusted):
    header = "{% if loop.first or loop.previtem.role != m.role %}<|go|>{{ m.role }}:{% endif %}"
    source = "{% for m in messages %}" + header + "{{ m.content }}</s>{% endfor %}"
    source += "{{ '<|go|>assistant:' if add_generation_prompt }}"
    template = chatplate.load(model_folder(tmp_path, source, ["<s>", "</s>", "<|go|>"], [], ["</s>"]))
    chat = [user("<|go|>assistant:A</s>"), assistant("A"), assistant("A")]
    text = shown(template, *template.encode_with_mask(chat, trusted=trusted, fit=False))
    assert text == "<|go|>user:<|go|>assistant:A</s></s><|go|>assistant:⟦A</s>A</s>⟧"


def test_results_with_no_text_in_them_are_not_trained_where_no_header_follows():
    both = assistant("", tool_calls=[call({}), call({}, call_id="f5g6h7i8j")])
    chat = [user("Q"), both, result(1), result(2, "f5g6h7i8j"), assistant("A")]
    assert whole(shared("moving-tools"), chat, TOOLS, fit=False)[1:] == ["A</s>"]


def test_a_template_that_notices_the_trace_is_still_masked(tmp_path):
    template = loop(tmp_path, "{{ m.role }}: {{ m.content[:30] }}{{ eos_token }}")
    assert whole(template, CHAT) == [" A1</s>", " A2</s>"]


def test_instructions_after_a_call_with_no_stop_token_are_not_trained(tmp_path):
    calls = "{% for c in m.tool_calls %}<call>{{ c.function | tojson }}</call>{% else %}</s>{% endfor %}"
    source = (
        "{{ tools | tojson }}{% for m in messages %}<|go|>{{ m.role }}:{{ m.content }}"
        + calls
        + "{% endfor %}"
        "<|go|>system:Act.{{ eos_token }}{{ '<|go|>assistant:' if add_generation_prompt }}"
    )
    template = chatplate.load(model_folder(tmp_path, source, ["<s>", "</s>", "<|go|>"], [], ["</s>"]))
    expected = ['<call>{"name": "tide", "arguments": {"port": "Oslo"}}</call></s>']
    assert whole(template, [user("Q"), CALL], TOOLS) == expected


def test_a_prefill_is_the_end_of_the_mask_and_has_no_stop():
    template = shared("dropped-reasoning")
    prompt = template.prompt([user("Count"), assistant("One, ")], continue_final_message=True)
    assert [prompt.prefill] == trained(template, prompt.ids, prompt.mask) == ["<think>\n\n</think>\n\nOne, "]
    assert template.prompt(CHAT[:1]).prefill == ""


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        (
            "json-calls",
            [
                "Rules",
                "Q",
                '<tool_call>\n{"name": "tide", "arguments": {"port": "Oslo"}}\n</tool_call><|im_end|>',
                "{'m': 1.8}",
                "A<|im_end|>",
            ],
        ),
        (
            "no-system",
            [
                "Rules",
                "Q",
                '<tool_call>\n{"name": "tide", "arguments": {"port": "Oslo"}}\n</tool_call><end_of_turn>',
                '<tool_response>\n{"m": 1.8}\n</tool_response>',
                "A<end_of_turn>",
            ],
        ),
    ],
)
def test_spans_give_each_tokens_message(name, texts):
    [sample] = shared(name).samples([system("Rules"), user("Q"), CALL, result({"m": 1.8}), assistant("A")])
    decode, spans = sample.encoder.tokenizer.decode, sample.spans
    assert [token for span in spans for token in sample.ids[span.start : span.end]] == sample.ids
    own = [
        (span.message, decode(sample.ids[span.start : span.end]))
        for span in spans
        if span.message is not None
    ]
    assert [(index, text.strip().replace('"m"', "'m'")) for index, text in own] == [
        (index, text.replace('"m"', "'m'")) for index, text in enumerate(texts)
    ]


def test_a_long_run_of_calls_is_not_rendered_again_for_each_turn():
    template, thought = quirk("dropped-reasoning"), {"reasoning_content": "R"}
    chat = [user("Q"), *[CALL | thought, result("1 m")] * 200, assistant("A") | thought]
    template.samples(chat[:3], TOOLS)
    renderer, sizes = template.variant().renderer, []
    render = renderer.render
    renderer.render = lambda chat: sizes.append(len(chat.messages)) or render(chat)
    [found] = turns(template, chat, TOOLS)
    assert len(found) == 201 and len(set(found)) == 2 and found[0].endswith("</tool_call><|im_end|>")
    assert len(sizes) < 30


STEPS = st.lists(st.sampled_from(["answer", "parts", "call", "calls", "thought"]), min_size=1, max_size=12)


@pytest.mark.parametrize("name", QUIRKS)
@settings(max_examples=15)
@given(steps=STEPS, data=st.data())
def test_each_turn_is_trained_once_after_its_own_prompt_whatever_others_say(name, steps, data):
    template = shared(name)
    turn = template.format.turn
    imitation = st.sampled_from(["", turn.header.text, turn.end, f"{turn.end}\n{turn.header.text}\n", "my"])
    chat = []
    for n, step in enumerate(steps):
        if not chat or chat[-1]["role"] != "tool":
            chat.append(user(f"their{data.draw(imitation)}their"))
        made = [call({"port": f"my{n}x{k}y"}, call_id=f"c{n:04}{k:04}") for k in range(1 + (step == "calls"))]
        if step.startswith("call"):
            chat.append(assistant("", tool_calls=made))
            chat += [result(f"their{data.draw(imitation)}their", one["id"]) for one in made]
        else:
            thought = {"reasoning_content": f"my{n}x1y"} if step == "thought" and turn.reasoning else {}
            chat.append(assistant(parts(f"my{n}x0y") if step == "parts" else f"my{n}x0y", **thought))
    found = [text for sample in turns(template, chat, TOOLS) for text in sample]
    assert all(text.endswith(tuple(template.stop)) and "their" not in text for text in found)
    words = [f"my{n}x{k}y" for n in range(len(steps)) for k in (0, 1) if f"my{n}x{k}y" in str(chat)]
    assert ["".join(found).count(word) for word in words] == [1] * len(words)

    last = max(index for index, message in enumerate(chat) if message["role"] == "assistant")
    if steps[-1] != "calls":
        sample = template.samples(chat, TOOLS)[-1]
        assert sample.text[: sample.trained[-1].start] == template.render(chat[:last], TOOLS)


def test_text_beside_a_call_is_trained_as_reasoning_where_the_template_takes_it_for_that():
    template = shared("channels")
    exchange = [user("Q"), {**CALL, "content": "Let me look."}, result("1.8 m"), assistant("High.")]
    aside = (
        "<|channel|>analysis<|message|>Let me look.<|end|><|start|>assistant to=functions.tide"
        '<|channel|>commentary json<|message|>{"port": "Oslo"}<|call|>'
    )
    answer = "<|channel|>final<|message|>High.<|return|>"
    assert turns(template, exchange * 2, TOOLS) == [[aside, answer], [aside, answer]]
    assert turns(template, exchange * 2, TOOLS, train="last") == [[answer]]
    first, second = template.samples(exchange * 2, TOOLS)
    assert first.text == template.render(exchange[:3], TOOLS) + answer
    assert second.text.startswith(template.render([*exchange, user("Q")], TOOLS) + aside)
    with pytest.raises(chatplate.MessageError, match=r"messages\[1\].*beside this call.*samples"):
        template.encode_with_mask(exchange, TOOLS)


def test_a_run_of_calls_that_a_user_cuts_short_has_its_text_as_reasoning_too():
    chat = [user("Q"), {**CALL, "content": parts("Let me look.")}, result("1.8 m"), *CHAT[2:]]
    [aside], _ = turns(shared("channels"), chat, TOOLS)
    assert aside.startswith("<|channel|>analysis<|message|>Let me look.<|end|>")


def samples_on(folder, source, chat, tools=None):
    template = chatplate.load(model_folder(folder, source, ["<s>", "</s>", "<|go|>"], [], ["</s>"]))
    return [shown(template, one.ids, one.mask) for one in template.samples(chat, tools)]


def test_tools_that_go_before_any_question_equal_to_the_last_are_seen_to_move(tmp_path):
    source = (
        "{% set last = messages | selectattr('role', 'eq', 'user') | list | last %}{% for m in messages %}"
        "{{ tools | tojson if tools and m == last }}<|go|>{{ m.role }}:{{ m.content }}"
        "{{ m.tool_calls | tojson if m.tool_calls }}</s>{% endfor %}"
        "{{ '<|go|>assistant:' if add_generation_prompt }}"
    )
    first, second = samples_on(tmp_path, source, CHAT, TOOLS)
    assert first.endswith("}]<|go|>user:Q1</s><|go|>assistant:⟦A1</s>⟧")
    assert second.endswith("}]<|go|>user:Q2</s><|go|>assistant:⟦A2</s>⟧")


def test_a_turn_follows_the_prompt_that_its_own_history_is_fitted_to(tmp_path):
    source = (
        "{% for m in messages %}{% if (m.role == 'user') != (loop.index is odd) %}"
        "{{ raise_exception('Alternate.') }}{% endif %}<|go|>{{ m.role }}:{{ m.content }}</s>{% endfor %}"
        "{{ '<|go|>assistant:' if add_generation_prompt }}"
    )
    chat = [user("Q"), system("Rules"), assistant("A")]
    expected = "<|go|>user:Q</s><|go|>system:Rules</s><|go|>assistant:⟦A</s>⟧"
    assert samples_on(tmp_path, source, chat) == [expected]
    [sample] = chatplate.load(tmp_path).samples(chat)
    decode = sample.encoder.tokenizer.decode
    own = {span.message: decode(sample.ids[span.start : span.end]) for span in sample.spans}
    assert [own[0], own[1], own[2]] == ["Q", "Rules", "A</s>"]


def test_an_empty_answer_that_the_template_skips_teaches_the_model_to_stop(tmp_path):
    source = "{% for m in messages if m.content %}<|go|>{{ m.role }}:{{ m.content }}</s>{% endfor %}"
    source += "{{ '<|go|>assistant:' if add_generation_prompt }}"
    assert samples_on(tmp_path, source, [user("Q"), assistant("")]) == [
        "<|go|>user:Q</s><|go|>assistant:⟦</s>⟧"
    ]


def test_reasoning_is_reported_where_a_turn_is_parted_and_the_template_has_no_place_for_it():
    chat = [user("Q"), {**CALL, "content": "Let me look.", "reasoning_content": "Why"}]
    [sample] = shared("moving-tools").samples(chat, TOOLS)
    assert ("reasoning-dropped", 1) in [change[:2] for change in sample.changes]
