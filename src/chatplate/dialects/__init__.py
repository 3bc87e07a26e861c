"""Reads a template or a model config, in any dialect. Each dialect's writer is beside its reader."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from chatplate.dialects.config import Document, ParsedConfig
from chatplate.dialects.recognition import recognise
from chatplate.errors import SourceError
lazy from chatplate.dialects.ollama.client import show

__all__ = ["DIALECTS", "ParsedConfig", "read", "read_all", "read_ollama", "recognise"]

# Each reader is imported when it is needed, so that Jinja pays for none of the others.
_READERS = {
    "jinja": "jinja.reader",
    "go": "ollama.modelfile",
    "ollama": "ollama.modelfile",
    "localai": "localai.config",
    "jan": "jan",
    "jan-parts": "jan",
    "thebloke": "prompt_string",
}
DIALECTS = tuple(_READERS)


def read_all(
    text: str,
    *,
    name: str,
    folder: Path | None = None,
    dialect: str | None = None,
    siblings: Mapping[str, str] | None = None,
) -> list[ParsedConfig]:
    """Every model in the text: one, unless it is a list of LocalAI configs.

    `name` is for errors. Files that the text names are looked for in `siblings`, then in `folder`.
    """
    dialect = dialect or recognise(text, name)
    if dialect not in _READERS:
        raise SourceError(f"{dialect!r} is not a dialect: choose from {', '.join(DIALECTS)}")
    reader = import_module(f"{__name__}.{_READERS[dialect]}")
    parsed: list[ParsedConfig] = reader.read(Document(text, name, folder, siblings or {}))
    return parsed


def read(text: str, *, name: str, **options: Any) -> ParsedConfig:
    """The one model in the text. Takes `read_all`'s arguments."""
    first, *others = parsed = read_all(text, name=name, **options)
    if others:
        names = ", ".join(one.name or "unnamed" for one in parsed)
        raise SourceError(f"{name} holds {len(parsed)} models ({names}): give a file with just one")
    return first


def read_ollama(model_name: str) -> ParsedConfig:
    """A model of the Ollama server that OLLAMA_HOST names."""
    return show(model_name)
