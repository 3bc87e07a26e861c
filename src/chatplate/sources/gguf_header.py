"""Finds where each value in a GGUF's header lies, and decodes only those that are asked for."""

import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

from chatplate.errors import SourceError

MAGIC = b"GGUF"
STRING, ARRAY = 8, 9
MAX_HEADER_BYTES = 128 << 20
MAX_ITEMS = 1 << 22  # in all the arrays of strings together
MAX_KEYS = 1 << 16
MAX_TENSORS = 1 << 20
MAX_STRING_BYTES = 16 << 20

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_MAX_KEY_BYTES = 65535
_MAX_DEPTH = 8
_MAX_DIMENSIONS = 8
_WINDOW = 1 << 18
_STRIDE = 256

type ReadAt = Callable[[int, int], bytes]  # (offset, size); short only at the end of the file


@dataclass(frozen=True, slots=True)
class Entry:
    """One key and its value. Offsets are from the start of the file."""

    start: int
    end: int
    kind: int  # of the value, or of an array's items
    at: int  # the value, or an array's first item
    count: int | None  # None unless it is an array
    marks: list[int]  # every `_STRIDE`th item of an array of strings


class Header:
    def __init__(self, read_at: ReadAt, name: str) -> None:
        self.name = name
        self._read_at = read_at
        self._window = b""
        self._window_start = self._position = self._items = 0
        self._reading = "the first fields"

        if read_at(0, 4) != MAGIC:
            self._reject_other_format()
        self._position = 4
        version = self._take(4)
        self.order = "<" if version[0] else ">"
        (self.version,) = struct.unpack(self.order + "I", version)
        if self.version not in (2, 3):
            raise SourceError(f"{name}: GGUF version {self.version} is not supported, only 2 and 3")
        self.tensor_count = self._count(MAX_TENSORS, "tensors")
        key_count = self._count(MAX_KEYS, "keys")
        self.entries: dict[str, Entry] = {}
        for _ in range(key_count):
            self._scan_entry()
        self.metadata_end = self._position
        self._position -= 1
        self._take(1)  # the last value may have been skipped unseen

    def value(self, key: str, kind: type) -> Any:
        """The single value under `key`, or None if there is none of this Python type."""
        entry = self.entries.get(key)
        if entry is None or entry.count is not None:
            return None
        self._position, self._reading = entry.at, repr(key)
        value = self._text(MAX_STRING_BYTES) if entry.kind == STRING else self._number(_NUMBERS[entry.kind])
        return value if type(value) is kind else None

    def numbers(self, key: str) -> Iterable[Any]:
        entry = self.entries.get(key)
        if entry is None or not entry.count or entry.kind not in _NUMBERS or entry.count > MAX_ITEMS:
            return ()
        data = self._read_at(entry.at, entry.end - entry.at)
        return (number for (number,) in struct.iter_unpack(self.order + _NUMBERS[entry.kind], data))

    def strings(self, key: str, indexes: Iterable[int]) -> dict[int, str]:
        """These items of an array of strings, less any that it does not have."""
        entry = self.entries.get(key)
        if entry is None or entry.kind != STRING or not entry.count:
            return {}
        self._reading = repr(key)
        found: dict[int, str] = {}
        following = -1
        for index in sorted({index for index in indexes if 0 <= index < entry.count}):
            if following < index - index % _STRIDE:
                following = index - index % _STRIDE
                self._position = entry.marks[index // _STRIDE]
            self._skip_strings(index - following)
            # A byte-level vocabulary may hold part of a character.
            found[index] = self._bytes(_MAX_KEY_BYTES).decode(errors="replace")
            following = index + 1
        return found

    def all_strings(self, key: str) -> list[str]:
        entry = self.entries.get(key)
        if entry is None or entry.kind != STRING or not entry.count:
            return []
        data = self._read_at(entry.at, entry.end - entry.at)
        length_at = struct.Struct(self.order + "Q").unpack_from
        strings, end = [], 0
        for _ in range(entry.count):
            start = end + 8
            end = start + length_at(data, end)[0]
            strings.append(data[start:end].decode(errors="replace"))
        return strings

    def tensor_table(self) -> tuple[int, int]:
        """Where the list of tensors ends, and the highest offset in it."""
        self._position, self._reading = self.metadata_end, "the list of tensors"
        highest = 0
        for _ in range(self.tensor_count):
            self._skip_strings(1)
            dimensions = self._number("I")
            if dimensions > _MAX_DIMENSIONS:
                self._damaged(f"a tensor claims {dimensions:,} dimensions")
            self._skip(8 * dimensions + 4)
            highest = max(highest, self._number("Q"))
        return self._position, highest

    def _scan_entry(self) -> None:
        start = self._position
        self._reading = f"the key at byte {start:,}"
        key = self._text(_MAX_KEY_BYTES)
        self._reading = f"{key!r:.80}"
        if key in self.entries:
            self._damaged("the key appears twice")
        kind, count = self._number("I"), None
        if kind == ARRAY:
            kind, count = self._number("I"), self._number("Q")
        at = self._position
        marks = self._skip_values(kind, 1 if count is None else count, _MAX_DEPTH)
        self.entries[key] = Entry(start, self._position, kind, at, count, marks)

    def _skip_values(self, kind: int, count: int, room: int) -> list[int]:
        if kind in _NUMBERS:
            self._skip(count * struct.calcsize(_NUMBERS[kind]))
            return []
        if kind not in (STRING, ARRAY):
            self._damaged(f"the value has the unknown type {kind}")
        # An inner array takes far longer to skip than a string does.
        self._items += count if kind == STRING else count * 32
        if self._items > MAX_ITEMS:
            self._damaged(f"it claims {count:,} items, and a header may hold {MAX_ITEMS:,} strings")
        if not room:
            self._damaged(f"arrays are nested more than {_MAX_DEPTH} deep")
        marks = []
        if kind == ARRAY:
            for _ in range(count):
                self._skip_values(self._number("I"), self._number("Q"), room - 1)
        else:
            for done in range(0, count, _STRIDE):
                marks.append(self._position)
                self._skip_strings(min(_STRIDE, count - done))
        return marks

    def _skip_strings(self, count: int) -> None:
        """The hot loop: a vocabulary and its merges are hundreds of thousands of strings."""
        length_at = struct.Struct(self.order + "Q").unpack_from
        while count:
            offset = self._load(8)
            window, start, skipped = self._window, offset, 0
            try:
                for skipped in range(count):  # noqa: B007
                    offset += length_at(window, offset)[0] + 8
                skipped = count
            except struct.error, OverflowError:
                pass  # the next length lies past the window
            self._skip(offset - start)
            count -= skipped

    def _skip(self, size: int) -> None:
        self._position += size
        if self._position > MAX_HEADER_BYTES:
            self._damaged(f"a length leads past {MAX_HEADER_BYTES:,} bytes, the limit for a header")

    def _load(self, size: int) -> int:
        """Bring the next `size` bytes into the window, and return their offset in it."""
        offset = self._position - self._window_start
        if offset >= 0 and offset + size <= len(self._window):
            return offset
        self._window, self._window_start = self._read_at(self._position, max(size, _WINDOW)), self._position
        if len(self._window) < size:
            raise SourceError(
                f"{self.name}: the file ends inside its GGUF header, in {self._reading}: "
                "it is truncated or damaged"
            )
        return 0

    def _take(self, size: int) -> bytes:
        offset = self._load(size)
        self._skip(size)
        return self._window[offset : offset + size]

    def _number(self, code: str) -> Any:
        return struct.unpack(self.order + code, self._take(struct.calcsize(code)))[0]

    def _count(self, limit: int, unit: str) -> int:
        count: int = self._number("Q")
        if count > limit:
            self._damaged(f"it claims {count:,} {unit}, and the limit is {limit:,}")
        return count

    def _bytes(self, limit: int) -> bytes:
        return self._take(self._count(limit, "bytes"))

    def _text(self, limit: int) -> str:
        # Bytes that are not UTF-8 are kept, so that a broken template does not hide the rest of the model.
        return self._bytes(limit).decode(errors="surrogateescape")

    def _reject_other_format(self) -> NoReturn:
        if self._read_at(0, 64).startswith(b"version https://git-lfs"):
            raise SourceError(f"{self.name} is a Git LFS pointer, not the model: run `git lfs pull`")
        raise SourceError(f"{self.name} is not a GGUF file: it starts with {self._read_at(0, 16)!r}")

    def _damaged(self, cause: str) -> NoReturn:
        raise SourceError(f"{self.name}: damaged GGUF header, in {self._reading}: {cause}")
