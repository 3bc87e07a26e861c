"""`chatplate serve`."""

import re
from typing import Any

import click

from chatplate.cli.log import start_server_log
from chatplate.cli.options import source_options
from chatplate.extras import require_extra
from chatplate.loopback import is_loopback
from chatplate.server.settings import Settings
lazy from chatplate.server.process import serve

_EXAMPLES = """\b
Examples:
  chatplate serve owner/name-GGUF:Q4_K_M
  chatplate serve --backend http://127.0.0.1:11434
  chatplate serve model.gguf --template fixed.jinja -- --n-gpu-layers 99
  chatplate serve model.gguf --backend http://127.0.0.1:11434 --backend-model llama3.2
  chatplate serve models.yaml --backend http://127.0.0.1:8080 --workers 2
"""


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """What follows -- is for llama-server."""
        cut = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["engine_args"] = tuple(args[cut + 1 :])
        return rest


def _origin(given: str) -> str:
    """As a browser writes it in the Origin header."""
    if not re.fullmatch(r"[a-z][a-z\d+.-]*://[^\s/?#@*]+", origin := given.lower().removesuffix("/")):
        raise click.BadParameter(f"{given!r} is not one origin, such as https://chat.example.com")
    return origin.removesuffix({"http": ":80", "https": ":443"}.get(origin.partition(":")[0], ""))


@click.command("serve", cls=_Command, epilog=_EXAMPLES, context_settings={"show_default": True})
@click.argument("sources", metavar="[MODEL]...", nargs=-1)
@click.option("--backend", metavar="URL", help="A running engine. Without it, llama-server is started.")
@click.option(
    "--engine",
    type=click.Choice(["auto", "llama.cpp", "ollama", "vllm"], case_sensitive=False),
    default="auto",
)
@click.option("--backend-model", metavar="NAME", help="The engine's name for the model.")
@click.option("--backend-key", envvar="CHATPLATE_BACKEND_KEY", show_envvar=True, help="The engine's API key.")
@click.option("--name", help="The name that clients know the model by.")
@click.option("--host", default=Settings.host)
@click.option("--port", type=click.IntRange(0, 65535), default=Settings.port)
@click.option("--api-key", envvar="CHATPLATE_API_KEY", show_envvar=True, help="Clients must send this key.")
@click.option("--no-api-key", is_flag=True, help="Serve other machines without a key.")
@click.option(
    "--cors-origin",
    "cors_origins",
    metavar="ORIGIN",
    multiple=True,
    callback=lambda _context, _option, given: tuple(map(_origin, given)),
    help="Let the web app at this origin in. Repeatable.",
)
@click.option("--workers", type=click.IntRange(1), default=Settings.workers, help="Processes.")
@click.option(
    "--max-body", type=click.IntRange(1), default=Settings.max_body, help="The largest request, in bytes."
)
@click.option(
    "--timeout",
    type=click.FloatRange(0.1),
    default=Settings.timeout,
    help="Seconds that an engine may be silent.",
)
@click.option("-v", "--verbose", is_flag=True, help="Log every prompt.")
@source_options
def command(no_api_key: bool, **options: Any) -> None:
    """Serve OpenAI's and Anthropic's APIs with MODEL's template.

    The engine behind it is llama-server, Ollama or vLLM.

    MODEL is any source, a file of `kind: Model` manifests, or LocalAI configs. A GGUF on the Hub is
    downloaded. With --backend and no MODEL, each model that the engine lists is served.
    """
    settings = Settings(**options)
    if not (settings.sources or settings.backend):
        raise click.UsageError("name a MODEL, or a running engine with --backend")
    if not settings.sources and (settings.name or settings.backend_model or settings.loading["tokenizer"]):
        raise click.UsageError("--name, --backend-model and --tokenizer need a MODEL")
    if not (settings.api_key or no_api_key or is_loopback(settings.host)):
        raise click.UsageError(
            f"{settings.host} can be reached from other machines: set CHATPLATE_API_KEY, or pass --no-api-key"
        )
    if settings.backend and not settings.backend.startswith(("http://", "https://")):
        raise click.UsageError("--backend must start with http:// or https://")
    if settings.backend and settings.engine_args:
        raise click.UsageError(
            "what follows -- is for the llama-server that is started when there is no --backend"
        )
    require_extra("serve", "serving")
    serve(settings, start_server_log)
