"""Learns where and how a template lists the tools on offer."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from chatplate.conversation import Message
from chatplate.conversation.samples import ANSWER, ANSWERING, NAMES, TOOLS
from chatplate.probing.alignment import slotted
from chatplate.probing.markers import shared_end, shared_start
from chatplate.probing.prober import Prober

SYSTEM, USER, LISTED = "{{system}}", "{{user}}", "{{tools}}"

_MARKS = {"Szqsystem": SYSTEM, "Uzqasking": USER}
_SYSTEM: Message = {"role": "system", "content": "Szqsystem"}
_USER: Message = {"role": "user", "content": "Uzqasking"}


@dataclass(frozen=True)
class DefinitionFormat:
    """The tools, and the prompt around them.

    `with_system` and `without_system` are whole prompts of one question, without the generation prompt.
    In them, `{{system}}`, `{{user}}` and `{{tools}}` stand for the two texts and for the tools. Where
    `spelling` is "other", `{{tools}}` stands for all that the tools change in the prompt.
    """

    with_system: str
    without_system: str
    place: Literal["first", "last"]  # the question of a longer chat that the tools stay next to
    spelling: Literal["json", "python", "other"]
    part: Literal["tool", "function"] = "tool"  # the whole tool, or only what is under its "function"
    as_list: bool = False  # one array; otherwise each tool by itself, with `separator`
    separator: str = ""  # `{{name}}` in it, or just before `{{tools}}`, is the next tool's name
    indent: int | None = None
    compact: bool = False  # no space after a comma or a colon


def probe_definitions(prober: Prober) -> DefinitionFormat | None:
    """None if the template does not list the tools."""
    chats = [_SYSTEM, _USER], [_USER]
    prompts = [_prompt(prober, chat, TOOLS) for chat in chats]
    listing = next((prompt for prompt in prompts if NAMES[0] in prompt), None)
    if listing is None:
        return None
    longer = _prompt(prober, [_SYSTEM, _USER, ANSWERING, _USER], TOOLS)
    place: Literal["first", "last"] = "last" if NAMES[0] in longer.partition(ANSWER)[2] else "first"

    if found := _as_data(listing):
        written, facts = found
        first, second = (slotted(prompt.replace(written, LISTED)) for prompt in prompts)
        return DefinitionFormat(first, second, place, **facts)
    first, second = map(_changed, prompts, (_prompt(prober, chat, None) for chat in chats), strict=True)
    return DefinitionFormat(first, second, place, "other")


def _prompt(prober: Prober, chat: list[Message], tools: list[dict[str, Any]] | None) -> str:
    return re.sub("|".join(_MARKS), lambda mark: _MARKS[mark[0]], prober.render(chat, tools=tools) or "")


def _as_data(prompt: str) -> tuple[str, dict[str, Any]] | None:
    """The text that is the marked tools written as data, and how they are written."""
    for part, items in (("tool", TOOLS), ("function", [tool["function"] for tool in TOOLS])):
        for style, (whole, first, second) in _spellings([items, *items]):
            if whole in prompt:
                return whole, {**style, "part": part, "as_list": True}
            separator, found, _ = prompt.partition(first)[2].partition(second)
            if found:
                return first + separator + second, {**style, "part": part, "separator": slotted(separator)}
    return None


def _spellings(values: list[Any]) -> Iterator[tuple[dict[str, Any], list[str]]]:
    for indent in (None, 2, 4):
        yield {"spelling": "json", "indent": indent}, [json.dumps(value, indent=indent) for value in values]
    yield {"spelling": "json", "compact": True}, [json.dumps(v, separators=(",", ":")) for v in values]
    yield {"spelling": "python"}, [repr(value) for value in values]


def _changed(prompt: str, plain: str) -> str:
    start = shared_start(prompt, plain)
    return start + LISTED + shared_end(prompt.removeprefix(start), plain.removeprefix(start))
