"""Which template wins: the user's, the model's own, its family's, ChatML."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, NoReturn

from chatplate.dialects import ParsedConfig
from chatplate.dialects.preamble import Preamble
from chatplate.errors import SourceError, TemplateError
from chatplate.loading.source import ResolvedSource
from chatplate.loading.usable import require_usable
from chatplate.model import Model
from chatplate.probing.builtins import Builtin, builtin_for_tokens, find_builtin
from chatplate.renderer import JinjaSource, TemplateSource
from chatplate.template import Origin, Template
lazy from chatplate.dialects.jinja.generator import write_jinja

_ADVICE = "give a template with --template (template= in Python)"
_log = logging.getLogger("chatplate")


@dataclass(frozen=True)
class Provenance(Origin):
    """An Origin that remembers what was read."""

    config: ParsedConfig | None = field(default=None, repr=False, compare=False)
    files: tuple[Path, ...] = ()


@dataclass(frozen=True)
class _Unreadable(JinjaSource):
    fault: str = ""

    def compile(self) -> NoReturn:
        raise TemplateError(self.fault, self.name)


class _Choice(NamedTuple):
    """A template that is not compiled yet."""

    content: Builtin | TemplateSource
    place: str
    reason: str
    tool_use: TemplateSource | None = None
    fallback: bool = False


def choose(resolved: ResolvedSource, strict: bool) -> Template:
    """The source's own template, or failing that a built-in."""
    if stated := _stated(resolved):
        return _build(resolved, stated)
    fault = _why_missing(resolved.model)
    if own := _own(resolved.model):
        try:
            template = _build(resolved, own)
            require_usable(template.variant().renderer)
            return template
        except TemplateError as error:
            line = f", line {error.line}" if error.line else ""
            place = resolved.model.templates["default"].place
            fault = f"has an unusable chat template ({place}{line}: {' '.join(error.cause.split()):.400})"
    name = resolved.model.name or resolved.place
    if strict or resolved.declared:
        raise SourceError(f"{name} {fault}: {_ADVICE}")
    builtin, why = _fallback(resolved.model)
    _log.error("%s %s; using %s. To choose another, %s", name, fault, why, _ADVICE)
    reason = f"the model {fault}; using {why}"
    return _build(resolved, _Choice(builtin, builtin.name, reason, _tool_use(resolved.model), fallback=True))


def choose_named(resolved: ResolvedSource, name: str) -> Template:
    """The one of the model's templates that the user asked for."""
    return _build(
        _without_template(resolved), _copy(resolved.model, name, f"the model's {name!r} template, as asked")
    )


def choose_given(resolved: ResolvedSource, given: ResolvedSource) -> Template:
    """The user's template with `resolved`'s model."""
    choice = _stated(given) or _own(given.model)
    if choice is None:
        raise SourceError(f"{given.place} {_why_missing(given.model)}")
    resolved = _without_template(resolved)
    tokens = resolved.model.special_tokens or given.model.special_tokens
    both = ResolvedSource(
        replace(resolved.model, special_tokens=tokens),
        resolved.place,
        resolved.config or given.config,
        stop=(*resolved.stop, *given.stop),
        files=(*resolved.files, *given.files, *given.model.files),
    )
    return _build(both, choice._replace(reason="given by the caller, which outranks the source's own"))


def _without_template(resolved: ResolvedSource) -> ResolvedSource:
    """A config's stop strings go with its template, if it has one."""
    return replace(resolved, stop=()) if resolved.script else resolved


def _stated(resolved: ResolvedSource) -> _Choice | None:
    if resolved.builtin:
        return _Choice(resolved.builtin, resolved.place, "a built-in, named by the caller")
    return _Choice(resolved.script, resolved.place, "given by the caller") if resolved.script else None


def _own(model: Model) -> _Choice | None:
    if not _has(model, "default"):
        return None
    reason = "the model's own template"
    if any(copy.hidden for copy in model.copies):
        reason += ", from the file that transformers reads first"
    return _copy(model, "default", reason)._replace(tool_use=_tool_use(model))


def _has(model: Model, name: str) -> bool:
    copy = model.templates.get(name)
    return copy is not None and bool(copy.text.strip() or copy.fault)


def _tool_use(model: Model) -> TemplateSource | None:
    return _script(_copy(model, "tool_use", "").content) if _has(model, "tool_use") else None


def _copy(model: Model, name: str, reason: str) -> _Choice:
    """A model's own text is Jinja, or a built-in's name. No dialect is guessed."""
    copy = model.templates[name]
    place = model.address(copy)
    if copy.fault:
        return _Choice(_Unreadable("", place, fault=copy.fault), place, reason)
    if builtin := find_builtin(copy.text.strip()):
        return _Choice(builtin, place, f"{reason}, which names the built-in {builtin.name}")
    return _Choice(JinjaSource(copy.text, place), place, reason)


def _why_missing(model: Model) -> str:
    others = ", ".join(name for name in model.templates if name != "default")
    return f"has no default chat template, only {others}" if others else "has no chat template"


def _fallback(model: Model) -> tuple[Builtin, str]:
    tokens = set(model.special_tokens.values())
    with suppress(SourceError):  # an unreadable vocabulary is for `encode` to report
        tokens.update(token.text for token in model.added_tokens() or ())
    if family := builtin_for_tokens(tokens):
        return family, f"the built-in {family.name}, which its control tokens identify"
    chatml = find_builtin("chatml")
    assert chatml is not None
    return chatml, "ChatML"


def _script(content: Builtin | TemplateSource) -> TemplateSource:
    if not isinstance(content, Builtin):
        return content
    return JinjaSource(write_jinja(content.layout), content.name)


def _build(resolved: ResolvedSource, choice: _Choice) -> Template:
    tokens, stop = resolved.model.special_tokens, list(resolved.stop)
    if isinstance(builtin := choice.content, Builtin):
        # Where the model has its own BOS or EOS, that takes the place of the family's usual one.
        tokens = {**builtin.special_tokens, **tokens}
        own = {text: tokens[role] for role, text in builtin.special_tokens.items()}
        stop += [own.get(text, text) for text in builtin.stop]
    preamble = resolved.config.preamble if resolved.config else Preamble()
    return Template(
        preamble.around(_script(choice.content)),
        special_tokens=tokens,
        tool_use=choice.tool_use and preamble.around(choice.tool_use),
        stop=tuple(dict.fromkeys(stop)),
        model=resolved.model,
        origin=Provenance(choice.place, choice.reason, choice.fallback, resolved.config, resolved.files),
    )
