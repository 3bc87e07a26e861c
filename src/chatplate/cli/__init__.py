"""The `chatplate` command. Each subcommand is the `command` of the module with its name."""

import io
import os
import sys
from importlib import import_module
from typing import Any

import click

from chatplate.cli.escaping import printable
from chatplate.cli.log import start_log
from chatplate.errors import Error

COMMANDS = ("render", "inspect", "templates", "check", "convert", "serve", "playground", "controller")
_INTERRUPTED = 130  # as shells report Ctrl-C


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
            result = super().invoke(ctx)
            print(end="", flush=True)  # while a failure can still be reported
            return result
        except Error as error:
            raise click.ClickException(printable(str(error), keep="\n")) from None
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except BrokenPipeError:
            _drop_output()
            ctx.exit(0)  # the reader, such as `head`, has all that it wants
        except OSError as error:
            _drop_output()
            raise click.ClickException(printable(str(error))) from None


def _drop_output() -> None:
    """Python flushes stdout as it exits, which would fail a second time."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.group("chatplate", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="chatplate")
def main() -> None:
    """One chat template, the right prompt, on every engine."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that is not UTF-8
    start_log()
