"""`chatplate render` on a data set: the run, its progress bar and summary, and the preview."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import chain, islice
from pathlib import Path

import click
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from chatplate.cli.escaping import printable
from chatplate.cli.render_colours import coloured_mask
from chatplate.datasets.job import Job, Record, runs
from chatplate.datasets.reading import Batch, Input
from chatplate.datasets.tally import Rows, Tally
from chatplate.datasets.workers import process, records_of
from chatplate.datasets.writing import open_writer
from chatplate.errors import Error, SourceError
from chatplate.files import atomic_write


def render_rows(
    job: Job, given: Input, batches: Iterator[Batch], output: Path | None, force: bool, processes: int | None
) -> bool:
    """Whether no row failed."""
    tally = Tally()
    with (
        _exit_on_sigterm(),
        atomic_write(output, overwrite=force) if output else nullcontext(sys.stdout.buffer) as file,
        open_writer(file, output.name if output else "", given.schema) as writer,
    ):
        with (
            _progress(given, shown=sys.stderr.isatty() and not file.isatty()) as advance,
            closing(process(job, batches, writer.pack, processes)) as results,
        ):
            for done in results:
                writer.write(done.output)
                for number, text in done.errors:
                    _say(f"error: {given.name}, {given.unit} {number}: {text}")
                tally.add(done.tally)
                advance(tally.read)
        if not tally.read:
            raise SourceError(f"{given.name} has no rows")
        if output and tally.written and tally.notes.keys() - {"cut"} and _is_same(given, output):
            lost = sum(rows.count for kind, rows in tally.notes.items() if kind != "cut")
            raise SourceError(
                f"{output} was not replaced, as {lost:,} of its rows would be lost: write to another file"
            )
        if not tally.written:
            _summarize(job, tally, given.unit)
            raise SourceError(f"{given.name}: no row could be written")
    _summarize(job, tally, given.unit)
    return "failed" not in tally.notes


def _is_same(given: Input, output: Path) -> bool:
    with suppress(OSError):  # there is no such file yet, or the input is no file
        return os.path.samestat(os.fstat(given.file.fileno()), output.stat())
    return False


def _summarize(job: Job, tally: Tally, unit: str, fate: str = "written") -> None:
    def line(title: str, text: str) -> None:
        _say(f"{title + ':':<10}{text}")

    def some(rows: Rows, what: str) -> str:
        numbers = ", ".join(map(str, rows.first)) + ", …" * (rows.count > len(rows.first))
        plural = "s" * (rows.count > 1)
        return f"{rows.count:,} row{plural}{what} ({unit}{plural} {numbers})"

    layouts = f" as {', '.join(tally.layouts)}" if tally.layouts else ""
    line("rows", f"{tally.read:,} read{layouts}; {tally.written:,} {fate}")
    if tally.lengths:
        share = (
            f", of which {tally.trained:,} ({tally.trained / tally.tokens:.0%}) are trained"
            if tally.trained
            else ""
        )
        line("tokens", f"{tally.tokens:,}{share}")
        marks = {"median": 0.5, "p90": 0.9, "p99": 0.99, "longest": 1}
        line("length", ", ".join(f"{name} {tally.percentile(at):,}" for name, at in marks.items()))
    too_long = f" of over {job.max_length or 0:,} tokens"
    for kind, title, what in (
        ("cut", "cut", too_long),
        ("dropped", "left out", too_long),
        ("untrained", "left out", " with nothing to train"),
        ("failed", "left out", " with an error"),
    ):
        if rows := tally.notes.get(kind):
            line(title, some(rows, what))
    for rows in tally.changes.values():
        line("fitted", f"{some(rows, '')}: {rows.description}")
    if tally.written and job.keep != ("all",) and (absent := [n for n in job.keep if n not in tally.kept]):
        line("warning", f"no row has the column {absent[0]!r} that --keep names")


def preview(job: Job, given: Input, batches: Iterator[Batch], count: int) -> bool:
    """Shows the first rows as their tokens decode. Whether none failed."""
    job.tokenizer()  # its absence is one error, not one for each row
    tally = Tally()
    for number, row in islice(chain.from_iterable(batch.rows() for batch in batches), count):
        tally.read += 1
        try:
            records = records_of(job, number, row, tally)
        except Error as error:
            _say(f"error: {given.name}, {given.unit} {number}: {error}")
            tally.note("failed", number)
            continue
        tally.written += len(records)
        show(job, records, f"{given.unit} {number}")
    if not tally.read:
        raise SourceError(f"{given.name} has no rows")
    _summarize(job, tally, given.unit, "shown")
    return "failed" not in tally.notes


def show(job: Job, records: list[Record], place: str) -> None:
    decode = job.tokenizer().decode
    for index, record in enumerate(records, 1):
        for name, ids, trained in _sequences(record):
            sample = f"sample {index} of {len(records)}" if len(records) > 1 else ""
            title = ", ".join(filter(None, (place, sample, name))) or "prompt"
            count = sum(end - start for start, end in trained)
            click.secho(f"── {title}: {len(ids):,} tokens, {count:,} trained", bold=True)
            # By prefixes, as a token alone may be part of a character, or lose its leading space.
            spans = [(len(decode(ids[:start])), len(decode(ids[:end]))) for start, end in trained]
            click.echo(coloured_mask(decode(ids), spans))


def _sequences(record: Record) -> Iterator[tuple[str, list[int], list[tuple[int, int]]]]:
    if "labels" in record:
        yield "", record["input_ids"], list(runs(record["assistant_masks"]))
        return
    for name in ("chosen", "rejected"):
        ids = record["prompt_ids"] + record[f"{name}_ids"]
        yield name, ids, [(len(record["prompt_ids"]), len(ids))]


def _say(text: str) -> None:
    # To whatever sys.stderr is now: while the bar is up, that prints above it.
    print(printable(text, keep="\n"), file=sys.stderr)


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """By an exception, so that the unfinished output is removed."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _progress(given: Input, shown: bool) -> Iterator[Callable[[int], None]]:
    if not shown:
        yield lambda rows: None
        return
    columns = BarColumn(), TaskProgressColumn(), "{task.fields[rows]:,} rows", TimeRemainingColumn()
    console = Console(stderr=True)
    # Redrawn by hand, since no other thread may be running when the workers are forked.
    with Progress(
        *columns, console=console, auto_refresh=False, redirect_stdout=False, transient=True
    ) as bar:
        task = bar.add_task("", total=given.size, rows=0)
        yield lambda rows: bar.update(task, completed=given.position(), rows=rows, refresh=True)
