"""Learns how a template writes a call's arguments."""

import re

from chatplate.conversation.samples import ARGUMENTS
from chatplate.probing.alignment import KEY
from chatplate.probing.calls.syntax import ArgumentFormat, Spelling, Style
from chatplate.probing.markers import shared_end, shared_start

_KEYS = list(ARGUMENTS)
_VALUES = [str(value) for value in ARGUMENTS.values()]
_AS_OBJECT = re.compile(
    rf"""\{{\s*(\\?"|'){_KEYS[0]}\1(?P<colon>\s*:\s*)\1{_VALUES[0]}\1(?P<comma>[^"'\\]*)[^{{}}]*\}}"""
)
_AS_PAIRS = re.compile(
    "(.{0,200}?)".join(mark for pair in zip(_KEYS, _VALUES, strict=True) for mark in pair), re.DOTALL
)
_STYLES: dict[str, Style] = {'"': "json", "'": "python", '\\"': "string"}

# Rendered once more, to see what becomes of awkward characters and of a list.
_AWKWARD_TEXT = "Vzq\"'<\na"
AWKWARD = {_KEYS[0]: _AWKWARD_TEXT, _KEYS[1]: [_VALUES[1]]}


def find_arguments(turn: str, awkward_turn: str) -> tuple[ArgumentFormat, list[str]] | None:
    """The syntax of the marked arguments in `turn`, and the text before, between and after the calls' own."""
    if found := _AS_OBJECT.search(turn):
        style = _STYLES[found[1]]
        quote = '"?' if style == "string" else ""
        around = re.split(f"{quote}{_AS_OBJECT.pattern}{quote}", turn)[:: _AS_OBJECT.groups + 1]
        lists: Spelling = "python" if style == "python" else "json"
        return ArgumentFormat(style, found["comma"], found["colon"], lists=lists), around
    if found := _AS_PAIRS.search(turn):
        around = [_keyed(text) for text in _AS_PAIRS.split(turn)[:: _AS_PAIRS.groups + 1]]
        return _pairs([_keyed(text) for text in found.groups()], around, _keyed(awkward_turn))
    return None


def _keyed(text: str) -> str:
    return re.sub("|".join(_KEYS), KEY, text)


def _pairs(gaps: list[str], around: list[str], awkward_turn: str) -> tuple[ArgumentFormat, list[str]]:
    to_text, from_text, _, _, to_other, from_other, _ = gaps
    before_key = shared_end(around[0], from_other)
    from_other = from_other.removesuffix(before_key)
    after_other = shared_start(around[1], from_other)
    separator = from_other.removeprefix(after_other)
    before_text, after_text = before_key + KEY + to_text, from_text.removesuffix(separator + before_key)
    guarded = re.search(
        rf"{re.escape(before_text)}(\S+){_AWKWARD_TEXT}(\S+?){re.escape(after_text)}", awkward_turn
    )
    syntax = ArgumentFormat(
        "pairs",
        separator,
        before_text=before_text,
        after_text=after_text,
        before_other=before_key + KEY + to_other,
        after_other=after_other,
        escapes=_AWKWARD_TEXT not in awkward_turn,
        guard=(guarded[1], guarded[2]) if guarded and after_text else ("", ""),
        lists=_list_spelling(awkward_turn, before_text),
    )
    return syntax, [text.removeprefix(after_other).removesuffix(before_key) for text in around]


def _list_spelling(turn: str, before_text: str) -> Spelling:
    if found := re.search(rf"\[\s*(\S+){_VALUES[1]}\1\s*\]", turn):
        return "python" if found[1] == "'" else "json"
    return "tags" if before_text + before_text.replace(KEY, "item") in turn else "other"
