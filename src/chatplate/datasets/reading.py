"""Opens what `--input` names: one request, or a data set in batches of rows that are not parsed yet."""

import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol
lazy from compression import zstd

import msgspec

from chatplate.errors import SourceError
from chatplate.files import MAX_TEXT_BYTES, decode, parse_json
lazy from chatplate.datasets.parquet import ParquetReader

MAX_ROW_CHARACTERS = MAX_TEXT_BYTES
BATCH_SIZE = 256 << 10
_TOO_LONG = f"longer than the limit of {MAX_ROW_CHARACTERS:,} characters"
_LINES_NAME = re.compile(r"\.(jsonl|ndjson)(\.gz|\.zst)?$", re.IGNORECASE)
_TABLE_NAME = re.compile(r"\.(csv|tsv|xlsx?|arrow)(\.gz|\.zst)?$", re.IGNORECASE)
_SPACE = re.compile(r"[\s\ufeff]*")
_OTHER_FORMATS = {b"PK\3\4": "zip", b"\xfd7zX": "xz", b"BZh9": "bzip2"}


class Batch(Protocol):
    """Picklable, so that a worker can do the parsing."""

    def rows(self) -> Iterable[tuple[int, Any]]:
        """Each row's number, and its JSON text or its value. An unreadable one is its error."""
        ...


class JsonRows(NamedTuple):
    first: int
    texts: list[str]

    def rows(self) -> Iterator[tuple[int, Any]]:
        for number, text in enumerate(self.texts, self.first):
            if len(text) > MAX_ROW_CHARACTERS:
                yield number, SourceError(f"the row is {_TOO_LONG}")
            elif text := text.strip().removeprefix("\ufeff"):  # each file that `cat` joined may have a BOM
                yield number, text


class Input:
    """`batches` is None if the input is one request, which is then `body`."""

    def __init__(self, file: io.BufferedReader, name: str, as_lines: bool) -> None:
        self.name = name
        self.file = file
        self.body: Any = None
        self.batches: Iterator[Batch] | None = None
        self.unit = "row"  # what errors count in
        self.schema: Any = None  # a Parquet file's
        self.size = os.fstat(file.fileno()).st_size if _is_on_disk(file) else None
        self.position = file.tell if self.size else lambda: 0
        start = file.peek(4)[:4]
        if start == b"PAR1":
            reader = ParquetReader(file, name)
            self.batches, self.schema = reader.batches(), reader.schema
            self.size, self.position = reader.size, lambda: reader.position
        elif kind := _OTHER_FORMATS.get(start):
            raise SourceError(f"{name} is compressed with {kind}: unpack it, or pipe it to --input -")
        elif file.peek(32).startswith(b"version https://git-lfs"):
            raise SourceError(f"{name} is a Git LFS pointer: run `git lfs pull`")
        elif _TABLE_NAME.search(name):
            raise SourceError(
                f"{name}: only JSON, JSON Lines and Parquet can be read, so save it as one of those"
            )
        else:
            self._text = _Text(file, name)  # held, as it closes the file when it goes
            self._read_json(self._text, as_lines)

    def _read_json(self, text: _Text, as_lines: bool) -> None:
        """The content decides: `datasets` writes JSON Lines to any name, and people save arrays as .jsonl."""
        try:
            if _is_array_of_rows(text):
                self.batches = _batched(text.items())
                return
            if not as_lines and not text.skip():
                raise SourceError(f"{self.name} is empty")
            first = text.value()[1]
            several = bool(text.skip())
        except _NotJson:
            if not as_lines:
                raise
            first, several = "", True  # a bad first line is one bad row
        text.rewind()
        if "\n" in first and (several or as_lines):  # indented, as `jq` writes them
            self.batches = _batched(text.values())
        elif several or as_lines:
            self.batches, self.unit = text.lines(), "line"
        else:
            self.body = parse_row(first, self.name)


@contextmanager
def open_input(path: str, as_lines: bool = False) -> Iterator[Input]:
    """With `as_lines`, even a single value is a data set."""
    with _open(path) as (file, name):
        yield Input(file, name, as_lines or bool(_LINES_NAME.search(path)))


def read_json(path: str) -> Any:
    with _open(path) as (file, name):
        data = file.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise SourceError(f"{name}: larger than the limit of {MAX_TEXT_BYTES:,} bytes")
    return parse_json(decode(data, name), name)


@contextmanager
def _open(path: str) -> Iterator[tuple[io.BufferedReader, str]]:
    if path == "-":
        stream: Any = sys.stdin.buffer
        yield stream if hasattr(stream, "peek") else io.BufferedReader(stream), "standard input"
        return
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror}") from None
    with file:
        yield file, path


def parse_row(text: str, name: str = "the row") -> Any:
    try:
        return msgspec.json.decode(text)
    except UnicodeEncodeError:
        raise SourceError(f"{name} is not valid UTF-8: save the file as UTF-8") from None
    except msgspec.DecodeError, RecursionError:
        return parse_json(text, name)  # slower, but it reads Python's NaN, and names the place of a fault


