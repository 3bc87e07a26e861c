"""The models that a server offers, kept in step with their files."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path, PurePath

from chatplate.backends import Backend, BackendError, RawPrompt, detect
from chatplate.backends.connection import unsupported
from chatplate.backends.pool import PooledConnection, open_pool
from chatplate.conversation import Request
from chatplate.errors import Error, SourceError
from chatplate.loading import files_of, load_all, reading_of
from chatplate.loading.usable import require_working
from chatplate.prompt import Prompt
from chatplate.server.settings import Settings
from chatplate.template import Template

_RELOAD_SECONDS = 1.0
_log = logging.getLogger("chatplate")


class Served:
    """One model."""

    def __init__(self, template: Template, source: str, name: str | None) -> None:
        reading = reading_of(template)
        self.template = template
        self.name = name or (reading and reading.name) or _name_of(source)
        self._prompts = {
            key: script.compile() for key, script in (reading.prompts if reading else {}).items()
        }
        manifest = (reading and reading.manifest and reading.manifest.get("spec")) or {}
        self.context_length = (reading and reading.context_length) or manifest.get("contextLength")
        require_working(template.variant().renderer)
        self._raw = RawPrompt.of(self.prompt(Request([{"role": "user", "content": "Hi"}])))
        self.is_slow = False  # its last render held the event loop for too long

    def prompt(self, request: Request) -> Prompt:
        """All the costly work on a request, which may be given a thread."""
        prompt = self.template.prompt(request)
        _ = prompt.pieces
        return prompt

    def text_prompt(self, kind: str, text: str, instruction: str = "") -> RawPrompt:
        """Through the config's template of this kind. With none, the text is the client's own raw prompt."""
        raw = replace(self._raw, text=text, pieces=None, stop=self.template.declared_stop)
        if program := self._prompts.get(kind):
            return raw.rendered(program.run, {"input": text, "instruction": instruction})
        if kind == "edit":
            raise unsupported("instruction", f"{self.name} has no edit template")
        return raw


def _name_of(source: str) -> str:
    if "{" in source or "\n" in source:
        return "model"
    if os.path.exists(source) or source.lower().endswith(".gguf"):
        return PurePath(os.path.abspath(source)).name.removesuffix(".gguf")
    return source.rpartition("://")[2]


class Catalogue:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._by_source = {source: self._load(source) for source in settings.sources}
        self._stamps = {source: _stamps(models) for source, models in self._by_source.items()}
        self.models = _by_name(self._by_source)
        self._backends: dict[str, Backend] = {}

    def _load(self, source: str) -> list[Served]:
        templates = load_all(source, **self.settings.loading)
        return [Served(template, source, self.settings.name) for template in templates]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Holds the connections to the engines, and watches the files."""

        async def watch() -> None:
            while True:
                await asyncio.sleep(_RELOAD_SECONDS)
                await asyncio.to_thread(self.refresh)

        async with open_pool(self.settings.timeout) as self._pool:
            watcher = asyncio.create_task(watch())
            yield
            watcher.cancel()

    async def backend(self, served: Served) -> Backend:
        """An engine is detected when first needed, and again after it fails, so it may start after us."""
        backend, settings, name = self._backends.get(served.name), self.settings, served.name
        if backend is None or backend.connection.has_failed:
            if (url := settings.backends.get(name) or settings.backend) is None:
                raise BackendError(
                    503, f"{name} was added after start-up, so it has no engine: restart the server"
                )
            connection = PooledConnection(self._pool, url, settings.backend_key)
            backend = await detect(connection, name, settings.backend_model, settings.engine)
            backend.context_length = served.context_length
            self._backends[name] = backend
        return backend

    async def listed(self) -> list[Served]:
        return list(self.models.values())

    async def find(self, name: str | None) -> Served:
        """A lone model answers to any name, as in llama-server."""
        models = self.models
        if len(models) == 1:
            return next(iter(models.values()))
        if name not in models:
            raise BackendError(
                404,
                f"there is no model {name!r:.100}; there are: {', '.join(models)}",
                "model",
                "model_not_found",
            )
        return models[name]

    def refresh(self) -> None:
        """Loads again whatever has changed. A broken edit leaves the last good one in use."""
        for source, models in self._by_source.items():
            stamps = _stamps(models)
            if stamps == self._stamps[source]:
                continue
            self._stamps[source] = stamps
            try:
                fresh = self._load(source)
                if _fallbacks(fresh) > _fallbacks(models):
                    raise SourceError("the model's own template is no longer usable")
                self.models = _by_name({**self._by_source, source: fresh})
            except Error as error:
                _log.error("the last good template stays in use: %s", error)
            else:
                self._by_source[source] = fresh
                _log.info("reloaded %s", ", ".join(model.name for model in fresh))


def _fallbacks(models: list[Served]) -> int:
    return sum(model.template.origin.fallback for model in models)


def _by_name(by_source: dict[str, list[Served]]) -> dict[str, Served]:
    models: dict[str, Served] = {}
    for model in (model for models in by_source.values() for model in models):
        if models.setdefault(model.name, model) is not model:
            raise SourceError(f"two models are named {model.name}")
    return models


def _stamps(models: list[Served]) -> list[tuple[int, int, int] | None]:
    return [_stamp(path) for model in models for path in files_of(model.template)]


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
