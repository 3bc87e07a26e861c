"""Renders a generated template beside its source, and gives one verdict for each area."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from chatplate.conversation import Request
from chatplate.conversion.cases import BASIC_AREAS, Case, cases_for
from chatplate.dialects.generated import Generated, Outcome
from chatplate.errors import Error, LimitError, RefusalError
from chatplate.probing.markers import agreement
from chatplate.prompt import Prompt
from chatplate.template import Template

__all__ = ["cases_for", "diff", "first_difference", "prove", "source_prompt", "verdicts"]

# Fitting's rules that only hand a template the same data in the form that it reads, as any caller must.
_FORMS = re.compile(
    r"content-.*|part-type|null-content|arguments-.*|call-(id|form)|result-(name|role)|tool-.*|reasoning-.*|empty-reasoning"
)
_JSON_SPELLING = re.compile(r'\\u00(3c|3e|26)|(?<=[,:{\[])\s++(?=["{\[\d-]|true|false|null)|\s++(?=[}\]])')
_BEFORE, _WIDTH = 20, 68  # of a diff's lines
_CAUSES = {
    "padded text": "the source trims messages another way",
    "empty text": "the source treats an empty message specially",
    "Unicode spaces": "the source trims Unicode spaces, and the result does not",
    "inline reasoning": "the source moves or removes reasoning tags in an answer's text",
    "special phrases": "the source looks for {} in messages",
}


def first_difference(source: str, other: str, names: tuple[str, str] = ("the source", "the result")) -> str:
    place = agreement(source, other)
    before = source[max(0, place - 24) : place]
    ours, theirs = (repr(text[place : place + 40]) if text[place:] else "nothing" for text in (source, other))
    where = f"after {before!r}" if place else "at the start"
    return f"{where}, {names[0]} has {ours} and {names[1]} has {theirs}"


def prove(source: Template, generated: Generated) -> list[Outcome]:
    cases = cases_for(source)
    if generated.exchange:
        cases = sorted(map(_as_exchange, cases), key=lambda case: case.area == "several turns")
    proof = list(verdicts(cases, _Comparison(source, generated).compare))
    if not any(outcome.area == "plain chat" for outcome in proof):
        detail = "the source renders no plain chat, so there is nothing to compare"
        proof.insert(0, Outcome("plain chat", "not expressible", detail, is_fatal=not generated.is_copy))
    return proof


def verdicts(cases: Iterable[Case], compare: Callable[[Case], Outcome | None]) -> Iterator[Outcome]:
    """For each area, the first of its worst outcomes."""
    for _, group in groupby(cases, lambda case: case.area):
        if outcomes := list(filter(None, map(compare, group))):
            yield max(outcomes, key=lambda one: (one.is_fatal, one.status != "exact", not one.by_engine))


def source_prompt(template: Template, case: Case, fit: bool = False) -> Prompt | Error:
    """As transformers renders it, or as `render` does."""
    request = Request(case.chat.messages, case.chat.tools, None, case.chat.variables, fit=fit)
    try:
        return template.prompt(replace(request, thinking=case.thinking))
    except LimitError:
        raise
    except Error as error:
        return error


def reshaping(prompt: Prompt) -> str:
    """The first thing that fitting changed, beyond the form of the data."""
    return next((one.description for one in prompt.changes if not _FORMS.fullmatch(one.rule)), "")


def _as_exchange(case: Case) -> Case:
    several = case.area in BASIC_AREAS and any(m["role"] == "assistant" for m in case.chat.messages)
    return case._replace(area="several turns") if several else case


class _Comparison:
    def __init__(self, source: Template, generated: Generated) -> None:
        self._source = source
        self._generated = generated
        self._bos = source.model.special_tokens.get("bos_token", "") if generated.adds_bos else ""

    def _text(self, prompt: Prompt | Error) -> str | None:
        return None if isinstance(prompt, Error) else prompt.text.removeprefix(self._bos)

    def compare(self, case: Case) -> Outcome | None:
        """None if the source does not take the case."""
        generated, area = self._generated, case.area
        if case.chat.tools and generated.no_tools:
            return Outcome(area, "not expressible", generated.no_tools)
        if case.thinking is None:
            case = case._replace(thinking=generated.thinking)
        result, own = source_prompt(generated.read_back, case), source_prompt(self._source, case)
        actual = self._text(result)
        if actual is not None and actual == self._text(own):
            return Outcome(area, "exact")

        fitted = source_prompt(self._source, case, fit=True)
        reshaped = "" if isinstance(fitted, Error) else reshaping(fitted)
        if generated.is_copy and isinstance(own, Error):
            # Kimi K2 changes a list, which transformers' sandbox forbids. A template may refuse on purpose.
            if isinstance(own, RefusalError) or not reshaped:
                return None
            detail = f"the source itself fails on {case.title} ({_cause(own)}): try `chatplate fix`"
            return Outcome(area, "not expressible", detail)
        expected = self._text(own if isinstance(fitted, Error) or generated.is_copy else fitted)
        if expected is None:
            return None
        if actual is None:
            outcome = Outcome(area, "not expressible", f"the result refuses {case.title}: {_cause(result)}")
        else:
            outcome = self._difference(case, expected, actual)
        if outcome.status != "exact" and not outcome.by_engine:
            if reshaped and actual is not None and not case.chat.tools:
                outcome = outcome._replace(diff=diff(self._text(own), actual))
            return outcome._replace(
                is_fatal=area == generated.exchange if generated.exchange else area in BASIC_AREAS
            )
        if reshaped:
            fault = "refuses" if isinstance(own, Error) else "damages"
            lines = () if case.chat.tools else diff(self._text(own), actual or "")
            return Outcome(
                area, "different", f"on purpose: the source {fault} {case.title}, so {reshaped}", diff=lines
            )
        return outcome

    def _difference(self, case: Case, expected: str, actual: str) -> Outcome:
        if actual == expected:
            return Outcome(case.area, "exact")
        generated, received, causes = self._generated, expected, []
        if case.area not in BASIC_AREAS:
            for cause, change in generated.preprocessing:
                if (chat := change(case.chat)) != case.chat or case.chat.tools:
                    case = case._replace(chat=chat)
                    before, received = (
                        received,
                        self._text(source_prompt(self._source, case, True)) or received,
                    )
                    causes += [cause] * (received != before)
        elif self._text(source_prompt(self._source, case, True)) not in (expected, None):
            return Outcome(case.area, "different", "the source writes the time of day")
        has_json = bool(case.chat.tools and generated.json_spelling)
        if received == actual or (has_json and _unspelled(received) == _unspelled(actual)):
            cause = causes[0] if causes else generated.json_spelling
            return Outcome(
                case.area, "different", cause, True, diff=diff(expected, actual, has_json and bool(causes))
            )
        cause = _CAUSES.get(case.area, "the result lays out {} another way").format(case.title)
        return Outcome(case.area, "different", cause, diff=diff(received, actual, has_json))


def _cause(error: object) -> str:
    return str(getattr(error, "cause", error)).rstrip(".")


def _unspelled(prompt: str) -> str:
    return _JSON_SPELLING.sub(lambda found: chr(int(found[1], 16)) if found[1] else "", prompt)


def diff(source: str | None, result: str, is_respelled: bool = False) -> tuple[str, ...]:
    """Each prompt around their first difference, other than one in the spelling of JSON."""
    if source is None:
        return ()
    place = agreement(*map(_unspelled if is_respelled else str, (source, result)))
    lines = []
    for sign, text in (("-", source), ("+", result)):
        own = place
        for found in _JSON_SPELLING.finditer(text) if is_respelled else ():
            own += len(found[0]) - bool(found[1]) if found.start() < own else 0
        before, after = _visible(text[max(0, own - _BEFORE) : own]), _visible(text[own : own + _WIDTH])
        shown = "…" * (own > _BEFORE) + before + after
        lines.append(f"{sign} {shown[:_WIDTH]}{'…' * (len(shown) > _WIDTH)}")
    return tuple(lines)


def _visible(text: str) -> str:
    return "".join(one if one.isprintable() else repr(one)[1:-1] for one in text)
