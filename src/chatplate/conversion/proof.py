"""Renders a generated template beside its source, and says for each area what is the same."""

import re
from collections.abc import Iterator
from itertools import groupby

from chatplate.conversation import Conversation
from chatplate.conversion.cases import BASIC_AREAS, CASES, TOOL_CASES, Case, phrase_cases, reasoning_cases
from chatplate.dialects.generated import Generated, Outcome
from chatplate.errors import Error, LimitError
from chatplate.probing.markers import agreement
from chatplate.template import Template
from chatplate.tokens.wording import read_wording

__all__ = ["cases_for", "first_difference", "prove"]

_MOST_PHRASES = 12
_JSON_SPELLING = re.compile(r"\\u00(3c|3e|26)|\s+")


def first_difference(source: str, other: str, names: tuple[str, str] = ("the source", "the result")) -> str:
    place = agreement(source, other)
    before = source[max(0, place - 24) : place]
    ours, theirs = (repr(text[place : place + 40]) if text[place:] else "nothing" for text in (source, other))
    where = f"after {before!r}" if place else "at the start"
    return f"{where}, {names[0]} has {ours} and {names[1]} has {theirs}"


def sought_phrases(template: Template) -> list[str]:
    """The texts that a template looks for, other than its reasoning tags."""
    sought = read_wording(template.variant().renderer.program.tree, template.model.special_tokens).sought
    reasoning = template.format.reasoning
    return sorted(sought - {reasoning.open.strip(), reasoning.close.strip()} if reasoning else sought)


def cases_for(template: Template) -> list[Case]:
    cases = list(CASES)
    format = template.variant(TOOL_CASES[0].chat.tools).format
    has_tools = format.shapes.fix("tools") is not None
    if has_tools:
        cases += TOOL_CASES
    if reasoning := template.format.reasoning:
        switch = (reasoning.switch.variable, reasoning.switch.on) if reasoning.switch else None
        more = reasoning_cases((reasoning.open, reasoning.close), switch, has_tools)
        cases += sorted(more, key=lambda case: case.area != "reasoning")
    return cases + phrase_cases(sought_phrases(template)[:_MOST_PHRASES])


def prove(source: Template, generated: Generated) -> Iterator[Outcome]:
    comparison, cases = _Comparison(source, generated), cases_for(source)
    if generated.exchange:
        cases = [_as_exchange(case) for case in cases]
        cases.sort(key=lambda case: case.area == "several turns")
    for area, group in groupby(cases, lambda case: case.area):
        outcomes = []
        for outcome in filter(None, map(comparison.compare, group)):
            outcomes.append(outcome)
            if (
                outcome.status != "exact"
                and not outcome.by_engine
                and (outcome.is_fatal or area not in BASIC_AREAS)
            ):
                break
        if outcomes:
            yield max(
                outcomes,
                key=lambda one: (one.is_fatal, one.status != "exact", not one.by_engine, bool(one.detail)),
            )
        elif area == "plain chat":
            detail = "the source renders no plain chat, so there is nothing to compare"
            yield Outcome(area, "not expressible", detail, is_fatal=not generated.is_copy)


def _as_exchange(case: Case) -> Case:
    several = case.area in BASIC_AREAS and any(m["role"] == "assistant" for m in case.chat.messages)
    return case._replace(area="several turns") if several else case


class _Comparison:
    def __init__(self, source: Template, generated: Generated) -> None:
        self._source = source
        self._generated = generated
        self._bos = source.model.special_tokens.get("bos_token", "") if generated.adds_bos else ""

    def _expected(self, chat: Conversation, fit: bool) -> tuple[str | None, str]:
        """The source's prompt, if it has one, and the first thing that fitting changed for it."""
        variant = self._source.variant(chat.tools)
        try:
            chat, changes = variant.fitter.fit(chat) if fit else (chat, ())
            prompt = variant.renderer.render(chat)
        except LimitError:
            raise
        except Error:
            return None, ""
        told = (
            change.description
            for change in changes
            if change.index is not None and change.rule != "content-parts"
        )
        return prompt.removeprefix(self._bos), next(told, "")

    def compare(self, case: Case) -> Outcome | None:
        """None if the source itself refuses the case."""
        generated, area = self._generated, case.area
        expected, fitted = self._expected(case.chat, fit=not generated.is_copy)
        if expected is None:
            return None
        is_fatal = area == generated.exchange if generated.exchange else area in BASIC_AREAS
        variant = generated.read_back.variant(case.chat.tools)
        if case.chat.tools and not generated.is_copy and "tools" not in variant.renderer.program.variables:
            return Outcome(area, "not expressible", generated.no_tools) if area == "tools" else None
        try:
            actual = variant.renderer.render(case.chat).removeprefix(self._bos)
        except Error as error:
            cause = getattr(error, "cause", error)
            return Outcome(
                area, "not expressible", f"the result refuses {case.title}: {cause}", is_fatal=is_fatal
            )
        if actual == expected:
            return self._same(case, fitted, actual)
        if expected != self._expected(case.chat, fit=not generated.is_copy)[0]:
            return Outcome(area, "different", "the source writes the time of day", is_fatal=is_fatal)
        difference = f"with {case.title}: {first_difference(expected, actual)}"
        if area not in BASIC_AREAS and generated.preprocessing and self._is_engines_doing(case.chat, actual):
            return Outcome(
                area,
                "different",
                f"only because {generated.preprocessing.description}; {difference}",
                by_engine=True,
            )
        return Outcome(area, "different", difference, is_fatal=is_fatal)

    def _same(self, case: Case, fitted: str, actual: str) -> Outcome:
        if not fitted:
            return Outcome(case.area, "exact")
        if self._expected(case.chat, fit=False)[0] in (None, actual):
            return Outcome(case.area, "exact", f"as fitted: {fitted}")
        detail = f"on purpose: the source damages {case.title}, and the result is as fitted: {fitted}"
        return Outcome(case.area, "different", detail)

    def _is_engines_doing(self, chat: Conversation, actual: str) -> bool:
        assert self._generated.preprocessing
        expected = self._expected(self._generated.preprocessing.apply(chat), fit=True)[0]
        if expected is None or not chat.tools:
            return expected == actual
        return _unspelled(expected) == _unspelled(actual) and _layout_spaces(expected) == _layout_spaces(
            actual
        )


def _unspelled(prompt: str) -> str:
    return _JSON_SPELLING.sub(lambda found: chr(int(found[1], 16)) if found[1] else "", prompt)


def _layout_spaces(prompt: str) -> list[str]:
    """The runs of whitespace that cannot be JSON's own."""
    return re.findall(r"(?<![,:{\[\s])\s++(?![}\]])", prompt)
