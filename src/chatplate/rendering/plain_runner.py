"""Runs a template on the commonest chats: nothing but roles and text, with no tools or variables."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from chatplate.engine import compile_tree
from chatplate.errors import LimitError
from chatplate.rendering.renderer import JinjaScript, Renderer

# A program of their own is worth its few milliseconds of compiling only to a caller who keeps coming back.
WARM_UP_MESSAGES = 1000


class PlainRunner:
    """It needs no lock: in a race, the same program is compiled twice."""

    __slots__ = ("_messages", "_renderer", "run")

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self._messages = 0
        is_jinja = type(renderer.script) is JinjaScript
        self.run: Callable[[dict[str, Any]], str] = self._warm_up if is_jinja else renderer.program.run

    def _warm_up(self, context: dict[str, Any]) -> str:
        script, general = self._renderer.script, self._renderer.program
        self._messages += len(context["messages"])
        if self._messages > WARM_UP_MESSAGES:
            self.run = general.run  # and stays so, if the stack is too deep here to compile on
            with suppress(LimitError):
                self.run = compile_tree(general.tree, script.source, script.name, {}, fixed=context).run
        return general.run(context)
