"""`chatplate convert`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from chatplate.cli.escaping import printable
from chatplate.cli.options import source_options
from chatplate.conversion import TARGETS, Conversion, convert
from chatplate.files import utf8
from chatplate.loading import load
from chatplate.sources.writing import Progress
from chatplate.template import Template

_COLOURS = {"exact": "green", "different": "yellow", "not expressible": "red"}
_EXAMPLES = """\b
Examples:
  chatplate convert model.gguf --to ollama -o Modelfile
  chatplate convert Modelfile --to jinja > chat_template.jinja
  chatplate convert model.gguf --template fixed.jinja --to gguf -o fixed.gguf
  chatplate convert model.yaml --to kubeai | kubectl apply --server-side -f -
"""


@click.command("convert", epilog=_EXAMPLES)
@click.argument("source")
@click.option("--to", "target", required=True, type=click.Choice(TARGETS, case_sensitive=False))
@click.option("-o", "--output", metavar="PATH", help="Write to this file or folder.")
@click.option("--force", is_flag=True, help="Replace what is at the output.")
@click.option("--lossy", is_flag=True, help="Write it even if plain chat would change.")
@click.option("--base", metavar="MODEL", help="The model that a Modelfile or a LocalAI config names.")
@click.option("--context-length", type=click.IntRange(1), help="Set the engine's context length.")
@click.option("--stop", multiple=True, metavar="TEXT", help="Add a stop string.")
@click.option("--bos", metavar="TOKEN", help="The model's BOS, if SOURCE does not say.")
@click.option("--eos", metavar="TOKEN", help="The model's EOS, if SOURCE does not say.")
@source_options
def command(
    source: str, target: str, output: str | None, force: bool, loading: dict[str, Any], **flags: Any
) -> None:
    """Write SOURCE's template for another engine, and prove what is the same.

    Without -o, the main file goes to standard output. The proof goes to standard error.
    """
    tokens = {f"{name}_token": token for name in ("bos", "eos") if (token := flags.pop(name)) is not None}
    if target == "kubeai":
        if tokens or any((*loading.values(), flags["base"], flags["context_length"], flags["stop"])):
            raise click.UsageError(
                "--to kubeai takes its settings from the manifest: only -o, --force and --lossy apply"
            )
        from chatplate.conversion.kubeai import convert_manifests

        conversion = convert_manifests(source, flags["lossy"])
    elif target in ("hf", "gguf") and output is None:
        raise click.UsageError(f"--to {target} writes a whole model, so it needs -o")
    else:
        conversion = convert(_with_tokens(load(source, **loading), tokens), target, **flags)
    report(conversion)
    if output is None:
        sys.stdout.buffer.write(utf8(conversion.text))
        return
    with _progress(conversion.is_model) as progress:
        written = conversion.save(output, force=force, progress=progress)
    for name in written.removed:
        click.echo(
            printable(f"note: the model's {name!r} template is removed, since engines would still use it"),
            err=True,
        )
    click.echo(printable(f"wrote {output if conversion.is_model else written.files[0]}"), err=True)


def _with_tokens(template: Template, tokens: dict[str, str]) -> Template:
    return (
        Template(
            template.script,
            special_tokens=tokens,
            tool_use=template.tool_script,
            stop=template.declared_stop,
            model=template.model,
            origin=template.origin,
        )
        if tokens
        else template
    )


def report(conversion: Conversion) -> None:
    width = max((len(outcome.area) for outcome in conversion.proof), default=0)
    for area, status, detail, *_ in conversion.proof:
        shown = click.style(status, fg=_COLOURS[status]) + (f": {printable(detail)}" if detail else "")
        click.echo(f"{area:{width}}  {shown}", err=True)
    if conversion.stop:
        click.echo(f"{'stop':{width}}  {printable(' '.join(map(repr, conversion.stop)))}", err=True)
    for note in conversion.notes:
        click.echo(f"note: {printable(note)}", err=True)


@contextmanager
def _progress(wanted: bool) -> Iterator[Progress | None]:
    if not (wanted and sys.stderr.isatty()):
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task("")
        yield lambda done, total: bar.update(task, completed=done, total=total)
