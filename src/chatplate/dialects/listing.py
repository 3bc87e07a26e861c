"""Learns how a template lists tools that it does not write as plain JSON, such as gpt-oss's TypeScript."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from chatplate.conversation.samples import ARGUMENTS, NAMES, sentinel
from chatplate.probing.alignment import NAME, repetition

DESCRIPTION, KEY, TYPE, ABOUT = "{{description}}", "{{key}}", "{{type}}", "{{about}}"
OPTIONAL = "{{optional}}"  # "?" after a parameter that is not required

_KEYS = list(ARGUMENTS)[:2]
_WORD = re.compile(r"(\w+)")
_OWN = "|".join(map(re.escape, (KEY, TYPE, ABOUT)))
_ANY = rf"{_OWN}|\{{\{{(?:name|description|tool|function|parameters|properties)\}}\}}"
# A parameter's text from its first slot to its last, and then the same for the second parameter.
_TWICE = re.compile(rf"((?:{_OWN})(?:.{{0,200}}?(?:{_OWN})){{0,5}}?)((?:(?!{_OWN}).){{0,200}})\1", re.DOTALL)


class Loop(NamedTuple):
    """Text for each of a tool's parameters or, if it holds nothing but the key, for each required one."""

    item: str
    separator: str

    @property
    def is_required(self) -> bool:
        return TYPE not in self.item and ABOUT not in self.item


class Listing(NamedTuple):
    with_system: str  # whole prompts, as in DefinitionFormat
    without_system: str
    tool: tuple[str | Loop, ...]  # `{{tool}}`, `{{function}}`, `{{parameters}}`, `{{properties}}` are JSON
    separator: str
    integer: str  # its word for that type, which shows how it names the others


def learn_listing(render: Callable[[str, list[dict[str, Any]]], str]) -> Listing | None:
    """`render` gives the prompt for a chat, "SU" or "U". None unless each tool is written once, and alike."""

    def slotted(chat: str, count: int) -> tuple[str, str]:
        typed, other = (_slotted(render, chat, count, kind) for kind in ("integer", "string"))
        words, others = _WORD.split(typed), _WORD.split(other)
        if len(words) != len(others):
            return "", ""
        integer = next((word for word, same in zip(words, others, strict=True) if word != same), "")
        return "".join(w if w == same else TYPE for w, same in zip(words, others, strict=True)), integer

    (one, integer), (two, _), (with_system, _) = slotted("U", 1), slotted("U", 2), slotted("SU", 1)
    if f"{_KEYS[0]}?" in render("U", [_tool(0, "string", required=False)]):
        one, two, with_system = (text.replace(KEY, KEY + OPTIONAL) for text in (one, two, with_system))
    parts = _with_loops(one)
    slots = list(re.finditer(_ANY, one))
    if not (parts and slots and NAME in one):
        return None
    # The text before the first slot and after the last is the prompt's own.
    lead, trail = one[: slots[0].start()], one[slots[-1].end() :]
    lead, trail = min(lead, str(parts[0]), key=len), min(trail, str(parts[-1]), key=len)
    tool = one[len(lead) : len(one) - len(trail)]
    separator = two[len(lead + tool) : len(two) - len(tool + trail)]
    if two != lead + tool + separator + tool + trail or tool not in with_system or "{{user}}" in tool:
        return None
    parts[0] = str(parts[0]).removeprefix(lead)
    parts[-1] = str(parts[-1]).removesuffix(trail)
    prompts = (text.replace(tool, "{{tools}}") for text in (with_system, one))
    return Listing(next(prompts), next(prompts), tuple(parts), separator, integer)


def _tool(index: int, kind: str, required: bool = True) -> dict[str, Any]:
    properties = {key: {"type": kind, "description": sentinel(8)} for key in _KEYS}
    schema = {"type": "object", "required": _KEYS if required else [], "properties": properties}
    return {
        "type": "function",
        "function": {"name": NAMES[index], "description": sentinel(9), "parameters": schema},
    }


def _slotted(render: Callable[[str, list[dict[str, Any]]], str], chat: str, count: int, kind: str) -> str:
    tools = [_tool(index, kind) for index in range(count)]
    text = render(chat, tools)
    for tool in tools:
        function = tool["function"]
        data = {"tool": tool, "function": function, "parameters": function["parameters"]}
        for slot, value in (data | {"properties": function["parameters"]["properties"]}).items():
            for written in (json.dumps(value), json.dumps(value, indent=2), json.dumps(value, indent=4)):
                text = text.replace(written, f"{{{{{slot}}}}}")
    words = (
        dict.fromkeys(NAMES, NAME)
        | dict.fromkeys(_KEYS, KEY)
        | {sentinel(9): DESCRIPTION, sentinel(8): ABOUT}
    )
    words |= {sentinel(0): "{{system}}", sentinel(len(chat) - 1): "{{user}}"}
    return re.sub("|".join(words), lambda word: words[word[0]], text)


def _with_loops(text: str) -> list[str | Loop] | None:
    """Text and loops by turns. None if some of a parameter's text is in no loop."""
    parts: list[str | Loop] = []
    while found := _TWICE.search(text):
        lead, trail = text[: found.start()], text[found.end() :]
        opening, before, after, separator, _ = repetition(lead, found[2], trail)
        parts += opening, Loop(before + found[1] + after, separator)
        text = trail[len(after) :]
    parts.append(text)
    return None if any(re.search(_OWN, part) for part in parts if isinstance(part, str)) else parts
