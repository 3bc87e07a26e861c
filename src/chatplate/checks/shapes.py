"""What becomes of ordinary conversations on each engine that runs the template, with no fitting."""

import json
from collections.abc import Iterator
from dataclasses import replace
from textwrap import shorten
from typing import Any, NamedTuple

from chatplate.checks.engines import preprocessors
from chatplate.checks.findings import LLAMA_CPP, TRANSFORMERS, Finding, Severity, listed
from chatplate.checks.lines import Lines
from chatplate.conversation import Conversation, Message
from chatplate.engine import ForbiddenCallError
from chatplate.errors import Error, SandboxError
from chatplate.fitting import Fault
from chatplate.fitting.faults import Checker
from chatplate.fitting.probes import PROBE_NAMED
from chatplate.template import Template

_TOOLS = PROBE_NAMED["tools"].tools
_ASKING, _CALL, _RESULT = PROBE_NAMED["tool"].messages
_LATER_CALL = {**PROBE_NAMED["parallel-calls"].messages[1], "content": "Now the other."}
_LATER_CALL["tool_calls"] = _LATER_CALL["tool_calls"][1:]
# Fitting's probes each have one shape in one place. The others here show what is dropped by position:
# Mistral Nemo keeps system text only if the user speaks last, and DeepSeek V3 text beside its first call.
_MESSAGES = {name: probe.messages for name, probe in PROBE_NAMED.items()} | {
    "system-with-tools": PROBE_NAMED["system"].messages,
    "system-before-result": [*PROBE_NAMED["system"].messages, _CALL, _RESULT],
    "text-beside-later-call": [
        _ASKING,
        _CALL,
        _RESULT,
        _LATER_CALL,
        PROBE_NAMED["parallel-calls"].messages[-1],
    ],
}
_CALLS = ("tools", "tool")


class Shape(NamedTuple):
    name: str
    title: str
    needs: tuple[str, ...] = ()  # shapes within it, whose faults it would only repeat
    api_only: bool = False  # clients of OpenAI's API send it, but transformers documents another form

    @property
    def chat(self) -> Conversation:
        messages = _MESSAGES[self.name]
        if messages[-1]["role"] == "assistant":  # a call: clients send it back with its result
            messages = [*messages, _RESULT]
        if self.name == "call-without-content":
            messages = [{**m, "content": m.get("content")} for m in messages]
        tools = _TOOLS if "tools" in (self.name, *self.needs) else None
        return Conversation(messages, tools, None, None, True)


SHAPES = (
    Shape("user", "a user's message"),
    Shape("assistant", "an assistant's message", ("user",)),
    Shape("system", "a system message", ("user",)),
    Shape("user-parts", "a user's text as a list of parts", ("user",), True),
    Shape("assistant-parts", "an assistant's text as a list of parts", ("assistant", "user-parts"), True),
    Shape("system-parts", "a system message as a list of parts", ("system", "user-parts"), True),
    Shape("developer", "a developer message", ("system",), True),
    Shape("user-user", "two user messages in a row", ("user",)),
    Shape("assistant-assistant", "two assistant messages in a row", ("assistant",)),
    Shape("assistant-first", "an assistant's greeting before the first user message", ("assistant",)),
    Shape("late-system", "a system message later in the chat", ("system", "assistant")),
    Shape("system-system", "a second system message", ("system",)),
    Shape("tools", "a request with tools", ("user",)),
    Shape("system-with-tools", "a system message in a request with tools", ("tools", "system")),
    Shape("tool", "a tool call and its result", ("tools", "assistant")),
    Shape("call-without-content", "a tool call whose content is null", _CALLS, True),
    Shape("string-arguments", "a tool call's arguments as a JSON string", _CALLS, True),
    Shape("tool-parts", "a tool's result as a list of parts", (*_CALLS, "user-parts"), True),
    Shape("long-call-id", "a call id as long as OpenAI's", _CALLS),
    Shape("parallel-calls", "two tool calls in one turn", _CALLS),
    Shape("text-beside-call", "text beside a tool call", _CALLS),
    Shape("text-beside-later-call", "text beside a later tool call", (*_CALLS, "text-beside-call")),
    Shape(
        "system-before-result",
        "a system message in a chat that ends with a result",
        (*_CALLS, "system", "system-with-tools"),
    ),
    Shape("user-after-result", "a user's message straight after a result", _CALLS),
)
_ESSENTIAL = ("user", "assistant", "tools", "tool")


class Failure(NamedTuple):
    shape: Shape
    engine: str
    fault: Fault
    chat: Conversation  # as the engine gives it to the template
    is_repeat: bool  # a simpler shape within this one fails on this engine too


def failures(template: Template, needs_tools: bool = False) -> Iterator[Failure]:
    """`needs_tools` is for a model's `tool_use` template, which only ever runs with tools."""
    checker = Checker(template.variant().renderer)
    for engine, preprocess in preprocessors(checker).items():
        failed: set[str] = set()
        has_tools = template.tool_script is None  # else that other template serves them
        for shape in SHAPES:
            chat = replace(shape.chat, tools=_TOOLS) if needs_tools else shape.chat
            if chat.tools and not has_tools:
                continue
            fault = checker.check(given := preprocess(chat)).fault
            if fault and shape.name != "long-call-id" and fault.subject.startswith("tool_calls"):
                fault = checker.check(given := preprocess(_with_named_ids(chat))).fault
            if fault is None or fault.kind in ("unknown-role", "closed-turn"):
                continue
            if shape.name == "tools" and (fault.kind == "refused" or fault.subject.startswith("tools")):
                has_tools = False  # which is no fault
            elif not (engine == LLAMA_CPP and fault.kind == "crashed"):  # its own Jinja lets far more pass
                yield Failure(shape, engine, fault, given, not failed.isdisjoint(shape.needs))
            failed.add(shape.name)


