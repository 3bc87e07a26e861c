"""Replies as models write them, slips and all."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chatplate
from chatplate.replies import calls_problem
from chatplate.replies.events import Arguments, CallStart, Reasoning, Text
from tests.replies.helpers import BROKEN, QUESTION, calls_in, streamed
from tests.replies.syntaxes import REPLIES, TIDE, TOOLS, WRITTEN, calling, each, parser, template
from tests.support.templates import HARBOUR

THINKER = chatplate.Template(HARBOUR)
HEADER = "<|im_start|>assistant\n"
OSLO, BERGEN = ("tide", {"port": "Oslo"}), ("tide", {"port": "Bergen"})
OBJECT = '{"name": "tide", "arguments": {"port": "Oslo"}}'
CALL = f"<tool_call>{OBJECT}</tool_call>"
BARE = '{"name": "tide", "parameters": {"port": "Oslo"}}'
FUNCTION = "<function=tide>\n<parameter=port>\nOslo\n</parameter>\n</function>"


def read(name, reply, tools=TOOLS):
    message = parser(name, tools).parse(reply)
    assert streamed(parser(name, tools), reply) == message
    return message["content"], calls_in(message)


def think(reply, prompt=HEADER):
    message = THINKER.parse(reply, prompt, TOOLS)
    assert streamed(THINKER.parser(prompt, TOOLS), reply) == message
    return message.get("reasoning_content"), message["content"], calls_in(message)


def write(path, text, end="\n</function>\n</tool_call>"):
    pairs = f"<parameter=path>\n{path}\n</parameter>\n<parameter=text>\n{text}\n</parameter>"
    return f"<tool_call>\n<function=write>\n{pairs}{end}"


@pytest.mark.parametrize(
    ("name", "reply", "calls"),
    [
        ("bare", f"<|python_tag|>{BARE}", [OSLO]),
        ("bare", f"{BARE}; {BARE.replace('Oslo', 'Bergen')}", [OSLO, BERGEN]),
        ("bare", '<function=tide>{"port": "Oslo"}</function>', [OSLO]),
        ("bare", '{"type": "function", "name": "tide", "parameters": {"port": "Oslo"}}', [OSLO]),
        ("bare", '<|python_tag|>tide.call(port="Oslo")', [OSLO]),
        ("json", f"<tool_call>{OBJECT}", [OSLO]),
        ("json", f"{OBJECT}</tool_call>", [OSLO]),
        ("json", f"<tool_call>{{{OBJECT}}}</tool_call>", [OSLO]),
        ("json", f"<tool_call>\n```json\n{OBJECT}\n```\n</tool_call>", [OSLO]),
        ("json", f'<tool_call>{{"type": "function", "function": {OBJECT}}}</tool_call>', [OSLO]),
        ("quotes", '<|call>call:tide{port:"Oslo"}}<call|>', [OSLO]),
        ("unescaped", '<|calls|>[tide(port="Oslo")]', [OSLO]),
        ("unescaped", '<|calls|>tide(port="Oslo")<|done|>', [OSLO]),
        ("json", f"<tool_call>{OBJECT[:-1]}</tool_call>", [OSLO]),
        ("json", f"<tool_call>{OBJECT}\n{CALL}", [OSLO, OSLO]),
        ("json", f"<tool_call>{OBJECT}}}</tool_call>", [OSLO]),
        ("json", f"<tool_call>[{OBJECT}, {OBJECT}]</tool_call>", [OSLO, OSLO]),
        ("json", f"<tool_call>{OBJECT}\n{OBJECT}</tool_call>", [OSLO, OSLO]),
        ("json", "<tool_call>{'arguments': {'port': 'Oslo',}, 'name': 'tide',}</tool_call>", [OSLO]),
        ("json", '<tool_call>{"name": "tide", "arguments": "{\\"port\\": \\"Oslo\\"}"}</tool_call>', [OSLO]),
        ("json", '<tool_call>{"name": "now"}</tool_call>', [("now", {})]),
        ("json", CALL.replace("Oslo", "Os\nlo \\ud83c\\udf0a\\/"), [("tide", {"port": "Os\nlo 🌊/"})]),
        ("json", f"<tool_call>\n{FUNCTION}\n</tool_call>", [OSLO]),
        ("list", f"[TOOL_CALLS] {OBJECT}", [OSLO]),
        ("list", '[TOOL_CALLS]tide[ARGS]{"port": "Oslo"}', [OSLO]),
        ("named", '[TOOL_CALLS]tide{"port": "Oslo"}', [OSLO]),
        (
            "ids",
            '<|tool_call_begin|>tide:0<|tool_call_argument_begin|>{"port": "Oslo"}<|tool_call_end|>',
            [OSLO],
        ),
        ("channels", ' to=functions.tide<|channel|>analysis<|message|>{"port": "Oslo"}', [OSLO]),
        ("none", OBJECT, [OSLO]),
        ("tagged", f"{FUNCTION}\n</tool_call>", [OSLO]),
        ("tagged", f"<tool_call>\n{FUNCTION}".replace("</function>", "</tool_call>"), [OSLO]),
        ("tagged", f"<tool_call>\n{FUNCTION}\n</tool_call>".replace("</parameter>\n", ""), [OSLO]),
        ("tagged", REPLIES["tagged"].replace("</parameter>", "", 1), [WRITTEN]),
        ("tagged", REPLIES["tagged"].replace("\n</parameter>", ""), [WRITTEN]),
        ("tagged", CALL, [OSLO]),
        (
            "tagged",
            write("a", "One", "\n</function>\n") + write("b", "Two"),
            [("write", {"path": "a", "text": "One"}), ("write", {"path": "b", "text": "Two"})],
        ),
        ("keys", REPLIES["keys"].removesuffix("</tool_call>") + REPLIES["keys"], [WRITTEN, WRITTEN]),
        ("unquoted", '[tide(port="Oslo",)]', [OSLO]),
        ("unquoted", '[tide(port="""Oslo"""), tide(port = \'Bergen\')]', [OSLO, BERGEN]),
    ],
)
def test_a_slip_with_one_reading_is_repaired(name, reply, calls):
    assert read(name, reply) == (None, calls)


@pytest.mark.parametrize(
    "value",
    [
        '"a\\tb\\x41\\101\\u00e9\\d\\/"',
        "'it\\'s'",
        '"""a "b"\nc"""',
        'r"C:\\new"',
        '""',
        "(1, 2,)",
        "1_000",
        "-.5",
        "+1.",
        "[None, True]",
    ],
)
@pytest.mark.filterwarnings("ignore:.*invalid escape")
def test_a_python_value_is_read_as_python_reads_it(value):
    expected = json.loads(json.dumps(eval(value)))
    reply = f"<|tool_call_start|>[put(value={value})]<|tool_call_end|>"
    assert read("python", reply) == (None, [("put", {"value": expected})])


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("json", CALL.replace('"Oslo"', "Oslo")),
        ("json", CALL.replace("Oslo", "C:\\new\\data")),
        ("json", CALL.replace("Oslo", 'a "b" c')),
        ("json", CALL.replace('"Oslo"', "007")),
        ("json", CALL.replace('"Oslo"}', '"Oslo"}, "day": 2}')),
        ("json", CALL.replace('"Oslo"}', '{"in": 1, "day": 2}')),
        ("json", CALL.replace('"Oslo"', "[" * 5000)),
        ("json", '<tool_call>{"name": "tide", "port": "Oslo"}</tool_call>'),
        ("named", '[TOOL_CALLS]tide[CALL_ID]abc123xyz[ARGS]{"port": "Oslo"}, "day": 2}'),
        ("named", "[TOOL_CALLS]tide"),
        ("python", '<|tool_call_start|>[tide("Oslo")]<|tool_call_end|>'),
        ("python", "<|tool_call_start|>[tide(port=oslo)]<|tool_call_end|>"),
        ("python", '<|tool_call_start|>[tide(port="a" + "b")]<|tool_call_end|>'),
        ("python", '<|tool_call_start|>[tide(port="a", port="b")]<|tool_call_end|>'),
        ("python", '<|tool_call_start|>[tide(port="a"), day=2)]<|tool_call_end|>'),
        ("unescaped", '<|calls|>[write(path="a, text="b")]<|done|>'),
        ("tagged", REPLIES["tagged"].replace("<parameter=mode>", "")),
        ("tagged", write("a", "One\n<parameter=other>\nTwo")),
    ],
)
def test_a_call_with_no_single_reading_has_arguments_that_are_not_valid_json(name, reply):
    content, [(_, arguments)] = read(name, reply)
    assert (content, arguments) == (None, BROKEN)


def test_a_broken_call_keeps_its_text_and_spares_what_follows():
    message = parser("json").parse(CALL.replace('"Oslo"', "Oslo, Bergen") + CALL + "Wait.")
    assert message["tool_calls"][0]["function"]["arguments"] == '{"port": Oslo, Bergen'
    assert (message["content"], calls_in(message)) == ("Wait.", [("tide", BROKEN), OSLO])


@pytest.mark.parametrize(
    "text",
    [
        '<parameter key="a">1</parameter>\n<parameter key="b">2</parameter>',
        "<parameter=x>\n1\n</parameter>\n<parameter=y>\n2\n</parameter>",
        'if "</tool_call>" in text or "</function>" in text:',
        "Start with <tool_call>\n<function=tide> there",
        "\n  indented\n\n",
        "12",
    ],
)
def test_a_tagged_value_can_hold_tags(text):
    assert read("tagged", write("a", text)) == (None, [("write", {"path": "a", "text": text})])


def test_a_stray_delimiter_is_text_if_no_argument_is_missing():
    text = "End with </parameter> there"
    assert read("tagged", REPLIES["tagged"].replace("TEXT", text))[1][0][1]["text"] == text
    assert read("unescaped", '<|calls|>[tide(port="a "b" c")]<|done|>')[1] == [("tide", {"port": 'a "b" c'})]


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("bare", f"You would send {BARE}"),
        ("bare", '{"name": "tide"}'),
        ("bare", '{"name": "Ann", "age": 7}'),
        ("unquoted", "[link](url) is how"),
        ("json", f"Like so:\n```xml\n{CALL}\n```\nSee?"),
        ("json", f"Like so: ````\n```\n{CALL}\n````"),
        ("json", f"~~~\n{CALL}\n{CALL}\n~~~"),
        ("json", f"Write `{CALL}` there."),
        ("json", CALL.replace("tide", "\\ud83c")),
        ("json", "The <tool_call> tag opens a call."),
        ("keys", "The <tool_call> tag opens a call."),
        ("json", "A turn ends with <|im_end|> always."),
    ],
)
def test_text_that_shows_a_call_is_content(name, reply):
    assert read(name, reply) == (reply, [])


@pytest.mark.parametrize("text", ["```\ncode\n```", "Use ``` for code.", "Run `ls`", "See: ```sh\nls\n```"])
def test_a_call_after_code_is_a_call(text):
    assert read("json", f"{text}\n{CALL}") == (text, [OSLO])


def test_no_marker_of_a_channel_reaches_the_content():
    reply = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
    reply += "<|channel|>final <|constrain|>json<|message|>{}"
    assert parser("channels").parse(reply) == {
        "role": "assistant",
        "content": "{}",
        "reasoning_content": "Hm.",
    }
    preamble = "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant" + REPLIES["channels"]
    assert read("channels", preamble) == ("Wait.", [WRITTEN])


@pytest.mark.parametrize("stutter", ["", "<|channel|>commentary to=assistant"])
def test_channels_of_reasoning_and_answer(stutter):
    reply = f"{stutter}<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
    reply += f"{stutter}<|channel|>final<|message|>No."
    message = streamed(parser("channels"), reply)
    assert message == {"role": "assistant", "content": "No.", "reasoning_content": "Hm."}


def test_a_message_to_a_built_in_tool_is_never_content():
    reply = "<|channel|>commentary to=python <|constrain|>code<|message|>print(1)"
    assert read("channels", reply) == (None, [("python", BROKEN)])
    assert parser("channels", []).parse(reply)["reasoning_content"] == "print(1)"


def test_reasoning_that_the_template_only_cuts_out():
    cutting = chatplate.Template(
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content.split('</think>')[-1] }}<|end|>{% endfor %}"
    )
    assert cutting.parse("<think>a</think>b") == {
        "role": "assistant",
        "content": "b",
        "reasoning_content": "a",
    }


def test_reasoning_that_only_the_system_text_asks_for():
    asking = chatplate.Template(
        "{% if thinking %}<|system|>Use <think></think>, then <response></response>.<|end|>{% endif %}"
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}<|assistant|>"
    )
    prompt = asking.prompt([QUESTION], variables={"thinking": True})
    message = prompt.parser().parse("<think>a</think><response>b</response>")
    assert message == {"role": "assistant", "content": "b", "reasoning_content": "a"}


def test_reasoning_text_and_parallel_calls():
    reply = f"<think>Ask.</think>Wait.{CALL}{CALL}<|im_end|>"
    assert think(reply) == ("Ask.", "Wait.", [OSLO, OSLO])
    assert len({call["id"] for call in THINKER.parse(reply)["tool_calls"]}) == 2


def test_the_space_that_a_template_puts_before_an_answer_is_not_content():
    plain = template("plain-words")
    assert streamed(plain.prompt([QUESTION]).parser(), " High.")["content"] == "High."
    prefilled = plain.prompt([QUESTION, {"role": "assistant", "content": "At"}], continue_final_message=True)
    assert prefilled.parser().parse(" noon.")["content"] == " noon."


def test_a_prompt_that_opened_the_reasoning():
    assert think("2 and 2</think>4", HEADER + "<think>\n") == ("2 and 2", "4", [])


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (f"<think>Ask.{CALL}\n{CALL}\n", ("Ask.", None, [OSLO, OSLO])),
        (f"<think>Ask.{CALL}</think>", ("Ask.", None, [OSLO])),
        (f"<think>Try {CALL} or not.</think>No.", (f"Try {CALL} or not.", "No.", [])),
        (f"<think>Try {CALL}\n</think>{CALL}", (f"Try {CALL}", None, [OSLO])),
        (f"<think>Try {CALL} or", (f"Try {CALL} or", "", [])),
        (f"<think>Try {CALL[:-16]}</think>No.", (f"Try {CALL[:-16]}", "No.", [])),
    ],
)
def test_a_call_in_reasoning_counts_only_at_the_end_of_the_reply(reply, expected):
    assert think(reply) == expected


def test_a_prefill_that_ends_inside_a_call():
    assert think('lo"}}</tool_call>', f"{HEADER}Wait.{CALL}{CALL[:-17]}") == (None, None, [OSLO])


def test_an_id_is_the_models_own_or_differs_from_turn_to_turn():
    assert parser("ids").parse(REPLIES["ids"])["tool_calls"][0]["id"] == "functions.write:0"
    assert parser("named").parse(REPLIES["named"])["tool_calls"][0]["id"] == "abc123xyz"
    assert re.fullmatch("[0-9a-z]{9}", parser("list").parse(REPLIES["list"])["tool_calls"][0]["id"])
    assert len({THINKER.parse(CALL, turn + HEADER)["tool_calls"][0]["id"] for turn in "ab"}) == 2


def test_a_function_as_a_tool_types_the_arguments():
    def tide(port: str):
        """The next high water.

        Args:
            port: Its code.
        """

    assert read("tagged", FUNCTION.replace("Oslo", "12"), [tide]) == (None, [("tide", {"port": "12"})])


def test_text_streams_as_soon_as_it_is_certain():
    reading = THINKER.parser(HEADER, [TIDE])
    deltas = [reading.feed(chunk) for chunk in ("Hi", "", "<tool", "s>")]
    assert deltas == [[{"content": "Hi"}], [], [], [{"content": "<tools>"}]]


def test_events_and_what_a_server_asks_between_them():
    reading = THINKER.parser(HEADER, [TIDE])
    assert reading.events("<think>Hm") == [Reasoning("Hm")]
    assert (reading.in_reasoning, reading.answer_opening) == (True, "</think>")
    assert reading.events("</think>So") + reading.events(", wait") == [Text("So"), Text(", wait")]
    assert (reading.in_reasoning, reading.answer_opening) == (False, "")
    start, arguments = reading.events(CALL)
    assert (start, arguments) == (CallStart(0, start.id, "tide"), Arguments(0, '{"port": "Oslo"}'))
    assert reading.call_start == len("<think>Hm</think>So, wait")
    assert template("channels").prompt([QUESTION]).parser().answer_opening == "<|channel|>final<|message|>"


@pytest.mark.parametrize(
    ("call", "reply"),
    [
        ("<call>{{ f.arguments | tojson }}<to>{{ f.name }}</call>", '<call>{"port": "Oslo"}<to>tide</call>'),
        (
            "<call={{ f.name }}>" + each("{{ k }}: {{ v }}", "\n") + "</call>",
            "<call=write>path: a\ntext: b</call>",
        ),
    ],
)
def test_a_syntax_that_cannot_be_read_is_reported_and_never_guessed_at(call, reply):
    odd = chatplate.Template(calling(call))
    assert "cannot be parsed" in calls_problem(odd.format)
    assert odd.parse(reply, tools=TOOLS) == {"role": "assistant", "content": reply}


def test_a_parser_reads_one_reply():
    reading = THINKER.parser(HEADER)
    reading.parse("Hi")
    with pytest.raises(chatplate.Error, match="make a new one"):
        reading.feed("Hi")


_PIECES = ["<think>", "</think>", "<tool_call>", "</tool_call>", OBJECT, OBJECT[:-5], CALL, FUNCTION[:-20]]


@settings(max_examples=600)
@given(
    st.lists(
        st.sampled_from([*_PIECES, "Hm", " ", "\n", "<", "é", "<|im_end|>", '"', "```", "`"]), max_size=9
    ),
    st.sampled_from(["", HEADER, HEADER + "<think>", HEADER + "So "]),
    st.integers(1, 9),
)
def test_any_chunking_gives_the_same_message(pieces, prompt, size):
    reply = "".join(pieces)
    assert streamed(THINKER.parser(prompt, TOOLS), reply, size) == THINKER.parse(reply, prompt, TOOLS)
