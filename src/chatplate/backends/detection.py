"""Which engine answers at an address, and which of its models is ours."""

import re
from typing import NamedTuple

from chatplate.backends.base import Backend, Listing
from chatplate.backends.connection import BackendError, Connection
from chatplate.backends.llama import Llama
from chatplate.backends.ollama import Ollama
from chatplate.backends.vllm import Vllm
from chatplate.loading import config_of
from chatplate.template import Template

# In the order that they are tried: each has a route that those after it lack.
_KINDS: dict[str, type[Backend]] = {"llama.cpp": Llama, "ollama": Ollama, "vllm": Vllm}


class Engine(NamedTuple):
    kind: type[Backend]
    connection: Connection
    models: Listing

    def find(self, *names: str | None) -> str | None:
        """The engine's name for the first of these that it holds, given as a name, a path or a Hub id."""
        for name in filter(None, names):
            if name in self.models:
                return name
            alike = [one for one in self.models if _is_alike(one, name)]
            alike = [one for one in alike if _without_suffix(one) == _without_suffix(name)] or alike
            if len(alike) == 1:
                return alike[0]
        return None

    def only_model(self, weights: str | None = None) -> str | None:
        """Unless it shows that it has loaded others than these."""
        if len(self.models) != 1:
            return None
        ((name, held),) = self.models.items()
        return None if weights and held.weights and _differ(weights, held.weights) else name

    async def open(self, model: str) -> Backend:
        return await self.kind.open(self.connection, model)


async def detect(connection: Connection, kind: str = "auto") -> Engine:
    for client in _KINDS.values() if kind == "auto" else [_KINDS[kind]]:
        if (models := await client.listing(connection)) is not None:
            return Engine(client, connection, models)
    raise BackendError(502, "what answers at the backend's address is not llama-server, Ollama or vLLM")


def weights_name(template: Template) -> str | None:
    """The file, folder or address of the model that a template was loaded with, if any."""
    reading = config_of(template)
    return str(template.model.path or (reading and reading.model) or template.model.name) or None


def _differ(ours: str, theirs: str) -> bool:
    """A repository, its GGUF and Ollama's copy each have a name of their own, so only like is compared."""
    forms = {(name.lower().endswith(".gguf"), name.startswith("ollama://")) for name in (ours, theirs)}
    return len(forms) == 1 and not _is_alike(ours, theirs)


def _is_alike(one: str, other: str) -> bool:
    """Where both have an owner, it counts: a/Qwen3 is not b/Qwen3."""
    key = _without_suffix if _is_id(one) and _is_id(other) else _last_part
    return key(one) == key(other)


def _without_suffix(name: str) -> str:
    return re.sub(r"(-00001-of-\d+)?\.gguf$|:latest$", "", name.rpartition("://")[2].lower())


def _last_part(name: str) -> str:
    return re.split(r"[/\\]", _without_suffix(name).rstrip("/"))[-1]


def _is_id(name: str) -> bool:
    return bool(re.fullmatch(r"\w[^/]*/[^/]+(?<!\.gguf)", name.rpartition("://")[2]))
