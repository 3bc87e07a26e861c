"""`chatplate convert`."""

import shutil
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
lazy from rich import progress
lazy from rich.console import Console

from chatplate.cli.escaping import printable
from chatplate.cli.options import output_option, source_options
from chatplate.conversion import TARGETS, Conversion, convert
from chatplate.files import utf8
from chatplate.loading import load
from chatplate.sources.writing import Progress
from chatplate.template import Template
lazy from chatplate.conversion.kubeai import convert_manifests

_COLOURS = {"exact": "green", "different": "yellow", "not expressible": "red", "-": "red", "+": "green"}
_WIDEST = 100
_ONLY_FOR = {
    "base": ("ollama", "localai"),
    "context_length": ("ollama", "localai"),
    "ollama_version": ("ollama",),
}
_EXAMPLES = """\b
Examples:
  chatplate convert model.gguf --to ollama -o Modelfile
  chatplate convert Modelfile --to jinja > chat_template.jinja
  chatplate convert model.gguf --template fixed.jinja --to gguf -o fixed.gguf
  chatplate convert model.yaml --to kubeai | kubectl apply --server-side -f -
"""


@click.command("convert", epilog=_EXAMPLES)
@click.argument("source")
@click.option(
    "--to",
    "target",
    required=True,
    type=click.Choice(TARGETS, case_sensitive=False),
    metavar="TARGET",
    help=f"One of: {', '.join(TARGETS)}.",
)
@output_option("Write to this file or folder.")
@click.option("--force", is_flag=True, help="Replace what is at the output.")
@click.option("--lossy", is_flag=True, help="Write it even if the prompts of basic chat would change.")
@click.option("--base", metavar="MODEL", help="The model that a Modelfile or a LocalAI config names.")
@click.option(
    "--context-length", type=click.IntRange(1), metavar="N", help="Set the engine's context length."
)
@click.option("--ollama-version", metavar="X.Y.Z", help="Use only what this release of Ollama has.")
@click.option("--stop", multiple=True, metavar="TEXT", help="Add a stop string.")
@click.option("--bos", metavar="TOKEN", help="The model's BOS, if SOURCE does not say.")
@click.option("--eos", metavar="TOKEN", help="The model's EOS, if SOURCE does not say.")
@source_options
def command(
    source: str, target: str, output: str | None, force: bool, loading: dict[str, Any], **flags: Any
) -> None:
    """Write SOURCE's template for another engine, with a proof.

    SOURCE is a GGUF, a model folder, a Hub id, a template or config file, or a built-in's name.
    Without -o, the result goes to standard output.

    The proof goes to standard error. For each area of conversation it says whether both give the same prompt
    and, if not, why, with the source's text (-) and the result's (+).
    """
    tokens = {f"{name}_token": token for name in ("bos", "eos") if (token := flags.pop(name)) is not None}
    for name, targets in _ONLY_FOR.items():
        if flags[name] is not None and target not in (*targets, "kubeai"):
            raise click.UsageError(f"--{name.replace('_', '-')} is only for --to {' or '.join(targets)}")
    if target == "kubeai":
        if tokens or any(
            (
                *loading.values(),
                flags["base"],
                flags["context_length"],
                flags["stop"],
                flags["ollama_version"],
            )
        ):
            raise click.UsageError(
                "--to kubeai takes its settings from the manifest: only -o, --force and --lossy apply"
            )
        conversion = convert_manifests(source, flags["lossy"])
    elif target in ("hf", "gguf") and output is None:
        raise click.UsageError(f"--to {target} writes a whole model, so it needs -o")
    else:
        conversion = convert(with_tokens(load(source, **loading), tokens), target, **flags)
    deliver(conversion, output, force)


def deliver(conversion: Conversion, output: str | None, force: bool) -> None:
    """Reports the proof, and then writes the result to `output` or to standard output."""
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


def with_tokens(template: Template, tokens: dict[str, str]) -> Template:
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
    """The proof and the notes, on standard error, in lines that fit the terminal."""
    columns = min(shutil.get_terminal_size().columns, _WIDEST)
    margin = max((len(outcome.area) for outcome in conversion.proof), default=4) + 2

    def show(label: str, text: str, status: str = "") -> None:
        indent = " " * max(margin if label != "note:" else 0, len(label) + 1)
        first = label.ljust(len(indent))
        lines = textwrap.fill(
            printable(text),
            columns,
            initial_indent=first,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        click.echo(
            first + lines[len(first) :].replace(status, click.style(status, fg=_COLOURS[status]), 1)
            if status
            else lines,
            err=True,
        )

    for outcome in conversion.proof:
        show(outcome.area, outcome.status + f": {outcome.detail}" * bool(outcome.detail), outcome.status)
        for line in outcome.diff:
            click.secho(f"    {line}", fg=_COLOURS[line[0]], err=True)
    if conversion.stop:
        show("stop", " ".join(map(repr, conversion.stop)))
    for note in conversion.notes:
        show("note:", note)


@contextmanager
def _progress(wanted: bool) -> Iterator[Progress | None]:
    if not (wanted and sys.stderr.isatty()):
        yield None
        return
    columns = progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task("")
        yield lambda done, total: bar.update(task, completed=done, total=total)
