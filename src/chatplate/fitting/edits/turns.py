"""Edits to roles and their order."""

from itertools import groupby

from chatplate.conversation import Message, with_reasoning
from chatplate.conversation.content import joined
from chatplate.fitting.edits.contents import data_as_json

ORIGIN = "zq_origin"  # in the copy of a chat that is edited to report changes: the indexes it came from

_KNOWN_ROLES = ("system", "user", "assistant", "tool")
_SYNONYMS = {
    "human": "user",
    **dict.fromkeys(("ai", "bot", "chatbot", "gpt", "model"), "assistant"),
    **dict.fromkeys(("ipython", "observation", "tool_response", "tool_results"), "tool"),
    **{role: role for role in _KNOWN_ROLES},
    "developer": "system",
}


def renamed(old: str, new: str, message: Message) -> Message:
    return {**message, "role": new} if message["role"] == old else message


def known_role(message: Message) -> Message:
    role = message["role"]
    if role in _KNOWN_ROLES or role == "developer":
        return message
    return {**message, "role": _SYNONYMS.get(role.strip().lower(), "user")}


def result_as_user(message: Message) -> Message:
    if message["role"] != "tool":
        return message
    rest = {key: value for key, value in data_as_json(message).items() if key not in ("name", "tool_call_id")}
    return {"content": "", **rest, "role": "user"}


def _merged(run: list[Message]) -> Message:
    if len(run) == 1:
        return run[0]
    message = {key: value for part in reversed(run) for key, value in part.items()}
    message["content"] = joined([data_as_json(part).get("content") for part in run])
    if ORIGIN in message:
        message[ORIGIN] = tuple(index for part in run for index in part.get(ORIGIN, ()))
    if calls := [call for part in run for call in part.get("tool_calls", ())]:
        message["tool_calls"] = calls
    if reasoning := joined([str(part.get("reasoning_content", "")) for part in run]):
        return with_reasoning(message, reasoning)
    return message


def merged_runs(role: str, messages: list[Message]) -> list[Message]:
    turns: list[Message] = []
    for matches, run in groupby(messages, lambda message: message["role"] == role):
        members = list(run)
        turns += [_merged(members)] if matches else members
    return turns


def system_as_user(messages: list[Message]) -> list[Message]:
    """System text leads the user turn after it, or else ends the one before it, or else is a user turn."""
    groups: list[list[Message]] = []
    pending: list[Message] = []
    for message in [*messages, None]:
        if message and message["role"] == "system":
            pending.append({**message, "role": "user"})
            continue
        if message and message["role"] == "user":
            groups.append([*pending, message])
        else:
            if pending and groups and groups[-1][0]["role"] == "user":
                groups[-1] += pending
            elif pending:
                groups.append(pending)
            groups += [[message]] if message else []
        pending = []
    return [_merged(group) for group in groups]


def _opening(messages: list[Message]) -> int:
    """How many system messages the chat opens with."""
    return next((n for n, message in enumerate(messages) if message["role"] != "system"), len(messages))


def late_system_as_user(messages: list[Message]) -> list[Message]:
    opening = _opening(messages)
    return messages[:opening] + system_as_user(messages[opening:])


def system_first(messages: list[Message]) -> list[Message]:
    system = [message for message in messages if message["role"] == "system"]
    return [_merged(system), *(m for m in messages if m["role"] != "system")] if system else messages


def empty_system_first(messages: list[Message]) -> list[Message]:
    return messages if _opening(messages) else [{"role": "system", "content": ""}, *messages]


def user_first(messages: list[Message]) -> list[Message]:
    opening = _opening(messages)
    if opening < len(messages) and messages[opening]["role"] == "user":
        return messages
    return [*messages[:opening], {"role": "user", "content": ""}, *messages[opening:]]


def between(before: str, after: str, role: str, text: str, messages: list[Message]) -> list[Message]:
    """A blank turn of `role` wherever `after` follows `before`."""
    turns: list[Message] = []
    for message in messages:
        if turns and (turns[-1]["role"], message["role"]) == (before, after):
            turns.append({"role": role, "content": text})
        turns.append(message)
    return turns


def no_empty_turns(messages: list[Message]) -> list[Message]:
    """The last stays, because it decides how the prompt ends."""
    kept = [
        message
        for message in messages[:-1]
        if message["role"] == "tool" or any(map(message.get, ("content", "tool_calls", "reasoning_content")))
    ]
    return kept + messages[-1:]
