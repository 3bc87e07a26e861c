"""vLLM, by `/v1/completions`."""

import asyncio
from contextlib import suppress
from typing import Any, Self

import msgspec

from chatplate.backends.base import Backend, Completion, chat_body, chosen_model
from chatplate.backends.connection import Connection, refusal
from chatplate.conversation import Conversation
from chatplate.errors import SourceError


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


class Vllm(Backend):
    title = "vLLM"
    path = "/v1/completions"

    @classmethod
    async def detect(cls, connection: Connection, name: str, model: str | None) -> Self | None:
        listed = await connection.ask("/v1/models")
        if not isinstance(listed, dict):
            return None
        return cls(connection, chosen_model([one["id"] for one in listed.get("data") or ()], name, model))

    async def own_prompt(self, chat: Conversation) -> str:
        ids = await self.connection.ask("/tokenize", {"model": self.model, **chat_body(chat)})
        said = await self.connection.ask("/detokenize", {"model": self.model, "tokens": ids["tokens"]})
        return str(said["prompt"])

    async def body(self, completion: Completion) -> dict[str, Any]:
        prompt, options = completion.prompt, completion.options
        text, model = completion.text_prompt(), prompt.model
        bos = model.special_tokens.get("bos_token", "")
        has_bos = bool(bos) and text.lstrip().startswith(bos)
        given: str | list[int] = text
        if completion.has_broken_markers and prompt.pieces:
            with suppress(SourceError):  # there is no tokenizer.json
                given = await asyncio.to_thread(prompt.encoder.encode_pieces, prompt.pieces)
                completion.has_broken_markers = False
        schema = completion.schema
        form = (
            None
            if schema is None
            else {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
        )
        return {
            "model": self.model,
            "prompt": given,
            "max_tokens": completion.max_tokens,  # left out, it would be 16
            "stop": completion.stop,
            "stream": True,
            "stream_options": {"include_usage": True},
            "add_special_tokens": not has_bos and model.adds_bos is not False,
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
            **options.sampling(
                repetition_penalty=options.repetition_penalty,
                logit_bias=options.logit_bias,
                response_format=form,
            ),
        }

    def read_line(self, line: bytes, completion: Completion) -> str:
        if not line.startswith(b"data: {"):
            return ""
        said = _decode(line[6:])
        if said.error:
            raise refusal(said.error)
        if usage := said.usage:
            completion.prompt_tokens, completion.completion_tokens = (
                usage.prompt_tokens,
                usage.completion_tokens,
            )
        if not said.choices:
            return ""
        if reason := said.choices[0].finish_reason:
            if reason not in ("stop", "length"):
                raise refusal(f"generation ended with {reason}")
            completion.reason = "stop" if reason == "stop" else "length"
        return said.choices[0].text
