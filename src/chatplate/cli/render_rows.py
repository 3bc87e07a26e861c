"""`chatplate render` on a data set: the progress bar, and the account of what happened."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import BinaryIO

from chatplate.cli.render_colours import escaped
from chatplate.datasets.request import Job, input_label, open_input
from chatplate.datasets.rows import Note, process
from chatplate.errors import SourceError


def render_rows(job: Job, name: str, output: BinaryIO, processes: int | None) -> bool:
    """Whether every row was written."""
    label = input_label(name)
    if job.output != "text":
        job.template.model.tokenizer()  # its absence is one error, not one for each row
    written = failed = 0
    examples: dict[str, Note] = {}
    counts: Counter[str] = Counter()
    with (
        open_input(name) as file,
        _progress(file, output) as advance,
        closing(process(job, file, processes)) as batches,
    ):
        for done in batches:
            output.write(done.output)
            for line, text in done.errors:
                _say(f"error: {label}, line {line}: {text}")
            for rule, (note, count) in done.changes.items():
                examples.setdefault(rule, note)
                counts[rule] += count
            written, failed = written + done.rows, failed + len(done.errors)
            advance(done.size, written)
    output.flush()

    for rule, (line, text) in examples.items():
        _say(f"fitted: {counts[rule]:,} of {written:,} rows, first at line {line}: {text}")
    if not written:
        raise SourceError(f"{label}: no row could be rendered" if failed else f"{label} has no rows")
    if failed:
        _say(f"error: {failed:,} of {written + failed:,} rows failed, and are not in the output")
    return not failed


def _say(text: str) -> None:
    # To whatever sys.stderr is now: while the bar is up, that prints above it.
    print("\n".join(map(escaped, text.split("\n"))), file=sys.stderr)


@contextmanager
def _progress(file: BinaryIO, output: BinaryIO) -> Iterator[Callable[[int, int], None]]:
    if not sys.stderr.isatty() or output.isatty():
        yield lambda size, rows: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    columns = BarColumn(), TaskProgressColumn(), "{task.fields[rows]:,} rows", TimeRemainingColumn()
    # Redrawn by hand, since no other thread may be running when the workers are forked.
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, redirect_stdout=False) as bar:
        task = bar.add_task("", total=os.fstat(file.fileno()).st_size if file.seekable() else None, rows=0)
        yield lambda size, rows: bar.update(task, advance=size, rows=rows, refresh=True)
