"""Jinja, which the engine reads as it is."""

from chatplate.dialects.jinja.reader import looks_escaped

__all__ = ["looks_escaped"]
