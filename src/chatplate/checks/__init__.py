"""Finds a template's faults before its users do."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from difflib import get_close_matches

from chatplate.checks import shapes, source, tokens, turns
from chatplate.checks.differences import Difference, diff
from chatplate.checks.engines import engines_of, with_stand_in_tokens
from chatplate.checks.findings import JINJA_ENGINES, RULES, SEVERITIES, Finding, finding_for
from chatplate.checks.lines import Lines
from chatplate.errors import Error, TemplateError
from chatplate.loading.usable import require_usable
from chatplate.model import Model, TemplateCopy
from chatplate.probing.builtins import find_builtin
from chatplate.renderer import JinjaSource
from chatplate.template import Template
lazy from chatplate.checks.against import compare
lazy from chatplate.repair import repair

__all__ = ["RULES", "Difference", "Finding", "check", "diff", "finding_for", "require_rules"]

_OUTRIGHT_FAULTS = ("json-escapes", "double-bos", "missing-generation-prompt", "forbidden-call")
_WHATEVER_THE_ENGINE = (
    "sandbox",
    "runaway",
    "unparsable-calls",
)  # each has its own sandbox, limits and parser


def check(
    template: Template,
    *,
    ignore: Collection[str] = (),
    against: str | None = None,
    engine_model: str | None = None,
) -> list[Finding]:
    """Errors first. `against` is the URL of a running engine, whose prompts are compared too."""
    if not isinstance(template, Template):
        raise Error(f"check takes a Template, not {type(template).__name__}: chatplate.load makes one")
    require_rules(ignore)
    found = list(_in_model(template) if _is_models_own(template) else _in_variants(template))
    if against:
        found += compare(template, against, engine_model)
    kept = (finding for finding in found if finding.rule not in ignore)
    return sorted(kept, key=lambda finding: SEVERITIES.index(finding.severity))


def require_rules(names: Collection[str]) -> None:
    for name in names:
        if name not in RULES:
            near = get_close_matches(name, RULES, n=1)
            raise Error(f"there is no rule {name!r}" + (f": did you mean {near[0]}?" if near else ""))


def _is_models_own(template: Template) -> bool:
    model = template.model
    default = model.templates.get("default")
    return template.origin.fallback or (
        default is not None and template.origin.place == model.address(default)
    )


def _in_variants(template: Template) -> Iterator[Finding]:
    yield from _in_template(template)
    if template.tool_script:
        own = Template(template.tool_script, stop=template.declared_stop, model=template.model)
        yield from _in_template(own, needs_tools=True)


def _in_model(template: Template) -> Iterator[Finding]:
    """Each of its named templates. A cause that they share is reported once."""
    model = template.model
    for copy in model.copies:
        if model.disagrees(copy):
            message = f"it differs from {model.templates[copy.name].place}, which only some engines read"
            yield Finding.of("copies-disagree", message, place=model.address(copy))
    if not model.name:
        message = "it leaves the template to its model, and names none: check the model itself"
        yield Finding.of("missing-template", message, "warning")
    elif not (default := model.templates.get("default")) or not (default.text.strip() or default.fault):
        yield Finding.of(
            "missing-template",
            "the model has no default chat template",
            place=model.name,
            engines=JINJA_ENGINES,
        )
    seen = set()
    for copy in model.templates.values():
        for finding in _in_copy(copy, template):
            needs_input = finding.rule == "needs-input" and copy.name != "default"
            if (finding.rule, finding.message) not in seen and not needs_input:
                seen.add((finding.rule, finding.message))
                yield replace(finding, place=model.address(copy))


def _in_copy(copy: TemplateCopy, template: Template) -> Iterator[Finding]:
    text, model = copy.text.strip(), template.model
    if copy.fault:
        yield Finding.of("compile-error", copy.fault)
    elif text and "{" not in text:
        known = ", which chatplate takes for its built-in" if find_builtin(text) else ""
        yield Finding.of(
            "not-a-template",
            f"it is only {text!r:.80}{known}: an engine makes that the whole prompt",
            engines=JINJA_ENGINES,
        )
    elif copy.name == "default" and not template.origin.fallback:
        yield from _in_template(template)
    elif text:
        yield from _in_text(copy, model)


def _in_text(copy: TemplateCopy, model: Model) -> Iterator[Finding]:
    try:
        template = Template(JinjaSource(copy.text), model=model)
    except TemplateError as error:
        yield finding_for(error, copy.text)
    else:
        yield from _in_template(
            template, copy.name == "tool_use", may_fix=copy.name in ("default", "tool_use")
        )


def _in_template(template: Template, needs_tools: bool = False, may_fix: bool = True) -> Iterator[Finding]:
    """`may_fix` is false for a template that `fix` leaves alone, such as a model's `rag`."""
    found = _faults(template, needs_tools)
    may_fix &= template.script.dialect == "jinja"
    mended = _mended(found, template, needs_tools) if may_fix else []
    for finding in found:
        engines = (
            () if finding.rule in _WHATEVER_THE_ENGINE else finding.engines or engines_of(template.script)
        )
        yield replace(
            finding, place=finding.place or template.script.name, engines=engines, fixable=finding in mended
        )


def _mended(found: list[Finding], template: Template, needs_tools: bool) -> list[Finding]:
    """Those that are gone when the template is repaired and checked again."""
    candidates = [finding for finding in found if finding.shapes or finding.rule in _OUTRIGHT_FAULTS]
    try:
        left = _faults(repair(template).template, needs_tools) if candidates else []
    except Error:
        return []
    remaining = {name for finding in left for name in finding.shapes or (finding.rule,)}
    if remaining & {"render-error", "sandbox", "runaway"}:  # the second check stopped short
        return []
    return [finding for finding in candidates if remaining.isdisjoint(finding.shapes or (finding.rule,))]


def _faults(template: Template, needs_tools: bool) -> list[Finding]:
    found = list(source.check(template))
    template = with_stand_in_tokens(template)
    lines = Lines(template.variant().renderer)
    try:
        require_usable(template.variant().renderer)
        found += shapes.check(template, lines, needs_tools)
        found += turns.check(template, lines)
        found += tokens.check(template, lines)
        found += source.triggers(template)
    except TemplateError as error:
        if (failure := finding_for(error)).rule not in (finding.rule for finding in found):
            found.append(failure)
    if "forbidden-call" not in (finding.rule for finding in found):
        found += source.forbidden_calls(template)
    return found
