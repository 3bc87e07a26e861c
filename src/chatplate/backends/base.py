"""What the clients of all engines share."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

from chatplate.backends.connection import Connection
from chatplate.backends.raw import RawPrompt
from chatplate.conversation import Conversation

_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "seed", "presence_penalty", "frequency_penalty")


@dataclass(slots=True)
class Options:
    """How to generate, in no protocol's or engine's words."""

    max_tokens: int | None = None
    stop: Sequence[str] = ()
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    logit_bias: Mapping[int, float] | None = None
    logprobs: int | None = None  # how many alternatives to give with each token's; None asks for none at all
    extra: Mapping[str, Any] = field(default_factory=dict)  # the engine's own options

    def sampling(self, **more: Any) -> dict[str, Any]:
        """Those that all engines spell alike, and `more`, without the ones that are not set."""
        given = {name: getattr(self, name) for name in _SAMPLING} | more
        return {name: value for name, value in given.items() if value is not None}


@dataclass(slots=True)
class Logprob:
    """An event, given for each token if `Options.logprobs` asks."""

    token: str
    bytes: list[int]
    logprob: float
    top: list["Logprob"]


@dataclass(slots=True)
class Completion:
    """One request to an engine's raw route: what is asked, and what has come of it so far."""

    prompt: RawPrompt
    options: Options
    max_tokens: int | None
    stop: Sequence[str]
    shown: Sequence[str] = ()  # the control tokens that must not be left out of the text
    schema: dict[str, Any] | None = None

    has_broken_markers: bool = False
    reason: Literal["stop", "length"] | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0

    def text_prompt(self) -> str:
        text = self.prompt.with_broken_markers()
        self.has_broken_markers = text != self.prompt.text
        return text


class Backend(ABC):
    """One model on a running engine."""

    title: ClassVar[str]
    path: ClassVar[str]  # of the raw route

    def __init__(self, connection: Connection, model: str) -> None:
        self.connection = connection
        self.model = model  # the engine's name for it
        self.context_length: int | None = None

    @classmethod
    @abstractmethod
    async def detect(cls, connection: Connection, name: str, model: str | None) -> Self | None:
        """None if the engine is of another kind."""

    @abstractmethod
    async def own_prompt(self, chat: Conversation) -> str:
        """The prompt that the engine's own template gives."""

    @abstractmethod
    async def body(self, completion: Completion) -> dict[str, Any]:
        """What to send to the raw route."""

    @abstractmethod
    def read_line(self, line: bytes, completion: Completion) -> str:
        """The text in a line of the stream. Its counts, and how it ends, go into `completion`."""

    async def complete(self, completion: Completion) -> AsyncGenerator[str]:
        """The text, as it comes."""
        body, read_line = await self.body(completion), self.read_line
        with self.connection.failing():
            async with aclosing(self.connection.lines(self.path, body)) as batches:
                async for lines in batches:
                    yield "".join([read_line(line, completion) for line in lines if len(line) > 1])
            if completion.reason is None:
                raise EOFError


def chosen_model(listed: list[str], name: str, model: str | None) -> str:
    return model or (listed[0] if len(listed) == 1 else name)


def chat_body(chat: Conversation) -> dict[str, Any]:
    return {"messages": chat.messages, **({"tools": chat.tools} if chat.tools else {})}
