"""Everything that one prompt is made from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

from chatplate.conversation.plain import plain
from chatplate.errors import MessageError
lazy from chatplate.conversation.functions import tool_of

type Message = dict[str, Any]

# The first of these that a message has is its reasoning.
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")

_OWN_ARGUMENTS = frozenset({"messages", "tools", "documents", "add_generation_prompt"})


@dataclass(slots=True)
class Conversation:
    """Plain data, exactly as a template sees it. It may share objects with the caller: copy to change."""

    messages: list[Message]
    tools: list[dict[str, Any]] | None = None
    documents: list[dict[str, Any]] | None = None
    variables: dict[str, Any] | None = None
    add_generation_prompt: bool = False
    continue_final_message: bool | str = False  # True, or the key of the text to continue
    hidden: tuple[str, ...] = ()  # tags in answers that the template must copy, not cut at

    def with_messages(self, messages: list[Message]) -> Conversation:
        return Conversation(
            messages,
            self.tools,
            self.documents,
            self.variables,
            self.add_generation_prompt,
            self.continue_final_message,
            self.hidden,
        )


def plain_conversation(
    messages: Iterable[Any],
    tools: Iterable[Any] | None = None,
    documents: Iterable[Any] | None = None,
    variables: Mapping[str, Any] | None = None,
    add_generation_prompt: bool | None = None,
    continue_final_message: bool | str = False,
) -> Conversation:
    """A caller's arguments as transformers would hand them to a template."""
    turns = [
        message
        if type(message) is dict
        and len(message) == 2
        and type(message.get("role")) is type(message.get("content")) is str
        else plain_message(message, index)
        for index, message in enumerate(messages if type(messages) is list else listed(messages, "messages"))
    ]
    return conversation_of(turns, tools, documents, variables, add_generation_prompt, continue_final_message)


def conversation_of(
    turns: list[Message],
    tools: Iterable[Any] | None,
    documents: Iterable[Any] | None,
    variables: Mapping[str, Any] | None,
    add_generation_prompt: bool | None,
    continue_final_message: bool | str,
) -> Conversation:
    """`plain_conversation`, for messages that are plain already."""
    if not turns:
        raise MessageError("the conversation is empty: give at least one message")
    if add_generation_prompt is None:
        add_generation_prompt = not continue_final_message and turns[-1].get("role") != "assistant"
    elif add_generation_prompt and continue_final_message:
        raise MessageError("add_generation_prompt starts a new turn, so it excludes continue_final_message")
    return Conversation(
        turns,
        None if tools is None else _plain_tools(tools),
        None if documents is None else _plain_objects(documents, "documents"),
        None if variables is None else _plain_variables(variables),
        bool(add_generation_prompt),
        continue_final_message is not False and _plain_key(continue_final_message),
    )


def _plain_key(continued: Any) -> Any:
    return plain(continued) if isinstance(continued, str) else bool(continued)


def listed(items: Any, name: str) -> list[Any]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise MessageError(f"{name} must be a list, not {type(items).__name__}")
    return list(items)


def plain_message(given: Any, index: int) -> Message:
    try:
        message = plain(given)
    except MessageError as error:
        raise MessageError(error.cause, index) from None
    if type(message) is not dict:
        raise MessageError(f"a message must be an object with a role, not {type(given).__name__}", index)
    if None in message.values():
        message = {key: value for key, value in message.items() if value is not None}
    for key in REASONING_KEYS:
        if key in message:
            return {"thinking": message[key], **message, "reasoning_content": message[key]}
    return message


def with_reasoning(message: Message, reasoning: str) -> Message:
    """Under every name that the message has for it, and those that transformers adds."""
    keys = [key for key in REASONING_KEYS if key != "reasoning" or key in message]
    return {**message, **dict.fromkeys(keys, reasoning)}


def _plain_tools(given: Any) -> list[dict[str, Any]]:
    tools = given if type(given) is list else listed(given, "tools")
    return _plain_objects([tool if type(tool) is dict else _tool(tool) for tool in tools], "tools")


def _tool(given: Any) -> Any:
    if not isinstance(given, FunctionType | MethodType):
        return given
    return tool_of(given)


def _plain_objects(given: Any, name: str) -> list[dict[str, Any]]:
    items: list[Any] = plain(given if type(given) is list else listed(given, name))
    for index, item in enumerate(items):
        if type(item) is not dict:
            raise MessageError(f"{name}[{index}] must be a JSON object, not {item!r:.60}")
    return items


def _plain_variables(given: Any) -> dict[str, Any]:
    variables = plain(given)
    if type(variables) is not dict:
        raise MessageError(f"variables must be a mapping of names to values, not {type(given).__name__}")
    if not _OWN_ARGUMENTS.isdisjoint(variables):
        name = min(_OWN_ARGUMENTS.intersection(variables))
        raise MessageError(f"{name!r} is an argument of its own, not a variable")
    return variables
