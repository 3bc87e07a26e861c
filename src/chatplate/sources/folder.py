"""A model in transformers' layout, read in the order that its tokenizer reads it."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from chatplate.errors import SourceError
from chatplate.files import read_text
from chatplate.model import Model, TemplateCopy
from chatplate.sources.document import Document
from chatplate.sources.gguf import model_ggufs, read_local_gguf
from chatplate.sources.vocabulary import FolderVocabulary, parse_object, read_object, special_tokens

DEFAULT_FILE = "chat_template.jinja"
NAMED_FOLDER = "additional_chat_templates"
TOKENIZER_CONFIG = "tokenizer_config.json"
LEGACY_FILE = "chat_template.json"  # a processor's, which the tokenizer never reads, so it ranks last
_TOKENIZER_FILES = (DEFAULT_FILE, TOKENIZER_CONFIG, LEGACY_FILE, "special_tokens_map.json", "tokenizer.json")
_OTHER_FILES = ("config.json", "generation_config.json", "added_tokens.json")
_LENGTH_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "max_sequence_length")


class Folder(Protocol):
    """A model's files, here or on the Hub. Picklable."""

    @property
    def name(self) -> str: ...

    @property
    def listing(self) -> Collection[str]: ...

    def file(self, name: str) -> Path | None:
        """The local path of this file, or None if the model has none."""
        ...


@dataclass(frozen=True)
class LocalFolder:
    name: str
    path: Path
    listing: tuple[str, ...]

    @classmethod
    def at(cls, path: Path) -> LocalFolder:
        try:
            names = os.listdir(path)
            if (path / NAMED_FOLDER).is_dir():
                names += [f"{NAMED_FOLDER}/{name}" for name in os.listdir(path / NAMED_FOLDER)]
        except OSError as error:
            raise SourceError(f"{error.filename}: {error.strerror}") from None
        return cls(str(path), path.absolute(), tuple(sorted(names)))

    def file(self, name: str) -> Path | None:
        return self.path / name if name in self.listing else None


@dataclass(frozen=True)
class LoneFile:
    """A file under any name, as if it were alone in a model's folder."""

    name: str
    listing: tuple[str]
    path: Path | None = None

    def file(self, name: str) -> Path | None:
        return self.path if name in self.listing else None


