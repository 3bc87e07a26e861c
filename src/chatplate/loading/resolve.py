"""Works out what kind of thing a source is, and reads it. Nothing here compiles a template."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any
lazy from difflib import get_close_matches

from chatplate import dialects, sources
from chatplate.dialects import ParsedConfig
from chatplate.errors import SourceError
from chatplate.files import as_saved
from chatplate.loading.source import ResolvedSource
from chatplate.manifests import is_manifest
from chatplate.model import Model
from chatplate.probing.builtins import builtin_names, find_builtin
from chatplate.sources import Document
from chatplate.sources.transformers import LoadedTokenizer, read_loaded
lazy from chatplate.loading.declared import resolve_manifests

type Source = str | os.PathLike[str] | LoadedTokenizer

_OLLAMA = "ollama://"
_MAX_CHAIN = 4  # configs that name configs
_log = logging.getLogger("chatplate")


def resolve(
    source: Source, dialect: str | None = None, *, names_first: bool = False, depth: int = 0
) -> ResolvedSource:
    first, *others = every = resolve_all(source, dialect, names_first=names_first, depth=depth)
    if others:
        names = ", ".join((resolved.config and resolved.config.name) or "unnamed" for resolved in every)
        raise SourceError(f"{first.place} holds {len(every)} models ({names}): give a file with just one")
    return first


def resolve_all(
    source: Source, dialect: str | None = None, *, names_first: bool = False, depth: int = 0
) -> list[ResolvedSource]:
    """With `names_first`, a built-in's name is one even if a file or folder has that name too."""
    if isinstance(source, str):
        if source.lower().startswith(_OLLAMA):
            return [_with_model(dialects.read_ollama(source[len(_OLLAMA) :]), Document("", source), depth)]
        if (builtin := find_builtin(source)) and (names_first or not os.path.exists(source)):
            return [ResolvedSource(Model(), builtin.name, builtin=builtin)]
    content = read_source(source)
    if isinstance(content, Document) and dialect is None:
        content = sources.read_settings(content) or content
    if isinstance(content, Model):
        return [ResolvedSource(content, content.name)]
    if is_manifest(content.text):
        return resolve_manifests(content)
    folder = content.path.parent if content.path else None
    configs = dialects.read_all(content.text, name=content.name, folder=folder, dialect=dialect)
    return [_with_model(config, content, depth) for config in configs]


def with_tokenizer(model: Model, source: Source) -> Model:
    """The model with another's vocabulary, and with its special tokens too if it has none of its own."""
    path = _tokenizer_file(source) if isinstance(source, str | os.PathLike) else None
    other = sources.read_tokenizer(path) if path else read_source(source)
    if not isinstance(other, Model):
        raise SourceError(f"{other.name} is not a tokenizer.json, a model folder or a Hub id")
    files = (*model.files, *other.files)
    if model.special_tokens:
        return replace(model, vocabulary=other.vocabulary, files=files)
    length = model.context_length or other.context_length
    name = model.name or other.name
    own: dict[str, Any] = {
        "path": model.path,
        "copies": model.copies,
        "architecture": model.architecture or other.architecture,
    }
    return replace(other, name=name, context_length=length, files=files, **own)


def _tokenizer_file(source: str | os.PathLike[str]) -> Path | None:
    path = Path(os.path.expanduser(source))
    if os.path.isfile(path / "tokenizer.json"):
        path /= "tokenizer.json"
    return path if path.suffix.lower() == ".json" and os.path.isfile(path) else None


def read_source(source: object) -> Model | Document:
    if isinstance(source, os.PathLike):
        return sources.read_path(Path(os.fsdecode(source)))
    if not isinstance(source, str):
        if isinstance(source, LoadedTokenizer):
            return read_loaded(source)
        raise SourceError(
            f"a source is text, a path or a transformers tokenizer, not {type(source).__name__}"
        )
    if sources.is_url(source):
        return sources.read_url(source)
    is_text = "{" in source or "\n" in source
    if os.path.lexists(path := source if is_text else os.path.expanduser(source)):
        return sources.read_path(Path(path))
    if is_text:
        return Document(as_saved(source), "<template>")
    if sources.is_hub_id(source):
        return sources.read_url(f"hf://{source}")
    raise SourceError(_not_found(source))


def _not_found(source: str) -> str:
    if not source.strip():
        return "the source is empty: name a model, a file or a built-in"
    near = get_close_matches(source[:100].lower(), builtin_names(), n=1)
    hint = f" (did you mean {near[0]}?)" if near else ""
    return f"{source:.200}: no such file or folder, and not a built-in's name{hint}, a Hub id or a template"


def _with_model(config: ParsedConfig, document: Document, depth: int) -> ResolvedSource:
    base = _named_model(config, document, depth) or ResolvedSource(
        sources.model_around(document), document.name
    )
    return ResolvedSource.read(config, document.name, base, _files(document, config))


def _files(document: Document, config: ParsedConfig) -> tuple[Path, ...]:
    if document.path is None:
        return ()
    # Only LocalAI keeps templates in files beside a config, and one that appears there takes effect.
    beside = sorted(document.path.parent.glob("*.tmpl")) if config.dialect == "localai" else []
    return (document.path, *beside)


def _named_model(config: ParsedConfig, document: Document, depth: int) -> ResolvedSource | None:
    """The model that a config names. One with a template of its own works without it."""
    named, script = config.model, config.script
    if named is None:
        return None
    is_remote = sources.is_url(named)
    # Only Jinja reads the model's tokens, so nothing else is worth a download.
    if script and script.dialect != "jinja" and (is_remote or not os.path.exists(named)):
        return None
    try:
        if depth >= _MAX_CHAIN:
            raise SourceError(f"configs name each other more than {_MAX_CHAIN} deep")
        if document.remote and not named.startswith("hf://"):
            raise SourceError(f"a config from the network may name only a model on the Hub, not {named}")
        is_path = not is_remote and not (sources.is_hub_id(named) and not os.path.exists(named))
        return resolve(Path(named) if is_path else named, depth=depth + 1)
    except SourceError as error:
        if depth:
            raise
        if script is None:
            raise SourceError(
                f"{document.name} has no template, and its model cannot be read: {error}"
            ) from None
        _log.warning("%s: its model's special tokens are unknown: %s", document.name, error)
        return None
