"""Reading users' text files, and writing files whole or not at all."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from chatplate.errors import SourceError

MAX_TEXT_BYTES = 64 << 20
_OPEN_FILES = "/proc/self/fd"


def as_saved(text: str) -> str:
    """A file's text as an editor would show it: without a BOM, and with CRLF and CR as LF."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def decode(data: bytes, name: str) -> str:
    """UTF-8, or the UTF-16 that PowerShell's `>` writes."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise SourceError(
            f"{name}: the encoding is not UTF-8 (at byte {error.start}); save the file as UTF-8"
        ) from None
    if "\0" in text[:8]:
        raise SourceError(f"{name} is not a text file")
    return as_saved(text)


def parse_json(text: str, name: object) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if text.startswith("version https://git-lfs"):
            raise SourceError(f"{name} is a Git LFS pointer: run `git lfs pull`") from None
        line = f"line {error.lineno}, " if "\n" in text.rstrip() else ""
        cause = error.msg.removesuffix(" at")
        raise SourceError(f"{name} is not valid JSON: {cause} ({line}column {error.colno})") from None
    except RecursionError, ValueError:
        raise SourceError(f"{name} is nested too deeply, or a number in it is too long") from None


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        near = text[max(0, error.start - 20) : error.end]
        raise SourceError(f"the text is not valid Unicode: it has a lone surrogate at {near!a}") from None


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror}") from None
    if len(data) > limit:
        raise SourceError(f"{path}: larger than the limit of {limit:,} bytes")
    return decode(data, str(path))


def partial_name(path: Path) -> Path:
    """A hidden name beside `path`, for what is not ready to take its place."""
    return path.parent / f".{path.name:.50}.{os.urandom(4).hex()}.partial"


@contextmanager
def atomic_write(path: Path, *, overwrite: bool) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place only once it is complete and on disk."""
    _check_target(path, overwrite)
    target = Path(os.path.realpath(path))  # a symbolic link stays, and leads to the new file
    partial = partial_name(target)
    try:
        with _new_file(partial) as file:
            if path.exists():
                os.chmod(file.name, path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _check_target(path, overwrite)  # a large write takes long enough for this to change
        partial.replace(target)
    except OSError as error:
        raise SourceError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def _check_target(path: Path, overwrite: bool) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise SourceError(f"cannot write {path}: it is a folder or a device, not a file")
    if not overwrite and os.path.lexists(path):
        raise SourceError(f"{path} exists; pass --force to replace it")


@contextmanager
def _new_file(path: Path) -> Iterator[BinaryIO]:
    """Where Linux allows it, the file has no name until it is whole, so a killed process leaves nothing."""
    nameless = None
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):
        with suppress(OSError):  # not every file system has them
            nameless = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    with open(path if nameless is None else nameless, "wb") as file:
        yield file
        if nameless is not None:
            # Python follows the link to an open file only when it is given a descriptor for a folder.
            os.link(f"{_OPEN_FILES}/{nameless}", path, src_dir_fd=nameless)
