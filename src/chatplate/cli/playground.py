"""`chatplate playground`."""

import webbrowser
from threading import Thread
from typing import Any

import click

from chatplate.cli.options import source_options
lazy from chatplate.playground.server import Playground
lazy from chatplate.playground.session import Session
lazy from chatplate.playground.workspace import Workspace


@click.command("playground")
@click.argument("source", default="chatml")
@click.option("--port", type=click.IntRange(0, 65535), help="[default: 7350, or the next that is free]")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@source_options
def command(source: str, port: int | None, no_browser: bool, loading: dict[str, Any]) -> None:
    """Edit SOURCE's template in a browser, beside its prompt.

    No file is changed: the browser keeps your work, and the page can download it.

    \b
    chatplate playground HuggingFaceTB/SmolLM2-135M-Instruct
    """
    with Playground(Session(Workspace(source, loading)), port) as server:
        click.echo(f"the playground is at {server.url} (Ctrl-C ends it)", err=True)
        if not no_browser:
            Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
        server.serve_forever()
