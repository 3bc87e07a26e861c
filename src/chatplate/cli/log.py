"""The library's log, on standard error."""

import logging

import click

from chatplate.cli.escaping import printable


class _StderrLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(printable(f"{record.levelname.lower()}: {self.format(record)}", keep="\n"), err=True)


def start_log() -> logging.Logger:
    logger = logging.getLogger("chatplate")
    if not logger.handlers:
        logger.addHandler(_StderrLog())
    return logger


def start_server_log(verbose: bool = False) -> None:
    start_log().setLevel(logging.DEBUG if verbose else logging.INFO)
