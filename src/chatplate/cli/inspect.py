"""`chatplate inspect`: where a template came from, and what it does."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import click
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from chatplate.cli.escaping import printable
from chatplate.cli.inspect_summary import sample_prompt, summary, vllm_flags
from chatplate.cli.options import template_source
from chatplate.model import TemplateCopy
from chatplate.template import Template

type Row = tuple[str, str]

_HEADINGS = {"source": "Template", "model": "Model", "copies": "Templates in the model", "format": "Format"}
# These describe the template. Every other string is the template's own text, whose spaces matter.
_PROSE = {"place", "reason", "dialect", "name", "family", "layout_problem"}


@click.command("inspect")
@template_source
@click.option("--all", "everything", is_flag=True, help="Show every fact: each marker, shape and copy.")
@click.option("--json", "as_json", is_flag=True, help="Print every fact as JSON.")
def command(template: Template, everything: bool, as_json: bool) -> None:
    """Show what SOURCE's template can do, with a sample prompt.

    \b
    chatplate inspect HuggingFaceTB/SmolLM2-135M-Instruct
    chatplate inspect model.gguf --template tool_use --json
    """
    if as_json:
        # Escaped to ASCII, so that no control character reaches a terminal this way either.
        click.echo(json.dumps(describe(template), indent=2))
    elif everything:
        _print_table(_all_rows(describe(template)))
    else:
        _print_table(summary(template))
        click.echo("\nSample prompt")
        click.echo("\n".join(f"  {printable(line)}".rstrip() for line in sample_prompt(template).split("\n")))


def describe(template: Template) -> dict[str, Any]:
    origin, model = template.origin, template.model
    copies = [_describe_copy(copy, template) for copy in model.copies]
    return {
        "source": {
            "place": origin.place,
            "reason": origin.reason,
            "fallback": origin.fallback,
            "dialect": template.script.dialect,
        },
        "model": {
            "name": model.name or None,
            "special_tokens": dict(model.special_tokens),
            "end_tokens": list(model.end_tokens),
            "adds_bos": model.adds_bos,
            "context_length": model.context_length,
        },
        "copies": copies,
        "copies_disagree": any(copy["differs"] for copy in copies),
        "stop": template.stop,
        "format": template.format.to_dict(),
        "vllm_flags": vllm_flags(template),
    }


def _describe_copy(copy: TemplateCopy, template: Template) -> dict[str, Any]:
    in_use = {script.name for script in (template.script, template.tool_script) if script}
    return {
        "place": copy.place,
        "name": copy.name,
        "characters": len(copy.text),
        "used": template.model.address(copy) in {template.origin.place, *in_use},
        "outranked": template.model.templates.get(copy.name) is not copy,
        "fault": copy.fault,
        "differs": template.model.disagrees(copy),
    }


def _all_rows(facts: Mapping[str, Any]) -> Iterator[Row]:
    # The template's stop strings include the format's, with a config's and the model's.
    shown = {**facts, "format": {**facts["format"], "stop": facts["stop"]}}
    for key, heading in _HEADINGS.items():
        if rows := list(_copy_rows(shown[key]) if key == "copies" else _rows(shown[key], "  ")):
            yield from [("", "")] * (key != "source") + [(heading, ""), *rows]


def _print_table(rows: Iterable[Row]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(overflow="fold")
    table.add_column(overflow="fold")
    for label, value in rows:
        table.add_row(
            Text(printable(label), "cyan" if label.startswith(" ") else "bold"), Text(printable(value))
        )
    console = Console()
    if not console.is_terminal:
        console.width = 1 << 14  # one line a fact, for grep
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _copy_rows(copies: list[dict[str, Any]]) -> Iterator[Row]:
    for copy in copies:
        state = "used" if copy["used"] else "outranked" if copy["outranked"] else "not used"
        if copy["fault"]:
            state = f"unreadable ({copy['fault']})"
        elif copy["differs"]:
            state += ", and DIFFERS from the one that counts"
        yield f"  {copy['name']:.40}", f"{copy['place']}, {copy['characters']:,} characters: {state}"


def _rows(facts: Mapping[str, Any], indent: str) -> Iterator[Row]:
    for key, value in facts.items():
        label = f"{indent}{key if key.endswith('_token') else key.replace('_', ' '):.40}"
        if isinstance(value, dict) and value:
            yield label, ""
            yield from _rows(value, indent + "  ")
        else:
            yield label, value if key in _PROSE and len(indent) == 2 and value else _cell(value)


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value in (None, [], {}):
        return "-"
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    return json.dumps(value, ensure_ascii=False)
