"""What a source turns out to hold, before any template is compiled."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from chatplate import dialects, sources
from chatplate.dialects import ParsedConfig
from chatplate.files import as_saved
from chatplate.model import Model
from chatplate.probing.builtins import Builtin, find_builtin
from chatplate.renderer import TemplateSource
from chatplate.sources import Document


@dataclass(frozen=True)
class ResolvedSource:
    """What a source holds. With neither a built-in nor a script, the model's own template counts."""

    model: Model
    place: str
    config: ParsedConfig | None = None
    builtin: Builtin | None = None
    script: TemplateSource | None = None
    stop: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    declared: bool = False  # the user named this model for its template, so there is no falling back

    @classmethod
    def read(
        cls, config: ParsedConfig, place: str, base: ResolvedSource, files: tuple[Path, ...] = ()
    ) -> ResolvedSource:
        """What a config says, over what is known of the model that it is for."""
        model = replace(
            base.model,
            special_tokens={**config.special_tokens, **base.model.special_tokens},
            context_length=config.context_length or base.model.context_length,
        )
        script, stop = config.script or base.script, config.stop or base.stop
        return cls(model, place, config, None, script, stop, (*files, *base.files))


def resolve_text(
    text: str, model: Model, name: str, dialect: str | None, siblings: Mapping[str, str] | None
) -> ResolvedSource:
    if builtin := find_builtin(text.strip()):
        return ResolvedSource(model, builtin.name, builtin=builtin)
    text = as_saved(text)
    if dialect is None and (pasted := sources.read_settings(Document(text, name))):
        tokens = {**pasted.special_tokens, **model.special_tokens}
        return ResolvedSource(replace(model, name=name, copies=pasted.copies, special_tokens=tokens), name)
    config = dialects.read(text, name=name, dialect=dialect, siblings=siblings)
    return ResolvedSource.read(config, name, ResolvedSource(model, name))
