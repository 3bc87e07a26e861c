"""What holds in every call syntax."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatplate.replies.events import Arguments, CallStart
from tests.replies.helpers import BROKEN, calls_in, streamed, tool, without_each_marker
from tests.replies.syntaxes import REPLIES, TIDE, TOOLS, UNMARKED, WRITTEN, parser, template

each_syntax = pytest.mark.parametrize("name", REPLIES)


@each_syntax
def test_a_call_parses_with_or_without_the_stop_token(name):
    for end in ("", *template(name).stop):
        message = parser(name).parse(REPLIES[name] + end)
        assert (calls_in(message), message["content"]) == ([WRITTEN], None)


@each_syntax
def test_with_no_tools_on_offer_nothing_is_a_call(name):
    assert "tool_calls" not in parser(name, []).parse(REPLIES[name])


@each_syntax
def test_only_a_marker_makes_a_call_of_a_tool_that_was_not_offered(name):
    message = parser(name, [TIDE]).parse(REPLIES[name])
    if name in UNMARKED:
        assert message == {"role": "assistant", "content": REPLIES[name]}
    else:
        assert calls_in(message) == [WRITTEN]


@each_syntax
def test_arguments_stream_as_they_are_written(name):
    head, tail = REPLIES[name].split("TEXT")
    reading = parser(name)
    start, arguments = reading.events(head + "A")
    assert (type(start), start.name, reading.call_start) == (CallStart, "write", 0)
    assert arguments.text == '{"path": "a.txt", "lines": [1, 2], "mode": 6, "text": "A'
    for word in (" long", " file", " 潮"):
        assert reading.events(word) == [Arguments(0, word)]
    assert "".join(event.text for event in reading.events(tail) + reading.end()) == '"}'


@each_syntax
def test_a_list_streams_too(name):
    head = re.split(r"(?<!1)2", REPLIES[name])[0]
    assert parser(name).events(head)[-1].text.startswith('{"path": "a.txt", "lines": [1')


@each_syntax
def test_a_call_that_is_cut_off_anywhere_is_whole_or_not_valid_json(name):
    reply = REPLIES[name]
    for end in range(len(reply)):
        found = calls_in(parser(name).parse(reply[:end]))
        if reply.index("a.txt") <= end <= reply.index("TEXT") + len("TEXT"):
            assert found == [("write", BROKEN)], reply[:end]
        else:
            assert found in ([], [("write", BROKEN)], [WRITTEN]), reply[:end]


@each_syntax
@pytest.mark.parametrize("tools", [TOOLS, None])
def test_deleting_a_marker_never_gives_a_valid_call_with_other_values(name, tools):
    second = REPLIES[name].replace("a.txt", "b.txt").replace("TEXT", "Two")
    right = [WRITTEN, ("write", {**WRITTEN[1], "path": "b.txt", "text": "Two"})]
    for damaged in without_each_marker(REPLIES[name] + second):
        found = calls_in(parser(name, tools).parse(damaged))
        assert all(call in right or call[1] == BROKEN for call in found), damaged


_NOISE = [
    "<think>",
    "</think>",
    "```\n",
    "`",
    "\n",
    " ",
    "\\",
    '"',
    "'",
    "}",
    "<",
    "é",
    "Hi",
    "\\ud83c",
    "x" * 70,
]


@settings(max_examples=1500)
@given(st.sampled_from(sorted(REPLIES)), st.sampled_from([TOOLS, None]), st.data())
def test_any_chunking_of_a_damaged_reply_gives_the_same_message(name, tools, data):
    pieces = re.findall(r"<[^<>]*>|\w+|\W", REPLIES[name] * 2)
    for _ in range(data.draw(st.integers(0, 4))):
        at = data.draw(st.integers(0, len(pieces)))
        pieces[at : at + data.draw(st.integers(0, 3))] = [data.draw(st.sampled_from(["", *_NOISE, *pieces]))]
    reply = "".join(pieces)
    size = data.draw(st.sampled_from([1, 2, 3, 7, 31]))
    assert streamed(parser(name, tools), reply, size) == parser(name, tools).parse(reply)


_TEXT = st.text("ab 1,:=\"'\\\n{}[]()<>/é潮🌊")
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | _TEXT,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("abc", min_size=1), inner, max_size=3)
    ),
    max_leaves=6,
)


@settings(max_examples=600)
@given(st.sampled_from(sorted(set(REPLIES) - {"nested", "unquoted"})), _VALUES, _TEXT)
def test_what_the_syntax_writes_is_read_back(name, value, text):
    arguments = {"value": value, "text": text}
    reply = template(name).format.calls.syntax.write([("put", arguments, "")])
    message = parser(name, [tool("put", **arguments)]).parse(reply)
    assert json.dumps(calls_in(message)) == json.dumps([("put", arguments)])
