"""Which template wins: the user's, the model's own, its family's, ChatML."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from chatplate.dialects import Reading
from chatplate.errors import SourceError, TemplateError
from chatplate.formats.builtins import Builtin, builtin_for_tokens, find_builtin
from chatplate.loading.finding import Found
from chatplate.loading.usable import require_usable
from chatplate.model import Model, TemplateCopy
from chatplate.rendering import JinjaScript, Script
from chatplate.template import Origin, Template

_ADVICE = "give a template with --template (template= in Python)"
_log = logging.getLogger("chatplate")


@dataclass(frozen=True)
class Provenance(Origin):
    reading: Reading | None = field(default=None, repr=False, compare=False)
    files: tuple[Path, ...] = ()


def choose(found: Found, strict: bool) -> Template:
    """The source's own template, or failing that a built-in."""
    if found.builtin:
        return _build(found, found.builtin, found.place, "a built-in, named by the caller")
    if found.reading and found.reading.script:
        return _build(found, found.reading.script, found.place, "given by the caller")
    model = found.model
    name = model.name or found.place
    copy = model.templates.get("default")
    tool_copy = model.templates.get("tool_use")
    tool_use = _script(_content(tool_copy, model)) if tool_copy else None
    if copy is None or not copy.text.strip():
        others = ", ".join(other for other in model.templates if other != "default")
        fault = f"has no default chat template, only {others}" if others else "has no chat template"
    else:
        try:
            template = _from_copy(found, copy, "the model's own template", tool_use)
            require_usable(template.variant().renderer)
            return template
        except TemplateError as error:
            line = f", line {error.line}" if error.line else ""
            fault = f"has an unusable chat template ({copy.place}{line}: {error.cause:.300})"
    if strict:
        raise SourceError(f"{name} {fault}: {_ADVICE}")
    builtin, why = _stand_in(model)
    _log.error("%s %s; using %s. To choose another, %s", name, fault, why, _ADVICE)
    return _build(found, builtin, builtin.name, f"the model {fault}; using {why}", tool_use, fallback=True)


def given(found: Found, other: Found | str) -> Template:
    """The user's choice, which is another source or a template's name, with `found`'s model."""
    if found.reading and found.reading.script:
        # The config's stop strings went with the template that is being replaced.
        found = replace(found, reading=replace(found.reading, stop=()))
    if isinstance(other, str):
        return _from_copy(found, found.model.templates[other], f"the model's {other!r} template, as asked")
    chosen = choose(other, strict=True) if other.builtin is None else None
    files = (*found.files, *other.files, *other.model.files)
    model = found.model
    if not model.special_tokens:
        model = replace(model, special_tokens=other.model.special_tokens)
    found = replace(found, model=model, files=files)
    if other.builtin:
        return _build(found, other.builtin, other.place, "a built-in, named by the caller")
    assert chosen is not None
    stop = chosen.declared_stop
    if other.reading:
        stop, found = (*_stop(found), *stop), replace(found, reading=found.reading or other.reading)
    return _build(
        found, chosen.script, chosen.origin.place, "given by the caller", chosen.tool_script, stop=stop
    )


def _stand_in(model: Model) -> tuple[Builtin, str]:
    tokens = {*model.special_tokens.values(), *(token.text for token in model.added_tokens() or ())}
    if family := builtin_for_tokens(tokens):
        return family, f"the built-in {family.name}, which its control tokens identify"
    chatml = find_builtin("chatml")
    assert chatml is not None
    return chatml, "ChatML"


def _content(copy: TemplateCopy, model: Model) -> Builtin | Script:
    """A model's own text is Jinja, or a built-in's name. No dialect is guessed."""
    return find_builtin(copy.text.strip()) or JinjaScript(copy.text, _place(copy, model))


def _place(copy: TemplateCopy, model: Model) -> str:
    named = "" if copy.name == "default" or copy.name in copy.place else f" ({copy.name})"
    return f"{model.name}: {copy.place}{named}"


def _from_copy(found: Found, copy: TemplateCopy, reason: str, tool_use: Script | None = None) -> Template:
    content = _content(copy, found.model)
    if isinstance(content, Builtin):
        reason += f", which names the built-in {content.name}"
    return _build(found, content, _place(copy, found.model), reason, tool_use)


def _script(content: Builtin | Script) -> Script:
    return JinjaScript(content.jinja, content.name) if isinstance(content, Builtin) else content


def _stop(found: Found) -> tuple[str, ...]:
    return found.reading.stop if found.reading else ()


def _build(
    found: Found,
    content: Builtin | Script,
    place: str,
    reason: str,
    tool_use: Script | None = None,
    *,
    stop: Sequence[str] = (),
    fallback: bool = False,
) -> Template:
    tokens = found.model.special_tokens
    if isinstance(content, Builtin):
        # Where the model has its own BOS or EOS, that takes the place of the family's usual one.
        tokens = {**content.special_tokens, **tokens}
        own = {text: tokens[role] for role, text in content.special_tokens.items()}
        stop = [own.get(text, text) for text in content.stop]
    return Template(
        _script(content),
        special_tokens=tokens,
        tool_use=tool_use,
        stop=tuple(dict.fromkeys((*_stop(found), *stop))),
        model=found.model,
        origin=Provenance(place, reason, fallback, found.reading, found.files),
    )
