"""Learns how a template writes a call's arguments."""

import re
from dataclasses import dataclass
from typing import Literal

from chatplate.formats.tools_sample import ARGUMENTS
from chatplate.formats.tools_text import KEY, shared_end, shared_start

_KEYS = list(ARGUMENTS)
_VALUES = [str(value) for value in ARGUMENTS.values()]
_AS_OBJECT = re.compile(
    rf"""\{{\s*(\\?"|'){_KEYS[0]}\1(?P<colon>\s*:\s*)\1{_VALUES[0]}\1(?P<comma>[^"'\\]*)[^{{}}]*\}}"""
)
_AS_PAIRS = re.compile(
    "(.*?)".join(mark for pair in zip(_KEYS, _VALUES, strict=True) for mark in pair), re.DOTALL
)

# Rendered once more, to see what becomes of a quote and of a list.
_QUOTES = "Vzq\"'a"
AWKWARD = {_KEYS[0]: _QUOTES, _KEYS[1]: [_VALUES[1]]}


@dataclass(frozen=True)
class ArgumentFormat:
    """An object ("json", "python", or "string": JSON inside a JSON string), or "pairs" written one by one.

    A pair is `before + value + after`, where `{{key}}` stands for the argument's name.
    """

    style: Literal["json", "python", "string", "pairs"]
    separator: str  # between two arguments
    colon: str = ""  # between an object's key and its value
    before_text: str = ""  # around a string
    after_text: str = ""
    before_other: str = ""  # around any other value
    after_other: str = ""
    escapes: bool = True  # quotes in a string are escaped
    lists: Literal["json", "python", "other"] = "json"  # how a list or an object is spelled as a value


def find_arguments(turn: str, awkward_turn: str) -> tuple[ArgumentFormat, list[str]] | None:
    """The syntax of the marked arguments in `turn`, and the text before, between and after the calls' own."""
    if found := _AS_OBJECT.search(turn):
        style: Literal["json", "python", "string"] = (
            "json" if found[1] == '"' else "python" if found[1] == "'" else "string"
        )
        quote = '"' if style == "string" else ""
        around = re.split(f"{quote}{_AS_OBJECT.pattern}{quote}", turn)[:: _AS_OBJECT.groups + 1]
        lists: Literal["json", "python"] = "python" if style == "python" else "json"
        return ArgumentFormat(style, found["comma"], found["colon"], lists=lists), around
    if found := _AS_PAIRS.search(turn):
        return _pairs(found, _AS_PAIRS.split(turn)[:: _AS_PAIRS.groups + 1], awkward_turn)
    return None


def _pairs(found: re.Match[str], around: list[str], awkward_turn: str) -> tuple[ArgumentFormat, list[str]]:
    around = [re.sub("|".join(_KEYS), KEY, text) for text in around]
    to_text, from_text, _, _, to_other, from_other, _ = (
        re.sub("|".join(_KEYS), KEY, text) for text in found.groups()
    )
    before_key, _, from_other = shared_end(around[0], from_other)
    after_other, _, separator = shared_start(around[1], from_other)
    syntax = ArgumentFormat(
        "pairs",
        separator,
        before_text=before_key + KEY + to_text,
        after_text=from_text.removesuffix(separator + before_key),
        before_other=before_key + KEY + to_other,
        after_other=after_other,
        escapes=_QUOTES not in awkward_turn,
        lists=_list_spelling(awkward_turn),
    )
    return syntax, [text.removeprefix(after_other).removesuffix(before_key) for text in around]


def _list_spelling(turn: str) -> Literal["json", "python", "other"]:
    found = re.search(rf"\[\s*(\S+){_VALUES[1]}\1\s*\]", turn)
    return "other" if not found else "python" if found[1] == "'" else "json"
