"""`chatplate check`."""

import json
import logging
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import click

from chatplate.checks import RULES, Finding, check, finding_for
from chatplate.cli.escaping import printable
from chatplate.cli.options import source_options
from chatplate.errors import Error
from chatplate.loading import load_all

_COLOURS = {"error": "red", "warning": "yellow"}
_EXAMPLES = """\b
Examples:
  chatplate check model.gguf
  chatplate check templates/*.jinja --ignore date-dependent --json
  chatplate check model.gguf --against http://127.0.0.1:11434 --engine-model mine
"""


@click.command("check", epilog=_EXAMPLES)
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list of findings.")
@click.option(
    "--ignore", multiple=True, metavar="RULE", type=click.Choice(list(RULES)), help="Leave this rule out."
)
@click.option(
    "--against", metavar="URL", help="Compare with what a running llama-server or Ollama would send."
)
@click.option("--engine-model", metavar="NAME", help="Ollama's name for the model.")
@source_options
def command(sources: tuple[str, ...], as_json: bool, loading: dict[str, Any], **options: Any) -> None:
    """Find the faults in each SOURCE's template. The exit status is 1 if any is an error."""
    log = logging.getLogger("chatplate")
    log.addFilter(_is_no_finding)
    click.get_current_context().call_on_close(lambda: log.removeFilter(_is_no_finding))
    found = [(source, finding) for source in sources for finding in _findings(source, loading, options)]
    if as_json:
        click.echo(
            json.dumps([{"source": source, **finding.to_dict()} for source, finding in found], indent=2)
        )
    else:
        for _, finding in found:
            click.echo(_shown(finding))
    counts = Counter(finding.severity for _, finding in found)
    summary = " and ".join(
        f"{counts[name]} {name}{'s' * (counts[name] != 1)}" for name in ("error", "warning")
    )
    click.echo(summary if found else "no faults found", err=True)
    sys.exit(1 if counts["error"] else 0)


def _is_no_finding(record: logging.LogRecord) -> bool:
    """The one error that loading logs is a fallback, which is reported as a finding."""
    return record.levelno < logging.ERROR


def _findings(source: str, loading: dict[str, Any], options: dict[str, Any]) -> Iterator[Finding]:
    try:
        templates = load_all(source, **loading)
    except Error as error:
        if (finding := finding_for(error)).rule not in options["ignore"]:
            yield (
                finding
                if finding.place
                else replace(finding, message=finding.message.removeprefix(f"{source}: "), place=source)
            )
        return
    for template in templates:
        yield from (replace(one, place=one.place or source) for one in check(template, **options))


def _shown(finding: Finding) -> str:
    place = f"{finding.place}, line {finding.line}" if finding.line else finding.place
    head = click.style(f"{finding.severity} [{finding.rule}]", fg=_COLOURS[finding.severity], bold=True)
    lines = [finding.message]
    lines += (
        [f"Shown by: {json.dumps(finding.conversation, ensure_ascii=False)}"] if finding.conversation else []
    )
    body = "".join(f"    {printable(line)}\n" for line in (*lines, finding.advice))
    return f"{head} {printable(place)}\n{body}"
