"""`chatplate check`."""

import json
import logging
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import click

from chatplate.checks import Finding, check, finding_for, require_rules
from chatplate.checks.findings import SEVERITIES, Severity, listed
from chatplate.cli.conversations import conversation_lines
from chatplate.cli.escaping import printable
from chatplate.cli.options import source_options
from chatplate.errors import Error, TemplateSyntaxError
from chatplate.loading import load_all
from chatplate.loading.resolve import resolve

_COLOURS = {"error": "red", "warning": "yellow", "note": "blue"}
_LONGEST_EXAMPLE = 8
_EXAMPLES = """\b
Examples:
  chatplate check model.gguf
  chatplate check templates/*.jinja --fail-on warning --ignore unstable-prefix
  chatplate check model.gguf --against http://127.0.0.1:11434 --engine-model mine
"""


@click.command("check", epilog=_EXAMPLES)
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list of findings.")
@click.option(
    "--fail-on",
    type=click.Choice(SEVERITIES),
    default="error",
    show_default=True,
    help="Exit with status 1 on a finding that is at least this severe.",
)
@click.option(
    "--ignore",
    multiple=True,
    metavar="RULE",
    callback=lambda _context, _option, names: _known_rules(names),
    help="Leave out a rule, named as in [brackets] in the output. May be repeated.",
)
@click.option(
    "--against",
    metavar="URL",
    help="Also compare with the prompts of a running llama-server, Ollama or vLLM.",
)
@click.option("--engine-model", metavar="NAME", help="With --against: that engine's name for the model.")
@source_options
def command(
    sources: tuple[str, ...], as_json: bool, fail_on: Severity, loading: dict[str, Any], **options: Any
) -> None:
    """Find a template's faults, and the engines that they affect.

    A SOURCE is a GGUF, a model folder, a Hub id, a template or config file, or a built-in's name.
    """
    if options["engine_model"] and not options["against"]:
        raise click.UsageError("--engine-model needs --against")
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
    summary = listed(
        [f"{counts[name]} {name}{'s' * (counts[name] > 1)}" for name in SEVERITIES if counts[name]]
    )
    fixable = sum(finding.fixable for _, finding in found)
    summary += f"; `chatplate fix` mends {fixable}" if fixable else ""
    click.echo(summary or "no faults found", err=True)
    sys.exit(1 if any(counts[name] for name in SEVERITIES[: SEVERITIES.index(fail_on) + 1]) else 0)


def _known_rules(names: tuple[str, ...]) -> tuple[str, ...]:
    try:
        require_rules(names)
    except Error as error:
        raise click.BadParameter(printable(str(error))) from None
    return names


def _is_no_finding(record: logging.LogRecord) -> bool:
    """The one error that loading logs is a fallback, which is reported as a finding."""
    return record.levelno < logging.ERROR


def _findings(source: str, loading: dict[str, Any], options: dict[str, Any]) -> Iterator[Finding]:
    try:
        templates = load_all(source, **loading)
    except Error as error:
        if (finding := finding_for(error, _jinja_text(source, loading, error))).rule not in options["ignore"]:
            yield (
                finding
                if finding.place
                else replace(finding, message=finding.message.removeprefix(f"{source}: "), place=source)
            )
        return
    for template in templates:
        yield from (replace(one, place=one.place or source) for one in check(template, **options))


def _jinja_text(source: str, loading: dict[str, Any], error: Error) -> str:
    """Of a template that did not compile."""
    if not isinstance(error, TemplateSyntaxError):
        return ""
    try:
        script = resolve(loading["template"] or source, loading["dialect"]).script
    except Error:
        return ""
    return script.source if script and script.dialect == "jinja" else ""


def _shown(finding: Finding) -> str:
    place = f"{finding.place}, line {finding.line}" if finding.line else finding.place
    head = click.style(f"{finding.severity} [{finding.rule}]", fg=_COLOURS[finding.severity], bold=True)
    chat = conversation_lines(finding.conversation or [], finding.tools)
    fields = {
        "Affects:": [listed(finding.engines)] if finding.engines else [],
        "Example:": chat
        if len(chat) <= _LONGEST_EXAMPLE
        else [f"a chat of {len(chat)} messages; see --json"],
        "To mend:": [
            f"Run `chatplate fix`. By hand: {finding.advice}" if finding.fixable else finding.advice
        ],
    }
    if finding.severity == "note":  # in brief
        fields = {"Affects:": fields["Affects:"], "To mend:": ["Run `chatplate fix`."] * finding.fixable}
    lines = [finding.message]
    for label, texts in fields.items():
        lines += [f"{'' if number else label:9}{text}" for number, text in enumerate(texts)]
    return f"{head} {printable(place)}\n" + "".join(f"  {printable(line)}\n" for line in lines)
