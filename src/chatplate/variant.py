"""One of a template's named texts ("default" or "tool_use"), and the road from a request to its prompt."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from chatplate.conversation import Request, plain_conversation
from chatplate.fitting import Change, Fitted, Fitter
from chatplate.format import Format
from chatplate.model import Model
from chatplate.prompt import Prompt
from chatplate.renderer import Renderer, Script

if TYPE_CHECKING:
    from chatplate.tokens import Encoder

UNKNOWN_VARIABLE = "unknown-variable"
_GIVEN_ANYWAY = frozenset(
    "messages tools documents add_generation_prompt raise_exception strftime_now".split()
)


class Variant:
    def __init__(self, script: Script, model: Model, declared_stop: tuple[str, ...]) -> None:
        self.model = model
        self.renderer = Renderer(script, model.special_tokens)
        self.fitter = Fitter(self.renderer)
        self.format = Format(self.fitter, model)
        self._declared_stop = declared_stop

    @cached_property
    def encoder(self) -> "Encoder":
        from chatplate.tokens import Encoder

        return Encoder(self.format, self.model)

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
            fitted = self.fitter.render(messages, tools, documents, variables, prompted, continued)
            if variables or notes:
                fitted.notes += (*notes, *self._unknown(variables or ()))
        else:
            chat = plain_conversation(messages, tools, documents, variables, prompted, continued)
            fitted = Fitted(self.renderer.render(chat), chat, chat)
        return Prompt(self, request, fitted.chat, fitted.text, fitted.changes)

    def _unknown(self, variables: Iterable[str]) -> Iterator[Change]:
        read = self.renderer.program.variables
        for name in variables:
            if name not in read and name not in self.renderer.special_tokens:
                names = ", ".join(sorted(read - _GIVEN_ANYWAY)) or "none"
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
        if effort and "reasoning_effort" in read:
            variables.setdefault("reasoning_effort", effort)
        if thinks is None and (switch or "reasoning_effort" not in read):
            thinks = effort != "none"
        if thinks is None:
            return variables, ()
        if "enable_thinking" in read:
            variables.setdefault("enable_thinking", thinks)
        elif switch:
            variables.setdefault(switch.variable, switch.on is thinks)
        elif thinks is not bool(self.format.reasoning):
            return variables or None, (Change("no-switch", None, "the template has no switch for reasoning"),)
        return variables or None, ()
