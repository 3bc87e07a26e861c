"""Text that a template may cut apart, as many do at the end of a reasoning block."""

import re

from jinja2 import nodes

_NEVER = r"\A(?!)"  # anchored, or it would fail once for each character
_CUTTERS = frozenset({"split", "rsplit", "partition", "rpartition"})

# In an outline, a stretch of words that must reach the prompt, and one that is the model's reasoning.
WORDS, THOUGHT = 1, 2
Outline = tuple[str | int, ...]


class Cuts:
    """The tags that a template splits strings at. They are only suspects: rendering shows what is lost."""

    def __init__(self, tree: nodes.Template) -> None:
        self.tags = sorted(_separators(tree), key=lambda tag: (-len(tag), tag))
        self._pattern = re.compile(f"({'|'.join(map(re.escape, self.tags))})" if self.tags else _NEVER)
        self.find = self._pattern.search
        shared = set.intersection(*map(set, self.tags)) if self.tags else {"\0"}
        # Text without this character holds no tag, and one character is the quickest thing to look for.
        self.sign = min(shared, key=lambda c: (c != "<", c.isalnum(), c), default="")

    def outline(self, text: str, role: str) -> Outline:
        """`text` with only its tags left, and a WORDS or THOUGHT for each stretch between them."""
        if self.sign not in text or not self.find(text):
            return (WORDS,) if text else ()
        pieces = self._pattern.split(text)
        answer = _start_of_answer(pieces) if role == "assistant" else 0
        return tuple(
            piece if place % 2 else THOUGHT if place < answer else WORDS
            for place, piece in enumerate(pieces)
            if piece.strip()
        )


def _start_of_answer(pieces: list[str]) -> int:
    """Reasoning opens the message with a tag, or else ends with a closing tag at the edge of a line."""
    opened = pieces[0].lstrip().startswith(("<", "[", "◁")) or not pieces[0].strip()
    for place in range(1, len(pieces), 2):
        if "/" in pieces[place] or "end" in pieces[place].lower():
            at_edge = pieces[place - 1].endswith("\n") or pieces[place + 1].startswith("\n")
            return place if opened or at_edge else 0
    return len(pieces) - 1 if opened else 0


def _separators(tree: nodes.Template) -> set[str]:
    constants: dict[str, object] = {}
    arguments: list[nodes.Expr] = []
    for node in tree.find_all((nodes.Assign, nodes.Call)):
        match node:
            case nodes.Assign(target=nodes.Name(name=name), node=nodes.Const(value=value)):
                constants[name] = value
            case nodes.Call(node=nodes.Getattr(attr=method), args=[first, *_]) if method in _CUTTERS:
                arguments.append(first)
    found = [
        constants.get(node.name) if isinstance(node, nodes.Name) else getattr(node, "value", None)
        for node in arguments
    ]
    return {tag for tag in found if isinstance(tag, str) and len(tag.strip()) > 2}
