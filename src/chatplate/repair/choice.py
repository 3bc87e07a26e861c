"""Chooses a template's repairs: the rules that fitting uses on the cases, where they harm no other case."""

from collections.abc import Sequence
from functools import cache
from math import inf
from typing import NamedTuple

from jinja2 import nodes

from chatplate.conversation import Conversation
from chatplate.errors import Error, LimitError
from chatplate.fitting import rules
from chatplate.fitting.rules import RULES, Rule, Steps, apply
from chatplate.repair.cases import MEDIA, Case
from chatplate.repair.conditions import CONDITIONS, When, holds
from chatplate.repair.emulated import JSON_CALLS, emulation_snippet
from chatplate.repair.prelude import Repair
from chatplate.repair.snippets import NO_MEDIA, PARTS_FOR_LLAMA, SNIPPETS, TAG_AS_TEXT
from chatplate.replies.emulation import emulation_steps
from chatplate.variant import Variant

_WORTH = 4  # of a mended prompt, against one that is whole either way but no longer what `render` gives


class Expected(NamedTuple):
    """What becomes of one case before any repair."""

    case: Case
    unfitted: str | None  # None if the template raises
    fitted: str | None  # what `render` gives; None if it refuses
    steps: Steps  # those that changed something

    @property
    def is_sound(self) -> bool:
        return self.fitted is not None and self.fitted == self.unfitted


class Chooser:
    def __init__(self, variant: Variant, cases: Sequence[Case]) -> None:
        self._variant = variant
        self._emulation = emulation_steps(variant.format.calls)
        self._order = (*self._emulation, *RULES)
        emulated = cache(lambda case: apply(self._emulation, case.chat))
        self._holds = cache(lambda condition, case: holds(condition, emulated(case)))
        self.expected = [self._expect(case) for case in cases]
        self._unsound = [one for one in self.expected if not one.is_sound]

    def repairs(self) -> list[Repair]:
        used = {rule for one in self._unsound for rule in one.steps}
        syntax = self._variant.format.calls.syntax
        snippets = {rule: (emulation_snippet(rule, syntax), None) for rule in self._emulation}
        snippets |= {rules.CALLS_AS_TEXT: (JSON_CALLS, None), **SNIPPETS}
        places = {
            rule: () if rule in self._emulation else self._where(rule) for rule in snippets if rule in used
        }
        chosen = {rule: when for rule, when in places.items() if when is not None}
        for rule in list(chosen):
            if self._is_spare(rule, chosen):
                del chosen[rule]
        media = [Repair(NO_MEDIA, kind) for kind in self._dropped_media()]
        # Fitting makes this rule anew for each chat, so it is known only by its name.
        tags = [Repair(TAG_AS_TEXT)] * any(rule.name == rules.EMPTY_REASONING.name for rule in used)
        repairs = [Repair(*snippets[rule], when, rule in self._emulation) for rule, when in chosen.items()]
        tree = self._variant.renderer.program.tree
        wraps = bool(repairs) and rules.AS_PARTS["user"] not in chosen and _loops_over_every_content(tree)
        return media + repairs + tags + [Repair(PARTS_FOR_LLAMA)] * wraps

    def _expect(self, case: Case) -> Expected:
        chat = case.chat
        unfitted = render(self._variant, chat)
        try:
            fitted = self._variant.fitter.render(
                chat.messages, chat.tools, None, None, None, False, lambda: self._emulation
            )
        except LimitError:
            raise
        except Error:
            return Expected(case, unfitted, None, ())
        steps = []
        for rule in fitted.steps:
            before, chat = chat, rule.edit(chat)
            steps += [rule] * (chat != before)
        return Expected(case, unfitted, fitted.text, tuple(steps))

    def _dropped_media(self) -> list[str]:
        """The types of part that no case gets into a prompt, though the template writes one all the same."""
        if not any(one.fitted for one in self.expected):
            return []
        tried = {
            kind: [one for one in self.expected if one.case.chat.messages == messages]
            for kind, messages in MEDIA.items()
        }
        return [
            kind
            for kind, cases in tried.items()
            if not any(one.fitted for one in cases) and any(one.unfitted for one in cases)
        ]

    def _where(self, rule: Rule) -> When | None:
        """The conditions under which it mends most and changes no sound prompt. None if there are none."""
        harmed = [one for one in self.expected if rule not in one.steps and self._harms(rule, one)]
        wanted = {rule, rules.LATE_SYSTEM} if rule is rules.SYSTEM_AS_USER else {rule}  # it does both
        worth: dict[Case, float] = {
            one.case: _WORTH for one in self._unsound if wanted.intersection(one.steps)
        }
        worth |= {one.case: -inf if one.is_sound else -1 for one in harmed}
        if not harmed:
            return ()
        # Always is the safer guess for chats unlike any case, so it wins unless it does real harm.
        is_harmless = not any(one.is_sound for one in harmed)
        if is_harmless and len(harmed) < 2:
            return ()
        everywhere, chosen = sum(worth.values()), []
        while True:
            gains = {one: sum(n for case, n in worth.items() if self._holds(one, case)) for one in CONDITIONS}
            if gains[best := max(gains, key=gains.__getitem__)] <= 0:
                break
            chosen.append(best)
            everywhere -= gains[best]
            worth = {case: n for case, n in worth.items() if not self._holds(best, case)}
        return () if everywhere >= 0 or (is_harmless and len(chosen) > 1) else tuple(chosen) or None

    def _is_spare(self, rule: Rule, chosen: dict[Rule, When]) -> bool:
        """Whether the other rules give what it does, in each case that uses it."""
        for one in self._unsound:
            if rule in one.steps:
                others = tuple(
                    other
                    for other in self._order
                    if other is not rule and other in chosen and self._applies(chosen[other], one.case)
                )
                if apply(others, one.case.chat) != apply(one.steps, one.case.chat):
                    return False
        return True

    def _applies(self, when: When, case: Case) -> bool:
        return not when or any(self._holds(condition, case) for condition in when)

    def _harms(self, rule: Rule, one: Expected) -> bool:
        if one.fitted is None:
            return False
        steps = [*one.steps]
        rank = self._order.index
        earlier = [step for step in steps if step in self._order and rank(step) < rank(rule)]
        before = apply(tuple(earlier), one.case.chat)
        if (after := rule.edit(before)) == before:
            return False
        later = tuple(step for step in steps if step not in earlier)
        return render(self._variant, apply(later, after)) != one.fitted


def _loops_over_every_content(tree: nodes.Template) -> bool:
    """With no test before it, as where Llama 3.2 looks for images."""
    loops = [inner for outer in tree.body if isinstance(outer, nodes.For) for inner in outer.body]
    return any(
        loop.iter.attr == "content"
        if isinstance(loop.iter, nodes.Getattr)
        else isinstance(loop.iter, nodes.Getitem) and loop.iter.arg == nodes.Const("content")
        for loop in loops
        if isinstance(loop, nodes.For)
    )


def render(variant: Variant, chat: Conversation) -> str | None:
    """As an engine would, with no fitting. None if the template raises."""
    try:
        return variant.renderer.render(chat)
    except LimitError:
        raise
    except Error:
        return None
