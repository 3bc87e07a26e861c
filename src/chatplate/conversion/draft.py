"""What a writer is given, and what it hands to the proof."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from chatplate.conversation import Conversation
from chatplate.template import Template

Status = Literal["exact", "different", "not expressible"]


class Outcome(NamedTuple):
    """How one area of conversation comes through a conversion."""

    area: str
    status: Status
    detail: str = ""
    by_engine: bool = False  # the engine changes the request before any template runs, and that is all
    is_fatal: bool = False  # basic chat is affected

    def __str__(self) -> str:
        return f"{self.area}: {self.status}" + (f": {self.detail}" if self.detail else "")


class Settings(NamedTuple):
    stop: tuple[str, ...]
    base: str | None
    context_length: int | None


class Engine(NamedTuple):
    """What an engine does to a request before any template runs."""

    name: str
    receive: Callable[[Conversation], Conversation]
    habits: str


@dataclass(frozen=True)
class Draft:
    files: dict[str, str]  # the main one first
    read_back: Template  # from `files`, by the reader of their dialect
    notes: tuple[str, ...] = ()
    outcomes: tuple[Outcome, ...] = ()  # what the writer knows without rendering
    engine: Engine | None = None
    is_copy: bool = False  # the source's own text, so nothing has been fitted into it
    adds_bos: bool = False  # one side leaves the leading BOS to its engine
    no_tools: str = "they are written only where the source lists them, and writes its calls, as JSON"
    exchange: str | None = None  # for a target that is meant for one question: the area that it must keep