def _on_demand(name: str) -> Any:
    """A field that `own_vocabulary` works out when it is first read, and that `replace` leaves unread."""
    getter = property(lambda model: getattr(model.own_vocabulary, name))
    return field(default=getter, init=False, repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class FolderModel(Model):
    """Two of its fields can need tokenizer.json, which a plain render should neither download nor parse."""

    own_vocabulary: FolderVocabulary = field(repr=False, compare=False)
    end_tokens: tuple[str, ...] = _on_demand("end_tokens")
    adds_bos: bool | None = _on_demand("adds_bos")


def has_tokenizer_files(listing: Collection[str]) -> bool:
    return any(name in _TOKENIZER_FILES or template_name(name) for name in listing)


def template_name(file: str) -> str | None:
    """The name of the template that this file of a folder holds, if it holds one as plain text."""
    if file == DEFAULT_FILE:
        return "default"
    folder, _, name = file.rpartition("/")
    return name.removesuffix(".jinja") if folder == NAMED_FOLDER and name.endswith(".jinja") else None


def without_gguf(folder: Folder, path: Path | None = None) -> Model | None:
    """The model in transformers' layout, unless the folder's GGUFs are the better source."""
    if not model_ggufs(folder.listing):
        return read_folder(folder, path)
    model = read_folder(folder, path) if has_tokenizer_files(folder.listing) else None
    return model if model and model.copies else None


def read_local_folder(path: Path) -> Model:
    folder = LocalFolder.at(path)
    if model := without_gguf(folder, path):
        return model
    first, *others = model_ggufs(folder.listing)
    if others:
        raise SourceError(f"{path} holds {len(others) + 1} GGUF models: name one, such as {path / first}")
    return read_local_gguf(path / first)


def read_folder(folder: Folder, path: Path | None = None) -> Model:
    if not has_tokenizer_files(folder.listing) and "config.json" not in folder.listing:
        raise SourceError(f"{folder.name} is not a model: no {TOKENIZER_CONFIG}, {DEFAULT_FILE} or GGUF")
    return _model(folder, path, read_object(folder.file(TOKENIZER_CONFIG)))


def read_lone_settings(document: Document) -> Model | None:
    settings = parse_object(document.text, document.name)
    if "chat_template" not in settings and "tokenizer_class" not in settings:
        return None
    model = _model(LoneFile(document.name, (TOKENIZER_CONFIG,)), None, settings)
    return replace(model, files=(document.path,) if document.path else ())


def _model(folder: Folder, path: Path | None, settings: Mapping[str, Any]) -> Model:
    config = read_object(folder.file("config.json"))
    tokens = special_tokens(folder.file, settings, config)
    vocabulary = FolderVocabulary(folder.file, settings, config, tokens)
    named = [name for name in (f"{NAMED_FOLDER}/tool_use.jinja", *folder.listing) if template_name(name)]
    watched = dict.fromkeys((*_TOKENIZER_FILES, *_OTHER_FILES, *named))
    return FolderModel(
        name=folder.name,
        path=path,
        special_tokens=tokens,
        context_length=context_length(config, settings),
        architecture=str(config.get("model_type") or ""),
        copies=_ranked(
            [list(_file_copies(folder)), json_copies(TOKENIZER_CONFIG, settings), _legacy_copies(folder)]
        ),
        files=tuple(path / name for name in watched) if path else (),
        vocabulary=vocabulary,
        own_vocabulary=vocabulary,
    )


def _ranked(groups: list[list[TemplateCopy]]) -> tuple[TemplateCopy, ...]:
    """transformers takes all its templates from the first place that has any."""
    ranked: list[TemplateCopy] = []
    for group in groups:
        hidden = bool(ranked)
        ranked += [copy._replace(hidden=hidden) for copy in group]
    return tuple(ranked)


def _file_copies(folder: Folder) -> Iterator[TemplateCopy]:
    # additional_chat_templates/default.jinja outranks chat_template.jinja.
    for file in sorted(folder.listing, key=lambda file: (template_name(file) != "default", file)):
        if (name := template_name(file)) and (path := folder.file(file)):
            try:
                yield TemplateCopy(file, name, read_text(path))
            except SourceError as error:
                yield TemplateCopy(file, name, "", fault=str(error))


def _legacy_copies(folder: Folder) -> list[TemplateCopy]:
    path = folder.file(LEGACY_FILE)
    try:
        return json_copies(LEGACY_FILE, read_object(path))
    except SourceError as error:
        return [TemplateCopy(LEGACY_FILE, "default", "", fault=str(error))]


def json_copies(place: str, holder: Mapping[str, Any]) -> list[TemplateCopy]:
    match holder.get("chat_template"):
        case None:
            return []
        case dict(named):
            pairs = list(named.items())
        case list(items) if all(isinstance(item, dict) and "name" in item for item in items):
            # The last of a name wins.
            pairs = list({str(item["name"]): item.get("template") for item in items}.items())
        case other:
            pairs = [("default", other)]
    return [
        TemplateCopy(place, name, text)
        if isinstance(text, str)
        else TemplateCopy(place, name, "", fault="it is not text")
        for name, text in pairs
    ]


def context_length(config: Mapping[str, Any], settings: Mapping[str, Any]) -> int | None:
    sections = [
        s for s in (config.get("text_config"), config.get("llm_config"), config) if isinstance(s, dict)
    ]
    lengths = [section.get(key) for section in sections for key in _LENGTH_KEYS]
    # A tokenizer with no limit stores 10**30.
    return next(
        (n for n in (*lengths, settings.get("model_max_length")) if type(n) is int and 0 < n < 10**9), None
    )
