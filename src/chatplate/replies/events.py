"""What a reply is made of, in no protocol's shapes. Each protocol has an encoder of these."""

from dataclasses import dataclass
from typing import Literal


@dataclass(slots=True)
class Text:
    text: str


@dataclass(slots=True)
class Reasoning:
    text: str


@dataclass(slots=True)
class CallStart:
    index: int
    id: str
    name: str


@dataclass(slots=True)
class Arguments:
    """More of the JSON of the call that started last."""

    index: int
    text: str


@dataclass(slots=True)
class Finish:
    """The last event of a reply that an engine generated. A parser alone gives none."""

    reason: Literal["stop", "length", "tool_calls"]
    stop_string: str | None = None  # the request's own stop string, if one ended the reply
    prompt_tokens: int = 0
    cached_tokens: int = 0  # of the prompt's
    completion_tokens: int = 0


type Event = Text | Reasoning | CallStart | Arguments | Finish
