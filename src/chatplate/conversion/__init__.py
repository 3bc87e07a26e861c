"""Writes a template for another engine, reads it back, and proves what is the same."""

from collections.abc import Callable, Sequence

from chatplate.conversion.proof import prove
from chatplate.conversion.result import Conversion
from chatplate.dialects import prompt_string
from chatplate.dialects.generated import Generated, Outcome, Settings
from chatplate.dialects.jinja import writer as jinja
from chatplate.dialects.localai import writer as localai
from chatplate.dialects.ollama import writer as ollama
from chatplate.errors import ConversionError, Error
from chatplate.template import Template

__all__ = ["TARGETS", "Conversion", "Outcome", "convert"]

_WRITERS: dict[str, Callable[[Template, Settings], Generated]] = {
    "jinja": jinja.write,
    "ollama": ollama.write,
    "localai": localai.write,
    "jan": jinja.write_for_jan,
    "jan-parts": prompt_string.write_parts,
    "thebloke": prompt_string.write_string,
    "hf": jinja.write_for_model,
    "gguf": jinja.write_for_model,
}
TARGETS = (*_WRITERS, "kubeai")


def convert(
    template: Template,
    target: str,
    *,
    lossy: bool = False,
    base: str | None = None,
    context_length: int | None = None,
    stop: Sequence[str] = (),
) -> Conversion:
    """Raises ConversionError if plain or system chats would change, unless `lossy`.

    `base` is the model that a Modelfile or a LocalAI config names. `stop` adds to the template's own.
    """
    if not isinstance(template, Template):
        raise Error(f"convert takes a Template, not {type(template).__name__}: chatplate.load makes one")
    if target == "kubeai":
        from chatplate.conversion.kubeai import convert_declared

        return convert_declared(template, lossy)
    if target not in _WRITERS:
        raise Error(f"{target!r} is not a target: choose from {', '.join(TARGETS)}")
    if template.origin.fallback:
        raise ConversionError(
            f"there is nothing to convert: {template.origin.reason.rpartition('; using')[0]}. "
            "Name a template with --template (template= in Python)"
        )
    settings = Settings(tuple(dict.fromkeys((*template.stop, *stop))), base, context_length)
    generated = _WRITERS[target](template, settings)
    proof = (*prove(template, generated), *generated.outcomes)
    if not lossy and (fatal := next((outcome for outcome in proof if outcome.is_fatal), None)):
        raise ConversionError(
            f"basic chat would change as {target}, so nothing is written: {fatal}\n"
            "To write it anyway, pass --lossy (lossy=True in Python)"
        )
    return Conversion(target, generated.files, proof, settings.stop, generated.notes, template.model)
