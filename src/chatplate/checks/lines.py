"""Finds the line of a template that a finding is about."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from jinja2 import nodes

from chatplate.conversation import Conversation
from chatplate.engine import Program, compile_tree
from chatplate.engine.parsing import parse
from chatplate.errors import TemplateError
from chatplate.renderer import JinjaSource, Renderer

_LABEL = re.compile("\U000f0000(\\d+)\U000f0001")


class Lines:
    """Each method gives None if there is no such line, as for a dialect whose tree is not its own text."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self._source = renderer.script.source
        self._is_jinja = renderer.script.dialect == "jinja"

    def holding(self, text: str) -> int | None:
        start = self._source.find(text) if self._is_jinja else -1
        return None if start < 0 else self._source.count("\n", 0, start) + 1

    def reading(self, variable: str, last: bool = False) -> int | None:
        found = [node.lineno for node in self._all(nodes.Name) if node == nodes.Name(variable, "load")]
        return (max if last else min)(found, default=None)

    def writing(self, chat: Conversation, text: str) -> int | None:
        """The line that writes the start of this text, where it first is in the chat's prompt."""
        if not self._is_jinja:
            return None
        with suppress(TemplateError):
            _, *pieces = _LABEL.split(self._labelled.render(chat))
            place = "".join(pieces[1::2]).find(text)
            for line, piece in zip(pieces[::2], pieces[1::2], strict=True):
                if 0 <= place < len(piece):
                    return int(line)
                place -= len(piece)
        return None

    def loop_writing(self, chat: Conversation, text: str) -> int | None:
        """The start of the loop that writes this text, which is where a missing branch belongs."""
        line = self.writing(chat, text)
        for loop in self._all(nodes.For):
            if any(node.lineno == line for node in loop.find_all(nodes.Expr)):
                return loop.lineno
        return line

    def _all(self, kind: type[nodes.Node]) -> Iterator[nodes.Node]:
        return self._renderer.program.tree.find_all(kind) if self._is_jinja else iter(())

    @cached_property
    def _labelled(self) -> Renderer:
        return Renderer(_LabelledSource(self._source), self._renderer.special_tokens)


class _LabelledSource(JinjaSource):
    """Writes each line's number before its text. What a macro writes counts as its caller's line."""

    def compile(self) -> Program:
        tree = parse(self.source)
        pending: list[nodes.Node] = [tree]
        for node in pending:
            if isinstance(node, nodes.Output):
                node.nodes = [part for child in node.nodes for part in _with_labels(child)]
            elif not isinstance(node, nodes.Macro | nodes.AssignBlock | nodes.Expr):
                pending += node.iter_child_nodes()
        return compile_tree(tree, self.source, self.name, {})


def _with_labels(node: nodes.Expr) -> Iterator[nodes.Expr]:
    parts = [node]
    if isinstance(node, nodes.TemplateData):
        texts = enumerate(re.split("(?<=\n)", node.data), node.lineno)
        parts = [nodes.TemplateData(text, lineno=line) for line, text in texts]
    for part in parts:
        yield nodes.TemplateData(f"\U000f0000{part.lineno}\U000f0001", lineno=part.lineno)
        yield part
