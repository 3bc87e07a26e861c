"""What is known about the model that a template is for, whatever it was read from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from chatplate.errors import SourceError


class TemplateCopy(NamedTuple):
    """A template text as one of the model's files holds it, not yet compiled."""

    place: str  # the file or metadata key
    name: str  # "default", "tool_use", ...
    text: str
    hidden: bool = False  # never used, because a file that ranks higher holds templates too
    fault: str | None = None  # why there is no text, which matters only if this copy is chosen


class AddedToken(NamedTuple):
    """A token that the tokenizer matches as a whole."""

    text: str
    id: int
    special: bool  # a control token, which engines hide in their output


class Vocabulary:
    """The costly parts of a model. Sources subclass this to read each on demand, and once."""

    def __getstate__(self) -> dict[str, object]:
        """Without what has been read so far, so that use does not change a template's pickle."""
        kind = type(self)
        return {
            k: v for k, v in vars(self).items() if not isinstance(getattr(kind, k, None), cached_property)
        }

    def added_tokens(self) -> tuple[AddedToken, ...] | None:
        return None

    def tokenizer(self) -> dict[str, Any] | None:
        """What a tokenizer.json holds. It is large, so it is read anew each time."""
        return None


@dataclass(frozen=True)
class Model:
    """The defaults describe an unknown model."""

    name: str = ""
    path: Path | None = None  # the local GGUF or folder
    special_tokens: Mapping[str, str] = field(default_factory=dict)  # as templates read them: bos_token, ...
    end_tokens: tuple[str, ...] = ()  # where an engine stops without being told to
    adds_bos: bool | None = None  # whether an engine puts BOS before a text prompt; None if unknown
    context_length: int | None = None
    architecture: str = ""  # a GGUF's `general.architecture`, or config.json's `model_type`
    copies: tuple[TemplateCopy, ...] = ()  # in order of rank
    files: tuple[Path, ...] = ()  # the local files that would change all this if they changed or appeared
    vocabulary: Vocabulary = field(default=Vocabulary(), repr=False, compare=False)

    @property
    def templates(self) -> dict[str, TemplateCopy]:
        """The copy that counts, for each name."""
        winners: dict[str, TemplateCopy] = {}
        for copy in self.copies:
            if not copy.hidden:
                winners.setdefault(copy.name, copy)
        return winners

    def disagrees(self, copy: TemplateCopy) -> bool:
        """With the copy of that name that counts. Jinja ignores the kind of line end, and a final one."""
        texts = (copy.text, self.templates.get(copy.name, copy).text)
        return len({text.replace("\r\n", "\n").removesuffix("\n") for text in texts}) > 1

    def address(self, copy: TemplateCopy) -> str:
        """What messages call one of its templates."""
        is_clear = copy.name == "default" or copy.place.removesuffix(".jinja").endswith(copy.name)
        return f"{self.name}: {copy.place}" + ("" if is_clear else f" ({copy.name})")

    def added_tokens(self) -> tuple[AddedToken, ...] | None:
        """None when the vocabulary is unknown."""
        return self.vocabulary.added_tokens()

    def tokenizer(self) -> dict[str, Any]:
        """The model's tokenizer.json, parsed, or one that does what its GGUF's vocabulary does."""
        if spec := self.vocabulary.tokenizer():
            return spec
        raise SourceError(
            f"{self.name or 'this template'} has no tokenizer.json: name one with --tokenizer "
            "(tokenizer= in Python), as a file, a model folder or a Hub id"
        )
