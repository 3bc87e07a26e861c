"""Remembers the ids of texts, within a bound."""

from collections.abc import Callable
from threading import Lock

type Encode = Callable[[list[str]], list[list[int]]]

# An entry weighs its characters and ids, and this for its own keep.
_OVERHEAD = 24


class Cache:
    """Thread-safe: no entry is ever removed. A full table is left to its readers, and a new one begun."""

    def __init__(self, encode: Encode, capacity: int) -> None:
        self._encode = encode
        self._capacity = capacity
        self._lock = Lock()
        self._table: dict[str, list[int]] = {}
        self.weight = 0

    def encode(self, texts: list[str]) -> list[list[int]]:
        """The lists are shared: copy to change."""
        table = self._table
        if missing := list(set(texts).difference(table)):
            encoded = self._encode(missing)
            table.update(zip(missing, encoded, strict=True))
            weight = sum(map(len, missing)) + sum(map(len, encoded)) + _OVERHEAD * len(missing)
            with self._lock:
                self.weight += weight
                if self.weight > self._capacity:
                    self._table, self.weight = {}, 0
        return list(map(table.__getitem__, texts))
