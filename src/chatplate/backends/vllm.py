"""vLLM, by `/v1/completions`, directly or behind a proxy such as KubeAI's, which has no other route."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, Self

import msgspec

from chatplate.backends.base import Backend, Completion, Held, Listing, Logprob, chat_body, decoded
from chatplate.backends.connection import BackendError, Connection, refusal, unsupported
from chatplate.backends.options import Options
from chatplate.backends.raw import RawPrompt
from chatplate.conversation import Conversation
from chatplate.errors import SourceError
from chatplate.loading import load
from chatplate.template import Template

_TOO_MANY = 2**30
_STATED_LENGTH = re.compile(r"(?:max_model_len=|max_total_tokens=|maximum context length is )(\d+)")
_AMPLE = 65536  # with room for this many tokens, the last few hundred are not worth a request


class _Listed(msgspec.Struct):
    id: str
    root: str | None = None
    max_model_len: int | None = None


class _Models(msgspec.Struct):
    data: list[_Listed]


class _Tokens(msgspec.Struct):
    tokens: list[int]


class _Text(msgspec.Struct):
    prompt: str


class _Logprobs(msgspec.Struct):
    tokens: list[str]
    token_logprobs: list[float]
    top_logprobs: list[dict[str, float] | None]


class _Choice(msgspec.Struct):
    text: str = ""
    finish_reason: str | None = None
    stop_reason: str | int | None = None
    logprobs: _Logprobs | None = None


class _Details(msgspec.Struct):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    prompt_tokens_details: _Details | None = None


class _Line(msgspec.Struct):
    choices: list[_Choice] = []
    usage: _Usage | None = None
    system_fingerprint: str | None = None
    error: Any = None


_LINE = msgspec.json.Decoder(_Line)


class Vllm(Backend):
    title = "vLLM"
    path = "/v1/completions"
    own_options = frozenset(
        """allowed_token_ids bad_words cache_salt ignore_eos min_tokens priority stop_token_ids
        structured_outputs""".split()
    )
    max_stops = 4
    _listed: _Listed
    _tokenizes = True  # until a 404 shows otherwise
    _needs_ids: bool | None = None

    @classmethod
    async def listing(cls, connection: Connection) -> Listing | None:
        models = await connection.get("/v1/models", _Models)
        return {one.id: Held(one.max_model_len, one.root) for one in models.data} if models else None

    @classmethod
    async def open(cls, connection: Connection, model: str) -> Self:
        self, models = cls(connection, model), await connection.get("/v1/models", _Models) or _Models([])
        self._listed = next((one for one in models.data if one.id == model), _Listed(model))
        return self

    async def own_prompt(self, chat: Conversation) -> str:
        said = await self.connection.post("/tokenize", {"model": self.model, **chat_body(chat)}, _Tokens)
        asked = {"model": self.model, "tokens": said.tokens}
        return (await self.connection.post("/detokenize", asked, _Text)).prompt

    async def own_template(self, given: str | None) -> Template:
        """It shows no template, but it names the repository or folder that it loaded."""
        if not (source := self._listed.root or given):
            raise SourceError("the engine does not say where the model comes from")
        return await asyncio.to_thread(load, source, template=given)

    async def body(self, completion: Completion) -> dict[str, Any]:
        options, bias = completion.options, completion.options.logit_bias
        if isinstance(bias, list):
            raise unsupported("logit_bias", "vLLM takes an object of token ids")
        if completion.prompt.images:
            raise completion.prompt.no_images("vLLM's raw route takes none")
        prompt = await self._prompt(completion)
        limit = completion.max_tokens
        if limit is None or completion.is_later:
            limit = min(limit or _TOO_MANY, await self._room(completion.prompt, prompt))
        schema = {"name": "reply", "schema": completion.schema}
        return options.sampling(
            **prompt,
            max_tokens=limit,
            stop=completion.stop[: self.max_stops],
            stream=True,
            # With counts in each line, they are known even if we hang up.
            stream_options={"include_usage": True, "continuous_usage_stats": True},
            skip_special_tokens=False,
            spaces_between_special_tokens=False,
            repetition_penalty=options.repetition_penalty,
            # KubeAI takes 5, but not 5.0.
            logit_bias=bias and {token: int(by) if by.is_integer() else by for token, by in bias.items()},
            logprobs=options.logprobs,
            response_format=None
            if completion.schema is None
            else {"type": "json_schema", "json_schema": schema},
            structured_outputs=completion.grammar and {"grammar": completion.grammar},
            guided_grammar=completion.grammar,  # before 0.11
        )

    async def _prompt(self, completion: Completion) -> dict[str, Any]:
        """Text, unless the engine would find too many control tokens in it, or too few."""
        prompt, text = completion.prompt, completion.text_prompt()
        bos = prompt.model.special_tokens.get("bos_token", "")
        adds_bos = not (bos and text.lstrip().startswith(bos)) and prompt.model.adds_bos is not False
        needs_ids = not completion.is_count and await self._reads_markers_as_text(prompt)
        if needs_ids or completion.has_broken_markers:
            with suppress(SourceError):  # we have no tokenizer
                whole = prompt.prefixed(bos) if adds_bos and prompt.model.adds_bos else prompt
                ids, completion.has_broken_markers = await asyncio.to_thread(whole.ids), False
                return {"model": self.model, "prompt": ids, "add_special_tokens": False}
        if needs_ids:
            message = "vLLM reads this model's control tokens as text, as it does with Mistral's tokenizer"
            raise BackendError(502, f"{message}: give chatplate --tokenizer, or vLLM --tokenizer-mode hf")
        return {"model": self.model, "prompt": text, "add_special_tokens": adds_bos}

    async def _reads_markers_as_text(self, prompt: RawPrompt) -> bool:
        if self._needs_ids is None:
            # Eight copies of a token are eight tokens, and at least twice that as text.
            copies = prompt.model.special_tokens.get("eos_token", "") * 8
            asked = {"model": self.model, "prompt": copies, "add_special_tokens": False}
            probe = replace(prompt, text=copies, pieces=None)
            self._needs_ids = bool(copies) and await self._count(probe, asked) >= 16
        return self._needs_ids

    async def _room(self, prompt: RawPrompt, asked: dict[str, Any]) -> int:
        """With no limit it gives 16 tokens, and many releases refuse a limit that does not fit."""
        length = self._listed.max_model_len = self._listed.max_model_len or await self._find_length(prompt)
        if (room := length - prompt.most_tokens()) < _AMPLE:
            room = length - await self._count(prompt, asked)
        return max(1, room)

    async def _find_length(self, prompt: RawPrompt) -> int:
        """KubeAI does not list it, but vLLM's refusal states it."""
        try:
            asked = {"model": self.model, "prompt": "?", "max_tokens": _TOO_MANY, "stream": True}
            with self.connection.failing():
                async with aclosing(self.connection.lines(self.path, asked)) as lines:
                    await anext(lines, None)
            return _TOO_MANY  # this one cuts the limit down itself
        except BackendError as error:
            if stated := _STATED_LENGTH.search(str(error)):
                return int(stated[1])
            if error.status != 400:
                raise
        if length := self.context_length or prompt.model.context_length:
            return length
        raise BackendError(400, "the engine does not show its context length: set max_tokens", "max_tokens")

    async def _count(self, prompt: RawPrompt, asked: dict[str, Any]) -> int:
        if isinstance(asked["prompt"], list):
            return len(asked["prompt"])
        if self._tokenizes:
            try:
                return len((await self.connection.post("/tokenize", asked, _Tokens)).tokens)
            except BackendError as error:
                if error.code != "not_found":
                    raise
                self._tokenizes = False
        return await super().count(prompt)

    async def count(self, prompt: RawPrompt) -> int:
        if prompt.images:
            raise prompt.no_images("vLLM's raw route takes none")
        return await self._count(prompt, await self._prompt(Completion(prompt, Options(), 1)))

    async def tokenize(self, body: Mapping[str, Any]) -> dict[str, Any]:
        said = await self.forward("/tokenize", body, "prompt", "add_special_tokens", "return_token_strs")
        with self.connection.failing():
            msgspec.convert(said, _Tokens)
        return said

    def read_line(self, line: bytes, completion: Completion) -> str:
        if not line.startswith(b"data: {"):
            return ""
        said = decoded(_LINE, line[6:])
        if said.error:
            completion.error = refusal(said.error)
        if said.system_fingerprint == "fp_ollama":
            message = "Ollama's /v1/completions would apply a second template: give --backend its own address"
            raise BackendError(502, message)
        if usage := said.usage:
            completion.prompt_tokens = usage.prompt_tokens
            completion.completion_tokens = usage.completion_tokens
            completion.cached_tokens = (usage.prompt_tokens_details or _Details()).cached_tokens or 0
        if not said.choices:
            return ""
        choice = said.choices[0]
        if choice.logprobs:
            completion.logprobs += _logprobs(choice.logprobs, completion.options.logprobs)
        if choice.finish_reason in ("stop", "length"):
            completion.reason = "stop" if choice.finish_reason == "stop" else "length"
            completion.stop_string = choice.stop_reason if isinstance(choice.stop_reason, str) else None
        elif choice.finish_reason:
            completion.error = refusal(f"generation ended with {choice.finish_reason}")
        return choice.text


def _logprobs(said: _Logprobs, count: int | None) -> list[Logprob]:
    def entry(token: str, logprob: float, top: dict[str, float] | None = None) -> Logprob:
        likeliest = sorted((top or {}).items(), key=lambda item: -item[1])[:count]
        return Logprob(token, list(token.encode()), logprob, [entry(*item) for item in likeliest])

    return list(map(entry, said.tokens, said.token_logprobs, said.top_logprobs, strict=False))
