"""What the writers of models share: a file planned as parts, and copied in flat memory."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from chatplate.errors import SourceError
from chatplate.model import Model
from chatplate.sources.gguf import open_local

type Progress = Callable[[int, int], None]  # bytes written, bytes in all
_CHUNK = 1 << 20


@dataclass(frozen=True)
class FileRange:
    """Bytes of a file that are copied as they are."""

    path: Path
    start: int
    end: int

    def __len__(self) -> int:
        return self.end - self.start

    def chunks(self) -> Iterator[bytes]:
        with open_local(self.path) as read_at:
            for offset in range(self.start, self.end, _CHUNK):
                size = min(_CHUNK, self.end - offset)
                if len(chunk := read_at(offset, size)) < size:
                    raise SourceError(f"{self.path} changed while it was being copied")
                yield chunk


type Part = bytes | FileRange


class Written(NamedTuple):
    files: tuple[Path, ...]
    removed: tuple[str, ...]  # names of the model's templates that were dropped, since nothing replaces them

    @classmethod
    def of(cls, files: Iterable[Path], model: Model, templates: Mapping[str, str]) -> Written:
        return cls(tuple(files), tuple(name for name in model.templates if name not in templates))


class Meter:
    """Writes planned files, and reports on all of them as one job."""

    def __init__(self, plan: Iterable[Iterable[Part]], progress: Progress | None) -> None:
        self._total = sum(len(part) for parts in plan for part in parts)
        self._done = 0
        self._progress = progress

    def write(self, file: BinaryIO, parts: Iterable[Part]) -> None:
        for part in parts:
            for chunk in part.chunks() if isinstance(part, FileRange) else [part]:
                file.write(chunk)
                self._done += len(chunk)
                if self._progress:
                    self._progress(self._done, self._total)
        # A full disk must show now, before any other file of the job takes its place.
        file.flush()
        os.fsync(file.fileno())


def whole_file(path: Path) -> FileRange:
    try:
        return FileRange(path, 0, path.stat().st_size)
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror}") from None


def encoded(templates: Mapping[str, str]) -> dict[str, bytes]:
    if "default" not in templates:
        raise SourceError("a model needs a template named 'default'")
    for name in templates:
        if not re.fullmatch(r"[\w-]{1,100}", name, re.ASCII):
            raise SourceError(f"{name!r} cannot name a template: use letters, digits, _ and -")
    try:
        return {name: text.encode() for name, text in templates.items()}
    except UnicodeEncodeError as error:
        raise SourceError(f"the template is not valid Unicode, at character {error.start}") from None
