"""Files over HTTP. Of a GGUF, only the header is fetched."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO
from urllib.parse import urlsplit

import httpx2

from chatplate.errors import SourceError
from chatplate.files import decode
from chatplate.model import Model
from chatplate.sources.document import MAX_DOCUMENT_BYTES, Document
from chatplate.sources.gguf import read_gguf, shard_names
from chatplate.sources.gguf_header import MAGIC, ReadAt
lazy from chatplate.sources import hub

SILENCE_SECONDS = 20.0
TOTAL_SECONDS = 300.0
_FIRST_RANGE, _LARGEST_RANGE = 1 << 20, 4 << 20
_IN_MEMORY = 12 << 20  # the rest of a larger header waits on disk
_HUB_PAGE = re.compile(
    r"https://(?:huggingface\.co|hf\.co)/(?!datasets/|spaces/)(?P<repository>[\w.-]+/[\w.-]+)"
    r"(?:/(?:blob|raw|resolve|tree)/(?P<revision>[^/?#]+)(?P<file>/[^?#]*)?)?/?(?:[?#].*)?"
)


class StatusError(SourceError):
    """The server answered with an error."""

    status = 0


def hub_address(url: str) -> str | None:
    """The hf:// form of a model's page or file on the Hub."""
    page = _HUB_PAGE.fullmatch(url)
    return page and f"hf://{page['repository']}@{page['revision'] or 'main'}{page['file'] or ''}"


def read(url: str) -> Model | Document:
    if address := hub_address(url):
        return hub.read(address)
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise SourceError(f"not a valid URL: {error}") from None
    parts = parts._replace(path=shard_names(parts.path)[0])
    # A password or a signed query stays out of messages and logs.
    name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    opener = partial(open_remote, parts.geturl(), name)
    if not parts.path.lower().endswith(".gguf"):
        with opener() as read_at:
            if read_at(0, len(MAGIC)) != MAGIC:
                return _document(read_at(0, MAX_DOCUMENT_BYTES + 1), name)
    return read_gguf(opener, name)


def _document(data: bytes, name: str) -> Document:
    if len(data) > MAX_DOCUMENT_BYTES:
        raise SourceError(f"{name}: larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes")
    if data.lstrip()[:14].lower().startswith((b"<!doctype html", b"<html")):
        raise SourceError(f"{name} is a web page: give the address of the raw file")
    return Document(decode(data, name), name, remote=True)


@contextmanager
def open_remote(
    url: str, name: str, headers: Mapping[str, str] | None = None, client: httpx2.Client | None = None
) -> Iterator[ReadAt]:
    with (
        httpx2.Client() if client is None else nullcontext(client) as session,
        SpooledTemporaryFile(_IN_MEMORY) as held,
    ):
        yield _RemoteFile(session, url, name, headers or {}, held).read_at


class _RemoteFile:
    """The start of a file, fetched a range at a time as reads reach further into it."""

    def __init__(
        self, client: httpx2.Client, url: str, name: str, headers: Mapping[str, str], held: IO[bytes]
    ) -> None:
        self._client = client
        self._url = url
        self._name = name
        self._headers = headers
        self._held = held
        self._complete = False
        self._deadline = time.monotonic() + TOTAL_SECONDS

    def read_at(self, offset: int, size: int) -> bytes:
        while (held := self._held.seek(0, os.SEEK_END)) < offset + size and not self._complete:
            try:
                self._fetch(held, max(offset + size, held + min(max(held, _FIRST_RANGE), _LARGEST_RANGE)))
            except httpx2.TimeoutException:
                raise SourceError(f"{self._name}: no answer for {SILENCE_SECONDS:g} seconds") from None
            except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError, OSError) as error:
                raise SourceError(f"cannot read {self._name}: {error or type(error).__name__}") from None
        self._held.seek(offset)
        return self._held.read(size)

    def _fetch(self, start: int, end: int) -> None:
        headers = {**self._headers, "Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        with self._client.stream(
            "GET", self._url, headers=headers, follow_redirects=True, timeout=SILENCE_SECONDS
        ) as response:
            if response.status_code == httpx2.codes.RANGE_NOT_SATISFIABLE:
                self._complete = True
                return
            size = self._check(response, start)
            if size is None:
                # The server ignores ranges and starts again. Hanging up ends the transfer.
                self._held.truncate(self._held.seek(0))
            for chunk in response.iter_bytes():
                self._held.write(chunk)
                if time.monotonic() > self._deadline:
                    raise SourceError(f"{self._name}: still not read after {TOTAL_SECONDS:g} seconds")
                if self._held.tell() > end:
                    return
            self._complete = size is None or self._held.tell() in (start, size)

    def _check(self, response: httpx2.Response, start: int) -> int | None:
        """The file's size (-1 if the server does not say), or None if the answer is not a range."""
        if not response.is_success:
            status = response.status_code
            error = StatusError(f"{self._name}: the server answered {status} {response.reason_phrase}")
            error.status = status
            raise error
        if self._url.startswith("https:") and response.url.scheme != "https":
            raise SourceError(f"{self._name} redirects to an address that is not encrypted")
        if response.status_code != httpx2.codes.PARTIAL_CONTENT:
            return None
        sent = re.fullmatch(
            rf"bytes {start}-\d+/(?:(\d{{1,20}})|\*)", response.headers.get("Content-Range", "")
        )
        if not sent:
            raise SourceError(f"{self._name}: the server sent another range than the one asked for")
        return int(sent[1] or -1)
