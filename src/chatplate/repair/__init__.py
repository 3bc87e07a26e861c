"""Writes a template with fitting built in: a prelude that reshapes the chat, and then the author's text."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from chatplate import dialects
from chatplate.conversation.samples import sample_chat
from chatplate.dialects.generated import Settings
from chatplate.dialects.jinja import writer
from chatplate.dialects.jinja.reader import looks_escaped
from chatplate.errors import ConversionError, Error, TemplateError
from chatplate.model import Model
from chatplate.probing.prober import Prober
from chatplate.repair.cases import CASES
from chatplate.repair.choice import Chooser, Expected
from chatplate.repair.clock import StoppedSource
from chatplate.repair.frames import framed, generation_prompt, single_bos, unframed
from chatplate.repair.marks import generation_marks, has_marks, has_our_marks, has_wrong_marks, without_marks
from chatplate.repair.prelude import describe, write_prelude
from chatplate.repair.source import unescaped, without_mutation
from chatplate.template import Template
from chatplate.variant import Variant

__all__ = [
    "NOTHING",
    "UNESCAPED",
    "Repaired",
    "RepairedText",
    "as_meant",
    "repair",
    "repaired_text",
    "unescaped",
]

_SIGN = "{#- Repaired by chatplate fix. #}"
UNESCAPED = "Escapes that were pasted from a JSON string, such as \\n, are decoded."
NOTHING = "Nothing needs repair."
_ASSIGNED = "{} becomes an assignment, as transformers' sandbox forbids it."
_UNMARKED = "The template's own marks are switched off, as they do not cover just what the model writes."
_ALREADY = "The template has been repaired already."
# For a bare file. Engines always define both, and many templates fail without them.
_STAND_INS = {"bos_token": "<bos_token>", "eos_token": "<eos_token>"}


class RepairedText(NamedTuple):
    """One of a template's texts: the default, or the one for tools."""

    text: str
    repairs: list[str]  # a sentence for each
    reference: Variant  # the original with only its outright faults mended
    expected: list[Expected]  # what becomes of each case there
    with_tools: bool | None  # which chats it serves; None for all


@dataclass(frozen=True)
class Repaired:
    texts: list[RepairedText]
    original: Template  # what was repaired, in its own dialect

    @cached_property
    def template(self) -> Template:
        default, *tool_use = (one.text for one in self.texts)
        model, stop = self.original.model, self.original.declared_stop
        return Template(default, tool_use=next(iter(tool_use), None), model=model, stop=stop)

    @property
    def text(self) -> str:
        """One Jinja text for all chats."""
        return _as_jinja(self.template) if self.texts[1:] else self.texts[0].text


def repaired_text(template: Template, training: bool = False) -> str:
    """What `fix` writes, without its proof."""
    return repair(template, training).text


def repair(template: Template, training: bool = False) -> Repaired:
    original = _decoded(template)
    first = [UNESCAPED] * (original.script.source != _own_text(template))
    scripts = [original.script, *filter(None, [original.tool_script])]
    sources = (
        [script.source for script in scripts] if original.script.dialect == "jinja" else [_as_jinja(original)]
    )
    model = replace(original.model, special_tokens={**_STAND_INS, **original.model.special_tokens})
    texts = []
    for source, with_tools in zip(sources, (False, True) if sources[1:] else (None,), strict=True):
        variant = original.variant([] if with_tools else None)  # it may have been probed already
        if variant.model != model or variant.renderer.script.source != source or "strftime_now" in source:
            variant = Variant(StoppedSource(source, original.script.name), model, original.declared_stop)
        texts.append(_repair(variant, with_tools, training, first))
    return Repaired(texts, original)


def _repair(variant: Variant, with_tools: bool | None, training: bool, repairs: list[str]) -> RepairedText:
    cases = [case for case in CASES if with_tools in (None, case.chat.tools is not None)]
    source = variant.renderer.script.source
    if _SIGN in source and (not training or has_our_marks(source)):
        return RepairedText(source, [_ALREADY], variant, Chooser(variant, cases).expected, with_tools)
    source = unframed(source) if _SIGN in source else source  # marks go inside the prelude
    author, calls = without_mutation(source)
    repairs = [*repairs, *map(_ASSIGNED.format, calls)]
    variant = _with_text(variant, author)
    if training and has_wrong_marks(variant):
        unmarked = _with_text(variant, without_marks(author))
        if generation_marks(unmarked):
            variant, author, repairs = unmarked, without_marks(author), [*repairs, _UNMARKED]
    bos = None if has_marks(author) else single_bos(variant)  # transformers misplaces marks in a `set` block
    frames = list(filter(None, (generation_prompt(variant), bos)))
    variant = _with_text(variant, framed(author, frames)) if frames else variant
    chooser = Chooser(variant, cases)
    reshaping = chooser.repairs()
    frames += filter(None, [generation_marks(variant) if training else None])
    repairs += [*describe(reshaping), *(frame.comment for frame in frames)]
    prelude = f"{_SIGN}\n{write_prelude(reshaping, author)}".strip()
    text = framed(author, frames, prelude) if repairs else source
    return RepairedText(text, repairs, variant, chooser.expected, with_tools)


def _own_text(template: Template) -> str:
    return template.model.templates["default"].text if template.origin.fallback else template.script.source


def _with_text(variant: Variant, text: str) -> Variant:
    script = variant.renderer.script
    return variant if text == script.source else Variant(StoppedSource(text, script.name), variant.model, ())


def _as_jinja(template: Template) -> str:
    return next(iter(writer.write(template, Settings(tuple(template.stop))).files.values()))


def as_meant(text: str, name: str, model: Model) -> Template | None:
    """For Jinja that `load` turns down: the template, if its fault is one that `repair` mends."""
    with suppress(TemplateError):
        if without_mutation(text)[1]:
            return Template(text, name=name, model=model)
    with suppress(TemplateError):
        if looks_escaped(text):
            template = Template(unescaped(text), name=name, model=model)
            return template if template.script.source != text.removesuffix("\n") else None
    return None


def _decoded(template: Template) -> Template:
    """The template that was meant, if this one was pasted from a JSON string."""
    if template.origin.fallback:
        own = template.model.templates.get("default")
        if own and (meant := as_meant(own.text, own.place, template.model)):
            return meant
        raise ConversionError(
            f"there is nothing to fix: {template.origin.reason.rpartition('; using')[0]}. "
            "Name a template with --template (template= in Python)"
        )
    script = template.script
    if not looks_escaped(script.source):
        return template
    prober = Prober(template.variant().fitter)
    prompt = prober.render(sample_chat("UAU"), variables=_STAND_INS, generation_prompt=True) or ""
    if "\\n" not in prompt or "\n" in prompt.strip():
        return template
    try:
        script = (
            dialects.read(unescaped(script.source), name=script.name, dialect=script.dialect).script or script
        )
        return Template(
            script, tool_use=template.tool_script, stop=template.declared_stop, model=template.model
        )
    except Error:
        return template
