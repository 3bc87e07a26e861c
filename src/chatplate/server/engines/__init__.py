"""The engines that can complete a raw prompt."""

from aiohttp import ClientSession

from chatplate.server.engines.base import Backend, Engine, Generation
from chatplate.server.engines.llama import Llama
from chatplate.server.engines.ollama import Ollama
from chatplate.server.engines.vllm import Vllm
from chatplate.server.failures import Failure

__all__ = ["Engine", "Engines", "Generation"]

# In the order that they are tried: each has a route that those after it lack.
_KINDS: dict[str, type[Engine]] = {"llama.cpp": Llama, "ollama": Ollama, "vllm": Vllm}


class Engines:
    """An engine is met when it is first needed, and again after it fails, so it may start after us."""

    def __init__(self, session: ClientSession, kind: str, model: str | None) -> None:
        self._session = session
        self._kinds = list(_KINDS.values()) if kind == "auto" else [_KINDS[kind]]
        self._model = model
        self._met: dict[tuple[str, str], Engine] = {}

    async def get(self, url: str, name: str) -> Engine:
        engine = self._met.get((url, name))
        if engine is None or engine.backend.has_failed:
            engine = self._met[url, name] = await self._meet(Backend(self._session, url), name)
        return engine

    async def _meet(self, backend: Backend, name: str) -> Engine:
        for kind in self._kinds:
            if engine := await kind.meet(backend, name, self._model):
                return engine
        raise Failure(502, "what answers at the backend's address is not llama-server, Ollama or vLLM")
