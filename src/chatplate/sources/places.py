"""Reads whatever a path or a URL leads to: a model, or a text."""

import os
import re
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from chatplate.errors import SourceError
from chatplate.files import read_text
from chatplate.model import Model
from chatplate.sources.document import MAX_DOCUMENT_BYTES, Document
from chatplate.sources.gguf import open_local, read_local_gguf
from chatplate.sources.gguf_header import MAGIC
lazy from chatplate.sources.folder import (
    LocalFolder,
    LoneFile,
    read_folder,
    read_local_folder,
    read_lone_settings,
)

# Each scheme's module under `sources`, imported on first use. It has `read(url) -> Model | Document`.
SCHEMES = {"hf": "hub", "https": "web", "http": "web", "s3": "s3", "cm": "configmap"}

# Naming one of these names the model whose folder it is in.
MODEL_FILES = frozenset({"tokenizer_config.json", "tokenizer.json", "chat_template.json", "config.json"})

_URL = re.compile(r"([a-z][a-z0-9+.-]+)://[^\n{]*", re.IGNORECASE)
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[^\s{:]+)?(:[\w.-]+)?", re.ASCII)
_JSON_OBJECT = re.compile(r'\s*\{\s*"')
_SETTINGS_KEY = re.compile(r'"(?:chat_template|tokenizer_class)"\s*:')
_FILE_SUFFIX = re.compile(r"(\.(jinja2?|j2|gguf|json|ya?ml|txt|(go)?tmpl)|modelfile)$", re.IGNORECASE)


def is_url(text: str) -> bool:
    return bool(_URL.fullmatch(text))


def is_hub_id(text: str) -> bool:
    """`owner/name`, with an optional `@revision` and `:quantisation`, and unlike a file's name."""
    return bool(_HUB_ID.fullmatch(text)) and not _FILE_SUFFIX.search(text)


def read_url(url: str) -> Model | Document:
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    if scheme not in SCHEMES:
        known = ", ".join(f"{name}://" for name in SCHEMES)
        raise SourceError(f"cannot read {scheme}:// addresses, only {known} and ollama://")
    found: Model | Document = import_module(f"chatplate.sources.{SCHEMES[scheme]}").read(f"{scheme}://{rest}")
    return found


def read_path(path: Path) -> Model | Document:
    if "\0" in str(path):
        raise SourceError(f"{str(path)!r} is not a file's name")
    if path.suffix.lower() == ".gguf" and not os.path.isdir(path):
        return read_local_gguf(path)
    if os.path.isdir(path):
        return read_local_folder(path)
    if path.name in MODEL_FILES and os.path.isfile(path):
        return read_tokenizer(path)
    if _starts_as_gguf(path):
        return read_local_gguf(path)
    return Document(read_text(path, MAX_DOCUMENT_BYTES), str(path), path)


def read_tokenizer(path: Path) -> Model:
    """The model that one of `MODEL_FILES` belongs to. Under another name, a tokenizer.json by itself."""
    if path.name in MODEL_FILES:
        return read_folder(LocalFolder.at(path.parent), path.parent)
    return replace(read_folder(LoneFile(str(path), ("tokenizer.json",), path.absolute())), files=(path,))


def read_settings(document: Document) -> Model | None:
    """The model that a tokenizer_config.json describes away from its folder, if the text is one."""
    # Broken JSON that holds a template would compile as Jinja, so the file's name counts too.
    named_json = document.name.lower().endswith(".json") and not document.text.lstrip().startswith("[")
    if not (named_json or _JSON_OBJECT.match(document.text)) or not _SETTINGS_KEY.search(document.text):
        return None
    return read_lone_settings(document)


def model_around(document: Document) -> Model:
    """A model's chat_template.jinja needs that model's tokens. Any other file stands alone."""
    path = document.path
    if path and path.name == "chat_template.jinja" and path.with_name("tokenizer_config.json").is_file():
        return read_local_folder(path.parent)
    return Model()


def _starts_as_gguf(path: Path) -> bool:
    """Ollama's blobs and the Hub cache's have no suffix. A pipe can be read only once, so it is not tried."""
    if not os.path.isfile(path):
        return False
    with open_local(path) as read_at:
        return read_at(0, len(MAGIC)) == MAGIC
