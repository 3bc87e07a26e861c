"""Finds the fewest changes that get a chat through a template, where the probes did not foresee its fault."""

from collections.abc import Callable, Iterator
from itertools import accumulate

from chatplate.conversation import Conversation
from chatplate.errors import Error, MessageError
from chatplate.fitting import rules
from chatplate.fitting.capabilities import Capabilities
from chatplate.fitting.changes import Fitted
from chatplate.fitting.faults import Checker, Fault, Outcome, media_fault, media_of
from chatplate.fitting.rules import AS_STRING, MERGE, Rule, Steps, in_order, reshape

# Mildest first. Each is tried alone. The second kind are then tried together, which ends at plain user and
# assistant turns that alternate.
_TRIED_ALONE: tuple[Steps, ...] = (
    *((rule,) for rule in (*rules.MEDIA_NAMES, *rules.TOOL_PLACES)),
    (rules.OBJECT_ARGUMENTS,),
    (rules.OBJECT_ARGUMENTS, rules.STRING_ARGUMENTS),
    (rules.OBJECT_ARGUMENTS, rules.TEXT_VALUES),
    (rules.TEXT_AS_REASONING,),
    (rules.TEXT_APART,),
    (rules.USER_BETWEEN,),
    *((rule,) for rule in rules.REPLY_BETWEEN),
    *((rules.USER_BETWEEN, rule) for rule in rules.REPLY_BETWEEN),
)
_TRIED_TOGETHER: tuple[Steps, ...] = (
    (rules.EMPTY_CONTENT, rules.DEVELOPER, *AS_STRING.values()),
    (rules.PLAIN_SCHEMAS,),
    (rules.RESULT_AS_JSON,),
    (rules.SCHEMA_NOTES,),
    (MERGE["system"], MERGE["user"], MERGE["assistant"]),
    (rules.NO_EMPTY_TURNS,),
    (rules.LATE_SYSTEM,),
    (rules.SYSTEM_AS_USER,),
    (rules.USER_FIRST,),
    (rules.ONE_CALL,),
    (rules.RESULT_AS_USER,),
    (rules.CALLS_AS_TEXT,),
)


class Search:
    def __init__(
        self, checker: Checker, capabilities: Capabilities, given: Conversation, sure: Steps, likely: Steps
    ) -> None:
        self._checker = checker
        self._capabilities = capabilities
        self._given = given
        # No prompt shows what is wrong with blank arguments, or with results that are out of order.
        self._sure = in_order([rules.EMPTY_ARGUMENTS, rules.RESULT_ORDER, *sure])
        self._likely = in_order([*self._sure, *likely])
        self._tried: dict[Steps, Outcome] = {}
        self._passes: list[tuple[dict[Rule, bool], Steps]] = []

    def run(self, hint: Callable[[], Steps] = tuple) -> Fitted:
        """`hint` gives what a chat like this one needed, and is asked only if the likely steps fail."""
        steps = next((steps for steps in self._candidates(hint) if not self._outcome(steps).fault), None)
        if steps is None:
            raise self._error()
        for rule in reversed(steps):
            fewer = tuple(step for step in steps if step is not rule)
            if rule not in self._sure and not self._outcome(fewer).fault:
                steps = fewer
        prompt = self._outcome(steps).prompt or ""
        chat, steps = reshape(self._given, rules=steps)
        return Fitted(prompt, chat, self._given, steps, self._checker.delimiters)

    def _outcome(self, steps: Steps) -> Outcome:
        if steps not in self._tried:
            self._tried[steps] = self._checker.check(self._given, steps)
        return self._tried[steps]

    def _candidates(self, hint: Callable[[], Steps]) -> Iterator[Steps]:
        yield self._sure
        if (fault := self._outcome(self._sure).fault) and self._is_hopeless(fault):
            return
        yield self._likely
        yield in_order([*self._likely, *hint()])
        keep_tags = rules.for_tags(self._checker.delimiters, self._given)
        for forced in ((), *_TRIED_ALONE, *_TRIED_TOGETHER, *accumulate(_TRIED_TOGETHER)):
            steps = self._with(forced)
            yield from ((*steps, *more) for more in ((), *keep_tags))
        for together in accumulate(_TRIED_TOGETHER):
            yield self._with((*together, rules.MEDIA_NAMES[0], rules.EMPTY_REASONING))
        yield ()

    def _with(self, forced: Steps) -> Steps:
        def is_wanted(rule: Rule) -> bool:
            return rule in forced or rule in self._sure or self._capabilities.needs(rule)

        # Most forced rules have nothing to change in this chat, so an earlier pass made the same choices.
        for choices, steps in self._passes:
            if all(is_wanted(rule) is choice for rule, choice in choices.items()):
                return steps
        choices = {}
        steps = reshape(self._given, lambda rule: choices.setdefault(rule, is_wanted(rule)))[1]
        self._passes.append((choices, steps))
        return steps

    def _is_hopeless(self, fault: Fault) -> bool:
        """Tools or documents that the template has no place for, however the messages are arranged."""
        if fault.subject.startswith("tools["):
            return (
                self._capabilities.fix("tools") is None
                and "tools" not in self._checker.renderer.program.variables
            )
        return (
            fault.subject.startswith("documents[")
            and "documents" not in self._checker.renderer.program.variables
        )

    def _error(self) -> Error:
        """The attempt that got furthest shows what is really in the way."""
        faults = {steps: fault for steps, (_, fault) in self._tried.items() if fault}
        if harms := [fault for fault in faults.values() if fault.error is None]:
            # In one message, a fault that names a part says more than one that names the content.
            fault = max(harms, key=lambda fault: (fault.index or 0, fault.subject.startswith("content[")))
            if self._is_hopeless(fault):
                name = fault.subject.partition("[")[0]
                return MessageError(f"the template never reads {name}, so the model would not see them")
            return MessageError(f"the template {fault}, however the chat is arranged", fault.index)
        if self._capabilities.fix("user") is not None:
            for index, place, part in media_of(self._given):
                if not self._capabilities.takes("image") or self._given.messages[index]["role"] != "user":
                    return MessageError(f"the template {media_fault(index, place, part)}", index)
        error = faults[self._with(())].error
        assert error
        return error
