"""The conversations on which `diff` compares two templates, simplest first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from jinja2 import nodes

from chatplate.checks.shapes import SHAPES
from chatplate.checks.source import sought_texts
from chatplate.conversation import Conversation, Message
from chatplate.conversation.messages import REASONING_KEYS
from chatplate.conversion.cases import CALLING, LONG_CHAT, LONG_TEXT, TOOLS, messages_of
from chatplate.template import Template

_SUPPLIED = {"messages", "tools", "documents", "add_generation_prompt", "strftime_now"}
_MOST_VALUES = 100  # of variables, and of phrases


class Situation(NamedTuple):
    title: str
    chat: Conversation


def _asking(title: str, messages: list[Message], **settings: Any) -> Situation:
    return Situation(title, Conversation(messages, **{"add_generation_prompt": True, **settings}))


def situations(templates: Sequence[Template]) -> Iterator[Situation]:
    shapes = {shape.name: Situation(shape.title, shape.chat) for shape in SHAPES}
    user, answer, again = shapes["assistant"].chat.messages
    system = shapes["system"].chat.messages[0]
    _, call, result = shapes["tool"].chat.messages
    tools = shapes["tool"].chat.tools
    yield from (shapes.pop(name) for name in ("user", "system", "assistant"))
    yield _asking("a system message, with history", [system, user, answer, again])
    if all(template.script.dialect == "jinja" for template in templates):  # the others only ask for replies
        yield _asking("a finished chat, as in training", [user, answer], add_generation_prompt=False)
        yield _asking("no generation prompt", [user], add_generation_prompt=False)
    yield _asking("a long chat", messages_of(LONG_CHAT))
    yield _asking("a long message", messages_of("U", LONG_TEXT))
    yield _asking("a message with a name", [{**user, "name": "Ada"}])
    for title, form in {
        "text with whitespace round it": "\n {} \n",
        "text with quotes, markup and other scripts": '{} "é" <b> & 潮\n\n\nit\'s\r\n\\n',
        "empty text": "",
    }.items():
        for messages in ([user], [system, user], [user, answer, again]):
            yield _asking(title, [{**m, "content": form.format(m["content"])} for m in messages])
    yield from (shapes.pop(name) for name in ("tools", "tool"))
    yield _asking("tools and a system message", [system, user], tools=tools)
    yield _asking("two tools", [user], tools=TOOLS)
    yield _asking(
        "a call with two arguments", [user, CALLING, {**result, "tool_call_id": "call00001"}], tools=TOOLS
    )
    yield _asking("a question after a tool call", [user, call, result, answer, again], tools=tools)
    yield _asking("an empty list of tools", [user], tools=[])
    yield from _reasoning(
        templates, [user, answer, again], shapes["text-beside-call"].chat.with_messages([user, call, result])
    )
    yield from _variables(templates, [[user], [system, user, answer, again]], tools)
    yield from shapes.values()
    yield _asking("a document", [user], documents=[{"title": "Tides", "text": "Twice a day."}])
    for kind in ("image", "audio", "video"):
        parts = [{"type": kind}, {"type": "text", "text": user["content"]}]
        yield _asking(f"a message with {kind}", [{**user, "content": parts}])
    for phrase in sorted(set().union(*map(sought_texts, templates)))[:_MOST_VALUES]:
        for messages in ([user], [system, user, answer, again]):
            yield _asking(
                f"text that holds {phrase!r}",
                [{**m, "content": f"{phrase} {m['content']}"} for m in messages],
            )


def _reasoning(
    templates: Sequence[Template], messages: list[Message], calling: Conversation
) -> Iterator[Situation]:
    user, answer, again = messages
    thought = dict.fromkeys(REASONING_KEYS, "A thought.")
    yield _asking("an earlier answer's reasoning", [user, answer | thought, again])
    if all(template.script.dialect == "jinja" for template in templates):
        yield _asking("reasoning, as in training", [user, answer | thought], add_generation_prompt=False)
    _, call, result = calling.messages
    yield Situation("a tool call's reasoning", replace(calling, messages=[user, call | thought, result]))
    for tags in filter(None, (template.format.reasoning for template in templates)):
        inline = {**answer, "content": f"{tags.open}A thought.{tags.close}{answer['content']}"}
        yield _asking("reasoning inside an earlier answer's text", [user, inline, again])


def _variables(templates: Sequence[Template], chats: list[list[Message]], tools: Any) -> Iterator[Situation]:
    """Each variable that either reads: on, off, and as each text that it is compared with."""
    names = {name for template in templates for name in template.format.variables} - _SUPPLIED
    names -= {name for template in templates for name in template.model.special_tokens}
    values: list[tuple[str, object]] = [(name, value) for name in sorted(names) for value in (True, False)]
    for template in templates:
        for test in template.variant().renderer.program.tree.find_all(nodes.Compare):
            if isinstance(test.expr, nodes.Name) and test.expr.name in names:
                texts = (node.value for node in test.find_all(nodes.Const) if type(node.value) is str)
                values += ((test.expr.name, text) for text in texts)
    for name, value in list(dict.fromkeys(values))[:_MOST_VALUES]:
        for messages, offered in ((chats[0], None), (chats[1], None), (chats[0], tools)):
            yield _asking(f"the variable {name}", messages, tools=offered, variables={name: value})
