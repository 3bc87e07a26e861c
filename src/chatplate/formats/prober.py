"""Renders marked conversations, for the modules that learn a template by running it."""

from typing import Any

from chatplate.errors import Error
from chatplate.fitting import Fitter
from chatplate.rendering import Message, plain_chat


class Prober:
    def __init__(self, fitter: Fitter) -> None:
        self.fitter = fitter
        self.renderer = fitter.renderer

    def render(
        self,
        messages: list[Message],
        *,
        tools: list[dict[str, Any]] | None = None,
        variables: dict[str, Any] | None = None,
        generation_prompt: bool = False,
        fit: bool = True,
    ) -> str | None:
        """The prompt, or None if the template or the fitter refuses."""
        chat = plain_chat(messages, tools, None, variables, generation_prompt)
        try:
            return self.renderer.render(self.fitter.fit(chat).chat if fit else chat)
        except Error:
            return None
