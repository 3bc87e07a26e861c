"""Every error that the library raises on bad input."""

_EXCERPT_WIDTH = 120


class Error(Exception):
    """The root of all chatplate's errors. `str()` of one is ready to show to a person."""


class TemplateError(Error):
    """A template did not compile or did not render."""

    def __init__(self, cause: str, name: str = "", line: int | None = None, excerpt: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.name = name
        self.line = line
        self.excerpt = excerpt

    def at(self, name: str, source: str, line: int | None) -> TemplateError:
        """Record where in `source` this happened."""
        self.name, self.line = name, line
        lines = source.replace("\r\n", "\n").split("\n")
        if line is not None and 0 < line <= len(lines):
            text = lines[line - 1].strip()
            self.excerpt = text if len(text) <= _EXCERPT_WIDTH else text[:_EXCERPT_WIDTH] + "…"
        return self

    def __str__(self) -> str:
        place = ", ".join(filter(None, (self.name, f"line {self.line}" if self.line else "")))
        headline = f"{place}: {self.cause}" if place else self.cause
        return f"{headline}\n    {self.excerpt}" if self.excerpt else headline


class TemplateSyntaxError(TemplateError):
    """The text is not a valid template."""


class RefusalError(TemplateError):
    """The template refused the conversation itself, with `raise_exception`."""


class LimitError(TemplateError):
    """The template went past a limit on size, nesting or work."""


class SandboxError(TemplateError):
    """The template reached for Python's internals or for a file, or tried to change its input."""


class MessageError(Error):
    """A conversation is malformed, or holds something that the template cannot express."""

    def __init__(self, cause: str, index: int | None = None, field: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.index = index
        self.field = field  # of a request's body, such as "tool_choice" or "input[3]"

    def __str__(self) -> str:
        if self.field:
            return f"{self.field}: {self.cause}"
        return self.cause if self.index is None else f"messages[{self.index}]: {self.cause}"


class SourceError(Error):
    """A file, model or URL could not be read or written."""


class NotATemplateError(SourceError):
    """A text has no place for any message."""


class ConversionError(Error):
    """A template cannot be written for a target without changing its prompts."""
