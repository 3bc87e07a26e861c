"""What every reader is given, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from chatplate.dialects.preamble import Preamble
from chatplate.errors import SourceError
from chatplate.files import read_text
from chatplate.renderer import TemplateSource


@dataclass(frozen=True)
class ParsedConfig:
    """A template, with whatever else its file says about the model."""

    dialect: str
    script: TemplateSource | None  # None: use the model's own template
    stop: tuple[str, ...] = ()
    model: str | None = None  # a source that supplies the model; it need not exist on this machine
    special_tokens: Mapping[str, str] = field(default_factory=dict)
    context_length: int | None = None
    name: str | None = None  # what the config calls the model
    preamble: Preamble = field(default_factory=Preamble)  # for whichever template wins; `script` has it
    prompts: Mapping[str, TemplateSource] = field(
        default_factory=dict
    )  # for "completion" and "edit" requests
    manifest: Mapping[str, Any] | None = None  # the `kind: Model` document that says all this


@dataclass(frozen=True)
class Document:
    """A text to read, and the files beside it."""

    text: str
    name: str
    folder: Path | None = None
    siblings: Mapping[str, str] = field(default_factory=dict)

    def sibling(self, file_name: str) -> str | None:
        """The text of a file in the document's folder, if there is one."""
        if file_name in self.siblings:
            return self.siblings[file_name]
        path = self.existing(file_name)
        if self.folder is None or path is None:
            return None
        if not path.resolve().is_relative_to(self.folder.resolve()):
            raise SourceError(f"{self.name}: {file_name} is outside the config's folder")
        return read_text(path)

    def existing(self, path: str) -> Path | None:
        if self.folder is None:
            return None
        try:
            found = self.folder / Path(path).expanduser()
            return found if found.exists() else None
        except OSError, ValueError, RuntimeError:  # too long for a file name, or no such user
            return None

    def locate(self, path: str) -> str:
        """A path that the document names, as the caller can open it."""
        return path if self.folder is None else str(self.existing(path) or self.folder / path)
