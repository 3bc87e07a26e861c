"""Reads models and files from wherever they are. Nothing here compiles a template."""

from chatplate.sources.document import Document
from chatplate.sources.places import (
    is_hub_id,
    is_url,
    model_around,
    read_path,
    read_settings,
    read_tokenizer,
    read_url,
)

__all__ = [
    "Document",
    "is_hub_id",
    "is_url",
    "model_around",
    "read_path",
    "read_settings",
    "read_tokenizer",
    "read_url",
]
