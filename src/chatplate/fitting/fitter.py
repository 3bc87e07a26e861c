"""Fits chats to one template: reshape once from what probes found, render, and check the real prompt.

Only a failed check starts a search. Nothing is remembered of a request, so none depends on an earlier one.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from chatplate.conversation import Conversation, conversation_of, listed
from chatplate.errors import Error, LimitError, MessageError
from chatplate.fitting import shapes
from chatplate.fitting.capabilities import Capabilities
from chatplate.fitting.changes import Fitted, origins
from chatplate.fitting.faults import Checker, checked_messages, unlisted
from chatplate.fitting.locating import all_in_order
from chatplate.fitting.probes import PROBES
from chatplate.fitting.rules import OBJECT_SCHEMAS, PLAIN_SCHEMAS, SCHEMA_NOTES, Steps, in_order, reshape
from chatplate.fitting.schemas import Schemas
from chatplate.fitting.search import Search
from chatplate.fitting.trial import trial_chat
from chatplate.renderer import Renderer


class Plan(NamedTuple):
    steps: Steps  # what these shapes need wherever they stand
    likely: Steps  # those, and what they need in most places
    is_sure: bool  # probes and a trial cover every shape, so finding the texts in order is proof enough


class Fitter:
    def __init__(self, renderer: Renderer) -> None:
        self.renderer = renderer
        self.checker = Checker(renderer)
        self.shapes = Capabilities(self.checker)
        self.shapes_with_tools = Capabilities(self.checker, self.shapes)
        self._schemas = Schemas(self.checker, self.shapes_with_tools)
        self.plan = lru_cache(maxsize=256)(self._plan)
        self._hint = lru_cache(maxsize=256)(self._trial_steps)

    def fit(self, chat: Conversation) -> Fitted:
        settings = chat.documents, chat.variables, chat.add_generation_prompt, chat.continue_final_message
        return self.render(chat.messages, chat.tools, *settings)

    def render(
        self,
        messages: Iterable[Any],
        tools: Any,
        documents: Any,
        variables: Any,
        add_generation_prompt: bool | None,
        continue_final_message: bool | str,
        emulation: Callable[[], Steps] = tuple,
    ) -> Fitted:
        """A prompt that holds all of the chat. Raises MessageError for what cannot be expressed.

        `emulation` gives the steps that write tools and calls as text, if the template has none of its own.
        """
        turns, found = shapes.read_messages(
            messages if type(messages) is list else listed(messages, "messages")
        )
        given = conversation_of(
            turns, tools, documents, variables, add_generation_prompt, continue_final_message
        )
        if tools is not None:
            found |= shapes.TOOLS if given.tools else shapes.IRREGULAR
        if documents is not None and not given.documents:
            found |= shapes.IRREGULAR
        if found & shapes.TOOL_USE and (steps := emulation()):
            return self._after((OBJECT_SCHEMAS, *steps), given)
        steps, likely, is_sure = self.plan(found)
        fitted = None
        try:
            if is_sure and (likely is steps or self.checker.check(given, steps).fault):
                fitted = self._quickly(given, likely)
            if fitted is None:
                fitted = self._search(given, found).run(partial(self._hint, found))
        except LimitError:
            # No search goes on past a limit. But Hermes recurses without end on a schema that has no type.
            for rule in (PLAIN_SCHEMAS, SCHEMA_NOTES):
                if rule.edit(given) != given:
                    return self._after((rule,), given)
            raise
        return self._schemas.complete(fitted) if given.tools else fitted

    def _after(self, steps: Steps, given: Conversation) -> Fitted:
        chat, steps = reshape(given, rules=steps)
        try:
            return self.fit(chat).since(given, steps)
        except MessageError as error:
            error.index = error.index and next(iter(origins(given, steps)[error.index]), None)
            raise

    def _search(self, chat: Conversation, found: int) -> Search:
        capabilities = self.shapes_with_tools if chat.tools else self.shapes
        steps, likely, _ = self.plan(found)
        return Search(self.checker, capabilities, chat, steps, likely)

    def _trial_steps(self, found: int) -> Steps:
        """A search may try dozens of candidates, which costs little on the short trial chat."""
        try:
            return () if found & shapes.IRREGULAR else self._search(trial_chat(found), found).run().steps
        except Error:
            return ()

    def _plan(self, found: int) -> Plan:
        capabilities = self.shapes_with_tools if found & shapes.TOOLS else self.shapes
        known = {probe: capabilities.of(probe) for probe in PROBES if found & shapes.BITS[probe.name]}
        reasoning = capabilities.reasoning if found & shapes.REASONING else ()
        sure = [rule for probe, one in known.items() if not probe.by_position for rule in one.steps]
        steps = in_order([*sure, *reasoning])
        likely = in_order(
            [
                *steps,
                *(
                    rule
                    for probe, one in known.items()
                    if one.fix or probe.group == "orders"
                    for rule in one.steps
                ),
            ]
        )
        is_covered = not found & shapes.IRREGULAR and all(one.fix is not None for one in known.values())
        # Of several likely changes, some may not be needed, and a search finds the fewest.
        is_sure = is_covered and len(likely) <= len(steps) + 1
        is_sure = is_sure and not self.checker.check(trial_chat(found), likely).fault
        return Plan(steps, steps if likely == steps else likely, is_sure)

    def _quickly(self, given: Conversation, steps: Steps) -> Fitted | None:
        chat, checker = given, self.checker
        if steps:
            chat, steps = reshape(given, rules=steps)
        try:
            prompt = self.renderer.render(chat)
        except LimitError:
            raise
        except Error:
            return None
        fault, after_tools = unlisted(chat, prompt) if chat.tools or chat.documents else (None, 0)
        messages = checked_messages(chat)
        if fault or not all_in_order(messages, prompt, checker.delimiters, after_tools):
            return None
        if messages and messages[-1]["role"] == "tool" and checker.closes_the_turn(chat, prompt):
            return None
        return Fitted(prompt, chat, given, steps, checker.delimiters)
