"""Parquet, in and out, a few megabytes at a time."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

lazy import pyarrow
lazy import pyarrow.parquet

from chatplate.errors import SourceError
from chatplate.extras import require_extra
from chatplate.files import parse_json

_BATCH_ROWS = 256
_GROUP_BYTES = 32 << 20
_TOKEN_COLUMNS = {
    **dict.fromkeys(("input_ids", "labels", "prompt_ids", "chosen_ids", "rejected_ids"), "int32"),
    "assistant_masks": "int8",
}


def _arrow() -> Any:
    require_extra("data", "Parquet")
    return pyarrow


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except (_arrow().ArrowException, OSError, OverflowError, ValueError) as error:
        raise SourceError(f"{what}: {' '.join(str(error).split()):.300}") from None


class ParquetRows(NamedTuple):
    first: int
    batch: Any

    def rows(self) -> Iterator[tuple[int, Any]]:
        restorers = {field.name: _restorer(field.type) for field in self.batch.schema}
        with _explained(f"cannot read the rows from {self.first:,} on"):
            rows = self.batch.cast(_arrow().schema(map(_readable, self.batch.schema))).to_pylist()
        for number, row in enumerate(rows, self.first):
            try:
                yield number, {key: value and restorers[key](value) for key, value in row.items()}
            except SourceError as error:
                yield number, error


def _readable(field: Any) -> Any:
    """Python has no type for pandas' usual times, which are in nanoseconds, so they pass through as text."""
    return field.with_type(_arrow().string()) if _is_nanoseconds(field.type) else field


def _is_nanoseconds(kind: Any) -> bool:
    return bool(kind and _arrow().types.is_timestamp(kind) and kind.unit == "ns")


def _restorer(kind: Any) -> Callable[[Any], Any]:
    """From Arrow's value to the JSON that it was made from.

    A column of objects has every key that any row has, so one tool's parameters show in all the others as
    nulls. Those go.
    """
    types = _arrow().types
    if types.is_struct(kind):
        fields = {field.name: _restorer(field.type) for field in kind}
        return lambda value: {key: fields[key](item) for key, item in value.items() if item is not None}
    if types.is_map(kind):
        inner = _restorer(kind.item_type)
        return lambda pairs: {key: None if item is None else inner(item) for key, item in pairs}
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        inner = _restorer(kind.value_type)
        return lambda items: [None if item is None else inner(item) for item in items]
    if getattr(kind, "extension_name", None) == "arrow.json":  # what `datasets` writes for mixed shapes
        return lambda text: parse_json(text, "a JSON value")
    return lambda value: value


class ParquetReader:
    def __init__(self, file: io.BufferedReader, name: str) -> None:
        if not file.seekable():
            raise SourceError(f"{name}: Parquet cannot be read from a pipe, so give the file's name")
        self._what = f"{name} is not a whole Parquet file"
        with _explained(self._what):
            self._file = _arrow().parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        self.schema = self._file.schema_arrow
        self.size, self.position = self._file.metadata.num_rows, 0

    def batches(self) -> Iterator[ParquetRows]:
        with _explained(self._what):
            for batch in self._file.iter_batches(_BATCH_ROWS, use_threads=False):
                first, self.position = self.position + 1, self.position + batch.num_rows
                yield ParquetRows(first, batch)


def table_of(rows: Iterable[dict[str, Any]], given: Any) -> Any:
    """A column that is kept from a Parquet file, whose schema is `given`, keeps its type if that is flat."""
    arrow, records, columns = _arrow(), list(rows), {}
    for name in dict.fromkeys(key for record in records for key in record):
        kind = given.field(name).type if given and name in given.names else None
        values = [record.get(name) for record in records]
        if name in _TOKEN_COLUMNS and list in map(type, values):
            kind = arrow.list_(arrow.type_for_alias(_TOKEN_COLUMNS[name]))
        elif kind and not (arrow.types.is_primitive(kind) or arrow.types.is_decimal(kind)):
            kind = None
        with _explained(f"the column {name!r} has no one type, as Parquet needs, so write JSON Lines"):
            columns[name] = (
                arrow.array(values).cast(kind) if _is_nanoseconds(kind) else arrow.array(values, kind)
            )
    return arrow.table(columns)


class ParquetWriter:
    """The first row group settles the columns and their types."""

    def __init__(self, file: BinaryIO) -> None:
        self._arrow = _arrow()
        self._file = file
        self._writer: Any = None
        self._waiting: list[Any] = []
        self._size = 0

    def write(self, table: Any) -> None:
        self._waiting.append(table)
        self._size += table.nbytes
        if self._size >= _GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        settled = [self._writer.schema.empty_table()] if self._writer else []
        with _explained("the rows differ in their columns' types, so write JSON Lines"):
            table = self._arrow.concat_tables(settled + self._waiting, promote_options="permissive")
            self._writer = self._writer or self._arrow.parquet.ParquetWriter(self._file, table.schema)
        if table.schema != self._writer.schema:
            name = next(field.name for field in table.schema if field not in self._writer.schema)
            raise SourceError(f"the column {name!r} changes its type far into the data, so write JSON Lines")
        self._writer.write_table(table)
        self._waiting, self._size = [], 0

    def close(self) -> None:
        if self._writer:
            self._writer.close()
