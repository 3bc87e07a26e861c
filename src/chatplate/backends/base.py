"""What the clients of all engines share."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Self

import msgspec

from chatplate.backends.connection import BackendError, Connection, unsupported
from chatplate.backends.options import Options
from chatplate.backends.raw import RawPrompt
from chatplate.conversation import Conversation
from chatplate.template import Template

type Listing = dict[str, Held]  # by the engine's names


class Held(NamedTuple):
    """What an engine shows of one of its models."""

    context_length: int | None = None
    weights: str | None = None  # the file, folder or address that it was loaded from


@dataclass(slots=True)
class Logprob:
    """An event, given for each token if `Options.logprobs` asks."""

    token: str
    bytes: list[int]
    logprob: float
    top: list[Logprob]


class TokenLogprob(msgspec.Struct):
    """As llama-server and Ollama write it. JSON has no minus infinity, so that is null."""

    token: str = ""
    logprob: float | None = 0
    top_logprobs: list[TokenLogprob] = []
    bytes: list[int] | None = None

    def event(self, count: int | None = 0) -> Logprob:
        top = [one.event() for one in self.top_logprobs[:count]]
        logprob = -9999.0 if self.logprob is None else self.logprob
        return Logprob(self.token, self.bytes or list(self.token.encode()), logprob, top)


@dataclass(slots=True)
class Completion:
    """One request to an engine's raw route: what is asked, and what has come of it so far."""

    prompt: RawPrompt
    options: Options
    max_tokens: int | None
    stop: Sequence[str] = ()
    shown: Sequence[str] = ()  # the control tokens that must not be left out of the text
    schema: dict[str, Any] | None = None
    grammar: str | None = None  # GBNF
    is_later: bool = False  # it goes on with a reply that an earlier one began
    slot: int | None = None  # where llama-server must run it and, once it has ended, where it did
    is_count: bool = False  # it is made only to count the prompt's tokens

    has_broken_markers: bool = False
    reason: Literal["stop", "length"] | None = None
    stop_string: str | None = None
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    logprobs: list[Logprob] = field(default_factory=list)
    error: BackendError | None = None

    def text_prompt(self, *reserved: str) -> str:
        """For an engine that takes no ids. `reserved` are patterns of its own, which no message may spell."""
        text = self.prompt.with_broken_markers(*reserved)
        self.has_broken_markers = text != self.prompt.text
        return text


