"""The smallest conversation that shows each shape, and the fixes that may get it through, least first."""

from dataclasses import dataclass
from itertools import count, product
from typing import Any

from chatplate.conversation import Conversation, Message, plain_conversation
from chatplate.conversation.samples import TOOLS, sentinel
from chatplate.fitting import rules
from chatplate.fitting.rules import AS_PARTS, AS_STRING, MERGE, Rule, Steps


@dataclass(frozen=True, eq=False)
class Probe:
    name: str
    group: str  # "roles", "orders", "content" or "tools"
    messages: list[Message]  # readable, as a finding shows them
    fixes: tuple[Steps, ...]
    tools: list[dict[str, Any]] | None = None
    # Whether a template takes this shape depends on where it stands, so a real chat is first tried as it is.
    by_position: bool = False

    def chat(self, with_tools: bool = False) -> Conversation:
        """With a sentinel after each text and name, so that no word of the template's is taken for one."""
        numbers = count()

        def marked(value: Any, key: str = "") -> Any:
            if type(value) is dict:
                return {name: marked(item, name) for name, item in value.items()}
            if type(value) is list:
                return [marked(item) for item in value]
            if key == "arguments":
                return value.replace("Oslo", sentinel(next(numbers)))
            if key == "name":
                return value + "zq"
            return (
                value + sentinel(next(numbers)) if type(value) is str and value and key in _MARKED else value
            )

        return plain_conversation(marked(self.messages), TOOLS[:1] if with_tools or self.tools else None)


_MARKED = ("content", "text", "port", "tide")


def _say(role: str, *content: Any) -> Message:
    parts = [{"type": "text", "text": part} if type(part) is str else part for part in content]
    return {"role": role, "content": parts if parts[1:] else content[0]}


def _call(*ports: str, arguments: Any = None, call_id: str = "call0000", **fields: Any) -> Message:
    functions = [{"name": "tide", "arguments": arguments or {"port": port}} for port in ports]
    calls = [{"id": f"{call_id}{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    return {"role": "assistant", **fields, "tool_calls": calls}


def _result(*content: Any, call_id: str = "call00000") -> Message:
    return {**_say("tool", *content), "name": "tide", "tool_call_id": call_id}


def _either(*options: Rule) -> tuple[Steps, ...]:
    return tuple((rule,) for rule in options)


def _order(name: str, messages: list[Message], *fixes: Rule) -> Probe:
    return Probe(name, "orders", messages, _either(*fixes), by_position=True)


def _calls(name: str, messages: list[Message], *fixes: Rule) -> Probe:
    return Probe(name, "tools", [_U, *messages], _either(*fixes))


_S, _U, _A = _say("system", "Be brief."), _say("user", "Hello."), _say("assistant", "Hi.")
_S2, _U2, _A2 = _say("system", "Be kind."), _say("user", "Still there?"), _say("assistant", "Yes.")
_CALL, _RESULT = _call("Oslo", content=""), _result("1.8 m")
_SCHEMA = {"type": "object", "properties": {"port": {"type": "string", "description": "A port."}}}
_FUNCTION = {"name": "tide", "description": "The tide.", "parameters": {**_SCHEMA, "required": ["port"]}}
_NATIVE_CALLS = tuple(
    tuple(filter(None, choice))
    for choice in product(
        (None, rules.NAMING_IDS),
        (None, rules.FLAT_CALLS),
        (None, rules.NO_CONTENT, rules.NULL_CONTENT),
        (None, rules.STRING_ARGUMENTS),
    )
)

# A probe is tried with the fixes of those above it, so each shows one thing alone.
PROBES = (
    Probe("user", "roles", [_U], _either(AS_PARTS["user"])),
    Probe("tools", "tools", [_U], _either(*rules.TOOL_PLACES), [{"type": "function", "function": _FUNCTION}]),
    Probe("assistant", "roles", [_U, _A, _U2], _either(AS_PARTS["assistant"])),
    Probe("user-parts", "content", [_say("user", "Hello.", "Well?")], _either(AS_STRING["user"])),
    Probe(
        "assistant-parts",
        "content",
        [_U, _say("assistant", "Hi.", "Yes?"), _U2],
        _either(AS_STRING["assistant"]),
    ),
    Probe("image", "content", [_say("user", {"type": "image"}, "What is it?")], ()),
    Probe("system", "roles", [_S, _U], _either(AS_PARTS["system"], rules.SYSTEM_AS_USER)),
    Probe("system-parts", "content", [_say("system", "Be", "brief."), _U], _either(AS_STRING["system"])),
    Probe("developer", "roles", [_say("developer", "Be brief."), _U], _either(rules.DEVELOPER)),
    _order("user-user", [_U, _U2], MERGE["user"]),
    _order("assistant-assistant", [_U, _A, _A2, _U2], MERGE["assistant"]),
    _order("system-system", [_S, _S2, _U], MERGE["system"]),
    _order("late-system", [_S, _U, _A, _S2, _U2], rules.LATE_SYSTEM),
    _order("assistant-first", [_A, _U], rules.USER_FIRST),
    Probe("call", "tools", [_U, _CALL], (*_NATIVE_CALLS[1:], (rules.CALLS_AS_TEXT,))),
    _calls("call-without-content", [_call("Oslo")], rules.EMPTY_CONTENT),
    _calls(
        "string-arguments", [_call("Oslo", arguments='{"port": "Oslo"}', content="")], rules.OBJECT_ARGUMENTS
    ),
    Probe(
        "tool",
        "roles",
        [_U, _CALL, _RESULT],
        _either(AS_PARTS["tool"], *rules.RESULT_ROLES, rules.RESULT_AS_USER),
    ),
    Probe("tool-parts", "content", [_U, _CALL, _result("1.8 m", "rising")], _either(AS_STRING["tool"])),
    _calls(
        "result-without-name",
        [_CALL, {**_say("tool", "1.8 m"), "tool_call_id": "call00000"}],
        rules.RESULT_NAME,
    ),
    _calls("result-object", [_CALL, _result({"tide": "high"})], rules.DATA_AS_JSON),
    _calls("result-list", [_CALL, _result([{"tide": "high"}])], rules.DATA_AS_JSON),
    _calls("result-number", [_CALL, _result(75319)], rules.DATA_AS_JSON),
    _calls(
        "long-call-id",
        [_call("Oslo", call_id="call_0123456789", content=""), _result("1.8 m", call_id="call_01234567890")],
        rules.SHORT_IDS,
    ),
    _calls(
        "parallel-calls",
        [_call("Oslo", "Bergen", content=""), _RESULT, _result("0.9 m", call_id="call00001")],
        rules.ONE_CALL,
    ),
    _order("user-after-result", [_U, _CALL, _RESULT, _U2], *rules.REPLY_BETWEEN),
    Probe(
        "text-beside-call",
        "tools",
        [_U, _call("Oslo", content="Let me look."), _RESULT, _A, _U2],
        ((rules.TEXT_APART,), (rules.TEXT_APART, rules.USER_BETWEEN)),
        by_position=True,
    ),
)
PROBE_NAMED = {probe.name: probe for probe in PROBES}

# Reasoning on a call and on the last answer, where templates that write it at all do so.
REASONED = [_U, {**_CALL, "reasoning_content": "Rzqcall"}, _RESULT, {**_A, "reasoning_content": "Rzqanswer"}]
