"""The strings that a template looks for in a message's text, to cut it there or to take them out."""

import re
from functools import cached_property

from jinja2 import nodes

_SPLITS = frozenset({"split", "rsplit", "partition", "rpartition"})
_OPENER = re.compile(r"\s*[<\[◁][^\s/]{0,12}(?:think|thought|reason)[^\s>\]▷]{0,12}[>\]▷]", re.IGNORECASE)


class Delimiters:
    """Read from the template's tree when first needed, which an ordinary chat never does."""

    def __init__(self, tree: nodes.Template) -> None:
        self._tree = tree

    @cached_property
    def tags(self) -> tuple[str, ...]:
        """What it splits text at, longest first. Qwen3: `content.split('</think>')`."""
        return _arguments(self._tree, _SPLITS)

    @cached_property
    def prefixes(self) -> tuple[str, ...]:
        """What it tests a text's start for. Qwen3.5 takes a user's `<tool_response>` for a result."""
        return _arguments(self._tree, frozenset({"startswith"}))

    @cached_property
    def flags(self) -> tuple[str, ...]:
        """What it replaces on purpose. SmolLM3: `system.replace('/no_think', '')`."""
        return _arguments(self._tree, frozenset({"replace"}))

    def split_reasoning(self, text: str) -> tuple[str, str]:
        """The reasoning that leads an assistant's text, if any does, and the answer.

        Reasoning is `<think>R</think>A` or, where the prompt opened the block, `R\\n</think>\\nA`. A tag in a
        sentence or in a code block is part of the answer.
        """
        tags = [tag for tag in self.tags if tag in text]
        if not tags:
            return "", text
        opened = _OPENER.match(text) or re.match(rf"\s*(?:{_either(tags)})", text)
        start = opened.end() if opened and (len(tags) > 1 or "/" not in opened[0]) else 0
        closer = re.compile(_either(tags)).search(text, start)
        if closer is None:
            return (text[start:], "") if start else ("", text)
        reasoning, answer = text[start : closer.start()], text[closer.end() :]
        at_edge = not reasoning or reasoning.endswith("\n") or answer.startswith("\n")
        is_closer = not (_OPENER.search(text, 0, closer.end()) or reasoning.count("```") % 2)
        return (reasoning.strip(), answer.lstrip("\n")) if start or (at_edge and is_closer) else ("", text)

    def without_flags(self, text: str) -> list[str]:
        flags = [flag for flag in self.flags if flag in text]
        return re.split(_either(flags), text) if flags else [text]


def _either(texts: list[str]) -> str:
    return "|".join(map(re.escape, texts))


def _arguments(tree: nodes.Template, names: frozenset[str]) -> tuple[str, ...]:
    """The first argument of each method or filter of these names, where it is a known string."""
    constants: dict[str, object] = {}
    arguments: list[nodes.Expr] = []
    for node in tree.find_all((nodes.Assign, nodes.Call, nodes.Filter)):
        match node:
            case nodes.Assign(target=nodes.Name(name=name), node=nodes.Const(value=value)):
                constants[name] = value
            case nodes.Call(node=nodes.Getattr(attr=name), args=[first, *_]) if name in names:
                arguments.append(first)
            case nodes.Filter(name=name, args=[first, *_]) if name in names:
                arguments.append(first)
    values = (
        constants.get(a.name) if isinstance(a, nodes.Name) else getattr(a, "value", None) for a in arguments
    )
    found = {value for value in values if isinstance(value, str) and len(value.strip()) > 2}
    return tuple(sorted(found, key=lambda text: (-len(text), text)))
