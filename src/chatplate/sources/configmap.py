"""`cm://name[/key]`: a ConfigMap in the current namespace, with the usual kubeconfig."""

import os
import re
from collections.abc import Mapping
from typing import Any

lazy import httpx2
lazy from lightkube import Client, ConfigError, KubeConfig
lazy from lightkube.resources.core_v1 import ConfigMap

from chatplate.errors import SourceError
from chatplate.extras import require_extra
from chatplate.files import as_saved
from chatplate.sources.document import Document

_ADDRESS = re.compile(
    r"cm://(?P<name>[a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?)(?:/(?P<key>[-\w.]+))?", re.ASCII
)
_USUAL_KEY = "chat_template.jinja"


def address(url: str) -> tuple[str, str | None]:
    """The ConfigMap's name, and the key if there is one."""
    if not (found := _ADDRESS.fullmatch(url)):
        raise SourceError(f"{url:.200}: expected cm://NAME or cm://NAME/KEY; the namespace cannot be chosen")
    return found["name"], found["key"]


def document_in(data: Mapping[str, Any], url: str) -> Document:
    name, key = address(url)
    key = key or (next(iter(data)) if len(data) == 1 else _USUAL_KEY)
    if not isinstance(data.get(key), str):
        keys = ", ".join(map(str, data)) or "none"
        raise SourceError(f"{url}: the ConfigMap has no text under {key!r}; name one of its keys: {keys}")
    return Document(as_saved(data[key]), f"cm://{name}/{key}", remote=True)


def cluster() -> KubeConfig:
    """KUBECONFIG if it is set, else the pod's service account, else ~/.kube/config."""
    try:
        named = os.environ.get("KUBECONFIG", "").split(os.pathsep)[0]
        return KubeConfig.from_file(named) if named else KubeConfig.from_env()
    except (ConfigError, OSError, ValueError, KeyError, TypeError) as error:
        raise SourceError(f"no Kubernetes cluster is configured: {error}") from None


def read(url: str) -> Document:
    require_extra("kube", "reading cm://")
    name = address(url)[0]
    try:
        client = Client(cluster())
        try:
            return document_in(client.get(ConfigMap, name).data or {}, url)
        finally:
            client.close()
    except (httpx2.HTTPError, ConfigError, OSError) as error:
        raise SourceError(f"cannot read {url}: {error}") from None
