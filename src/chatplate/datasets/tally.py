"""The account of a run, whose size does not grow with the data set."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate

_EXAMPLES = 5


@dataclass
class Rows:
    """The rows to which one thing happened."""

    description: str = ""
    count: int = 0
    first: list[int] = field(default_factory=list)  # the numbers of a few


@dataclass
class Tally:
    read: int = 0
    written: int = 0
    tokens: int = 0
    trained: int = 0
    lengths: Counter[int] = field(default_factory=Counter)
    layouts: Counter[str] = field(default_factory=Counter)
    kept: set[str] = field(default_factory=set)  # the columns to keep that some row had
    notes: dict[str, Rows] = field(default_factory=dict)  # under "failed", "untrained", "dropped" or "cut"
    changes: dict[str, Rows] = field(default_factory=dict)  # under each rule of fitting

    def note(self, kind: str, number: int) -> None:
        _add(self.notes, kind, Rows("", 1, [number]))

    def change(self, rule: str, description: str, number: int) -> None:
        _add(self.changes, rule, Rows(description, 1, [number]))

    def add(self, later: Tally) -> None:
        self.read += later.read
        self.written += later.written
        self.tokens += later.tokens
        self.trained += later.trained
        self.lengths.update(later.lengths)
        self.layouts.update(later.layouts)
        self.kept |= later.kept
        for ours, theirs in (self.notes, later.notes), (self.changes, later.changes):
            for key, rows in theirs.items():
                _add(ours, key, rows)

    def percentile(self, share: float) -> int:
        """The least length that this share of the records is within."""
        lengths = sorted(self.lengths)
        within = list(accumulate(map(self.lengths.__getitem__, lengths)))
        return lengths[bisect_left(within, share * within[-1])]


def _add(table: dict[str, Rows], key: str, rows: Rows) -> None:
    if (known := table.setdefault(key, rows)) is not rows:
        known.count += rows.count
        known.first += rows.first[: _EXAMPLES - len(known.first)]
