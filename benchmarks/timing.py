"""How every benchmark here takes and prints its times."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence


def race(
    runners: Mapping[str, Callable[[], object]], rounds: int = 5, seconds: float = 0.02
) -> dict[str, float]:
    """Each runner's best time for one call. They take turns, so that noise reaches all alike."""
    calls = {name: max(1, int(seconds / _time(run, 1, warm=True))) for name, run in runners.items()}
    best = dict.fromkeys(runners, float("inf"))
    for _ in range(rounds):
        for name, run in runners.items():
            best[name] = min(best[name], _time(run, calls[name]))
    return best


def _time(run: Callable[[], object], calls: int, warm: bool = False) -> float:
    if warm:
        run()
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - start) / calls


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, ready for the docs."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("| " + " | ".join(map(str.ljust, line, widths, strict=True)) + " |")
