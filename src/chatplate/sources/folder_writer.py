"""Puts chat templates into a model folder, and leaves no older copy that disagrees."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from chatplate.errors import SourceError
from chatplate.files import partial_name, read_text
from chatplate.model import Model
from chatplate.sources.folder import (
    DEFAULT_FILE,
    LEGACY_FILE,
    NAMED_FOLDER,
    TOKENIZER_CONFIG,
    LocalFolder,
    template_name,
)
from chatplate.sources.vocabulary import parse_object
from chatplate.sources.writing import Meter, Part, Progress, Written, encoded, whole_file

_NOT_THE_MODEL = re.compile(r"\.git|\.cache|\..*\.partial")
_BETWEEN_VALUES = re.compile(r"[\s,:]*")


def write_folder(
    model: Model,
    out: Path,
    templates: Mapping[str, str],
    *,
    force: bool = False,
    progress: Progress | None = None,
) -> Written:
    """Copy a local model folder to `out` with these Jinja texts, by name, in place of all its own.

    With `force`, `out` may hold files already. If it is the model's own folder, only templates are written.
    """
    source = model.path
    if source is None or not source.is_dir():
        raise SourceError(f"{model.name or 'the source'} is not a model folder on this machine")
    try:
        if os.path.lexists(out) and not out.is_dir():
            raise SourceError(f"{out} exists, and is not a folder")
        if not force and out.is_dir() and any(out.iterdir()):
            raise SourceError(f"{out} exists; pass --force to write into it")
        plan: dict[str, list[Part]] = {name: [data] for name, data in _template_files(source, templates)}
        if not (out.is_dir() and out.samefile(source)):
            for name in _files_in(source, out.resolve(), {source.resolve()}):
                if name not in plan and not _holds_only_a_template(name):
                    plan[name] = [whole_file(source / name)]
        _carry_out(plan, out, Meter(plan.values(), progress))
    except OSError as error:
        raise SourceError(f"cannot write {out}: {error.strerror}") from None
    return Written.of((out / name for name in plan), model, templates)


def _holds_only_a_template(name: str) -> bool:
    return name == LEGACY_FILE or template_name(name) is not None


def _template_files(source: Path, templates: Mapping[str, str]) -> Iterator[tuple[str, bytes]]:
    for name, text in encoded(templates).items():
        yield DEFAULT_FILE if name == "default" else f"{NAMED_FOLDER}/{name}.jinja", text
    # Processors and older engines read these, so a copy that is there is kept up to date.
    values: dict[str, object]
    if len(templates) == 1:
        values = dict.fromkeys((TOKENIZER_CONFIG, "processor_config.json", LEGACY_FILE), templates["default"])
    else:
        # transformers refuses the legacy file beside named templates, so that one goes.
        listed = [{"name": name, "template": text} for name, text in templates.items()]
        values = {TOKENIZER_CONFIG: listed, "processor_config.json": dict(templates)}
    for name, value in values.items():
        if (source / name).is_file():
            settings = read_text(source / name)
            if "chat_template" in parse_object(settings, source / name):
                yield name, "".join(_with_template(settings, value)).encode()


def _with_template(settings: str, value: object) -> Iterator[str]:
    """A valid JSON object's text with a new `chat_template`, and the rest spelled as it was."""
    decoder = json.JSONDecoder()

    def skip(position: int) -> int:
        return match.end() if (match := _BETWEEN_VALUES.match(settings, position)) else position

    copied, position = 0, skip(settings.index("{") + 1)
    while settings[position] != "}":
        key, position = decoder.raw_decode(settings, position)
        _, end = decoder.raw_decode(settings, start := skip(position))
        if key == "chat_template":
            yield settings[copied:start] + json.dumps(value, ensure_ascii=False)
            copied = end
        position = skip(end)
    yield settings[copied:]


def _files_in(folder: Path, out: Path, parents: set[Path]) -> Iterator[str]:
    """Links are followed, since the Hub's cache is made of them."""
    for path in sorted(folder.iterdir()):
        real = Path(os.path.realpath(path))
        if _NOT_THE_MODEL.fullmatch(path.name) or real == out or real in parents:
            continue
        if path.is_dir():
            yield from (f"{path.name}/{name}" for name in _files_in(path, out, {*parents, real}))
        else:
            yield path.name


def _carry_out(plan: Mapping[str, list[Part]], out: Path, meter: Meter) -> None:
    """Everything is written aside first. What follows is only renaming."""
    exists = out.is_dir()
    aside = partial_name(out / "model" if exists else out)
    aside.mkdir()
    try:
        for name, parts in plan.items():
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            with (aside / name).open("xb") as file:
                meter.write(file, parts)
        if exists:
            _move_in(list(plan), aside, out)
        else:
            aside.rename(out)
    finally:
        shutil.rmtree(aside, ignore_errors=True)


def _move_in(names: list[str], aside: Path, out: Path) -> None:
    stale = [
        name for name in LocalFolder.at(out).listing if _holds_only_a_template(name) and name not in names
    ]
    for name in names:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        if (out / name).exists():
            shutil.copymode(out / name, aside / name)
        (aside / name).replace(out / name)
    for name in stale:
        (out / name).unlink()
