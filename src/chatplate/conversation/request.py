"""One request, whichever protocol, file or function call it came from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

# "training": the assistant's turns are examples, so fitting must not put in them what no model should write.
type Intent = Literal["reply", "training"]


class ToolChoice(NamedTuple):
    mode: Literal["auto", "none", "required"] = "auto"
    names: tuple[str, ...] | None = None  # the only tools that may be called; None allows all
    parallel: bool = True  # a reply may hold several calls
    strict: frozenset[str] = frozenset()  # the tools whose arguments must fit their schema


AUTO = ToolChoice()


@dataclass(slots=True)
class Request:
    """Messages and tools are in OpenAI's chat form, not yet checked: `Template.prompt` does that."""

    messages: Iterable[Any]
    tools: Iterable[Any] | None = None
    documents: Iterable[Any] | None = None
    variables: Mapping[str, Any] | None = None
    add_generation_prompt: bool | None = None  # None: unless the last message is the assistant's
    continue_final_message: bool | str = False  # True, or the key of the text to continue
    fit: bool = True
    trusted: bool = False  # control tokens in the caller's text are meant as tokens
    intent: Intent = "reply"
    tool_choice: ToolChoice = AUTO
    # These two are passed on under whichever variable the template has for them.
    thinking: bool | None = None
    reasoning_effort: str | None = None
    response_schema: dict[str, Any] | None = None  # what the answer must fit; it does not change the prompt
    places: Sequence[str] = ()  # where each message was in the body, if not at messages[index]
