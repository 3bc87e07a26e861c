"""`chatplate render`."""

import json
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import click

from chatplate.cli.options import template_source
from chatplate.datasets.request import Job, read_json, read_tools
from chatplate.files import atomic_write, utf8
from chatplate.template import Template

_ROLES = ("system", "user", "assistant")
_DATA_SET_SUFFIXES = (".jsonl", ".ndjson")
_EXAMPLES = """\b
Examples:
  chatplate render HuggingFaceTB/SmolLM2-135M-Instruct -u "Hi"
  chatplate render model.gguf -s "Be brief." -u "Count." -a "One, " --continue
  chatplate render ./model --input request.json --var enable_thinking=false
  chatplate render ./model --input train.jsonl --mask -o train.ids.jsonl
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


def _variables(ctx: click.Context, option: click.Parameter, pairs: Iterable[str]) -> dict[str, Any]:
    variables = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not (name and equals):
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE")
        try:
            variables[name] = json.loads({"True": "true", "False": "false"}.get(text, text))
        except (ValueError, RecursionError):
            variables[name] = text
    return variables


@click.command("render", cls=_Command, epilog=_EXAMPLES)
@click.option("-s", "--system", multiple=True, metavar="TEXT", help="Add a system message.")
@click.option("-u", "--user", multiple=True, metavar="TEXT", help="Add a user message.")
@click.option("-a", "--assistant", multiple=True, metavar="TEXT", help="Add an assistant message.")
@click.option(
    "-i",
    "--input",
    "input_name",
    metavar="FILE",
    help="A list of messages, an OpenAI request, or a .jsonl data set. - is standard input.",
)
@click.option("--jsonl", is_flag=True, help="Read --input as a data set, whatever its name.")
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
@click.option("--tokens", is_flag=True, help="Print token ids, as JSON.")
@click.option("--mask", is_flag=True, help="Print token ids and the assistant's mask, as JSON.")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file.")
@click.option("--force", is_flag=True, help="Replace the output file if it exists.")
@click.option("-j", "--jobs", type=click.IntRange(1), help="Processes for a data set.  [default: every core]")
@template_source
def command(
    template: Template,
    messages: list[dict[str, str]],
    input_name: str | None,
    jsonl: bool,
    output: Path | None,
    force: bool,
    jobs: int | None,
    **flags: Any,
) -> None:
    """Print the prompt for a conversation.

    SOURCE is a Hub id, a model folder, a GGUF, a template file or a built-in's name. Messages keep the order
    of their options, after those of --input. Piped, the output is exactly the prompt's bytes.
    """
    if input_name is None and (jsonl or not messages):
        raise click.UsageError("give a conversation: -u TEXT, or --input FILE")
    job = _job(template, **flags)
    if input_name and (jsonl or input_name.lower().endswith(_DATA_SET_SUFFIXES)):
        if messages:
            raise click.UsageError("-s, -u and -a cannot be added to a data set")
        from chatplate.cli.render_rows import render_rows

        with _open_output(output, force) as file:
            whole = render_rows(job, input_name, file, jobs)
        sys.exit(0 if whole else 1)

    body = read_json(input_name) if input_name else []
    prompt = job.prompt(body, messages, "training" if job.output == "mask" else "reply")
    for change in prompt.changes:
        place = "" if change.index is None else f"messages[{change.index}]: "
        click.echo(f"fitted: {place}{change.description}", err=True)
    if job.output == "text" and output is None and sys.stdout.isatty():
        from chatplate.cli.render_colours import coloured

        click.echo(coloured(prompt.segments))
        return
    printed = _printed(job.run(prompt))
    with _open_output(output, force) as file:
        file.write(utf8(printed))
        file.flush()


def _printed(result: dict[str, Any]) -> str:
    if "text" in result:
        return str(result["text"])
    return json.dumps(result if "assistant_masks" in result else result["input_ids"]) + "\n"


def _job(
    template: Template,
    tools: str | None,
    variables: dict[str, Any],
    generation_prompt: bool | None,
    continued: bool,
    no_fit: bool,
    tokens: bool,
    mask: bool,
) -> Job:
    if generation_prompt and continued:
        raise click.UsageError("--generation-prompt starts a new turn, so it excludes --continue")
    return Job(
        template,
        output="mask" if mask else "ids" if tokens else "text",
        tools=read_tools(tools) if tools else None,
        variables=variables,
        add_generation_prompt=generation_prompt,
        continue_final_message=continued,
        fit=not no_fit,
    )


def _open_output(path: Path | None, force: bool) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdout.buffer) if path is None else atomic_write(path, overwrite=force)