def _is_on_disk(file: io.BufferedReader) -> bool:
    return isinstance(file.raw, io.FileIO) and file.seekable()


def _unpacked(file: io.BufferedReader) -> Any:
    start = file.peek(4)
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    return zstd.ZstdFile(file) if start.startswith(b"\x28\xb5\x2f\xfd") else file


def _is_array_of_rows(text: _Text) -> bool:
    """Rather than one conversation's list of messages."""
    found = False
    if text.skip() == "[":
        text.at += 1
        if text.skip() in ("[", "{"):
            first = text.value()[0]
            found = isinstance(first, list) or first.keys().isdisjoint(("role", "from", "content"))
    text.rewind()
    return found


def _batched(texts: Iterator[str]) -> Iterator[JsonRows]:
    batch, size = JsonRows(1, []), 0
    for text in texts:
        batch.texts.append(text)
        if (size := size + len(text)) >= BATCH_SIZE:
            yield batch
            batch, size = JsonRows(batch.first + len(batch.texts), []), 0
    if batch.texts:
        yield batch


class _NotJson(SourceError):
    pass


class _Text:
    """A window on a stream of JSON text."""

    def __init__(self, file: io.BufferedReader, name: str) -> None:
        self._name = name
        self._window = ""
        self._lines_before = 0
        self.at = 0
        with self._explained():
            stream = _unpacked(file)
            encoding = json.detect_encoding(stream.peek(4)[:4])
        # A byte that is not UTF-8 spoils only its own row.
        self._stream = io.TextIOWrapper(stream, encoding, errors="surrogateescape")

    def rewind(self) -> None:
        """To the start, which stays in the window until rows are read."""
        self.at = 0

    def skip(self) -> str:
        """Passes over white space, and gives the next character, or nothing at the end."""
        while True:
            self.at = _SPACE.match(self._window, self.at).end()  # type: ignore[union-attr]
            if self.at < len(self._window) or not self._extend():
                return self._window[self.at : self.at + 1]

    def value(self) -> tuple[Any, str]:
        """The next value, and its text."""
        self.skip()
        while True:
            try:
                value, end = json.JSONDecoder().raw_decode(self._window, self.at)
            except json.JSONDecodeError as error:
                # No JSON string holds a line end, so a fault that one follows is no mere edge of the window.
                if self._window.find("\n", error.pos) < 0 and self._extend():
                    continue
                raise self._fault(error.msg, error.pos) from None
            except RecursionError, ValueError:
                raise _NotJson(f"{self._name} is nested too deeply, or a number in it is too long") from None
            text, self.at = self._window[self.at : end], end
            return value, text

    def values(self) -> Iterator[str]:
        while self.skip():
            yield self.value()[1]
            self._forget()

    def items(self) -> Iterator[str]:
        """The items of an array that is not empty."""
        before = "["
        while (sign := self.skip()) == before:
            self.at, before = self.at + 1, ","
            yield self.value()[1]
            self._forget()
        if sign != "]":
            raise self._fault("Expecting ',' delimiter" if sign else "the array is never closed", self.at)
        self.at += 1
        if self.skip():
            raise self._fault("there is more after the array", self.at)

    def lines(self) -> Iterator[JsonRows]:
        number, rest = 1, self._window
        self._window = ""
        with self._explained():
            while block := rest + self._stream.read(BATCH_SIZE):
                rest, end = "", self._stream.readline(MAX_ROW_CHARACTERS + 1) if block[-1] != "\n" else ""
                texts = (block + end).removesuffix("\n").split("\n")
                while end and not end.endswith("\n"):  # the rest of a line that is too long
                    end = self._stream.readline(BATCH_SIZE)
                yield JsonRows(number, texts)
                number += len(texts)

    def _extend(self) -> bool:
        """Doubles what is ahead, so that a long value is parsed only a few times."""
        ahead = len(self._window) - self.at
        if max(ahead, self.at // 2) > MAX_ROW_CHARACTERS:
            raise _NotJson(f"{self._name}: a value is {_TOO_LONG}")
        with self._explained():
            more = self._stream.read(max(BATCH_SIZE, min(ahead, MAX_ROW_CHARACTERS + 1 - ahead)))
        self._window += more
        return bool(more)

    def _forget(self) -> None:
        if self.at > BATCH_SIZE:
            self._lines_before += self._window.count("\n", 0, self.at)
            self._window, self.at = self._window[self.at :], 0

    def _fault(self, cause: str, at: int) -> SourceError:
        line = self._lines_before + self._window.count("\n", 0, at) + 1
        near = self._window[at : at + 30].partition("\n")[0]
        place = f"line {line:,}, " + (f"at {near!r}" if near else "at its end")
        return _NotJson(f"{self._name} is not valid JSON: {cause.removesuffix(' at')} ({place})")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, zlib.error, zstd.ZstdError, UnicodeError) as error:
            raise SourceError(
                f"cannot read {self._name}: {getattr(error, 'strerror', '') or error}"
            ) from None
