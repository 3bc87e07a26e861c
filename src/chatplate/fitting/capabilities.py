"""Which roles, orders and content a template takes. Each is probed when first asked about, and once."""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from chatplate.conversation import plain_conversation
from chatplate.conversation.samples import TOOLS
from chatplate.fitting import rules
from chatplate.fitting.faults import Checker, Fault, Outcome
from chatplate.fitting.probes import PROBE_NAMED, PROBES, REASONED, Probe
from chatplate.fitting.rules import USUAL, Rule, Steps, reshape

_RANK = {probe: rank for rank, probe in enumerate(PROBES)}
_PROBE_OF = {rule: probe for probe in reversed(PROBES) for fix in probe.fixes for rule in fix}


class Capability(NamedTuple):
    fix: Steps | None  # what the shape itself needs: nothing if it is taken, None if nothing helps
    steps: Steps  # those, with what the rest of the probe's chat needs


class Capabilities:
    """For chats with tools, or for those without: many templates take other branches then."""

    def __init__(self, checker: Checker, without_tools: Capabilities | None = None) -> None:
        self._checker = checker
        self._without_tools = without_tools
        self._with_tools = without_tools is not None
        self._known: dict[Probe, Capability] = {}

    def of(self, probe: Probe) -> Capability:
        if probe not in self._known:
            attempts = ((fix, *self._attempt(probe, fix)) for fix in ((), *probe.fixes))
            fixes = (Capability(fix, steps) for fix, steps, outcome in attempts if outcome.fault is None)
            self._known[probe] = next(fixes, Capability(None, ()))
        return self._known[probe]

    def fix(self, name: str) -> Steps | None:
        """The rules that the probe of this name needs: none if it renders whole, None if nothing helps."""
        return self.of(PROBE_NAMED[name]).fix

    def takes(self, name: str) -> bool:
        return self.fix(name) == ()

    def needs(self, rule: Rule) -> bool:
        if (probe := _PROBE_OF.get(rule)) is None or rule in USUAL:
            return rule in USUAL
        fix = self.of(probe).fix
        # A probe that only loses its tools still shows, without them, what its messages need.
        return self._without_tools.needs(rule) if fix is None and self._without_tools else rule in (fix or ())

    def unfitted(self, probe: Probe) -> Outcome:
        """What becomes of the probe on an engine that does no fitting."""
        return self._checker.check(probe.chat(self._with_tools))

    def alone(self, probe: Probe) -> Outcome:
        """What the probe's own shape does to it, once all that earlier probes need is done."""
        return self._attempt(probe, ())[1]

    @cached_property
    def reasoning(self) -> Steps:
        """The rule that gets the most reasoning into a prompt, if any does better than none."""
        chats = [
            plain_conversation(m, TOOLS[:1] if self._with_tools else None)
            for m in (REASONED[:3], REASONED[::3])
        ]
        chats = [reshape(chat, self.needs)[0] for chat in chats]

        def kept(steps: Steps) -> int:
            outcomes = [self._checker.check(rules.apply(steps, chat)) for chat in chats]
            return sum("Rzq" in (prompt or "") for prompt, fault in outcomes if not fault)

        return max(((), *((rule,) for rule in rules.REASONING_PLACES)), key=kept)

    def to_dict(self) -> dict[str, dict[str, str]]:
        """For each group and shape: "yes", "no", or "fitted: " and the names of the rules that it needs."""
        groups: dict[str, dict[str, str]] = {}
        for probe in PROBES:
            fix, steps = self.of(probe)
            names = ", ".join(dict.fromkeys(rule.name for rule in steps))
            groups.setdefault(probe.group, {})[probe.name] = (
                "no" if fix is None else f"fitted: {names}" if steps else "yes"
            )
        return groups

    def _attempt(self, probe: Probe, fix: Collection[Rule]) -> tuple[Steps, Outcome]:
        def wanted(rule: Rule) -> bool:
            earlier = _PROBE_OF.get(rule, probe)
            return rule in fix or (_RANK[earlier] < _RANK[probe] and rule in (self.of(earlier).fix or ()))

        chat, steps = reshape(probe.chat(self._with_tools and probe.name != "user"), wanted)
        outcome = self._checker.check(chat)
        if outcome.prompt and not outcome.fault and (parsed := rules.OBJECT_ARGUMENTS.edit(chat)) != chat:
            # A string must give what its object gives. Gemma 4 writes `{{"port": "Oslo"}}` for one.
            other, fault = self._checker.check(parsed)
            if other and not fault and "".join(other.split()) != "".join(outcome.prompt.split()):
                return steps, outcome._replace(
                    fault=Fault("encoded-twice", 1, "the arguments of tool_calls[0]")
                )
        return steps, outcome
