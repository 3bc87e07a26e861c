"""What all engines share: HTTP, streams of lines, and their failures."""

import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, ClassVar, Self

import msgspec
from aiohttp import ClientError, ClientResponse, ClientSession

from chatplate.server.failures import Failure
from chatplate.server.prompts import Prompt
from chatplate.server.requests import SAMPLING, Request

_LONGEST_LINE = 64 << 20
_log = logging.getLogger("chatplate")


class Backend:
    def __init__(self, session: ClientSession, url: str) -> None:
        self._session = session
        self._url = url.rstrip("/").removesuffix("/v1")
        self.headers = {"Content-Type": "application/json"}
        self.has_failed = False

    @contextmanager
    def failing(self) -> Iterator[None]:
        """The backend's address is for the log, not for clients."""
        try:
            yield
        except TimeoutError:
            raise Failure(504, "the engine did not answer in time") from None
        except (ClientError, msgspec.DecodeError) as error:
            self.has_failed = True
            _log.error("the engine failed: %s", error if isinstance(error, OSError) else type(error).__name__)
            raise Failure(502, "the engine is unreachable, or broke off its answer") from None

    @asynccontextmanager
    async def open(self, path: str, body: Any = None) -> AsyncIterator[ClientResponse]:
        """Leaving early hangs up, which makes the engine drop its work."""
        data = None if body is None else msgspec.json.encode(body)
        with self.failing():
            method = "GET" if data is None else "POST"
            response = await self._session.request(method, self._url + path, data=data, headers=self.headers)
        async with response:
            yield response

    async def ask(self, path: str, body: Any = None) -> Any:
        """None if there is no such route."""
        async with self.open(path, body) as response:
            if response.status == 404 and body is None:
                return None
            await self.check(response)
            with self.failing():
                return msgspec.json.decode(await response.read())

    async def check(self, response: ClientResponse) -> None:
        if response.status != 200:
            with self.failing():
                text = await response.read()
            try:
                raise refusal(msgspec.json.decode(text), response.status)
            except msgspec.DecodeError:
                raise refusal(text.decode(errors="replace"), response.status) from None


def refusal(said: Any, status: int = 500) -> Failure:
    error = said.get("error", said) if isinstance(said, dict) else said
    message = f"{error.get('message', error) if isinstance(error, dict) else error!s:.500}"
    if status in (400, 413, 422):
        code = "context_length_exceeded" if "context" in message else None
        return Failure(400, f"the engine refuses this request: {message}", code=code)
    return Failure(429 if status == 429 else 502, f"the engine failed: {message}")


class Generation:
    """One answer, as it arrives."""

    def __init__(self, engine: "Engine", response: ClientResponse) -> None:
        self._engine = engine
        self._response = response
        self._rest = b""
        self.finish_reason: str | None = None
        self.prompt_tokens = self.completion_tokens = 0

    async def read(self) -> list[str] | None:
        """The pieces of text that have come, or None at the end."""
        backend = self._engine.backend
        with backend.failing():
            data = await self._response.content.readany()
            if not data and not self._rest:
                if self.finish_reason is None:
                    raise ClientError
                return None
            *lines, self._rest = (self._rest + (data or b"\n")).split(b"\n")
            if len(self._rest) > _LONGEST_LINE:
                raise ClientError
            read_line = self._engine.read_line
            return [text for line in lines if len(line) > 1 and (text := read_line(line, self))]


class Engine(ABC):
    path: ClassVar[str]

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    @classmethod
    @abstractmethod
    async def meet(cls, backend: Backend, name: str, model: str | None) -> Self | None:
        """None if the backend is of another kind. `model` is its name for the one that we call `name`."""

    @abstractmethod
    async def body(
        self, prompt: Prompt, request: Request, max_tokens: int | None
    ) -> tuple[dict[str, Any], int]:
        """What to ask for, and how many markers in the caller's text had to be broken."""

    @abstractmethod
    def read_line(self, line: bytes, generation: Generation) -> str:
        """The text in a line of the stream. How it ends goes into `generation`."""


def sampling(request: Request, **more: Any) -> dict[str, Any]:
    given = {name: getattr(request, name) for name in SAMPLING} | more
    return {name: value for name, value in given.items() if value is not None}


def chosen_model(listed: list[str], name: str, model: str | None) -> str:
    return model or (listed[0] if len(listed) == 1 else name)


def with_broken_markers(prompt: Prompt) -> tuple[str, int]:
    """For an engine that takes only text: a zero-width space keeps each marker from being a token."""
    if prompt.pieces is None:
        return prompt.text + prompt.begun, 0
    texts, broken = [], 0
    for text, is_control in prompt.pieces:
        # One marker can hide another that starts inside it.
        while not is_control and (done := prompt.markers.subn(_broken, text))[1] and done[0] != text:
            text, broken = done[0], broken + done[1]
        texts.append(text)
    return "".join(texts), broken


def _broken(marker: Any) -> str:
    text: str = marker[0]
    return text if "\u200b" in text or len(text) < 2 else f"{text[0]}\u200b{text[1:]}"
