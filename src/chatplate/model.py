"""What is known about the model that a template is for, whatever it was read from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from chatplate.errors import SourceError


class TemplateCopy(NamedTuple):
    """A template text as one of the model's files holds it, not yet compiled."""

    place: str  # the file or metadata key
    name: str  # "default", "tool_use", ...
    text: str


class AddedToken(NamedTuple):
    """A token that the tokenizer matches as a whole."""

    text: str
    id: int
    special: bool  # a control token, which engines hide in their output


@dataclass(frozen=True)
class Model:
    """The defaults describe an unknown model. Sources subclass this to read the costly parts on demand."""

    name: str = ""
    path: Path | None = None  # the local GGUF or folder
    special_tokens: Mapping[str, str] = field(default_factory=dict)  # as templates read them: bos_token, ...
    end_tokens: tuple[str, ...] = ()  # where an engine stops without being told to
    adds_bos: bool | None = None  # whether an engine puts BOS before a text prompt; None if unknown
    context_length: int | None = None
    copies: tuple[TemplateCopy, ...] = ()  # the first copy of each name wins

    def added_tokens(self) -> tuple[AddedToken, ...] | None:
        """None when the vocabulary is unknown."""
        return None

    def tokenizer_file(self) -> Path:
        """The local path of the model's `tokenizer.json`."""
        raise SourceError(
            f"{self.name or 'this template'} has no tokenizer.json: name one with --tokenizer "
            "(tokenizer= in Python), as a file, a model folder or a Hub id"
        )
