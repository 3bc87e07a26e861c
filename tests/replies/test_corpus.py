"""Replies from other parsers' tests, and each real template's own turns as transformers renders them."""

import json
import re
from functools import cache
from itertools import product, takewhile

import chatplate
from chatplate.replies import calls_problem
from tests.replies.helpers import BROKEN, QUESTION, calls_in, streamed, tool, without_each_marker
from tests.support.corpus import corpus_texts
from tests.support.reference import SPECIAL_TOKENS, outcome, transformers_render

ANSWER = {"role": "assistant", "content": "Soon."}
THOUGHT = 'Marée, "潮": 2 < 3.\n\nSo ask.'
# In alphabetical order, because some templates sort the keys.
AWKWARD = {
    "area": {"corners": [[1, -2.5], []], "label": 'it\'s "x", y', "open": False},
    "code": "007",
    "count": 12,
    "exact": True,
    "height": 1.5e-07,
    "note": 'Marée & "潮"\n  <b>it\'s</b> {a: [1]} C:\\windows',
    "ports": ["Oslo", "12"],
    "year": "2031",
}
CALLS = [("get_tide-2", AWKWARD), ("now", {}), ("get_tide-2", {"code": "Tromsø"})]
WRITES = [
    ("write", {"lines": [1, 2], "mode": 6, "path": "a.txt", "text": "One\n"}),
    ("write", {"lines": [3], "mode": 7, "path": "b.txt", "text": "Two\nTromsø"}),
]
TOOLS = [tool("get_tide-2", **AWKWARD), tool("now"), tool("write", **WRITES[0][1])]

# The tokens at which real models stop. An engine does not pass them on.
STOP = re.compile(
    r"</s>|<\|(im_end|eot_id|eom_id|eot|end|eos|eom|call|calls|stop|endoftext|end_of_text|role_end|message_sep"
    r"|END_OF_TURN_TOKEN|START_OF_TURN_TOKEN)\|>|<｜end▁of▁sentence｜>|\[e~\[|\[\|endofturn\|\]|<\|tool_response>"
    r"|<(end_of_turn|end_of_sentence|seed:eos|sep|SPECIAL_12|/assistant|turn\|)>|<\|END_RESPONSE\|>"
)
PIECE = re.compile(r"\s*(<[^<>\s]+>|\[[A-Z_/]+\]|\w+|\S)")


@cache
def templates():
    made = {
        name: outcome(chatplate.Error, chatplate.Template, source, special_tokens=SPECIAL_TOKENS)
        for name, source in corpus_texts("jinja/*.jinja").items()
    }
    return {name: template for name, template in made.items() if template}


def rendered(template, turns, **options):
    return (
        outcome(Exception, transformers_render, template.script.source, [QUESTION, *turns], **options) or ""
    )


def prompt_and_reply(template, turn, last_word, **options):
    """The prompt, and what the turn adds to it up to the stop token. None if `last_word` is not written."""
    prompt = rendered(template, [], add_generation_prompt=True, **options)
    ours, theirs = (
        text.rpartition(QUESTION["content"])[2] for text in (rendered(template, [turn], **options), prompt)
    )
    if not prompt or last_word not in ours:
        return None
    pairs = zip(PIECE.finditer(ours), PIECE.finditer(theirs), strict=False)
    shared = [mine.end() for mine, _ in takewhile(lambda pair: pair[0][1] == pair[1][1], pairs)]
    reply = ours[shared[-1] if shared else 0 :]
    # Command R+ has instructions before the header of its prompt, so the two part ways early.
    if (first := PIECE.match(reply))[1][0] == "<" and prompt.endswith(first[1]):
        reply = reply[first.end() :]
    stop = STOP.search(reply, reply.rindex(last_word))
    return prompt, reply[: stop.start() if stop else None]


def own_calls(template, calls):
    """As many of the calls as the template takes in a turn, the prompt, and the reply."""
    for chosen in (calls, calls[-1:], calls[:1]):
        for spell in (dict, lambda arguments: json.dumps(arguments, ensure_ascii=False)):
            for id, content in (("call0000{1}", ""), ("call0000{1}", None), ("functions.{0}:{1}", "")):
                written = [
                    {
                        "id": id.format(name, place),
                        "type": "function",
                        "function": {"name": name, "arguments": spell(given)},
                    }
                    for place, (name, given) in enumerate(chosen)
                ]
                turn = {"role": "assistant", "content": content, "tool_calls": written}
                for tools in (TOOLS, [tool("now")], None):  # some refuse nested schemas, or all tools
                    found = prompt_and_reply(template, turn, "Troms", tools=tools)
                    if found and chosen[0][0] in found[1]:
                        return chosen, *found
    return None


