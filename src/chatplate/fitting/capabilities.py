"""Which roles, orders and content a template takes. Each is probed when first asked about, and once."""

from collections.abc import Callable, Collection
from functools import cached_property

from chatplate.conversation import Conversation
from chatplate.fitting.cuts import Cuts
from chatplate.fitting.marking import Twin, twin_of
from chatplate.fitting.probes import PROBES, Cure, Probe
from chatplate.fitting.rules import RULES, USUAL, Rule
from chatplate.fitting.verdict import Verdict, judge
from chatplate.renderer import Renderer

_BY_NAME = {probe.name: probe for probe in PROBES}
_RANK = {probe: rank for rank, probe in enumerate(PROBES)}
_PROBE_OF = {rule: probe for probe in PROBES for cure in probe.cures for rule in cure}


def reshape(chat: Conversation, wanted: Callable[[Rule], bool]) -> tuple[Conversation, Cure]:
    """Applies the rules that are wanted. Only those that would change something are asked about."""
    applied = []
    for rule in RULES:
        edited = rule.edit(chat)
        if edited != chat and wanted(rule):
            chat = edited
            applied.append(rule)
    return chat, tuple(applied)


class Capabilities:
    def __init__(self, renderer: Renderer) -> None:
        self.renderer = renderer
        self._cures: dict[Probe, Cure | None] = {}

    @cached_property
    def cuts(self) -> Cuts:
        return Cuts(self.renderer.program.tree)

    def fix(self, name: str) -> Cure | None:
        """The rules that the probe of this name needs: none if it renders whole, None if nothing helps."""
        probe = _BY_NAME[name]
        if probe not in self._cures:
            cures = ((), *probe.cures)
            self._cures[probe] = next((cure for cure in cures if self._attempt(probe, cure).whole), None)
        return self._cures[probe]

    def takes(self, name: str) -> bool:
        return self.fix(name) == ()

    def needs(self, rule: Rule) -> bool:
        probe = _PROBE_OF.get(rule)
        return rule in USUAL if probe is None else rule in (self.fix(probe.name) or ())

    def unfitted(self, probe: Probe) -> Verdict:
        """What becomes of `probe.chat` on an engine that does no fitting."""
        return judge(self.renderer, twin_of(probe.chat, self.cuts))

    def alone(self, probe: Probe) -> Verdict:
        """What the probe's own shape does to it, once all that earlier probes need is done."""
        return self._attempt(probe, ())

    def to_dict(self) -> dict[str, dict[str, str]]:
        """For each group and shape: "yes", "no", or "fitted: " and the names of the rules that it needs."""
        groups: dict[str, dict[str, str]] = {}
        for probe in PROBES:
            groups.setdefault(probe.group, {})[probe.name] = self._describe(probe)
        return groups

    def _describe(self, probe: Probe) -> str:
        if (cure := self.fix(probe.name)) is None:
            return "no"
        if self.unfitted(probe).whole:
            return "yes"
        _, applied = self._reshaped(probe, cure)
        return "fitted: " + ", ".join(dict.fromkeys(rule.name for rule in applied))

    def _attempt(self, probe: Probe, cure: Collection[Rule]) -> Verdict:
        return judge(self.renderer, self._reshaped(probe, cure)[0])

    def _reshaped(self, probe: Probe, cure: Collection[Rule]) -> tuple[Twin, Cure]:
        def wanted(rule: Rule) -> bool:
            return rule in cure or (_RANK[_PROBE_OF.get(rule, probe)] < _RANK[probe] and self.needs(rule))

        twin = twin_of(probe.chat, self.cuts)
        chat, applied = reshape(twin.chat, wanted)
        return Twin(chat, twin.marks), applied
