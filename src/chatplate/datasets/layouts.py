"""The usual layouts of a data set's row, each as a request's body for the decoders."""

import json
from typing import Any, NamedTuple

from chatplate.conversation import Request
from chatplate.conversation.decoders import decode
from chatplate.conversation.request import Intent
from chatplate.errors import MessageError
from chatplate.files import parse_json

type Row = dict[str, Any]

# Data sets often hold a column of mixed shapes as JSON text.
_JSON_COLUMNS = ("messages", "conversations", "tools", "documents", "chat_template_kwargs", "history")
# Each column that a layout reads, for `--column`.
COLUMNS = (
    *("messages", "conversations", "system", "tools", "documents", "chat_template_kwargs"),
    *("instruction", "input", "output", "history", "prompt", "completion", "label", "chosen", "rejected"),
)
_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "assistant", "model", "bard", "bing"), "assistant"),
    **dict.fromkeys(("observation", "tool", "function_response"), "tool"),
    "system": "system",
}


class Example(NamedTuple):
    layout: str
    body: Row  # its messages are the whole conversation, or only the prompt if there are `completions`
    completions: dict[str, list[Any]] | None = None  # under "completion", or "chosen" and "rejected"


def request_of(body: Any, intent: Intent = "reply") -> Request:
    """A list of messages, a request in any protocol, or a data set's row. Of a pair, the chosen one."""
    _, row, completions = example_of(body)
    if completions:
        row = {**row, "messages": row["messages"] + next(iter(completions.values()))}
    # As in the library, a bare list that ends with the assistant is finished, and a request is a prefill.
    is_request = isinstance(body, dict) and (row.get("messages") == body.get("messages"))
    request = decode(row, intent if is_request else "training")
    request.intent = intent
    return request


def example_of(given: Any) -> Example:
    if not isinstance(given, dict | list):
        raise MessageError(f"expected an object or a list of messages, not {_kind(given)}")
    row = dict(given) if isinstance(given, dict) else {"messages": given}
    for key in _JSON_COLUMNS:
        if isinstance(text := row.get(key), str):
            row[key] = parse_json(text, f'"{key}"') if text.strip() else None
    is_pair = row.get("chosen") is not None or row.get("rejected") is not None

    for key in ("messages", "conversations", "conversation"):
        if row.get(key) is not None:
            row["messages"] = messages = _messages(row, key)
            # UltraFeedback has the chosen conversation under "messages" too, to be trained on as it is.
            if is_pair and not (messages and _role(messages[-1]) == "assistant"):
                return _pair(row, messages)
            return Example("messages", row)
    prompt = _prompt(row)
    if is_pair:
        return _pair(row, prompt)
    if prompt is None:
        if row.get("input") is not None:
            return Example("messages", row)  # a request to the Responses API
        columns = ", ".join(f"{key!r:.40}" for key in list(row)[:12]) or "none"
        raise MessageError(
            'no column is "messages", "conversations", "instruction" or "prompt" '
            f"(it has {columns}): name yours with --column, as in --column prompt=question"
        )
    key = next((key for key in ("completion", "output", "response") if row.get(key) is not None), "")
    answer = _messages(row, key, "assistant") if key else []
    if row.get("prompt") is None:
        return Example("Alpaca", {**row, "messages": prompt + answer})
    if not key:
        return Example("prompt", {**row, "messages": prompt}, {})
    return Example("prompt and completion", {**row, "messages": prompt}, {"completion": answer})


def _prompt(row: Row) -> list[Any] | None:
    """`prompt`, or Alpaca's `history`, `instruction` and `input`."""
    if row.get("prompt") is not None and row.get("instruction") is None:
        return _messages(row, "prompt", "user")
    if row.get("instruction") is None and (row.get("input") is None or row.get("output") is None):
        return None
    row.pop("prompt", None)  # beside an instruction, it is that text in some other model's format
    keys = [key for key in ("instruction", "input", "context") if row.get(key) is not None]
    text = "\n\n".join(filter(None, (_text(row, key) for key in keys)))
    history = row.get("history") or []
    if not isinstance(history, list) or not all(
        isinstance(pair, list) and len(pair) == 2 for pair in history
    ):
        raise MessageError('"history" must be a list of [user, assistant] pairs')
    texts = [*(said for pair in history for said in pair), text]
    return [{"role": ("user", "assistant")[n % 2], "content": said} for n, said in enumerate(texts)]


def _pair(row: Row, prompt: list[Any] | None) -> Example:
    chosen, rejected = (_messages(row, key, "assistant") for key in ("chosen", "rejected"))
    # Either side may be a whole conversation. The prompt is then what they share.
    shared = 0
    while shared < min(len(chosen), len(rejected)) - 1 and chosen[shared] == rejected[shared]:
        shared += 1
    if any(_role(message) == "user" for message in chosen[:shared]) and _role(chosen[0]) != "assistant":
        prompt, chosen, rejected = chosen[:shared], chosen[shared:], rejected[shared:]
    if not prompt:
        raise MessageError('"chosen" and "rejected" need a "prompt", or must start with the same messages')
    return Example(
        "chosen and rejected", {**row, "messages": prompt}, {"chosen": chosen, "rejected": rejected}
    )


def _messages(row: Row, key: str, role: str | None = None) -> list[Any]:
    """With a `role`, the column may also be one message, or its text."""
    turns = row.get(key)
    if role and not isinstance(turns, list):
        turns = [turns if isinstance(turns, dict) else {"role": role, "content": _text(row, key)}]
    if not isinstance(turns, list):
        raise MessageError(f'"{key}" must be a list of messages, not {_kind(turns)}')
    return [
        _sharegpt(turn, index) if isinstance(turn, dict) and "from" in turn and "role" not in turn else turn
        for index, turn in enumerate(turns)
    ]


def _text(row: Row, key: str) -> str:
    if type(value := row.get(key)) not in (
        str,
        int,
        float,
    ):  # an answer such as 42 is often saved as a number
        raise MessageError(f'"{key}" must be text, not {_kind(value)}')
    return str(value)


def _role(message: Any) -> Any:
    return message.get("role") if isinstance(message, dict) else None


def _kind(value: Any) -> str:
    names = {dict: "an object", list: "a list", str: "text", type(None): "null", bool: "a boolean"}
    return names.get(type(value), "a number")


def _sharegpt(turn: dict[str, Any], index: int) -> dict[str, Any]:
    speaker = str(turn["from"]).strip().lower()
    if turn.get("value") is None:
        raise MessageError('a ShareGPT turn needs a "value"', index)
    if speaker == "function_call":
        return {"role": "assistant", "content": "", "tool_calls": _calls(turn["value"], index)}
    if speaker not in _ROLES:
        raise MessageError(f"unknown speaker {speaker!r:.40}: use system, human, gpt or tool", index)
    rest = {key: value for key, value in turn.items() if key not in ("from", "value")}
    return {**rest, "role": _ROLES[speaker], "content": turn["value"]}


def _calls(value: Any, index: int) -> list[dict[str, Any]]:
    try:
        given = json.loads(value) if isinstance(value, str) else value
    except ValueError, RecursionError:
        given = None
    calls = given if isinstance(given, list) else [given]
    if not all(isinstance(call, dict) and "name" in call for call in calls):
        raise MessageError('a function_call must be JSON with a "name" and "arguments"', index)
    return [{"type": "function", "function": call} for call in calls]
