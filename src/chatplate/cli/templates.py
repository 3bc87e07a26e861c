"""`chatplate templates`."""

import difflib
import json
from typing import Any

import click

from chatplate.errors import Error
from chatplate.probing.builtins import BUILTINS, Builtin, find_builtin
from chatplate.probing.layout import fill
lazy from chatplate.dialects.jinja.generator import write_jinja

_EXAMPLE = [{"role": "user", "content": "Hi"}]


@click.command("templates")
@click.argument("name", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print their facts as JSON.")
def command(name: str | None, as_json: bool) -> None:
    """List the built-in templates, or print NAME's Jinja.

    \b
    chatplate templates
    chatplate templates llama3 > chat_template.jinja
    """
    if as_json:
        facts = list(map(_facts, BUILTINS.values())) if name is None else _facts(_named(name))
        click.echo(json.dumps(facts, indent=2, ensure_ascii=False).encode())
    elif name is None:
        click.echo(_table().encode())
    else:
        click.echo(write_jinja(_named(name).layout).encode(), nl=False)


def _named(name: str) -> Builtin:
    if builtin := find_builtin(name):
        return builtin
    close = difflib.get_close_matches(name.lower(), BUILTINS, n=2)
    advice = f"did you mean {' or '.join(close)}?" if close else "`chatplate templates` lists them"
    raise Error(f"no built-in template is called {name!r}: {advice}")


def _facts(builtin: Builtin) -> dict[str, Any]:
    return {
        "name": builtin.name,
        "aliases": builtin.aliases,
        "stop": builtin.stop,
        "special_tokens": builtin.special_tokens,
        "example": fill(builtin.layout.write(_EXAMPLE, generation_prompt=True), builtin.special_tokens),
        "layout": builtin.layout.to_dict(),
    }


def _table() -> str:
    rows = [("NAME", "STOP", "ALIASES")]
    for builtin in BUILTINS.values():
        stop = " ".join(json.dumps(text, ensure_ascii=False) for text in builtin.stop)
        rows.append((builtin.name, stop, ", ".join(builtin.aliases)))
    names, stops = (max(len(row[column]) for row in rows) for column in (0, 1))
    return "\n".join(f"{name:{names}}  {stop:{stops}}  {aliases}".rstrip() for name, stop, aliases in rows)