class Backend(ABC):
    """One model on a running engine."""

    title: ClassVar[str]
    path: ClassVar[str]  # of the raw route
    own_options: ClassVar[frozenset[str]]  # none may name a file, a slot, an adapter or another prompt
    max_stops: ClassVar[int | None] = None
    takes_grammars: ClassVar = True
    names_its_stop: ClassVar = True  # it says which stop string ended the text

    def __init__(self, connection: Connection, model: str) -> None:
        self.connection = connection
        self.model = model  # the engine's name for it
        self.context_length: int | None = None  # as the user's config gives it
        self.hidden: frozenset[str] = frozenset()  # the control tokens that it cannot be made to show

    @classmethod
    @abstractmethod
    async def listing(cls, connection: Connection) -> Listing | None:
        """None if the engine is of another kind. It loads no model."""

    @classmethod
    @abstractmethod
    async def open(cls, connection: Connection, model: str) -> Self: ...

    @abstractmethod
    async def own_prompt(self, chat: Conversation) -> str:
        """The prompt that the engine's own template gives."""

    @abstractmethod
    async def own_template(self, given: str | None) -> Template:
        """The engine's template for the model or, with the model's tokens, the text that is `given`."""

    @abstractmethod
    async def body(self, completion: Completion) -> dict[str, Any]:
        """What to send to the raw route."""

    @abstractmethod
    def read_line(self, line: bytes, completion: Completion) -> str:
        """The text in a line of the stream. Its counts, and how it ends, go into `completion`."""

    def read_end(self, completion: Completion) -> None:
        """The stream has ended with no line that says why."""
        raise EOFError

    async def before_hanging_up(self, batches: AsyncIterator[list[bytes]]) -> None:  # noqa: B027
        """The rest of the stream is not wanted."""

    async def complete(self, completion: Completion) -> AsyncGenerator[str]:
        """The text, as it comes. That which came before an error is given first."""
        for name in completion.options.extra:
            if name not in self.own_options:
                raise unsupported(f"{name:.100}", f"it is not an option that is passed to {self.title}")
        body, read_line = await self.body(completion), self.read_line
        own_stops = completion.stop[self.max_stops :] if self.max_stops else ()
        held, singly = "", completion.options.logprobs is not None  # so each comes just before its own text
        try:
            with self.connection.failing():
                async with aclosing(self.connection.lines(self.path, body, singly)) as batches:
                    async for lines in batches:
                        for line in lines:
                            if len(line) > 1 and not completion.error:
                                held += read_line(line, completion)
                        text, held = _until_stop(held, own_stops, completion) if own_stops else (held, "")
                        if completion.error:
                            held = text + held
                            raise completion.error
                        try:
                            yield text
                        except GeneratorExit:
                            with suppress(self.connection.errors, TimeoutError):
                                await self.before_hanging_up(batches)
                            raise
                        if completion.stop_string in own_stops:
                            return
                if completion.reason is None:
                    self.read_end(completion)
        except BackendError:
            if held:
                yield held
            raise
        if held:
            yield held

    async def count(self, prompt: RawPrompt) -> int:
        """The prompt's tokens. Without a route for that, one token is generated, which fills the cache."""
        completion = Completion(prompt, Options(), 1, is_count=True)
        async for _ in self.complete(completion):
            pass
        return completion.prompt_tokens

    async def tokenize(self, body: Mapping[str, Any]) -> dict[str, Any]:
        raise BackendError(400, f"{self.title} has no route that tokenizes")

    async def embeddings(self, body: Mapping[str, Any]) -> dict[str, Any]:
        given = body.get("input")
        if not isinstance(given, str | list) or any(isinstance(item, dict) for item in given):
            raise BackendError(400, "input must be text, token ids, or a list of either", "input")
        return await self.forward("/v1/embeddings", body, "input", "encoding_format", "dimensions", "user")

    async def forward(self, path: str, body: Mapping[str, Any], *fields: str) -> dict[str, Any]:
        for name, value in body.items():
            if name not in (*fields, "model") and value is not None:
                raise unsupported(f"{name:.100}", f"it is not a field that is passed to {self.title}")
        asked = {name: body[name] for name in fields if body.get(name) is not None}
        return await self.connection.post(path, asked | {"model": self.model}, dict[str, Any])


def _until_stop(text: str, stops: Sequence[str], completion: Completion) -> tuple[str, str]:
    """What can be sent on, and the end that must wait, as it may be the start of a stop string."""
    if found := [(text.find(stop), len(stop), stop) for stop in stops if stop in text]:
        place, _, completion.stop_string = min(found)
        completion.reason, completion.error = "stop", None
        return text[:place], ""
    cut = len(text)
    for stop in stops:
        place = text.find(stop[0], max(0, len(text) - len(stop)))
        while place >= 0 and not stop.startswith(text[place:]):
            place = text.find(stop[0], place + 1)
        cut = cut if place < 0 else min(cut, place)
    return text[:cut], text[cut:]


def decoded[Line](decoder: msgspec.json.Decoder[Line], line: bytes) -> Line:
    """A lone surrogate, or a byte that is not UTF-8, becomes U+FFFD."""
    try:
        return decoder.decode(line)
    except msgspec.DecodeError, UnicodeDecodeError:
        try:
            text = json.dumps(json.loads(line.decode(errors="replace")), ensure_ascii=False)
        except ValueError, RecursionError:
            raise EOFError from None
        return decoder.decode(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def chat_body(chat: Conversation) -> dict[str, Any]:
    return {"messages": chat.messages, **({"tools": chat.tools} if chat.tools else {})}
