"""What probing finds out about a template, and the built-in families."""

from chatplate.formats.format import Format

__all__ = ["Format"]
