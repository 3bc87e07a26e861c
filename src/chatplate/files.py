"""Reading users' text files, and writing files whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from chatplate.errors import SourceError

MAX_TEXT_BYTES = 64 << 20


def decode(data: bytes, name: str) -> str:
    """Text as an editor would show it: without a BOM, and with CRLF as LF."""
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise SourceError(
            f"{name}: the encoding is not UTF-8 (at byte {error.start}); save the file as UTF-8"
        ) from None


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror}") from None
    if len(data) > limit:
        raise SourceError(f"{path}: larger than the limit of {limit:,} bytes")
    return decode(data, str(path))


@contextmanager
def atomic_write(path: Path, *, overwrite: bool) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place only once it is complete and on disk."""
    if not overwrite and os.path.lexists(path):
        raise SourceError(f"{path} exists; pass --force to replace it")
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    except OSError as error:
        raise SourceError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if partial.exists():
            partial.unlink()
