"""Where a data set's records go: JSON Lines, gzipped or not, or Parquet, as the output's name says."""

import gzip
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, BinaryIO, NamedTuple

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
        yield Writer(_gzipped if name.lower().endswith(".gz") else json_lines, file.write)
    file.flush()


def json_lines(records: Iterable[Record]) -> bytes:
    return msgspec.json.Encoder().encode_lines(records)


def _gzipped(records: Iterable[Record]) -> bytes:
    """Each batch is a member of its own, so the workers share the compressing. Readers join members."""
    return gzip.compress(json_lines(records), compresslevel=6, mtime=0)