def _with_named_ids(chat: Conversation) -> Conversation:
    """Kimi K2 writes only a call's id, which holds the name. A client sends back the id that it was given."""
    return chat.with_messages(json.loads(json.dumps(chat.messages).replace("call0000", "functions.tide:")))


def check(template: Template, lines: Lines, needs_tools: bool) -> Iterator[Finding]:
    """One finding for each cause and set of engines, with all the shapes that show it."""
    found = list(failures(template, needs_tools))
    by_cause: dict[object, dict[Shape, tuple[Finding, str]]] = {}
    for failure in found:
        if not failure.is_repeat:
            harm = _harm(failure)
            same_shape = [one for one in found if one.shape == failure.shape]
            alike = [one for one in same_shape if one.is_repeat or _harm(one) == harm]
            finding = _finding(template, lines, failure, alike)
            cause = finding.rule, finding.severity, finding.line, finding.engines, harm
            by_cause.setdefault(cause, {}).setdefault(failure.shape, (finding, harm[1]))
    for group in by_cause.values():
        finding, form = next(iter(group.values()))
        message = form.replace("{}", listed([shape.title for shape in group]), 1)
        yield replace(finding, message=message, shapes=tuple(shape.name for shape in group))


def _harm(failure: Failure) -> tuple[str, str]:
    """The rule, and the message with `{}` for the shapes."""
    shape, _, fault, chat, _ = failure
    if fault.kind == "refused":
        return "refused-shape", f"it refuses {{}}: {fault.subject!r:.200}"
    if fault.kind == "crashed":
        rule = "render-error" if shape.name in _ESSENTIAL else "refused-shape"
        rule = "forbidden-call" if isinstance(fault.error, ForbiddenCallError) else rule
        return rule, f"it crashes on {{}}: {fault.subject}"
    role = chat.messages[fault.index or 0]["role"]
    part = "the arguments" if "arguments" in fault.subject else "the content"
    if fault.kind == "dropped" and "tool" in shape.needs and "tool_calls" in fault.subject:
        return "dropped-message", "given {}, it silently drops a call or its name"
    if fault.kind == "dropped" and shape.name in ("tools", "tool", "user-user", "assistant-assistant"):
        lost = "a result" if role == "tool" else "a call" if "tool_calls" in fault.subject else "a message"
        return "dropped-message", f"given {{}}, it silently drops {lost}"
    if fault.kind == "dropped":
        return "dropped-message", "it silently drops {}"
    if fault.kind == "python-value":
        printed = shorten(_misprint(failure), 50, placeholder=" …")
        return "python-value", f"given {{}}, it writes {part} as Python prints it: {printed}"
    return "encoded-twice", "given {}, it encodes the JSON again, with a backslash before each quote"


def _misprint(failure: Failure) -> str:
    """What a misprinted value looks like in the prompt."""
    message = failure.chat.messages[failure.fault.index or 0]
    if "arguments" not in failure.fault.subject:
        return repr(message.get("content"))
    arguments: Any = message["tool_calls"][0]["function"]["arguments"]
    return json.dumps(arguments) if type(arguments) is str else repr(arguments)


def _finding(template: Template, lines: Lines, failure: Failure, alike: list[Failure]) -> Finding:
    """All but its message. `alike` are the failures of this shape on each engine that it is to name."""
    shape, _, fault, chat, _ = failure
    rule, shown = _harm(failure)[0], shape.chat
    line = getattr(fault.error, "line", None)
    if fault.kind == "dropped":
        line = lines.loop_writing(chat, _last_question(chat.messages))
    elif not fault.error:
        line = lines.writing(chat, _misprint(failure)) or lines.writing(chat, _misprint(failure)[1:12])
    severity: Severity = "warning"
    if rule == "forbidden-call":
        severity = "error"
    elif isinstance(fault.error, SandboxError):
        raise fault.error
    elif shape.api_only and all(one.engine == TRANSFORMERS or one.is_repeat for one in alike):
        severity = "note"
    elif shape.name == "user" and _needs_input(template, shown, fault):
        rule = "needs-input"
    elif rule == "render-error" or (rule != "refused-shape" and not _renders(template, shown)):
        severity = "error"
    engines = tuple(one.engine for one in alike if one.engine)
    return Finding.of(
        rule, "", severity, line=line, conversation=shown.messages, tools=chat.tools, engines=engines
    )


def _last_question(messages: list[Message]) -> str:
    content = next(m["content"] for m in reversed(messages) if m["role"] == "user")
    return str(content if type(content) is str else content[-1]["text"])


def _needs_input(template: Template, chat: Conversation, fault: Fault) -> bool:
    """Hermes' `tool_use` loops over `tools`, so it needs them. To fail at `tools | length` is a bug."""
    if _renders(template, chat):
        return False
    return "not iterable" in fault.subject or not _renders(template, replace(chat, tools=[]))


def _renders(template: Template, chat: Conversation) -> bool:
    """With fitting."""
    try:
        template.render(chat.messages, chat.tools)
    except Error:
        return False
    return True
