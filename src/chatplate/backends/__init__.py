"""A client for each inference engine: it detects the engine, completes a raw prompt, and shows its own."""

from chatplate.backends.base import Backend, Logprob, Options
from chatplate.backends.connection import BackendError, Connection
from chatplate.backends.generation import generate
from chatplate.backends.llama import Llama
from chatplate.backends.ollama import Ollama
from chatplate.backends.raw import RawPrompt
from chatplate.backends.vllm import Vllm

__all__ = ["Backend", "BackendError", "Connection", "Logprob", "Options", "RawPrompt", "detect", "generate"]

# In the order that they are tried: each has a route that those after it lack.
_KINDS: dict[str, type[Backend]] = {"llama.cpp": Llama, "ollama": Ollama, "vllm": Vllm}


async def detect(connection: Connection, name: str, model: str | None, engine: str = "auto") -> Backend:
    """`model` is the engine's name, if the user gave one, for the model that we call `name`."""
    for kind in _KINDS.values() if engine == "auto" else [_KINDS[engine]]:
        if backend := await kind.detect(connection, name, model):
            return backend
    raise BackendError(502, "what answers at the backend's address is not llama-server, Ollama or vLLM")
