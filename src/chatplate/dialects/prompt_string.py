"""`A{system_message}B{prompt}C`, and the three parts that it splits into."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from chatplate.dialects.reading import Document, Reading
from chatplate.dialects.recognition import MARKER, SYSTEM_MARKERS
from chatplate.engine import Program, compile_source
from chatplate.errors import SourceError
from chatplate.probing.jinja import write_jinja
from chatplate.probing.layout import Layout, Turn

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
class PartsScript:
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


def read(document: Document) -> list[Reading]:
    text, name = document.text, document.name
    if document.folder and text.count("\n") == 1:  # an editor ends even a lone line
        text = text.removesuffix("\n")
    return [Reading("thebloke", PartsScript(split(text, name), text, name, "thebloke"))]
