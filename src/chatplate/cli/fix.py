"""`chatplate fix`."""

import os
import re
from dataclasses import replace
from typing import Any

import click

from chatplate.cli.convert import deliver
from chatplate.cli.options import output_option, source_options
from chatplate.conversion.fixed import fix
from chatplate.errors import SourceError, TemplateSyntaxError
from chatplate.loading import load, load_model
from chatplate.loading.resolve import resolve
from chatplate.repair import NOTHING, UNESCAPED, as_meant
from chatplate.template import Template

_CONFIG = re.compile(r"modelfile.*|.*\.(modelfile|json|ya?ml)", re.IGNORECASE)
_TEXT_SUFFIXES = (".jinja", ".jinja2", ".j2", ".tmpl", ".txt")
_EXAMPLES = """\b
Examples:
  chatplate fix Qwen/Qwen3-0.6B > chat_template.jinja
  chatplate fix model.gguf -o fixed.gguf
  chatplate fix my-model/ -o my-model/ --force --training
"""


@click.command("fix", epilog=_EXAMPLES)
@click.argument("source")
@output_option("Write the template to this file, or the whole model to this .gguf or folder.")
@click.option("--force", is_flag=True, help="Replace what is at the output.")
@click.option("--training", is_flag=True, help="Add {% generation %} marks, for TRL's assistant_only_loss.")
@source_options
def command(source: str, output: str | None, force: bool, training: bool, loading: dict[str, Any]) -> None:
    """Repair SOURCE's template once, for every engine.

    The result is the original Jinja after a prelude, which reshapes the chats that the template would refuse
    or damage. Any other chat gives the same prompt as before.

    SOURCE is a GGUF, a model folder, a Hub id, or a template or config file. Without -o, the result goes to
    standard output. The proof and the list of repairs go to standard error.
    """
    if output and _CONFIG.fullmatch(os.path.basename(output)):
        raise click.UsageError(
            f"fix writes Jinja, and {output!r} is a config's name: "
            "give a .jinja file, a .gguf or a model's folder"
        )
    template, was_escaped = _load(source, loading)
    conversion = fix(template, training, target=_target(template, output))
    if was_escaped:
        notes = (UNESCAPED, *(note for note in conversion.notes if note != NOTHING))
        conversion = replace(conversion, notes=notes)
    deliver(conversion, output, force)


def _load(source: str, loading: dict[str, Any]) -> tuple[Template, bool]:
    """Also a template that is too broken to load. The flag says that its text had to be decoded."""
    try:
        return load(source, **{**loading, "strict": True}), False
    except TemplateSyntaxError, SourceError:
        holder = resolve(loading["template"] or source, loading["dialect"])
        own = holder.model.templates.get("default")
        text = (
            holder.script.source if holder.script and holder.script.dialect == "jinja" else own and own.text
        )
        if not text or not (template := as_meant(text, holder.place, load_model(source))):
            raise
        return template, template.script.source != text


def _target(template: Template, output: str | None) -> str:
    path = template.model.path
    if output and output.lower().endswith(".gguf"):
        return "gguf"
    is_folder = output and (os.path.isdir(output) or os.path.splitext(output)[1] not in _TEXT_SUFFIXES)
    return "hf" if is_folder and path and path.is_dir() else "jinja"
