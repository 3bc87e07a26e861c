"""The options that say which template a command works on."""

import functools
from collections.abc import Callable
from typing import Any

import click

from chatplate.dialects import DIALECTS
from chatplate.loading import load


def template_source(command: Callable[..., None]) -> Callable[..., None]:
    """Adds SOURCE and its options, and calls `command` with the loaded Template as its first argument."""

    @click.argument("source")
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
    def run(source: str, template: str, tokenizer: str, dialect: str, strict: bool, **options: Any) -> None:
        command(
            load(source, template=template, tokenizer=tokenizer, dialect=dialect, strict=strict), **options
        )

    return run
