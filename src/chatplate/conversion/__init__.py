"""Writes a template for another engine, reads it back, and proves what is the same."""

from collections.abc import Callable, Sequence

from chatplate.conversion import ollama
from chatplate.conversion.proof import prove
from chatplate.conversion.result import Conversion
from chatplate.dialects import prompt_string
from chatplate.dialects.generated import Generated, Outcome, Settings
from chatplate.dialects.jinja import writer as jinja
from chatplate.dialects.localai import writer as localai
from chatplate.errors import ConversionError, Error
from chatplate.template import Template
lazy from chatplate.conversion.kubeai import convert_declared

__all__ = ["TARGETS", "Conversion", "Outcome", "convert"]

_WRITERS: dict[str, Callable[[Template, Settings], Generated]] = {
    "jinja": jinja.write,
    "localai": localai.write,
    "jan": jinja.write_for_jan,
    "jan-parts": prompt_string.write_parts,
    "thebloke": prompt_string.write_string,
    "hf": jinja.write_for_model,
    "gguf": jinja.write_for_model,
}
TARGETS = ("ollama", *_WRITERS, "kubeai")


def convert(
    template: Template,
    target: str,
    *,
    lossy: bool = False,
    base: str | None = None,
    context_length: int | None = None,
    stop: Sequence[str] = (),
    ollama_version: str | None = None,
) -> Conversion:
    """Raises ConversionError if plain or system chats would change, unless `lossy`.

    `base` is the model that a Modelfile or a LocalAI config names. `stop` adds to the template's own.
    `ollama_version`, such as "0.11.11", keeps a Modelfile to what that release has.
    """
    if not isinstance(template, Template):
        raise Error(f"convert takes a Template, not {type(template).__name__}: chatplate.load makes one")
    if target == "kubeai":
        return convert_declared(template, lossy)
    if target not in TARGETS:
        raise Error(f"{target!r} is not a target: choose from {', '.join(TARGETS)}")
    if template.origin.fallback:
        raise ConversionError(
            f"a fallback template is never converted ({template.origin.reason}): "
            "name a template with --template (template= in Python)"
        )
    version = None if ollama_version is None else ollama.parse_version(ollama_version)
    settings = Settings(tuple(dict.fromkeys((*template.stop, *stop))), base, context_length, version)
    if target == "ollama":
        return ollama.convert(template, *ollama.with_base_renderer(settings)).checked(lossy)
    generated = _WRITERS[target](template, settings)
    proof = (*prove(template, generated), *generated.outcomes)
    return Conversion(target, generated.files, proof, settings.stop, generated.notes, template.model).checked(
        lossy
    )
