"""The template that a `kind: Model` manifest declares."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from chatplate import sources
from chatplate.dialects import ParsedConfig
from chatplate.errors import SourceError
from chatplate.loading.source import ResolvedSource, resolve_text
from chatplate.manifests.model import TEMPLATE_FLAG, Manifest, documents_in, is_model, parse
from chatplate.model import Model
from chatplate.sources import Document, configmap

type Fetch = Callable[[str], Model | Document]

_log = logging.getLogger("chatplate")


def fetcher(documents: list[Any]) -> Fetch:
    """Reads a URL, but finds a ConfigMap among these documents first."""
    local = {
        str(document["metadata"].get("name")): document.get("data")
        for document in documents
        if type(document) is dict
        and document.get("kind") == "ConfigMap"
        and type(document.get("metadata")) is dict
    }

    def fetch(url: str) -> Model | Document:
        if url.startswith("cm://") and type(data := local.get(configmap.address(url)[0])) is dict:
            return configmap.document_in(data, url)
        return sources.read_url(url)

    return fetch


def declaration(manifest: Manifest, fetch: Fetch) -> Model | Document | None:
    """What holds the template. None if there is none, or only a path into the engine's image."""
    if manifest.template is not None:
        return Document(manifest.template, f"{manifest.place}: chatTemplate")
    if manifest.template_url:
        return fetch(manifest.template_url)
    if (flag := manifest.flag) and flag.value in manifest.files:
        return Document(manifest.files[flag.value], f"{manifest.place}: {flag.value}")
    if flag and "{" in flag.value:
        return Document(flag.value, f"{manifest.place}: {TEMPLATE_FLAG}")
    return None


def resolve_manifest(manifest: Manifest, content: Model | Document | None, model: Model) -> ResolvedSource:
    """Whatever the declared text names, no file or URL is read for it."""
    if "bos_token" in manifest.special_tokens:
        model = replace(model, adds_bos=True)
    tokens = {**model.special_tokens, **manifest.special_tokens}
    model = replace(
        model, special_tokens=tokens, context_length=manifest.context_length or model.context_length
    )
    if isinstance(content, Document):
        resolved = resolve_text(content.text, model, content.name, None, None)
        if not (resolved.script or resolved.builtin or resolved.model.copies != model.copies):
            raise SourceError(f"{content.name} is a config with no template in it")
    elif content:
        own = replace(
            content, special_tokens={**content.special_tokens, **tokens}, context_length=model.context_length
        )
        resolved = ResolvedSource(own, content.name)
    else:
        resolved = ResolvedSource(model, manifest.place)
    config = replace(
        resolved.config or ParsedConfig("jinja", None), name=manifest.name, manifest=manifest.document
    )
    return replace(
        resolved, config=config, stop=(*manifest.stop, *resolved.stop), declared=content is not None
    )


def resolve_manifests(document: Document) -> list[ResolvedSource]:
    documents = documents_in(document.text, document.name)
    manifests = [parse(one, document.name) for one in documents if is_model(one)]
    if not manifests:
        raise SourceError(f"{document.name} has no `kind: Model` of chatplate.dev or kubeai.org")
    fetch = fetcher(documents) if not document.remote else _only_the_hub
    resolved = []
    for manifest in manifests:
        content = declaration(manifest, fetch)
        one = resolve_manifest(manifest, content, _model_of(manifest, is_needed=content is None))
        resolved.append(replace(one, files=(document.path,) if document.path else ()))
    return resolved


def _only_the_hub(url: str) -> Model | Document:
    if not url.startswith("hf://"):
        raise SourceError(f"a manifest from the network may name only the Hub, not {url}")
    return sources.read_url(url)


def _model_of(manifest: Manifest, is_needed: bool) -> Model:
    """The model that `url` names, if it is on the Hub and there is something to learn from it."""
    if not manifest.url.startswith("hf://") or (manifest.special_tokens and not is_needed):
        return Model(manifest.url)
    try:
        model = sources.read_url(manifest.url)
    except SourceError as error:
        if is_needed:
            raise SourceError(
                f"{manifest.place} declares no template, and its model cannot be read: {error}"
            ) from None
        _log.warning("%s: its model's special tokens are unknown: %s", manifest.place, error)
        return Model(manifest.url)
    return model if isinstance(model, Model) else Model(manifest.url)
