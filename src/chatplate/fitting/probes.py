"""The smallest conversation that shows each shape, and the changes that may cure it, least first."""

from dataclasses import dataclass
from itertools import product
from typing import Any

from chatplate.conversation import Conversation, Message, plain_conversation
from chatplate.fitting import rules
from chatplate.fitting.rules import AS_PARTS, AS_STRING, MERGE, Rule

Cure = tuple[Rule, ...]


@dataclass(frozen=True, eq=False)
class Probe:
    name: str
    group: str  # "roles", "orders", "content" or "tools"
    messages: list[Message]
    cures: tuple[Cure, ...]
    tools: list[dict[str, Any]] | None = None

    @property
    def chat(self) -> Conversation:
        return plain_conversation(self.messages, self.tools)


def _say(role: str, *content: Any) -> Message:
    parts = [{"type": "text", "text": part} if type(part) is str else part for part in content]
    return {"role": role, "content": parts if parts[1:] else content[0]}


def _call(*ports: str, arguments: Any = None, call_id: str = "call0000", **fields: Any) -> Message:
    functions = [{"name": "tide", "arguments": arguments or {"port": port}} for port in ports]
    calls = [{"id": f"{call_id}{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    return {"role": "assistant", **fields, "tool_calls": calls}


def _result(*content: str, call_id: str = "call00000") -> Message:
    return {**_say("tool", *content), "name": "tide", "tool_call_id": call_id}


def _either(*options: Rule) -> tuple[Cure, ...]:
    return tuple((rule,) for rule in options)


_S, _U, _A = _say("system", "Be brief."), _say("user", "Hello."), _say("assistant", "Hi.")
_S2, _U2, _A2 = _say("system", "Be kind."), _say("user", "Still there?"), _say("assistant", "Yes.")
_CALL, _RESULT = _call("Oslo", content=""), _result("1.8 m")
_SCHEMA = {"type": "object", "properties": {"port": {"type": "string", "description": "A port."}}}
_FUNCTION = {"name": "tide", "description": "The tide.", "parameters": {**_SCHEMA, "required": ["port"]}}
_TOOLS = [{"type": "function", "function": _FUNCTION}]
_NATIVE_CALLS = tuple(
    tuple(filter(None, choice))
    for choice in product(
        (None, rules.FLAT_CALLS), (None, rules.NO_CONTENT, rules.NULL_CONTENT), (None, rules.STRING_ARGUMENTS)
    )
)

# A probe is tried with the cures of those above it, so each shows one thing alone.
PROBES = (
    Probe("user", "roles", [_U], _either(AS_PARTS["user"])),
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
    Probe("user-user", "orders", [_U, _U2], _either(MERGE["user"])),
    Probe("assistant-assistant", "orders", [_U, _A, _A2, _U2], _either(MERGE["assistant"])),
    Probe("system-system", "orders", [_S, _S2, _U], _either(MERGE["system"])),
    Probe("late-system", "orders", [_S, _U, _A, _S2, _U2], _either(rules.LATE_SYSTEM)),
    Probe("assistant-first", "orders", [_A, _U], _either(rules.USER_FIRST)),
    Probe("tools", "tools", [_U], _either(*rules.TOOL_PLACES), _TOOLS),
    Probe("call", "tools", [_U, _CALL], (*_NATIVE_CALLS[1:], (rules.CALLS_AS_TEXT,))),
    Probe("call-without-content", "tools", [_U, _call("Oslo")], _either(rules.EMPTY_CONTENT)),
    Probe(
        "string-arguments",
        "tools",
        [_U, _call("Oslo", arguments='{"port": "Oslo"}', content="")],
        _either(rules.OBJECT_ARGUMENTS),
    ),
    Probe(
        "tool",
        "roles",
        [_U, _CALL, _RESULT],
        _either(AS_PARTS["tool"], *rules.RESULT_ROLES, rules.RESULT_AS_USER),
    ),
    Probe("tool-parts", "content", [_U, _CALL, _result("1.8 m", "rising")], _either(AS_STRING["tool"])),
    Probe(
        "long-call-id",
        "tools",
        [
            _U,
            _call("Oslo", call_id="call_0123456789", content=""),
            _result("1.8 m", call_id="call_01234567890"),
        ],
        _either(rules.SHORT_IDS),
    ),
    Probe(
        "parallel-calls",
        "tools",
        [_U, _call("Oslo", "Bergen", content=""), _RESULT, _result("0.9 m", call_id="call00001")],
        _either(rules.ONE_CALL),
    ),
    Probe(
        "text-beside-call",
        "tools",
        [_U, _call("Oslo", content="Let me look."), _RESULT, _A, _U2],
        ((rules.TEXT_APART,), (rules.TEXT_APART, rules.USER_BETWEEN)),
    ),
)
