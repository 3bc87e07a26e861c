"""One of a template's named texts ("default" or "tool_use"), and the road from a request to its prompt."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from typing import Any

from chatplate.conversation import Conversation, Request, plain_conversation
from chatplate.conversation.samples import sample_chat
from chatplate.fitting import Change, Fitted, Fitter
from chatplate.fitting.rules import Steps
from chatplate.format import Format
from chatplate.model import Model
from chatplate.prompt import Prompt
from chatplate.renderer import Renderer, TemplateSource
lazy from chatplate.replies.emulation import emulation_steps
lazy from chatplate.tokens import Encoder

UNKNOWN_VARIABLE = "unknown-variable"
GIVEN_ANYWAY = frozenset(
    "messages tools documents add_generation_prompt raise_exception strftime_now".split()
)


class Variant:
    def __init__(self, script: TemplateSource, model: Model, declared_stop: tuple[str, ...]) -> None:
        self.model = model
        self.renderer = Renderer(script, model.special_tokens)
        self.fitter = Fitter(self.renderer)
        self.format = Format(self.fitter, model)
        self._declared_stop = declared_stop
        self._emulation = cache(self._emulation_steps)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.format, self.model, self.renderer.render)

    @cached_property
    def stop(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self._declared_stop, *self.format.stop, *self.model.end_tokens)))

    def prompt(self, request: Request) -> Prompt:
        variables = request.variables
        notes: tuple[Change, ...] = ()
        if request.thinking is not None or request.reasoning_effort:
            variables, notes = self._with_reasoning(request)
        messages, tools, documents = request.messages, request.tools, request.documents
        prompted, continued = request.add_generation_prompt, request.continue_final_message
        if request.fit:
            fitted = self.fitter.render(
                messages, tools, documents, variables, prompted, continued, self._emulation
            )
            if variables or notes:
                fitted.notes += (*notes, *self._unknown(variables or ()))
        else:
            chat = plain_conversation(messages, tools, documents, variables, prompted, continued)
            fitted = Fitted(self.renderer.render(chat), chat, chat)
        return Prompt(self, request, fitted)

    def _emulation_steps(self) -> Steps:
        return emulation_steps(self.format.calls)

    def _unknown(self, variables: Iterable[str]) -> Iterator[Change]:
        read = self.renderer.program.variables
        for name in variables:
            if name not in read and name not in self.renderer.special_tokens:
                names = ", ".join(sorted(read - GIVEN_ANYWAY)) or "none"
                yield Change(
                    UNKNOWN_VARIABLE,
                    None,
                    f"the template never reads the variable {name!r}; it reads: {names}",
                )

    def _with_reasoning(self, request: Request) -> tuple[Mapping[str, Any] | None, tuple[Change, ...]]:
        """The request's variables, with its wishes for reasoning under this template's names for them."""
        variables, read = dict(request.variables or {}), self.format.variables
        effort, thinks = request.reasoning_effort, request.thinking
        switch = self.format.reasoning and self.format.reasoning.switch
        notes = []
        if level := effort and self._level(effort):
            variables.setdefault("reasoning_effort", level)
        elif effort not in (None, "none"):
            notes.append(
                Change("unused-effort", None, f"the template has no reasoning effort {effort!r:.40}")
            )
        thinks = effort != "none" if thinks is None else thinks
        if "enable_thinking" in read:
            variables.setdefault("enable_thinking", thinks)
        elif switch:
            variables.setdefault(switch.variable, switch.on is thinks)
        elif not level and thinks is not bool(self.format.reasoning):
            notes.append(Change("no-switch", None, "the template has no switch for reasoning"))
        return variables or None, tuple(notes)

    def _level(self, effort: str) -> str | None:
        """This effort as the template takes it, or None if it reads none, or refuses this one."""
        if "reasoning_effort" not in self.format.variables:
            return None
        # gpt-oss would print "Reasoning: none", and was trained on low, medium and high.
        if effort in ("none", "minimal") and not re.search(
            f"['\"]{effort}['\"]", self.renderer.script.source
        ):
            effort = "low"
        sample = Conversation(sample_chat("U"), variables={"reasoning_effort": effort})
        return None if self.fitter.checker.render(sample) is None else effort
