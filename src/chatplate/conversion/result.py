"""A finished conversion, and how it is saved."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from chatplate.dialects.generated import Outcome
from chatplate.errors import ConversionError, SourceError
from chatplate.files import atomic_write, utf8
from chatplate.model import Model
from chatplate.sources.folder import template_name
from chatplate.sources.folder_writer import write_folder
from chatplate.sources.gguf_writer import write_gguf
from chatplate.sources.writing import Progress, Written

_MODEL_WRITERS = {"gguf": write_gguf, "hf": write_folder}


@dataclass(frozen=True)
class Conversion:
    target: str
    files: dict[str, str]  # by name, the main one first
    proof: tuple[Outcome, ...]
    stop: tuple[str, ...]
    notes: tuple[str, ...]
    model: Model = field(repr=False)

    @property
    def text(self) -> str:
        """The main file."""
        return next(iter(self.files.values()))

    @property
    def losses(self) -> list[Outcome]:
        return [outcome for outcome in self.proof if outcome.status != "exact"]

    @property
    def is_model(self) -> bool:
        """Whether `save` writes a copy of the model."""
        return self.target in _MODEL_WRITERS

    def checked(self, lossy: bool) -> Conversion:
        """Itself, unless basic chat would change and `lossy` does not allow that."""
        if not lossy and (fatal := next((outcome for outcome in self.proof if outcome.is_fatal), None)):
            raise ConversionError(
                f"nothing is written, as --to {self.target} would change the prompts of basic chat\n{fatal}\n"
                "To write it anyway, pass --lossy (lossy=True in Python)"
            )
        return self

    def save(
        self, path: str | os.PathLike[str], *, force: bool = False, progress: Progress | None = None
    ) -> Written:
        """Writes the main file at `path`, or in it if it is a folder; for "hf" and "gguf", the model."""
        out = Path(path)
        if self.is_model:
            templates = {str(template_name(name)): text for name, text in self.files.items()}
            return _MODEL_WRITERS[self.target](self.model, out, templates, force=force, progress=progress)
        if os.fspath(path).endswith(("/", os.sep)):
            try:
                out.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise SourceError(f"cannot write {out}: {error.strerror}") from None
        out = out / next(iter(self.files)) if out.is_dir() else out
        with atomic_write(out, overwrite=force) as file:
            file.write(utf8(self.text))
        return Written((out,), ())
