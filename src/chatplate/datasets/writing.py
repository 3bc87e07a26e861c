"""Where a data set's records go: JSON Lines, compressed or not, or Parquet, as the output's name says."""

import gzip
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, BinaryIO, NamedTuple
lazy from compression import zstd

import msgspec

from chatplate.datasets.job import Record
lazy from chatplate.datasets.parquet import ParquetWriter, table_of


class Writer(NamedTuple):
    pack: Callable[[Iterable[Record]], Any]  # runs in a worker
    write: Callable[[Any], object]  # takes what `pack` gave


@contextmanager
def open_writer(file: BinaryIO, name: str, schema: Any = None) -> Iterator[Writer]:
    """`schema` is the input's, if that is Parquet."""
    if name.lower().endswith(".parquet"):
        with closing(ParquetWriter(file)) as parquet:
            yield Writer(partial(table_of, given=schema), parquet.write)
            parquet.flush()
    else:
        yield Writer(partial(json_lines, name=name.lower()), file.write)
    file.flush()


def json_lines(records: Iterable[Record], name: str = "") -> bytes:
    """Each batch is compressed on its own, so the workers share that work. Readers join the pieces."""
    # With pandas installed, Arrow gives times in nanoseconds as its types.
    lines = msgspec.json.Encoder(enc_hook=lambda time: time.isoformat()).encode_lines(records)
    if name.endswith(".gz"):
        return gzip.compress(lines, compresslevel=6, mtime=0)
    return zstd.compress(lines) if name.endswith(".zst") else lines
