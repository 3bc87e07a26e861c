"""Ollama, by `/api/generate` in raw mode."""

from typing import Any, Self

import msgspec

from chatplate.server.engines.base import (
    Backend,
    Engine,
    Generation,
    chosen_model,
    refusal,
    sampling,
    with_broken_markers,
)
from chatplate.server.failures import unsupported
from chatplate.server.prompts import Prompt
from chatplate.server.requests import Request


class _Line(msgspec.Struct):
    response: str = ""
    done: bool = False
    done_reason: str = ""
    prompt_eval_count: int = 0
    eval_count: int = 0
    error: Any = None


_decode = msgspec.json.Decoder(_Line).decode


class Ollama(Engine):
    path = "/api/generate"

    def __init__(self, backend: Backend, model: str, adds_bos: bool | None) -> None:
        super().__init__(backend)
        self._model = model
        self._adds_bos = adds_bos

    @classmethod
    async def meet(cls, backend: Backend, name: str, model: str | None) -> Self | None:
        tags = await backend.ask("/api/tags")
        if not isinstance(tags, dict):
            return None
        model = chosen_model([one["name"] for one in tags.get("models") or ()], name, model)
        facts = (await backend.ask("/api/show", {"model": model})).get("model_info") or {}
        return cls(backend, model, facts.get("tokenizer.ggml.add_bos_token"))

    async def body(
        self, prompt: Prompt, request: Request, max_tokens: int | None
    ) -> tuple[dict[str, Any], int]:
        if request.logit_bias:
            raise unsupported("logit_bias", "Ollama does not take it")
        text, broken = with_broken_markers(prompt)
        model = prompt.served.template.model
        adds_bos = model.adds_bos is not False if self._adds_bos is None else self._adds_bos
        bos = model.special_tokens.get("bos_token", "")
        if adds_bos and bos and text.lstrip().startswith(bos):
            text = text.replace(bos, "", 1)
        options = {
            "num_predict": max_tokens,
            "num_ctx": prompt.served.context_length,
            "stop": prompt.stop or None,
        }
        return {
            "model": self._model,
            "prompt": text,
            # Otherwise it would apply its own template, take the reasoning out, and cut what is too long.
            "raw": True,
            "think": False,
            "truncate": False,
            "shift": False,
            **({} if request.json_schema is None else {"format": request.json_schema or "json"}),
            "options": sampling(request, **options, repeat_penalty=request.repetition_penalty),
        }, broken

    def read_line(self, line: bytes, generation: Generation) -> str:
        said = _decode(line)
        if said.error:
            raise refusal(said.error)
        if said.done:
            generation.finish_reason = "length" if said.done_reason == "length" else "stop"
            generation.prompt_tokens, generation.completion_tokens = said.prompt_eval_count, said.eval_count
        return said.response
