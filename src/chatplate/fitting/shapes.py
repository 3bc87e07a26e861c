"""One pass over a request's messages, which makes them valid, plain data and notes the shapes that they have.

A chat's shapes are bits of one integer: a bit for each probe, one for the last role, and IRREGULAR for
what no probe shows.
"""

from typing import Any

from chatplate.conversation import Message, is_plain, plain_message
from chatplate.conversation.content import has_parts
from chatplate.conversation.validation import validate
from chatplate.fitting.probes import PROBES

BITS = {probe.name: 1 << rank for rank, probe in enumerate(PROBES)}
REASONING = 1 << len(PROBES)
IRREGULAR = REASONING << 1
ENDINGS = {role: IRREGULAR << n for n, role in enumerate(("system", "user", "assistant", "tool"), 1)}
TOOLS = BITS["tools"]
TOOL_USE = TOOLS | BITS["call"] | BITS["tool"]

_CALL, _NO_CONTENT, _BESIDE = BITS["call"], BITS["call-without-content"], BITS["text-beside-call"]
_PARALLEL, _STRING, _LONG_ID = BITS["parallel-calls"], BITS["string-arguments"], BITS["long-call-id"]
_NAMELESS = BITS["result-without-name"]
_DATA: dict[type, int] = {dict: BITS["result-object"], list: BITS["result-list"]}
_TEXT_FIELDS = frozenset({"role", "content", "name", "tool_call_id"})

# For each role, the shapes that it makes after the messages so far, and the same table for the next message.
type Order = dict[str, tuple[int, "Order"]]


def _orders() -> Order:
    after: dict[str, Order] = {name: {} for name in ("start", "opening", "late", "user", "assistant", "tool")}
    for last, table in after.items():
        opening = last in ("start", "opening")
        system = BITS["system" if opening else "late-system"] | BITS["system-system"] * (
            last in ("opening", "late")
        )
        table["system"] = system, after["opening" if opening else "late"]
        table["developer"] = system | BITS["developer"] | IRREGULAR * (last != "start"), table["system"][1]
        user = {"user": BITS["user-user"], "tool": BITS["user-after-result"]}.get(last, 0)
        table["user"] = BITS["user"] | user, after["user"]
        assistant = BITS["assistant-first"] * opening | BITS["assistant-assistant"] * (last == "assistant")
        table["assistant"] = BITS["assistant"] | assistant, after["assistant"]
        table["tool"] = BITS["tool"] | IRREGULAR * (last not in ("assistant", "tool")), after["tool"]
    return after["start"]


_START = _orders()


def read_messages(given: list[Any]) -> tuple[list[Message], int]:
    messages: list[Message] = []
    shapes, order, unanswered = 0, _START, None
    role: Any = None
    for message in given:
        if not (
            type(message) is dict
            and len(message) == 2
            and type(role := message.get("role")) is str
            and type(message.get("content")) is str
            and role != "tool"
        ):
            # Calls and results as clients send them are plain and valid already. Any other is made so first.
            if type(message) is dict and message.get("content", "") is None:
                message = message.copy()
                del message["content"]
            if type(message) is not dict or (more := _usual_shapes(message)) & IRREGULAR:
                message, more = _read_unusual(message, len(messages))
            role = message["role"]
            shapes |= more
            if role != "tool":
                unanswered = message["tool_calls"][::-1] if more & _PARALLEL else None
            elif unanswered and unanswered.pop()["id"] != message.get("tool_call_id"):
                shapes |= IRREGULAR  # the results are not in the order of their calls
        try:
            more, order = order[role]
        except KeyError:
            validate(message, len(messages))
            more = IRREGULAR
        shapes |= more
        messages.append(message)
    return messages, shapes | ENDINGS.get(role, IRREGULAR)


def _read_unusual(message: Any, index: int) -> tuple[Message, int]:
    message = plain_message(message, index)
    validate(message, index)
    usual = {key: value for key, value in message.items() if key in _TEXT_FIELDS or key == "tool_calls"}
    shapes = REASONING * bool(message.get("reasoning_content"))
    shapes |= IRREGULAR * ("function_call" in message or "refusal" in message)
    shapes |= _CALL * bool(message.get("tool_calls") or "function_call" in message)
    if has_parts(message):
        is_text = all(type(part) is dict and part.get("type") == "text" for part in usual["content"])
        role = "system" if message["role"] == "developer" else message["role"]
        shapes |= BITS.get(f"{role}-parts", IRREGULAR) if is_text and usual["content"] else IRREGULAR
        usual["content"] = "text"
    elif not isinstance(message.get("content"), str | None):
        shapes |= (
            _DATA.get(type(usual["content"]), BITS["result-number"])
            if message["role"] == "tool"
            else IRREGULAR
        )
        shapes |= IRREGULAR * (not usual["content"] or usual["content"] is True)
        usual["content"] = "data"
    return message, shapes | _usual_shapes(usual)


def _usual_shapes(message: Message) -> int:
    """IRREGULAR unless it holds only strings, and calls in OpenAI's form."""
    role, text, others = message.get("role"), message.get("content"), len(message) - 1
    if type(role) is not str:
        return IRREGULAR
    if "tool_calls" in message:
        shapes = _shapes_of_calls(message["tool_calls"])
        others -= 1
    else:
        shapes = 0
    if type(text) is str:
        others -= 1
        if shapes and text and not text.isspace():
            shapes |= _BESIDE
    else:
        shapes |= _NO_CONTENT if shapes else IRREGULAR
    if has_id := type(message.get("tool_call_id")) is str:
        others -= 1
    if others and type(message.get("name")) is str:
        others -= 1
    elif role == "tool":
        shapes |= _NAMELESS
    return shapes | IRREGULAR if others or (role == "tool" and not has_id) else shapes


def _shapes_of_calls(calls: Any) -> int:
    if type(calls) is not list or not calls:
        return IRREGULAR
    shapes = _CALL if len(calls) == 1 else _CALL | _PARALLEL
    for call in calls:
        if type(call) is not dict or len(call) != 3 or type(function := call.get("function")) is not dict:
            return IRREGULAR
        name, arguments, call_id = function.get("name"), function.get("arguments"), call.get("id")
        if not (type(name) is type(call_id) is type(call.get("type")) is str and name and len(function) == 2):
            return IRREGULAR
        if type(arguments) is str and arguments[:1] == "{":
            shapes |= _STRING
        elif type(arguments) is not dict or not is_plain(arguments):
            return IRREGULAR
        if len(call_id) != 9:
            shapes |= _LONG_ID
    return shapes
