"""The models that a server offers, kept in step with their files."""

import logging
import os
from pathlib import Path, PurePath

from chatplate.errors import Error, SourceError
from chatplate.format import Format
from chatplate.loading import files_of, load_all, reading_of
from chatplate.loading.usable import require_working
from chatplate.replies import calls_problem, needed_markers
from chatplate.server.failures import Failure
from chatplate.server.settings import Settings
from chatplate.template import Template

_log = logging.getLogger("chatplate")


class Served:
    """One model, with all that requests need worked out ahead of them."""

    def __init__(self, template: Template, source: str, name: str | None) -> None:
        reading = reading_of(template)
        self.template = template
        self.name = name or (reading and reading.name) or _name_of(source)
        self.prompts = {key: script.compile() for key, script in (reading.prompts if reading else {}).items()}
        manifest = (reading and reading.manifest and reading.manifest.get("spec")) or {}
        self.context_length = (reading and reading.context_length) or manifest.get("contextLength")
        require_working(template.variant().renderer)
        added = template.model.added_tokens()
        self.knows_vocabulary = added is not None
        formats = template.format, _tool_format(template)
        texts = [token.text for token in added or ()]
        self.stop = list(dict.fromkeys((*template.stop, *formats[1].stop)))
        self.markers = sorted({marker for format in formats for marker in needed_markers(format, texts)})
        self.calls_problem = calls_problem(formats[1])
        self.is_slow = False  # its last render held the event loop for too long


def _tool_format(template: Template) -> Format:
    """A model's broken template for tools fails only the requests that have some."""
    try:
        return template.variant([]).format
    except Error as error:
        _log.error("requests with tools will be refused: %s", error)
        return template.format


def _name_of(source: str) -> str:
    if "{" in source or "\n" in source:
        return "model"
    if os.path.exists(source) or source.lower().endswith(".gguf"):
        return PurePath(os.path.abspath(source)).name.removesuffix(".gguf")
    return source.rpartition("://")[2]


class Catalogue:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._by_source = {source: self._load(source) for source in settings.sources}
        self._stamps = {source: _stamps(models) for source, models in self._by_source.items()}
        self.models = _by_name(self._by_source)

    def _load(self, source: str) -> list[Served]:
        templates = load_all(source, **self._settings.loading)
        return [Served(template, source, self._settings.name) for template in templates]

    def find(self, name: str | None) -> Served:
        """A lone model answers to any name, as in llama-server."""
        models = self.models
        if len(models) == 1:
            return next(iter(models.values()))
        if name not in models:
            raise Failure(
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
