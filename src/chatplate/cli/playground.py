"""`chatplate playground`."""

import webbrowser
from threading import Thread
from typing import Any

import click

from chatplate.cli.options import source_options
from chatplate.loading import load


@click.command("playground")
@click.argument("source", default="chatml")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="[default: any free one]")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@source_options
def command(source: str, port: int, no_browser: bool, loading: dict[str, Any]) -> None:
    """Edit SOURCE's template in a browser, beside its prompt, findings and conversions. No file is changed.

    \b
    chatplate playground HuggingFaceTB/SmolLM2-135M-Instruct
    """
    from chatplate.playground.server import Playground
    from chatplate.playground.session import Session

    with Playground(Session(load(source, **loading)), port) as server:
        click.echo(f"the playground is at {server.url} (Ctrl-C ends it)", err=True)
        if not no_browser:
            Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
        server.serve_forever()
