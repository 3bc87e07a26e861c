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

# Each scheme's module under `sources`, which has `read(url) -> Model | Document` and is imported on first use.
SCHEMES = {"hf": "hub", "https": "web", "http": "web"}

# Naming one of these names the model whose folder it is in.
MODEL_FILES = frozenset({"tokenizer_config.json", "tokenizer.json", "chat_template.json", "config.json"})

_URL = re.compile(r"([a-z][a-z0-9+.-]+)://[^\n{]*", re.IGNORECASE)
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[^\s{:]+)?(:[\w.-]+)?", re.ASCII)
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
    if path.suffix.lower() == ".gguf" and not os.path.isdir(path):
        return read_local_gguf(path)
    if os.path.isdir(path) or (path.name in MODEL_FILES and os.path.isfile(path)):
        from chatplate.sources.folder import read_local_folder

        return read_local_folder(path if path.is_dir() else path.parent)
    if _starts_as_gguf(path):
        return read_local_gguf(path)
    return Document(read_text(path, MAX_DOCUMENT_BYTES), str(path), path)


def read_tokenizer(path: Path) -> Model:
    """A tokenizer.json with the settings that lie beside it, or one under another name by itself."""
    from chatplate.sources.folder import LocalFolder, TokenizerFile, read_folder

    if path.name in MODEL_FILES:
        return read_folder(LocalFolder.at(path.parent), path.parent)
    return replace(read_folder(TokenizerFile(str(path), path.absolute())), files=(path,))


def _starts_as_gguf(path: Path) -> bool:
    """Ollama's blobs and the Hub cache's have no suffix. A pipe can be read only once, so it is not tried."""
    if not os.path.isfile(path):
        return False
    with open_local(path) as read_at:
        return read_at(0, len(MAGIC)) == MAGIC
