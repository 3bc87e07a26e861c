"""Works out the KubeAI Model that one of ours should have. It blocks, so it runs on a thread."""

import json
import time
from collections.abc import Callable, Mapping
from threading import Lock
from typing import Any

from chatplate import sources
from chatplate.conversion.kubeai import Declared, Translation, declare, engine_version, merge, model_reader
from chatplate.errors import SourceError
from chatplate.kube.policy import Policy
from chatplate.loading.declared import declaration
from chatplate.manifests.model import Manifest, parse
from chatplate.model import Model
from chatplate.sources import Document, configmap

_MOST_REMEMBERED = 512


class Translator:
    def __init__(
        self, policy: Policy, configmaps: Callable[[str], Mapping[str, Any] | None], seconds: float
    ) -> None:
        """A template from S3 or the Hub is read again once it is `seconds` old."""
        self._policy = policy
        self._configmaps = configmaps
        self._seconds = seconds
        self._fetched: dict[str, tuple[float, Model | Document]] = {}
        self._declared: dict[str, Declared] = {}
        self._lock = Lock()  # many Models share a template, and one conversion serves them all

    def translate(self, body: Mapping[str, Any]) -> Translation:
        manifest = parse(body, "")
        done = merge(manifest, self._declare(manifest, declaration(manifest, self._fetch)))
        if not done.spec.get("autoscalingDisabled"):
            done.spec.pop("replicas", None)  # it is the autoscaler's
        return done

    def _declare(self, manifest: Manifest, held: Model | Document | None) -> Declared:
        text = held and (
            held.name.removeprefix(manifest.place),
            held.text if isinstance(held, Document) else repr(held),
        )
        settings = (
            manifest.stop,
            manifest.context_length,
            manifest.special_tokens,
            manifest.fix,
            bool(manifest.flag),
        )
        key = json.dumps(
            [text, manifest.spec.get("engine"), manifest.url, engine_version(manifest), settings]
        )
        with self._lock:
            if key not in self._declared:
                if len(self._declared) >= _MOST_REMEMBERED:
                    del self._declared[next(iter(self._declared))]
                self._declared[key] = declare(manifest, held, model_reader(manifest, self._fetch))
            return self._declared[key]

    def _fetch(self, url: str) -> Model | Document:
        if url.startswith("cm://"):
            data = self._configmaps(configmap.address(url)[0])
            if data is None:
                raise SourceError(f"{url}: there is no such ConfigMap in this namespace")
            return configmap.document_in(data, url)
        self._policy.check(url)
        now = time.monotonic()
        self._fetched = fresh = {k: v for k, v in self._fetched.copy().items() if now - v[0] < self._seconds}
        if url not in fresh:
            fresh[url] = now, sources.read_url(url)
        return fresh[url][1]
