"""Strangers' text, made safe to show on a terminal."""


def printable(text: str, keep: str = "") -> str:
    """The text with control and invisible characters spelled as escapes, other than those in `keep`."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in keep else ascii(char)[1:-1] for char in text)
