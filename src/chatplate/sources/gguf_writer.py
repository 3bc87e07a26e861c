"""Copies a GGUF with other chat templates, and every other byte as it was."""

import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

from chatplate.errors import SourceError
from chatplate.files import atomic_write
from chatplate.model import Model
from chatplate.sources.gguf import TEMPLATE_KEY, open_local, read_header, shard_names, template_name
from chatplate.sources.gguf_header import ARRAY, MAGIC, STRING, Header
from chatplate.sources.writing import FileRange, Meter, Part, Progress, Written, encoded, whole_file

_NAMES_KEY = "tokenizer.chat_templates"
_DEFAULT_ALIGNMENT = 32
_MAX_ALIGNMENT = 1 << 24


def write_gguf(
    model: Model,
    out: Path,
    templates: Mapping[str, str],
    *,
    force: bool = False,
    progress: Progress | None = None,
) -> Written:
    """Write a local GGUF to `out` with these Jinja texts, by name, in place of all its own.

    With `force`, `out` may be the model itself. A split model is written as the same number of files.
    """
    if model.path is None or not model.path.is_file():
        raise SourceError(f"{model.name or 'the source'} is not a GGUF file on this machine")
    texts = encoded(templates)
    shards = [model.path.with_name(name) for name in shard_names(model.path.name)]
    targets = _targets(out, len(shards))
    with open_local(shards[0]) as read_at:
        header = read_header(read_at, model.name)
        if (count := header.value("split.count", int) or 1) != len(shards):
            raise SourceError(f"{model.name} is one of {count} files, but its name does not say so")
        plan = {targets[0]: list(_rewritten(header, whole_file(shards[0]), texts))}
    for shard, target in zip(shards[1:], targets[1:], strict=True):
        if os.path.realpath(shard) != os.path.realpath(target):
            plan[target] = [whole_file(shard)]
    meter = Meter(plan.values(), progress)
    with ExitStack() as stack:
        # No file takes its place until all are written, and the first, which names the model, does so last.
        files = [stack.enter_context(atomic_write(target, overwrite=force)) for target in plan]
        for file, parts in zip(files, plan.values(), strict=True):
            meter.write(file, parts)
    return Written.of(plan, model, templates)


def _targets(out: Path, count: int) -> list[Path]:
    """Engines find the files of a split GGUF by their names."""
    names = shard_names(out.name)
    if len(names) == count:
        return [out.parent / name for name in names]
    if len(names) > 1:
        raise SourceError(f"{out} is named as one of {len(names)} files, but the model has {count}")
    stem = out.stem if out.suffix.lower() == ".gguf" else out.name
    return [out.parent / name for name in shard_names(f"{stem}-00001-of-{count:05}.gguf")]


def _rewritten(header: Header, file: FileRange, texts: Mapping[str, bytes]) -> Iterator[Part]:
    alignment = header.value("general.alignment", int)
    alignment = _DEFAULT_ALIGNMENT if alignment is None else alignment
    if not 0 < alignment <= _MAX_ALIGNMENT:
        raise SourceError(f"{header.name}: damaged GGUF header: the alignment is {alignment:,}")
    table_end, last_tensor = header.tensor_table()
    data_start = table_end + -table_end % alignment
    if header.tensor_count and data_start + last_tensor >= file.end:
        raise SourceError(f"{header.name}: the file ends before its last tensor: it is truncated")

    kept = [entry for key, entry in header.entries.items() if key != _NAMES_KEY and not template_name(key)]
    added = list(_entries(header.order, texts))
    head: list[Part] = [
        MAGIC
        + struct.pack(header.order + "IQQ", header.version, header.tensor_count, len(kept) + len(added)),
        *(FileRange(file.path, entry.start, entry.end) for entry in kept),
        *added,
        FileRange(file.path, header.metadata_end, table_end),
    ]
    yield from head
    # Tensors' offsets count from the aligned end of the header, so they stay as they are.
    yield bytes(-sum(map(len, head)) % alignment)
    yield FileRange(file.path, min(data_start, file.end), file.end)


def _entries(order: str, texts: Mapping[str, bytes]) -> Iterator[bytes]:
    def strings(items: Iterable[bytes]) -> bytes:
        return b"".join(struct.pack(order + "Q", len(item)) + item for item in items)

    for name, text in texts.items():
        key = TEMPLATE_KEY if name == "default" else f"{TEMPLATE_KEY}.{name}"
        yield strings([key.encode()]) + struct.pack(order + "I", STRING) + strings([text])
    if names := [name.encode() for name in texts if name != "default"]:
        yield (
            strings([_NAMES_KEY.encode()])
            + struct.pack(order + "IIQ", ARRAY, STRING, len(names))
            + strings(names)
        )
