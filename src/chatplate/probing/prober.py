"""Renders sample conversations, for the modules that learn a template by running it."""

from collections.abc import Sequence
from typing import Any

from chatplate.conversation import Message, plain_conversation
from chatplate.conversation.samples import ASKING, QUESTION
from chatplate.errors import Error, MessageError
from chatplate.fitting import Fitter


class Prober:
    def __init__(self, fitter: Fitter) -> None:
        self.fitter = fitter
        self.renderer = fitter.renderer

    def prompt(
        self,
        messages: list[Message],
        *,
        tools: list[dict[str, Any]] | None = None,
        variables: dict[str, Any] | None = None,
        generation_prompt: bool = False,
        fit: bool = True,
    ) -> str:
        if tools and fit and self.fitter.shapes.fix("tools") is None:  # known, and slow to find out again
            raise MessageError("the template does not take tools")
        chat = plain_conversation(messages, tools, None, variables, generation_prompt)
        return self.fitter.fit(chat).text if fit else self.renderer.render(chat)

    def render(self, messages: list[Message], **options: Any) -> str | None:
        """`prompt`, or None if the template or the fitter refuses."""
        try:
            return self.prompt(messages, **options)
        except Error:
            return None


def after_question(prober: Prober, turns: Sequence[Message] = (), **options: Any) -> str:
    """What the template writes after a user's text when these turns follow; "" if it refuses."""
    _, found, rest = (prober.render([ASKING, *turns], **options) or "").rpartition(QUESTION)
    return rest if found else ""
