"""HTTP to an engine, and its failures. `serve` sends it with aiohttp, and `check` with httpx."""

import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any, ClassVar

import msgspec

from chatplate.errors import Error

type Response = tuple[int, AsyncIterator[bytes]]  # the status and the body

_LONGEST_LINE = 64 << 20
_log = logging.getLogger("chatplate")


class BackendError(Error):
    """A request that cannot be answered, with the HTTP status that a client should get."""

    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.param = param
        self.code = code


def unsupported(field: str, reason: str) -> BackendError:
    return BackendError(400, f"{field} cannot be honoured: {reason}", field, "unsupported_parameter")


def refusal(said: Any, status: int = 500) -> BackendError:
    """The engine's own error, from the body of a response or a line of a stream."""
    error = said.get("error", said) if isinstance(said, dict) else said
    if isinstance(error, dict) and status == 500 and type(error.get("code")) is int:
        status = error["code"]  # an error inside a stream
    message = f"{error.get('message', error) if isinstance(error, dict) else error!s:.500}"
    # llama-server says 501 to what it was not started for, and Ollama 500 to a schema that it cannot compile.
    if status in (400, 413, 422, 501) or "invalid JSON schema" in message:
        code = "context_length_exceeded" if "context" in message else None
        return BackendError(400, f"the engine refuses this request: {message}", code=code)
    code = "not_found" if status == 404 else None
    return BackendError(429 if status == 429 else 502, f"the engine failed: {message}", code=code)


class Connection(ABC):
    errors: ClassVar[type[Exception]]  # what the HTTP library raises

    def __init__(self, url: str, key: str | None) -> None:
        self.url = url.rstrip("/").removesuffix("/v1")
        self.headers = {"Content-Type": "application/json"}
        if key:
            self.headers["Authorization"] = f"Bearer {key}"
        self.has_failed = False

    @abstractmethod
    def send(self, url: str, data: bytes | None) -> AbstractAsyncContextManager[Response]:
        """A POST, or a GET if there is no data. Leaving early hangs up, so the engine drops its work."""

    @contextmanager
    def failing(self) -> Iterator[None]:
        """The backend's address is for the log, not for clients."""
        try:
            yield
        except TimeoutError:
            raise BackendError(504, "the engine did not answer in time") from None
        except (self.errors, msgspec.DecodeError, UnicodeDecodeError, EOFError) as error:
            self.has_failed = True
            _log.error("the engine failed: %s", error if isinstance(error, OSError) else type(error).__name__)
            raise BackendError(502, "the engine is unreachable, or broke off or garbled its answer") from None

    async def get[Answer](self, path: str, kind: type[Answer]) -> Answer | None:
        """None if there is no such route."""
        with self.failing():
            async with self.send(self.url + path, None) as (status, chunks):
                return None if status == 404 else msgspec.json.decode(await _read(status, chunks), type=kind)

    async def post[Answer](self, path: str, body: Any, kind: type[Answer]) -> Answer:
        with self.failing():
            async with self.send(self.url + path, msgspec.json.encode(body)) as (status, chunks):
                return msgspec.json.decode(await _read(status, chunks), type=kind)

    async def lines(self, path: str, body: Any, singly: bool = False) -> AsyncGenerator[list[bytes]]:
        """The lines of a streamed answer, as many at a time as have come. Use it inside `failing`."""
        async with self.send(self.url + path, msgspec.json.encode(body)) as (status, chunks):
            if status != 200:
                await _read(status, chunks)
            rest = b""
            async for chunk in chunks:
                *lines, rest = (rest + chunk).split(b"\n")
                if len(rest) > _LONGEST_LINE:
                    raise EOFError
                for batch in [[line] for line in lines] if singly else [lines]:
                    yield batch
            if rest:
                yield [rest]


async def _read(status: int, chunks: AsyncIterator[bytes]) -> bytes:
    body = b"".join([chunk async for chunk in chunks])
    if status == 200:
        return body
    try:
        raise refusal(msgspec.json.decode(body), status)
    except msgspec.DecodeError, UnicodeDecodeError:
        raise refusal(body.decode(errors="replace"), status) from None
