"""The texts that the page edits, and the Template that they make.

Files are read once, at the start. Text from the page is a stranger's, so none is taken for a file or a URL.
"""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from chatplate import sources
from chatplate.dialects.preamble import Preamble
from chatplate.errors import Error
from chatplate.files import read_text
from chatplate.loading import config_of, load, load_model
from chatplate.loading.choice import choose
from chatplate.loading.resolve import read_source, with_tokenizer
from chatplate.loading.source import ResolvedSource, resolve_text
from chatplate.manifests import is_manifest
from chatplate.model import Model
from chatplate.probing.builtins import find_builtin
from chatplate.renderer import JinjaSource
from chatplate.sources import Document
from chatplate.template import Template

type Files = dict[str, str]  # by name, the main one first

_DEFAULT, _TOOL_USE = "chat_template.jinja", "tool_use.jinja"


class Workspace:
    def __init__(self, source: str, loading: dict[str, Any]) -> None:
        edited = loading["template"] or source
        self.key = " ".join(
            os.path.abspath(s) if os.path.exists(s) else s for s in dict.fromkeys((source, edited))
        )
        self.notice = ""
        self._dialect: str | None = loading["dialect"]
        self._stop: tuple[str, ...] = ()
        self._preamble = Preamble()
        document = _document(edited)
        try:
            self._first: Template | None = load(source, **loading)
        except Error:
            if document is None:
                raise
            self._first = None  # it opens all the same, to be mended
        self.model = self._first.model if self._first else _model(source, document, loading["tokenizer"])
        self.files = _with_siblings(document) if document else self._own_texts()
        self.title = self.model.name or (document.name if document else source)
        self._keep_the_rest()

    def _own_texts(self) -> Files:
        first = self._first
        assert first
        files = {_DEFAULT: first.script.source}
        if first.script.dialect != "jinja":
            files, self._dialect = {"template.gotmpl": first.script.source}, None
        if first.origin.fallback:
            own = self.model.templates.get("default")
            if own and own.text.strip():
                files, self._first = {_DEFAULT: own.text}, None
                self.notice = "The model's own template does not work. Other commands would use a built-in."
            else:
                self.notice = f"This is not the model's own template: {first.origin.reason}."
        return files | ({_TOOL_USE: first.tool_script.source} if first.tool_script else {})

    def _keep_the_rest(self) -> None:
        """What the source says outside the edited text, such as a manifest's stop strings."""
        self.files = {name: text.replace("\r\n", "\n") for name, text in self.files.items()}
        if self._first and (whole := config_of(self._first)):
            with suppress(Error):
                own = self._resolve(self.files, self.model, self._dialect)
                self._stop = tuple(stop for stop in self._first.declared_stop if stop not in own.stop)
                self._preamble = Preamble() if own.config and own.config.preamble else whole.preamble

    def template(self, files: Files, tokens: dict[str, str]) -> Template:
        """With these texts and special tokens in place of the source's."""
        first, model = (
            self._first,
            replace(self.model, special_tokens={**self.model.special_tokens, **tokens}),
        )
        if first and files == self.files and model == self.model:
            return first
        if next(iter(files)) != next(iter(self.files)):  # a file that the user has opened
            return choose(self._resolve(files, model, None), strict=True)
        resolved = self._resolve(files, model, self._dialect)
        if first and not (resolved.script or resolved.builtin or resolved.model.templates):
            resolved = replace(resolved, script=first.script)  # a config that takes another's template
        made = choose(resolved, strict=True)
        if not (self._stop or self._preamble or _TOOL_USE in files):
            return made
        tool_use = JinjaSource(files[_TOOL_USE], _TOOL_USE) if _TOOL_USE in files else made.tool_script
        return Template(
            self._preamble.around(made.script),
            tool_use=tool_use and self._preamble.around(tool_use),
            stop=(*self._stop, *made.declared_stop),
            model=made.model,
            origin=made.origin,
        )

    def _resolve(self, files: Files, model: Model, dialect: str | None) -> ResolvedSource:
        name = next(iter(files))
        return resolve_text(files[name], model, name, dialect, files)


def _document(source: str) -> Document | None:
    """The template file or config that `source` is, if its whole text can be edited."""
    if not os.path.exists(source) and (
        find_builtin(source)
        or sources.is_hub_id(source)
        or ("://" in source[:9] and not source.startswith("http"))
    ):
        return None
    with suppress(Error):  # `load` reports it
        content = read_source(source)
        if isinstance(content, Document) and not (
            is_manifest(content.text) or sources.read_settings(content)
        ):
            return content
    return None


def _model(source: str, document: Document | None, tokenizer: str | None) -> Model:
    try:
        model = load_model(source)
    except Error:
        model = sources.model_around(document) if document else Model()
    return with_tokenizer(model, tokenizer) if tokenizer else model


def _with_siblings(document: Document) -> Files:
    """LocalAI and Jan keep templates in files beside the config that names them."""
    name = PurePosixPath(document.name.replace("\\", "/")).name.strip("<>")
    files = {name: document.text}
    if document.path and document.path.suffix.lower() in (".yaml", ".yml", ".json"):
        folder = document.path.parent.resolve()
        for path in sorted((*folder.glob("*.tmpl"), *folder.glob("*.jinja"))):
            if path.stem in document.text and path.resolve().is_relative_to(folder):
                files[path.name] = read_text(path)
    return files
