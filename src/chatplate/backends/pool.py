"""A server's connections to its engines. This module needs the `serve` extra."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import ClientError, ClientSession, ClientTimeout, DummyCookieJar, TCPConnector

from chatplate.backends.connection import Connection, Response

_CONNECT_SECONDS = 10.0


def open_pool(timeout: float) -> ClientSession:
    """`timeout` is how many seconds an engine may be silent."""
    return ClientSession(
        connector=TCPConnector(limit=0, keepalive_timeout=2),  # engines close idle connections after 5 s
        timeout=ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=timeout),
        cookie_jar=DummyCookieJar(),
    )


class PooledConnection(Connection):
    errors = ClientError

    def __init__(self, pool: ClientSession, url: str, key: str | None) -> None:
        super().__init__(url, key)
        self._pool = pool

    @asynccontextmanager
    async def send(self, url: str, data: bytes | None) -> AsyncIterator[Response]:
        method = "GET" if data is None else "POST"
        async with self._pool.request(method, url, data=data, headers=self.headers) as response:
            yield response.status, response.content.iter_any()
