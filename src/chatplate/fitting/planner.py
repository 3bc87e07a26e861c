"""Finds the fewest changes that get a chat through a template whole, by trying them on its twin."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from chatplate.conversation import Conversation
from chatplate.fitting import rules
from chatplate.fitting.capabilities import Capabilities, reshape
from chatplate.fitting.marking import ORIGIN, Twin, twin_of
from chatplate.fitting.probes import Cure
from chatplate.fitting.rules import AS_STRING, MERGE, Rule
from chatplate.fitting.verdict import Fault, Verdict, judge, media_fault, media_of


class Change(NamedTuple):
    rule: str  # a stable name
    index: int | None  # type: ignore[assignment]  # of the caller's message
    description: str

    def __str__(self) -> str:
        return self.description if self.index is None else f"messages[{self.index}]: {self.description}"


class Plan(NamedTuple):
    """It holds for every chat of one shape."""

    steps: Cure = ()
    changes: tuple[Change, ...] = ()
    fault: Fault | None = None  # what no change cures


# For faults that the probes did not foresee, mildest first. Each is tried alone. The second kind are then
# tried together, which ends at plain user and assistant turns that alternate.
_TRIED_ALONE: tuple[Cure, ...] = (
    *((rule,) for rule in (*rules.MEDIA_NAMES, *rules.TOOL_PLACES)),
    (rules.EMPTY_REASONING,),
    (rules.OBJECT_ARGUMENTS,),
    (rules.OBJECT_ARGUMENTS, rules.STRING_ARGUMENTS),
    (rules.TEXT_APART,),
    (rules.USER_BETWEEN,),
    (rules.REPLY_BETWEEN,),
    (rules.USER_BETWEEN, rules.REPLY_BETWEEN),
)
_TRIED_TOGETHER: tuple[Cure, ...] = (
    (rules.EMPTY_CONTENT, rules.DEVELOPER, *AS_STRING.values()),
    (MERGE["system"], MERGE["user"], MERGE["assistant"]),
    (rules.NO_EMPTY_TURNS,),
    (rules.LATE_SYSTEM,),
    (rules.SYSTEM_AS_USER,),
    (rules.USER_FIRST,),
    (rules.ONE_CALL,),
    (rules.RESULT_AS_USER,),
    (rules.CALLS_AS_TEXT,),
)


def plan_for(chat: Conversation, shapes: Capabilities) -> Plan:
    """Blank arguments are never right as they are, and could hold no mark, so they are mended first."""
    mended = rules.EMPTY_ARGUMENTS.edit(chat)
    pairs = enumerate(zip(chat.messages, mended.messages, strict=True))
    blanks = tuple(_change(rules.EMPTY_ARGUMENTS, index) for index, (old, new) in pairs if old != new)
    plan = _Search(twin_of(mended, shapes.cuts), shapes).plan()
    return Plan((rules.EMPTY_ARGUMENTS, *plan.steps), blanks + plan.changes, plan.fault) if blanks else plan


def apply(steps: Iterable[Rule], chat: Conversation) -> Conversation:
    for rule in steps:
        chat = rule.edit(chat)
    return chat


def _change(rule: Rule, index: int | None) -> Change:
    return Change(rule.name, index, rule.description)


class _Search:
    def __init__(self, twin: Twin, shapes: Capabilities) -> None:
        self.twin = twin
        self.shapes = shapes
        self.verdicts: dict[Cure, Verdict] = {}

    def plan(self) -> Plan:
        steps = next((steps for steps in self._candidates() if self._verdict(steps).whole), None)
        if steps is None:
            return self._failure()
        for rule in reversed(steps):
            fewer = tuple(step for step in steps if step is not rule)
            if rule is not rules.DEVELOPER and self._verdict(fewer).whole:
                steps = fewer
        steps = self._with_reasoning(steps)
        return Plan(steps, (*self._changes(steps), *self._fresh_reasoning_lost(steps)))

    def _verdict(self, steps: Cure) -> Verdict:
        if steps not in self.verdicts:
            twin = Twin(apply(steps, self.twin.chat), self.twin.marks)
            self.verdicts[steps] = judge(self.shapes.renderer, twin)
        return self.verdicts[steps]

    def _candidates(self) -> Iterator[Cure]:
        yield ()
        yield self._steps(())
        yield from map(self._steps, (*_TRIED_ALONE, *_TRIED_TOGETHER))
        for together in accumulate(_TRIED_TOGETHER):
            yield self._steps(together)
            yield self._steps((*together, rules.MEDIA_NAMES[0], rules.EMPTY_REASONING))

    def _steps(self, forced: Cure) -> Cure:
        return reshape(self.twin.chat, lambda rule: rule in forced or self.shapes.needs(rule))[1]

    def _with_reasoning(self, steps: Cure) -> Cure:
        if lost := self._verdict(steps).reasoning_lost:
            for rule in rules.REASONING_PLACES:
                verdict = self._verdict((*steps, rule))
                if verdict.whole and len(verdict.reasoning_lost) < len(lost):
                    return (*steps, rule)
        return steps

    def _fresh_reasoning_lost(self, steps: Cure) -> Iterator[Change]:
        """Reasoning before the last user turn is expected to go, so only the rest is worth a word."""
        asked = max((m[ORIGIN] for m in self.twin.chat.messages if m["role"] == "user"), default=-1)
        for index in dict.fromkeys(self._verdict(steps).reasoning_lost):
            if index is not None and index > asked:
                yield Change("reasoning-dropped", index, "the template leaves this reasoning out")

    def _changes(self, steps: Cure) -> Iterator[Change]:
        chat = self.twin.chat
        for rule in steps:
            edited = rule.edit(chat)
            before, after = _by_origin(chat), _by_origin(edited)
            touched: list[int | None] = [
                index for index in before if index is not None and before[index] != after.get(index)
            ]
            yield from (_change(rule, index) for index in touched or [None])
            chat = edited

    def _failure(self) -> Plan:
        """The attempt that came closest shows what is really in the way."""
        rendered = [(steps, v.faults) for steps, v in self.verdicts.items() if v.prompt is not None]
        if rendered:
            steps, faults = min(rendered, key=lambda attempt: len(attempt[1]))
            return Plan(steps, (), faults[0])
        steps = self._steps(())
        if self.shapes.fix("user") is not None:
            for _, message, part in media_of(self.twin.chat):
                if not self.shapes.takes("image") or message["role"] != "user":
                    return Plan(steps, (), media_fault(message, part))
        return Plan(steps, tuple(self._changes(steps)), self._verdict(steps).faults[0])


def _by_origin(chat: Conversation) -> dict[int | None, list[object]]:
    groups: dict[int | None, list[object]] = {}
    for message in chat.messages:
        groups.setdefault(message.get(ORIGIN), []).append(message)
    return groups
