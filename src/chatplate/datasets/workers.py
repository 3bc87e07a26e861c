"""Streams a data set through a Job: in order, on several cores, in flat memory."""

import gc
import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import chain, islice
from threading import Thread
from typing import Any, NamedTuple

from chatplate.conversation.plain import MAX_DEPTH
from chatplate.datasets.job import Job, Record, cut, measure
from chatplate.datasets.reading import Batch, parse_row
from chatplate.datasets.tally import Tally
from chatplate.errors import Error, SourceError
from chatplate.files import utf8
lazy from chatplate.tokens.releases import use_one_thread

type Pack = Callable[[Iterable[Record]], Any]  # readies a batch's records for the writer; picklable


class Done(NamedTuple):
    """What came of one batch."""

    output: Any
    errors: list[tuple[int, str]]  # each with its row's number
    tally: Tally


def process(job: Job, batches: Iterator[Batch], pack: Pack, processes: int | None = None) -> Generator[Done]:
    processes = processes or os.process_cpu_count() or 1
    if job.output != "text":
        use_one_thread()  # the processes are the parallelism
        job.tokenizer()  # its absence is one error, not one for each row
    # The first batch teaches the template its format here, where forked workers inherit it.
    for batch in islice(batches, None if processes == 1 else 1):
        yield _run(job, batch, pack)
    if not (second := list(islice(batches, 1))):
        return
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    pool = ProcessPoolExecutor(processes, context, initializer=_start_worker, initargs=(job, pack))
    waiting: deque[Future[Done]] = deque()
    try:
        for batch in chain(second, batches):
            waiting.append(pool.submit(_work, batch))
            if len(waiting) > 2 * processes:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    except BrokenProcessPool:
        raise Error("a worker process died, perhaps for lack of memory: try fewer with --jobs") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _run(job: Job, batch: Batch, pack: Pack) -> Done:
    errors: list[tuple[int, str]] = []
    tally = Tally()

    def records() -> Iterator[Record]:
        """Row by row, as a batch's ids take far more memory as Python's integers than once packed."""
        for number, row in batch.rows():
            tally.read += 1
            try:
                some = records_of(job, number, row, tally)
            except Error as error:
                errors.append((number, str(error)))
                tally.note("failed", number)
            else:
                tally.written += len(some)
                yield from some

    return Done(pack(records()), errors, tally)


def records_of(job: Job, number: int, row: Any, tally: Tally) -> list[Record]:
    """`row` is as a `Batch` gives it."""
    if isinstance(row, Error):
        raise row
    row = parse_row(row) if isinstance(row, str) else row
    records, changes, layout = job.run(row)
    columns = row if isinstance(row, dict) else {}
    kept = {name: columns.get(name) for name in (columns if job.keep == ("all",) else job.keep)}
    if kept or job.output == "text":
        _require_writable([kept, records if job.output == "text" else None])
        tally.kept.update(kept.keys() & columns.keys())
    tally.layouts[layout] += 1
    if not records:
        tally.note("untrained", number)
    elif job.output != "text":
        records = _within_length(job, records, number, tally)
    for rule, change in {change.rule: change for change in reversed(changes)}.items():
        tally.change(rule, change.description, number)
    return [kept | record for record in records] if kept else records


def _within_length(job: Job, records: list[Record], number: int, tally: Tally) -> list[Record]:
    fitting, fates = [], set()
    for record in records:
        length, tokens, trained = measure(record)
        if job.max_length and length > job.max_length:
            had_training = trained
            length, tokens, trained = measure(record := cut(record, job.max_length))
            if job.too_long == "drop" or (had_training and not trained):
                fates.add("dropped")
                continue
            fates.add("cut")
        fitting.append(record)
        tally.lengths[length] += 1
        tally.tokens += tokens
        tally.trained += trained
    for fate in fates:
        tally.note(fate, number)
    return fitting


def _require_writable(value: Any, room: int = MAX_DEPTH) -> None:
    """A lone surrogate or deep nesting fails its own row here, and not the whole batch in the writer."""
    if isinstance(value, str):
        utf8(value)
    elif room < 0:
        raise SourceError(f"a column to keep is nested more than {MAX_DEPTH} levels deep")
    elif isinstance(value, list | dict):
        for item in chain(value, value.values()) if isinstance(value, dict) else value:
            _require_writable(item, room - 1)


_task: tuple[Job, Pack]


def _start_worker(job: Job, pack: Pack) -> None:
    global _task
    _task = job, pack
    if job.output != "text":
        use_one_thread()
    gc.freeze()  # a collection would copy every page that it shares with the parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent alone answers Ctrl-C
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """However it ends: a parent that is killed cannot stop its workers."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work(batch: Batch) -> Done:
    job, pack = _task
    return _run(job, batch, pack)
