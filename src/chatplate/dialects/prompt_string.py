"""`A{system_message}B{prompt}C`, and the three parts that it splits into."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from chatplate import dialects
from chatplate.conversation.samples import sample_chat, sentinel
from chatplate.dialects.config import Document, ParsedConfig
from chatplate.dialects.generated import Generated, Outcome, Settings, engine_bos, token_outcomes
from chatplate.dialects.jinja.generator import write_jinja
from chatplate.dialects.plan import layout_of, with_tokens
from chatplate.dialects.recognition import MARKER, SYSTEM_MARKERS
from chatplate.engine import Program, compile_source
from chatplate.errors import ConversionError, SourceError
from chatplate.files import as_saved
from chatplate.probing.layout import Layout, Turn, fill
from chatplate.template import Template

_OTHER_MARKER = re.compile(r"\{[A-Za-z_]\w{0,40}\}")
_JANS_SYSTEM_PROMPT = "ASSISTANT's RULE: "


class Parts(NamedTuple):
    system_prompt: str | None  # None if the string has no place for system text
    user_prompt: str
    ai_prompt: str

    def joined(self) -> str:
        system = "" if self.system_prompt is None else self.system_prompt + "{system_message}"
        return f"{system}{self.user_prompt}{{prompt}}{self.ai_prompt}"


def split(text: str, name: str) -> Parts:
    markers = list(MARKER.finditer(text))
    system = [marker for marker in markers if marker[1].lower() in SYSTEM_MARKERS]
    prompt = [marker for marker in markers if marker[1].lower() not in SYSTEM_MARKERS]
    parts = MARKER.split(text)[::2]
    if unknown := _OTHER_MARKER.search("\0".join(parts)):
        cause = f"{unknown[0]} is not a marker that can be filled: use {{system_message}} and {{prompt}}"
    elif not prompt:
        cause = "it has no {prompt}, so there is no place for the user's text"
    elif repeated := prompt[1:] or system[1:]:
        cause = f"{repeated[0][0]} is a second place for the same text: keep one"
    elif system and system[0].start() > prompt[0].start():
        cause = f"{system[0][0]} must come before {prompt[0][0]}"
    else:
        return Parts(parts[0] if system else None, parts[-2], parts[-1])
    raise SourceError(f"{name}: this prompt string cannot be split: {cause}")


@dataclass(frozen=True)
class PartsSource:
    """Each message follows its role's part. In the dialect "thebloke", a missing system text is empty."""

    parts: Parts
    source: str
    name: str
    dialect: str
    start: str = ""

    def compile(self) -> Program:
        system, user, assistant = self.parts
        layout = Layout(Turn(system or ""), Turn(user), Turn(assistant), assistant, self.start)
        if self.dialect != "thebloke":
            turn = Turn(_JANS_SYSTEM_PROMPT if system is None else system)
            layout = layout._replace(system=turn, later_system=turn)
        elif system is None:
            layout = layout._replace(system=Turn(close="\n\n"), system_place="first_user")
        else:
            layout = layout._replace(default_system="")
        return compile_source(write_jinja(layout), self.name)


def read(document: Document) -> list[ParsedConfig]:
    text, name = document.text, document.name
    if document.folder and text.count("\n") == 1:  # an editor ends even a lone line
        text = text.removesuffix("\n")
    return [ParsedConfig("thebloke", PartsSource(split(text, name), text, name, "thebloke"))]


def write_parts(template: Template, settings: Settings) -> Generated:
    def written(parts: Parts) -> str:
        given = {key: text for key, text in parts._asdict().items() if text is not None}
        return json.dumps(given, indent=2, ensure_ascii=False) + "\n"

    return _generated(template, "jan-parts", "prompt.json", written)


def write_string(template: Template, settings: Settings) -> Generated:
    return _generated(template, "thebloke", "prompt_template.txt", Parts.joined)


def _generated(template: Template, dialect: str, name: str, written: Callable[[Parts], str]) -> Generated:
    script = template.script
    notes: tuple[str, ...] = ()
    outcomes: tuple[Outcome, ...] = ()
    if isinstance(script, PartsSource) and not script.start:
        parts, bos = script.parts, ""
    else:
        bos, notes = engine_bos(template, "the engine")
        parts, outcomes = _parts_of(template, bos), token_outcomes(template)
    text = written(parts)
    try:
        # As a file, which keeps fewer line breaks than a string does.
        read_back = dialects.read(as_saved(text), name=name, folder=Path(), dialect=dialect).script
    except SourceError as error:
        raise ConversionError(f"the template's own text would be taken for a marker: {error}") from None
    assert read_back
    return Generated(
        {name: text},
        Template(read_back),
        notes,
        outcomes,
        adds_bos=bool(bos),
        no_tools="a prompt string has no place for them",
        exchange="plain chat" if parts.system_prompt is None else "system",
    )


def _parts_of(template: Template, bos: str) -> Parts:
    prompt = with_tokens(layout_of(template), template).write(sample_chat("SU"), True).removeprefix(bos)
    name = template.script.name
    if fill(prompt, {}) != prompt:
        raise ConversionError(f"{name} writes today's date, which a prompt string would freeze")
    if prompt.count(sentinel(0)) > 1:
        raise ConversionError(f"{name} writes system text more than once, which a prompt string cannot")
    system, _, rest = prompt.partition(sentinel(0))
    user, _, assistant = rest.partition(sentinel(1))
    return Parts(system, user, assistant)
