"""A Modelfile, by the rules of Ollama's own parser, or a bare Go template."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from chatplate.dialects.config import Document, ParsedConfig
from chatplate.dialects.ollama.script import OllamaSource
from chatplate.dialects.preamble import Preamble
from chatplate.dialects.recognition import is_modelfile
from chatplate.errors import SourceError

_COMMANDS = "from template system message parameter license adapter draft renderer parser requires".split()
_ROLES = ("system", "user", "assistant")
_GAP = re.compile(r"(?:[ \t\r\n]++|#[^\r\n]*+)*+")
_WORD = re.compile(r"(\w*+)([ \t]?)", re.A)
_BLANKS = re.compile(r"[^\S\r\n]*+")
# A quoted value ends at the first closing quotes that end a line. There is no escape.
_VALUE = re.compile(
    r'''"""(.*?)"""[^\S\r\n]*+(?![^\r\n]) | (?!""")"(.*?)"[^\S\r\n]*+(?![^\r\n]) | (?!")([^\r\n]*+)''',
    re.X | re.S,
)


class Command(NamedTuple):
    name: str  # in lower case
    key: str  # a parameter's name, or a message's role
    value: str
    line: int


def as_stored(text: str) -> str:
    """Ollama's parser deletes the characters that do not print."""
    dropped = {ord(c): None for c in set(text) if not c.isprintable() and c not in "\t\r\n"}
    return text.translate(dropped) if dropped else text


def commands(text: str, name: str) -> Iterator[Command]:
    text = as_stored(text)
    position, line = 0, 1
    while (start := _skip(_GAP, text, position)) < len(text):
        line += text.count("\n", position, start)
        place = f"{name}, line {line}"
        word, position = _word(text, start, place)
        command, key = word.lower(), ""
        if command not in _COMMANDS:
            raise SourceError(f"{place}: {word:.40} is not one of {', '.join(_COMMANDS).upper()}")
        if command in ("parameter", "message"):
            key, position = _word(text, position, place)
        if command == "message" and key not in _ROLES:
            raise SourceError(f"{place}: a MESSAGE's role must be system, user or assistant, not {key!r:.40}")
        value = _VALUE.match(text, position)
        if value is None:
            raise SourceError(f"{place}: the quotes after {word} are never closed at the end of a line")
        quoted = value[1] or value[2] or ""
        yield Command(command, key, quoted or (value[3] or "").strip(), line)
        line += value[0].count("\n")
        position = value.end()


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _word(text: str, position: int, place: str) -> tuple[str, int]:
    """A command or key, and where the next thing starts."""
    match = _WORD.match(text, position)
    if not (match and match[1] and match[2]):
        found = text[position : position + 40].partition("\n")[0]
        raise SourceError(f"{place}: expected a word, a space and a value, found {found!r}")
    return match[1], _skip(_BLANKS, text, match.end())


def read(document: Document) -> list[ParsedConfig]:
    if not is_modelfile(document.text):
        return [ParsedConfig("go", OllamaSource(document.text, document.name, dialect="go"))]
    found = list(commands(document.text, document.name))
    last = {(command.name, command.key): command for command in found}
    if renderer := last.get(("renderer", "")):
        raise built_in_renderer(f"{document.name}, line {renderer.line}", renderer.value)
    template, system = last.get(("template", "")), last.get(("system", ""))
    preamble = Preamble(
        system.value if system else "",
        tuple((command.key, command.value) for command in found if command.name == "message"),
    )
    script = None
    if template and template.value:
        parser = last.get(("parser", ""))
        own = OllamaSource(
            template.value, document.name, template.line, parser=parser.value if parser else ""
        )
        script = preamble.around(own)
    base = next((command.value for command in found if command.name == "from"), None)
    if not (script or base):
        raise SourceError(f"{document.name}: this Modelfile has neither a TEMPLATE nor a FROM")
    parsed = ParsedConfig(
        "ollama",
        script,
        stop=tuple(c.value for c in found if (c.name, c.key) == ("parameter", "stop") and c.value),
        model=_model_source(base, document) if base else None,
        context_length=_context_length(last.get(("parameter", "num_ctx")), document.name),
        preamble=preamble,
    )
    return [parsed]


def built_in_renderer(place: str, renderer: str) -> SourceError:
    return SourceError(
        f"{place}: the prompt comes from Ollama's built-in renderer {renderer!r:.40}, not from a template; "
        "use the model's GGUF or Hub id instead"
    )


def _model_source(base: str, document: Document) -> str:
    """FROM names a file or folder if there is one, and else one of Ollama's models."""
    if document.existing(base) or base.startswith((".", "/", "~")) or base.lower().endswith(".gguf"):
        return document.locate(base)
    return f"ollama://{base}"


def _context_length(parameter: Command | None, name: str) -> int | None:
    if parameter is None:
        return None
    if not re.fullmatch(r"[-+]?[0-9]{1,18}", parameter.value):
        raise SourceError(
            f"{name}, line {parameter.line}: num_ctx must be an integer, not {parameter.value!r:.40}"
        )
    return int(parameter.value) if int(parameter.value) > 0 else None
