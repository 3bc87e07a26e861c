"""Streams JSON Lines through a Job: in order, on several cores, in flat memory."""

import os
import signal
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import chain, islice
from typing import BinaryIO, NamedTuple

import msgspec

from chatplate.datasets.request import Job, parse_json
from chatplate.errors import Error, SourceError
from chatplate.files import MAX_TEXT_BYTES, decode, utf8

MAX_LINE_BYTES = MAX_TEXT_BYTES
_BATCH_BYTES = 256 << 10
_BATCH_LINES = 1000
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


class Note(NamedTuple):
    line: int
    text: str


class Done(NamedTuple):
    """What came of one batch of lines."""

    output: bytes
    rows: int  # written
    size: int  # of the input, in bytes
    errors: list[Note]
    changes: dict[str, tuple[Note, int]]  # for each rule of fitting: its first use, and in how many rows


class _Batch(NamedTuple):
    first_line: int
    lines: list[bytes | None]  # None for one that is too long
    size: int


def process(job: Job, file: BinaryIO, processes: int | None = None) -> Generator[Done, None, None]:
    batches = _batches(file)
    head = list(islice(batches, 2))
    processes = processes or _cores()
    if processes == 1 or len(head) < 2:
        yield from (_run(job, batch) for batch in chain(head, batches))
        return
    pool = ProcessPoolExecutor(processes, initializer=_start_worker, initargs=(job,))
    waiting: deque[Future[Done]] = deque()
    try:
        for batch in chain(head, batches):
            waiting.append(pool.submit(_work, batch))
            if len(waiting) > 2 * processes:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    except BrokenProcessPool:
        raise Error("a worker process died, perhaps for lack of memory: try fewer with --jobs") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _batches(file: BinaryIO) -> Iterator[_Batch]:
    first_line, size = 1, 0
    lines: list[bytes | None] = []
    while line := file.readline(MAX_LINE_BYTES + 1):
        if first_line == 1 and not lines and line.startswith(_UTF16_MARKS):
            raise SourceError("the data set's encoding is UTF-16: save the file as UTF-8")
        size += len(line)
        lines.append(line if len(line) <= MAX_LINE_BYTES else None)
        while lines[-1] is None and line and not line.endswith(b"\n"):
            line = file.readline(_BATCH_BYTES)
            size += len(line)
        if size >= _BATCH_BYTES or len(lines) == _BATCH_LINES:
            yield _Batch(first_line, lines, size)
            first_line, lines, size = first_line + len(lines), [], 0
    if lines:
        yield _Batch(first_line, lines, size)


def _run(job: Job, batch: _Batch) -> Done:
    rows: list[bytes] = []
    errors: list[Note] = []
    changes: dict[str, tuple[Note, int]] = {}
    for number, line in enumerate(batch.lines, batch.first_line):
        try:
            if line is None:
                raise SourceError(f"the row is longer than the limit of {MAX_LINE_BYTES:,} bytes")
            text = decode(line, "the row")
            if not text or text.isspace():
                continue
            prompt = job.prompt(parse_json(text, "the row"), intent="training")
            rows.append(_json_line(job.run(prompt)))
        except Error as error:
            errors.append(Note(number, str(error)))
            continue
        for rule, change in {change.rule: change for change in reversed(prompt.changes)}.items():
            first, count = changes.get(rule) or (Note(number, change.description), 0)
            changes[rule] = first, count + 1
    return Done(b"".join(rows), len(rows), batch.size, errors, changes)


def _json_line(result: dict[str, object]) -> bytes:
    try:
        return msgspec.json.encode(result) + b"\n"
    except UnicodeEncodeError as error:
        utf8(error.object)
        raise


_job: Job


def _start_worker(job: Job) -> None:
    global _job
    _job = job
    # The processes are the parallelism, and the parent alone answers Ctrl-C.
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _work(batch: _Batch) -> Done:
    return _run(_job, batch)
