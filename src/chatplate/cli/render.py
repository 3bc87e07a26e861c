"""`chatplate render`."""

import json
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from chatplate.cli.escaping import printable
from chatplate.cli.options import template_source
from chatplate.datasets.job import Job
from chatplate.datasets.layouts import COLUMNS, example_of
from chatplate.errors import MessageError, SourceError
from chatplate.files import atomic_write, utf8
from chatplate.fitting import Change
from chatplate.template import Template
lazy from chatplate.cli import render_rows
lazy from chatplate.cli.render_colours import coloured
lazy from chatplate.cli.render_rows import show
lazy from chatplate.datasets.reading import open_input, read_json

_ROLES = ("system", "user", "assistant")
_PREVIEWED_ROWS = 3
# The first option of each part of the help.
_SECTIONS = {
    "system": "The conversation",
    "tokens": "The output",
    "jsonl": "Data sets",
    "template": "The template",
}
_EXAMPLES = """\b
Examples:
  chatplate render HuggingFaceTB/SmolLM2-135M-Instruct -u "Hi"
  chatplate render model.gguf -s "Be brief." -u "Count." -a "One, " --continue
  chatplate render ./model --input request.json --var enable_thinking=false
  chatplate render ./model --input train.jsonl --preview
  chatplate render ./model --input train.parquet --mask -o ids.parquet
"""


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click groups values by option; this also keeps the order of -s, -u and -a among themselves."""
        _, _, order = self.make_parser(ctx).parse_args(list(args))
        rest = super().parse_args(ctx, args)
        texts = {role: iter(ctx.params.pop(role, None) or ()) for role in _ROLES}
        roles = [option.name for option in order if option.name in texts]
        ctx.params["messages"] = [{"role": role, "content": next(texts[str(role)], "")} for role in roles]
        return rest

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for option in self.get_params(ctx):
            if option.name in _SECTIONS:
                records = sections[_SECTIONS[option.name]] = []
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                records.append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=26)


def _variables(ctx: click.Context, option: click.Parameter, pairs: Iterable[str]) -> dict[str, Any]:
    variables = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not (name and equals):
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE")
        try:
            variables[name] = json.loads({"True": "true", "False": "false"}.get(text, text))
        except ValueError, RecursionError:
            variables[name] = text
    return variables


def _columns(ctx: click.Context, option: click.Parameter, pairs: Iterable[str]) -> dict[str, str]:
    columns = {}
    for pair in pairs:
        name, equals, column = pair.partition("=")
        columns[name] = column
        if not equals or name not in COLUMNS:
            raise click.BadParameter(f"{pair!r} is not NAME=COLUMN, with NAME one of {', '.join(COLUMNS)}")
    return columns


@click.command("render", cls=_Command, epilog=_EXAMPLES)
@click.option("-s", "--system", multiple=True, metavar="TEXT", help="Add a system message.")
@click.option("-u", "--user", multiple=True, metavar="TEXT", help="Add a user message.")
@click.option("-a", "--assistant", multiple=True, metavar="TEXT", help="Add an assistant message.")
@click.option(
    "-i",
    "--input",
    "input_name",
    metavar="FILE",
    help="A list of messages, a request (OpenAI, Responses or Anthropic), or a data set (JSON Lines, a JSON "
    "array or Parquet). - is standard input.",
)
@click.option("--tools", metavar="FILE", help="A JSON list of tools.")
@click.option(
    "--var",
    "variables",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_variables,
    help="Set a template variable, to JSON or to text.",
)
@click.option(
    "--generation-prompt/--no-generation-prompt",
    default=None,
    help="Open the assistant's turn.  [default: unless the last message is the assistant's]",
)
@click.option("--continue", "continued", is_flag=True, help="End inside the last message.")
@click.option("--no-fit", is_flag=True, help="Give the template the messages as they are.")
@click.option("--trusted", is_flag=True, help="Control tokens in the messages are meant as tokens, not text.")
@click.option("--tokens", is_flag=True, help="Print token ids, as JSON.")
@click.option("--mask", is_flag=True, help="Print ids to train on, with their mask and labels, as JSON.")
@click.option(
    "--train", type=click.Choice(["all", "last"]), help="The assistant turns to train.  [default: all]"
)
@click.option("--preview", is_flag=True, help="Show what is trained, in colour; of a data set, in 3 rows.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write to this file. A data set is JSON Lines, unless the name ends in .parquet, .gz or .zst.",
)
@click.option("--force", is_flag=True, help="Replace the output file if it exists.")
@click.option("--jsonl", is_flag=True, help="Read --input as a data set, even if it has one row.")
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="NAME=COLUMN",
    callback=_columns,
    help="Read COLUMN as NAME, as in prompt=question.",
)
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy this column, or `all`, to the output.")
@click.option("--max-length", type=click.IntRange(1), metavar="N", help="The most tokens in a row.")
@click.option(
    "--too-long", type=click.Choice(["drop", "cut"]), help="What to do with a longer row.  [default: drop]"
)
@click.option("-j", "--jobs", type=click.IntRange(1), metavar="N", help="Processes.  [default: every core]")
@template_source
def command(
    template: Template,
    messages: list[dict[str, str]],
    input_name: str | None,
    jsonl: bool,
    preview: bool,
    output: Path | None,
    force: bool,
    jobs: int | None,
    **flags: Any,
) -> None:
    """Print a prompt, or prepare a data set for training.

    SOURCE is a Hub id, a model folder, a GGUF, a template file or a built-in's name. Messages keep the order
    of their options, after those of --input. Piped, the output is exactly the prompt's bytes.
    """
    if input_name is None and (jsonl or not messages):
        raise click.UsageError("give a conversation: -u TEXT, or --input FILE")
    if preview and output:
        raise click.UsageError("--preview writes nothing, so it excludes --output")
    flags["mask"] |= preview
    job = _job(template, **flags)
    if input_name is None:
        return _render_one(job, [], messages, preview, output, force)
    as_rows = jsonl or bool(job.columns or job.keep or job.max_length)
    with open_input(input_name, as_rows) as given:
        if given.batches is None:
            return _render_one(job, given.body, messages, preview, output, force)
        if messages:
            raise click.UsageError("-s, -u and -a cannot be added to a data set")
        if preview:
            sys.exit(0 if render_rows.preview(job, given, given.batches, _PREVIEWED_ROWS) else 1)
        sys.exit(0 if render_rows.render_rows(job, given, given.batches, output, force, jobs) else 1)


def _render_one(
    job: Job, body: Any, more: list[dict[str, str]], preview: bool, output: Path | None, force: bool
) -> None:
    if job.columns or job.keep or job.max_length:
        raise click.UsageError("--column, --keep and --max-length are for a data set: give one with --input")
    if output and output.suffix.lower() in (".parquet", ".gz", ".zst"):
        raise click.UsageError(f"{output.suffix} is for a data set: if --input is one, pass --jsonl")
    if job.output == "mask" or "chosen" in (example_of(body).completions or ()):
        records, changes, _ = job.run(body, more)
        _report(changes)
        if not records:
            raise MessageError("there is nothing to train: add an assistant message, as with -a TEXT")
        if preview:
            return show(job, records, "")
        printed = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    else:
        prompt = job.prompt(body, more)
        _report(prompt.changes)
        if job.output == "text" and output is None and sys.stdout.isatty():
            return click.echo(coloured(prompt.segments))
        printed = prompt.text if job.output == "text" else json.dumps(prompt.ids) + "\n"
    with atomic_write(output, overwrite=force) if output else nullcontext(sys.stdout.buffer) as file:
        file.write(utf8(printed))
        file.flush()


def _report(changes: Iterable[Change]) -> None:
    for change in dict.fromkeys(changes):
        place = "" if change.index is None else f"messages[{change.index}]: "
        click.echo(printable(f"fitted: {place}{change.description}"), err=True)


def _job(
    template: Template,
    tools: str | None,
    generation_prompt: bool | None,
    continued: bool,
    no_fit: bool,
    tokens: bool,
    mask: bool,
    **options: Any,
) -> Job:
    if generation_prompt and continued:
        raise click.UsageError("--generation-prompt starts a new turn, so it excludes --continue")
    if options["max_length"] and not (tokens or mask):
        raise click.UsageError("--max-length counts tokens, so it needs --tokens or --mask")
    if options["too_long"] and not options["max_length"]:
        raise click.UsageError("--too-long needs --max-length")
    return Job(
        template,
        output="mask" if mask else "ids" if tokens else "text",
        tools=_read_tools(tools) if tools else None,
        add_generation_prompt=generation_prompt,
        continue_final_message=continued,
        fit=not no_fit,
        **{name: value for name, value in options.items() if value},
    )


def _read_tools(name: str) -> list[Any]:
    given = read_json(name)
    tools = given.get("tools", [given]) if isinstance(given, dict) else given
    if not isinstance(tools, list):
        raise SourceError(f"{name}: expected a list of tools, not {type(tools).__name__}")
    return tools
