"""The `chatplate` command. Each subcommand is the `command` of the module with its name."""

import logging
from importlib import import_module
from typing import Any

import click

from chatplate.errors import Error

COMMANDS = ("render", "inspect", "templates", "check", "convert", "serve", "playground", "controller")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"chatplate.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as error:
            raise click.ClickException(str(error)) from None


class _StderrLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(f"{record.levelname.lower()}: {self.format(record)}", err=True)


@click.group("chatplate", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="chatplate")
def main() -> None:
    """One chat template, the right prompt, on every engine."""
    logger = logging.getLogger("chatplate")
    if not logger.handlers:
        logger.addHandler(_StderrLog())
