"""The models that a server offers, kept in step with their files."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from chatplate.backends import Backend, BackendError, Engine, RawPrompt, detect, prepare, weights_name
from chatplate.backends.connection import unsupported
from chatplate.backends.images import without_images
from chatplate.backends.pool import PooledConnection, open_pool
from chatplate.conversation import Request
from chatplate.errors import Error, SourceError
from chatplate.files import read_text
from chatplate.loading import config_of, files_of, load_all
from chatplate.loading.usable import require_working
from chatplate.prompt import Prompt
from chatplate.server.settings import Settings
from chatplate.sources.hub import download_gguf
from chatplate.template import Template

_RELOAD_SECONDS = 1.0
_LISTING_SECONDS = 2.0
_log = logging.getLogger("chatplate")


@dataclass(eq=False)
class Listed:
    name: str
    context_length: int | None = None  # as its config gives it


class Served(Listed):
    """A model whose template is loaded."""

    def __init__(self, template: Template, source: str, name: str | None) -> None:
        config = config_of(template)
        self.template = template
        self.name = name or (config and config.name) or _name_of(source)
        self._prompts = {key: script.compile() for key, script in (config.prompts if config else {}).items()}
        manifest = (config and config.manifest and config.manifest.get("spec")) or {}
        self.context_length = (config and config.context_length) or manifest.get("contextLength")
        require_working(template.variant().renderer)
        self._raw = RawPrompt.of(self.prompt(Request([{"role": "user", "content": "Hi"}])))

    def prompt(self, request: Request) -> Prompt:
        """All the costly work on a request, which may be given a thread."""
        return prepare(self.template.prompt(without_images(request)))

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
        given = None if settings.sources else settings.loading.get("template")
        self._given_template = read_text(Path(given)) if given and os.path.isfile(given) else given
        if settings.backend_model and len(self._weights()) > 1:
            raise SourceError("--backend-model names one model, but several different ones are to be served")

    def _weights(self) -> set[str]:
        return set(filter(None, (weights_name(served.template) for served in self.models.values())))

    def _load(self, source: str) -> list[Served]:
        gguf = None if self.settings.backend else download_gguf(source)
        templates = load_all(gguf or source, **self.settings.loading)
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

    async def _engine(self, name: str | None = None) -> Engine:
        settings = self.settings
        if (url := settings.backends.get(name or "") or settings.backend) is None:
            raise BackendError(
                503, f"{name} was added after start-up, so it has no engine: restart the server"
            )
        return await detect(PooledConnection(self._pool, url, settings.backend_key), settings.engine)

    def _engines_name(self, served: Listed, engine: Engine) -> str:
        """Never a guess where several models are served, since another's weights would then answer."""
        if given := self.settings.backend_model:
            return engine.find(given) or given
        weights = weights_name(served.template) if isinstance(served, Served) else None
        is_alone = self.settings.sources and (self.settings.backends or len(self._weights()) < 2)
        if name := engine.find(served.name, weights) or (engine.only_model(weights) if is_alone else None):
            return name
        held = ", ".join(map(os.path.basename, engine.models)) or "none"
        advice = ". If one is the same model, give its name as --backend-model" if is_alone else ""
        raise _not_found(f"{engine.kind.title} does not hold {served.name}; its models are: {held}{advice}")

    async def backend(self, served: Served) -> Backend:
        """An engine is detected when first needed, and again after it fails, so it may start after us."""
        backend = self._backends.get(served.name)
        if backend is None or backend.connection.has_failed:
            engine = await self._engine(served.name)
            backend = self._backends[served.name] = await engine.open(self._engines_name(served, engine))
            _log.info("%s is answered by %s, with its %s", served.name, backend.title, backend.model)
        # An engine's own config is not sent back to it.
        backend.context_length = served.context_length if self.settings.sources else None
        return backend

    async def context_length(self, served: Listed) -> int | None:
        """The engine's, if it shows one now."""
        if isinstance(served, Served):
            with suppress(BackendError, TimeoutError):
                async with asyncio.timeout(_LISTING_SECONDS):
                    engine = await self._engine(served.name)
                if held := engine.models.get(self._engines_name(served, engine)):
                    return held.context_length or served.context_length
        return served.context_length

    async def listed(self) -> list[Listed]:
        """With no sources, those of the engine. None of them is loaded for this."""
        if self.settings.sources:
            return list(self.models.values())
        return [Listed(name, held.context_length) for name, held in (await self._engine()).models.items()]

    async def find(self, name: str | None) -> Served:
        """A lone model answers to any name, as in llama-server."""
        models = self.models
        if name in models:
            return models[name]
        if not self.settings.sources:
            return await self._adopt(name)
        if len(models) == 1:
            return next(iter(models.values()))
        raise _not_found(f"there is no model {name!r:.100}; there are: {', '.join(models)}")

    async def _adopt(self, asked: str | None) -> Served:
        """One of the engine's models, with the template that the engine shows."""
        engine = await self._engine()
        if (name := engine.find(asked, engine.only_model())) is None:
            raise _not_found(f"there is no model {asked!r:.100}; there are: {', '.join(engine.models)}")
        if name not in self.models:
            backend = await engine.open(name)
            try:
                template = await backend.own_template(self._given_template)
                self.models[name] = await asyncio.to_thread(Served, template, name, name)
            except BackendError:
                raise
            except Error as error:
                _log.error("%s cannot be served: %s", name, error)
                advice = "name the model's source to chatplate serve, or give --template"
                raise BackendError(502, f"the engine shows no usable template for {name}: {advice}") from None
            self._backends[name] = backend
        return self.models[name]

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
                self._by_source[source], self._backends = fresh, {}
                _log.info("reloaded %s", ", ".join(model.name for model in fresh))


def _not_found(message: str) -> BackendError:
    return BackendError(404, message, "model", "model_not_found")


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
