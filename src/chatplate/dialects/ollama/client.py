"""Reads a model from a running Ollama."""

import os
import re
from contextlib import suppress
from urllib.parse import urlsplit

import httpx2
import msgspec

from chatplate.dialects.config import ParsedConfig
from chatplate.dialects.go.lexer import tokens
from chatplate.dialects.ollama.modelfile import built_in_renderer
from chatplate.dialects.ollama.script import OllamaSource
from chatplate.dialects.preamble import Preamble
from chatplate.dialects.recognition import template_dialect
from chatplate.errors import SourceError, TemplateError
from chatplate.renderer import JinjaSource, TemplateSource

_SECONDS = 20.0
_MAX_BYTES = 32 << 20


class _Message(msgspec.Struct):
    role: str
    content: str = ""


class _Shown(msgspec.Struct):
    error: str = ""
    template: str = ""
    system: str = ""
    parameters: str = ""
    modelfile: str = ""
    messages: list[_Message] | None = None
    model_info: dict[str, object] | None = None


def server_url() -> str:
    """OLLAMA_HOST, with the defaults that Ollama's own client fills in."""
    given = os.environ.get("OLLAMA_HOST", "").strip().strip("\"'").strip()
    try:
        bare = f"[{given}]" if given.count(":") > 1 and "[" not in given else given
        parts = urlsplit(given if "://" in given else f"//{bare}")
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme, 11434)
    except ValueError as error:
        raise SourceError(f"OLLAMA_HOST is not a valid address: {error}") from None
    host = {None: "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(parts.hostname, parts.hostname or "")
    return f"{parts.scheme or 'http'}://{f'[{host}]' if ':' in host else host}:{port}{parts.path.rstrip('/')}"


def show(model: str) -> ParsedConfig:
    name = f"ollama://{model}"
    shown = _ask(model, name)
    if renderer := _command(shown, "RENDERER"):
        raise built_in_renderer(name, renderer)
    tokens: dict[str, str] = {}
    # From 0.30, a model with no Go template shows its GGUF's Jinja, which is then what Ollama runs.
    script: TemplateSource = OllamaSource(
        shown.template or "{{ .Prompt }}", name, parser=_command(shown, "PARSER")
    )
    if "{%" in shown.template and template_dialect(shown.template, name) == "jinja":
        script, tokens = JinjaSource(shown.template, name), _tokens(_ask(model, name, verbose=True))
    preamble = Preamble(
        shown.system, tuple((message.role, message.content) for message in shown.messages or ())
    )
    parameters = re.findall(r"^(\w++) ++(.*)$", shown.parameters, re.M)
    lengths = [value for key, value in parameters if key == "num_ctx"]
    lengths += [
        str(value) for key, value in (shown.model_info or {}).items() if key.endswith(".context_length")
    ]
    return ParsedConfig(
        "ollama",
        preamble.around(script),
        stop=tuple(filter(None, (_literal(value) for key, value in parameters if key == "stop"))),
        context_length=next((int(n) for n in map(_literal, lengths) if re.fullmatch("[0-9]{1,18}", n)), None),
        special_tokens=tokens,
        name=model,
        preamble=preamble,
    )


def renderer_of(model: str) -> str:
    """The built-in renderer that a model made FROM this one would inherit, or ""."""
    return _command(_ask(model, model), "RENDERER")


def _command(shown: _Shown, name: str) -> str:
    # The template, system prompt or licence could hold such a line too.
    commands = shown.modelfile.replace(shown.template, "", 1).partition("\nLICENSE ")[0]
    found = re.search(rf"^{name} (\S+)$", commands.replace(shown.system, "", 1), re.M)
    return found[1] if found else ""


def _tokens(shown: _Shown) -> dict[str, str]:
    """BOS and EOS, which Jinja asks for by name. Only a verbose answer has the vocabulary."""
    info = shown.model_info or {}
    words = info.get("tokenizer.ggml.tokens")
    vocabulary = dict(enumerate(words if isinstance(words, list) else ()))
    ids = {f"{name}_token": info.get(f"tokenizer.ggml.{name}_token_id") for name in ("bos", "eos")}
    return {name: str(vocabulary[id]) for name, id in ids.items() if isinstance(id, int) and id in vocabulary}


def _literal(written: str) -> str:
    """Ollama shows each parameter in Go's syntax."""
    with suppress(TemplateError):
        value = list(tokens("{{" + written + "}}"))[1].value
        return f"{value:.0f}" if isinstance(value, float) else str(value or "")
    return ""


def _ask(model: str, name: str, verbose: bool = False) -> _Shown:
    if not model:
        raise SourceError("ollama:// needs a model's name, as in ollama://llama3.2")
    url, body = server_url(), bytearray()
    try:
        # As in Ollama's client, a proxy is never used for this machine.
        remote = urlsplit(url).hostname not in ("127.0.0.1", "localhost", "::1")
        with httpx2.stream(
            "POST",
            f"{url}/api/show",
            json={"model": model, "verbose": verbose},
            timeout=_SECONDS,
            trust_env=remote,
        ) as answer:
            for chunk in answer.iter_bytes():
                body += chunk
                if len(body) > _MAX_BYTES:
                    raise SourceError(f"{name}: the answer from {url} is over {_MAX_BYTES:,} bytes")
        shown = msgspec.json.decode(body, type=_Shown)
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise SourceError(
            f"{name}: no Ollama answers at {url} ({error}); start it, or set OLLAMA_HOST"
        ) from None
    except msgspec.DecodeError, RecursionError:
        raise SourceError(f"{name}: what answers at {url} is not Ollama; set OLLAMA_HOST") from None
    if not answer.is_success:
        raise SourceError(f"{name}: Ollama at {url} answered {answer.status_code}: {shown.error:.200}")
    return shown
