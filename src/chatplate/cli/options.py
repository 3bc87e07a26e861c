"""The options that say which template a command works on."""

import functools
from collections.abc import Callable
from typing import Any

import click

from chatplate.dialects import DIALECTS
from chatplate.loading import load

type Command = Callable[..., None]


def source_options(command: Command) -> Command:
    """Adds the options of `load`, and gives them to `command` as the dict `loading`."""

    @click.option(
        "--template",
        help="Use this template with SOURCE's tokens: a file, text, a built-in, or one of SOURCE's by name.",
    )
    @click.option("--tokenizer", help="A tokenizer.json, a model folder or a Hub id.")
    @click.option(
        "--from",
        "dialect",
        type=click.Choice(DIALECTS, case_sensitive=False),
        help="The template's dialect, when it is not recognised.",
    )
    @click.option("--strict", is_flag=True, help="Fail rather than fall back to a built-in template.")
    @functools.wraps(command)
    def run(**options: Any) -> None:
        loading = {name: options.pop(name) for name in ("template", "tokenizer", "dialect", "strict")}
        command(loading=loading, **options)

    return run


def output_option(help: str) -> Callable[[Command], Command]:
    """Gives `output`, which is None for standard output."""
    return click.option(
        "-o",
        "--output",
        metavar="PATH",
        help=help,
        callback=lambda _, __, path: None if path == "-" else path,
    )


def template_source(command: Command) -> Command:
    """Adds SOURCE and its options, and calls `command` with the loaded Template as its first argument."""

    @click.argument("source")
    @source_options
    @functools.wraps(command)
    def run(source: str, loading: dict[str, Any], **options: Any) -> None:
        command(load(source, **loading), **options)

    return run
