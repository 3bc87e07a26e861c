"""Chooses between a TEMPLATE and one of Ollama's built-in renderers, and proves the one that will run."""

import re
from pathlib import Path

from chatplate.conversion.proof import prove
from chatplate.conversion.renderers import Renderer, closest_renderer, forced_renderer
from chatplate.conversion.result import Conversion
from chatplate.dialects.generated import Outcome, Settings, Version
from chatplate.dialects.ollama import writer
from chatplate.dialects.ollama.parsers import Parser
from chatplate.errors import Error, SourceError
from chatplate.template import Template
lazy from chatplate.dialects.ollama.client import renderer_of


def parse_version(text: str) -> Version:
    if not (found := re.fullmatch(r"v?(\d{1,6})\.(\d{1,6})(?:\.(\d{1,6}))?(?:-\w+)?", str(text))):
        raise Error(f"{text!r:.40} is not a release of Ollama, such as 0.11.11")
    return tuple(int(part or 0) for part in found.groups())


def with_base_renderer(settings: Settings) -> tuple[Settings, tuple[str, ...]]:
    """Asks Ollama about a base that is one of its models. Gives a note if it cannot say."""
    base = settings.base
    if not base or base.lower().endswith(".gguf") or base.startswith((".", "/", "~")) or Path(base).is_dir():
        return settings, ()
    try:
        return settings._replace(base_renderer=renderer_of(base)), ()
    except SourceError as error:
        return settings, (
            f"if the base has a built-in renderer, it overrules this TEMPLATE; not checked: {error}",
        )


def convert(template: Template, settings: Settings, notes: tuple[str, ...] = ()) -> Conversion:
    forced, reason = forced_renderer(template, settings)
    if forced and (renderer := closest_renderer(template, settings, forced)):
        return _with_renderer(template, settings, renderer, f"{reason}, which overrules any TEMPLATE")
    generated = writer.write(template, settings)
    proof = [*prove(template, generated), *generated.outcomes]
    if forced:
        detail = f"{reason}, which overrules any TEMPLATE, and is not known to give the source's prompts"
        proof = [Outcome("plain chat", "not expressible", detail, is_fatal=True)]
    # A PARSER already rules out old releases, so a renderer that comes at least as close costs nothing.
    elif generated.parser and not generated.is_copy and (renderer := closest_renderer(template, settings)):
        faults = {one.area for one in proof if one.status != "exact" and not one.by_engine}
        if set(renderer.faults) <= faults - {"plain chat", "system", "tools"}:
            return _with_renderer(template, settings, renderer, "it gives the source's prompts")
    proof = _with_default_thinking(proof, generated.thinking is False)
    return Conversion(
        "ollama", generated.files, tuple(proof), settings.stop, generated.notes + notes, template.model
    )


def _with_renderer(template: Template, settings: Settings, renderer: Renderer, reason: str) -> Conversion:
    base, notes = writer.base_of(template, settings)
    text = writer.modelfile(base, settings, parser=Parser(renderer.parser), renderer=renderer.name)
    notes += (f"RENDERER {renderer.name} is used: {reason}", *writer.release_note(renderer.since))
    proof = [
        one._replace(detail=f"{one.detail} ({reason})") if one.is_fatal else one for one in renderer.proof
    ]
    proof = _with_default_thinking(proof, writer.is_off_by_default(template))
    return Conversion("ollama", {"Modelfile": text}, tuple(proof), settings.stop, notes, template.model)


def _with_default_thinking(proof: list[Outcome], is_off: bool) -> list[Outcome]:
    if not is_off:
        return proof
    condition = 'with "think": false'
    proof = [
        one._replace(detail=condition) if one.area == "plain chat" and one.status == "exact" else one
        for one in proof
    ]
    detail = f"Ollama thinks unless told not to, unlike the source; each area was compared {condition}"
    return [*proof, Outcome("default thinking", "different", detail, by_engine=True)]
