"""vLLM, by `/v1/completions`."""

import asyncio
from contextlib import suppress
from typing import Any, Self

import msgspec

from chatplate.errors import SourceError
from chatplate.server.engines.base import (
    Backend,
    Engine,
    Generation,
    chosen_model,
    refusal,
    sampling,
    with_broken_markers,
)
from chatplate.server.prompts import Prompt
from chatplate.server.requests import Request


class _Choice(msgspec.Struct):
    text: str = ""
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int = 0
    completion_tokens: int = 0


class _Line(msgspec.Struct):
    choices: list[_Choice] = []
    usage: _Usage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Line).decode


class Vllm(Engine):
    path = "/v1/completions"

    def __init__(self, backend: Backend, model: str) -> None:
        super().__init__(backend)
        self._model = model

    @classmethod
    async def meet(cls, backend: Backend, name: str, model: str | None) -> Self | None:
        listed = await backend.ask("/v1/models")
        if not isinstance(listed, dict):
            return None
        return cls(backend, chosen_model([one["id"] for one in listed.get("data") or ()], name, model))

    async def body(
        self, prompt: Prompt, request: Request, max_tokens: int | None
    ) -> tuple[dict[str, Any], int]:
        text, broken = with_broken_markers(prompt)
        model = prompt.served.template.model
        bos = model.special_tokens.get("bos_token", "")
        has_bos = bool(bos) and text.lstrip().startswith(bos)
        given: str | list[int] = text
        if broken and prompt.pieces:
            with suppress(SourceError):  # there is no tokenizer.json
                given = await asyncio.to_thread(prompt.variant.encoder.encode_pieces, prompt.pieces)
                broken = 0
        schema = request.json_schema
        form = (
            None
            if schema is None
            else {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
        )
        options = {"repetition_penalty": request.repetition_penalty, "logit_bias": request.logit_bias}
        return {
            "model": self._model,
            "prompt": given,
            "max_tokens": max_tokens,  # left out, it would be 16
            "stop": prompt.stop,
            "stream": True,
            "stream_options": {"include_usage": True},
            "add_special_tokens": not has_bos and model.adds_bos is not False,
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
            **sampling(request, **options, response_format=form),
        }, broken

    def read_line(self, line: bytes, generation: Generation) -> str:
        if not line.startswith(b"data: {"):
            return ""
        said = _decode(line[6:])
        if said.error:
            raise refusal(said.error)
        if usage := said.usage:
            generation.prompt_tokens, generation.completion_tokens = (
                usage.prompt_tokens,
                usage.completion_tokens,
            )
        if not said.choices:
            return ""
        if reason := said.choices[0].finish_reason:
            if reason not in ("stop", "length"):
                raise refusal(f"generation ended with {reason}")
            generation.finish_reason = reason
        return said.choices[0].text