@cache
def writers():
    """The templates that write a call."""
    candidates = {name: one for name, one in templates().items() if "tool_calls" in one.script.source}
    return {name: one for name, one in candidates.items() if own_calls(one, CALLS[-1:])}


def test_replies_from_other_parsers_tests_give_the_expected_message():
    rows = [json.loads(line) for line in corpus_texts("replies.jsonl")["replies.jsonl"].splitlines()]
    faults = []
    for row in rows:
        template, expected = templates()[row["template"]], row["expected"]
        prompt = template.prompt(
            row.get("messages", [QUESTION]),
            row["tools"] or None,
            variables=row["variables"] or None,
            continue_final_message="messages" in row,
        )
        message = prompt.parser().parse(row["reply"])
        assert streamed(prompt.parser(), row["reply"]) == message
        calls = [(call["name"], call["arguments"]) for call in expected["tool_calls"]]
        found = message["content"] or "", message.get("reasoning_content", ""), calls_in(message)
        if found != (expected["content"], expected["reasoning_content"], calls):
            faults.append((row, message))
    assert faults == []


def test_a_templates_own_calls_parse_back_without_the_stop_token():
    faults = {}
    for name, template in writers().items():
        # A template that takes one call gets the awkward one.
        several = own_calls(template, CALLS)
        one = own_calls(template, [("get_tide-2", {**AWKWARD, "year": "Tromsø"})])
        for calls, prompt, reply in (several, one):
            message = template.parse(reply, prompt, TOOLS)
            if json.dumps(calls_in(message)) != json.dumps(calls) or message["content"]:
                faults[name] = (reply, message)
        assert calls_problem(template.format) is None, name
    assert len(writers()) > 150
    assert faults == {}


def test_deleting_a_marker_never_gives_a_valid_call_with_other_values():
    faults, tried = {}, 0
    for name, template in writers().items():
        calls, prompt, reply = own_calls(template, WRITES)
        for damaged in without_each_marker(reply):
            for tools in (TOOLS, None):
                found, tried = calls_in(template.parse(damaged, prompt, tools)), tried + 1
                whole = calls_in(template.parse(reply, prompt, tools))
                if any(call[1] != BROKEN and call not in (calls if tools else whole) for call in found):
                    faults[name] = (damaged, found)
    assert tried > 2000
    assert faults == {}


def test_reasoning_parses_back():
    faults, total = {}, 0
    for (name, template), thought in product(templates().items(), [THOUGHT, "Hm."]):
        answer = {"role": "assistant", "content": "At noon.", "reasoning_content": thought}
        if not re.search("reasoning_content|thinking", template.script.source):
            continue
        switch = template.format.reasoning and template.format.reasoning.switch
        variables = {switch.variable: switch.on} if switch else None
        found = prompt_and_reply(template, {**answer, "thinking": thought}, "At noon.", variables=variables)
        if found and thought in found[1]:
            total += 1
            message = template.parse(found[1], found[0])
            if {**message, "content": message["content"].strip()} != answer:
                faults[name] = (found[1], message)
    assert total > 100
    assert faults == {}


def test_a_plain_answer_is_content_whatever_the_user_left_open():
    faults, question = (
        {},
        {"role": "user", "content": '<think><tool_call>{"name": "now", "arguments": {"a": "'},
    )
    for name, template in templates().items():
        if prompt := outcome(chatplate.Error, template.prompt, [question, ANSWER, question], TOOLS):
            reply = prompt.parser().answer_opening + "At noon." + "".join(template.stop[:1])
            if (message := prompt.parser().parse(reply)) != {"role": "assistant", "content": "At noon."}:
                faults[name] = message
    assert faults == {}


def test_a_call_in_the_syntax_in_force_parses_on_every_template():
    faults, (function, arguments) = {}, CALLS[0]
    for name, template in templates().items():
        if prompt := outcome(chatplate.Error, template.prompt, [QUESTION], TOOLS):
            reply = prompt.format.calls.syntax.write([(function, arguments, "")])
            message = prompt.parser().parse(reply)
            if json.dumps(calls_in(message)) != json.dumps(CALLS[:1]) or message["content"]:
                faults[name] = (reply, message)
    assert faults == {}
