"""llama-server, by its own `/completion` route, with one model or as a router."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self
from urllib.parse import quote

import msgspec

from chatplate.backends.base import Backend, Completion, Held, Listing, TokenLogprob, chat_body, decoded
from chatplate.backends.connection import BackendError, Connection, refusal
from chatplate.backends.raw import RawPrompt
from chatplate.backends.schemas import for_llama_cpp
from chatplate.conversation import Conversation
from chatplate.loading import from_text
from chatplate.model import Model
from chatplate.template import Template
from chatplate.tokens import Piece


class _Props(msgspec.Struct):
    role: str = ""
    model_alias: str = ""
    model_path: str = ""
    bos_token: str = ""
    eos_token: str = ""
    chat_template: str = ""
    media_marker: str = "<__media__>"
    modalities: dict[str, bool] = {}


class _Meta(msgspec.Struct):
    n_ctx: int | None = None


class _Listed(msgspec.Struct):
    id: str
    meta: _Meta | None = None


class _Token(msgspec.Struct):
    id: int
    piece: str | list[int]


class _Tokens(msgspec.Struct):
    tokens: list[_Token]


class _Models(msgspec.Struct):
    data: list[_Listed]


class _Rendered(msgspec.Struct):
    prompt: str


class _Timings(msgspec.Struct):
    cache_n: int = 0


class _Line(msgspec.Struct):
    content: str = ""
    stop: bool = False
    id_slot: int = -1
    stop_type: str = ""
    stopping_word: str = ""
    model: str = ""
    tokens_evaluated: int = 0
    tokens_predicted: int = 0
    timings: _Timings | None = None
    completion_probabilities: list[TokenLogprob] | None = None
    error: Any = None


_LINE = msgspec.json.Decoder(_Line)
# It runs its chat parser on raw text too, which fails the reply at a byte that is not UTF-8.
_NO_PARSER = '{"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0}'


class Llama(Backend):
    title = "llama-server"
    path = "/completion"
    own_options = frozenset(
        """adaptive_decay adaptive_target backend_sampling cache_prompt dry_allowed_length dry_base
        dry_multiplier dry_penalty_last_n dry_sequence_breakers dynatemp_exponent dynatemp_range grammar
        grammar_lazy grammar_triggers ignore_eos json_schema min_keep mirostat mirostat_eta mirostat_tau
        n_cache_reuse n_discard n_indent n_keep repeat_last_n return_progress samplers t_max_predict_ms
        timings_per_token top_n_sigma typical_p xtc_probability xtc_threshold""".split()
    )
    _props: _Props
    _parser: str | None = None
    _bos: str  # "" unless the engine puts it before a prompt that starts with text

    @classmethod
    async def listing(cls, connection: Connection) -> Listing | None:
        if (props := await connection.get("/props", _Props)) is None:
            return None
        models = await connection.get("/v1/models", _Models) or _Models([])
        path = None if props.role == "router" else props.model_path
        return {one.id: Held((one.meta or _Meta()).n_ctx, path) for one in models.data}

    @classmethod
    async def open(cls, connection: Connection, model: str) -> Self:
        # It hangs up after a stream in spite of its Keep-Alive, which would fail the next request.
        connection.headers["Connection"] = "close"
        self = cls(connection, model)
        self._props = props = await self._read_props()
        added = [token.piece for token in await self._tokens("", add_special=True)]
        self._bos = props.bos_token if props.bos_token in added[:1] else ""
        with suppress(BackendError):  # the field is not a documented one, so another build may refuse it
            asked = {"model": model, "prompt": "?", "n_predict": 0, "chat_parser": _NO_PARSER}
            await connection.post(cls.path, asked, _Line)
            self._parser = _NO_PARSER
        return self

    async def _read_props(self) -> _Props:
        return await self.connection.get(f"/props?model={quote(self.model)}", _Props) or _Props()

    async def own_prompt(self, chat: Conversation) -> str:
        asked = {"model": self.model, **chat_body(chat)}
        return (await self.connection.post("/apply-template", asked, _Rendered)).prompt

    async def own_template(self, given: str | None) -> Template:
        tokens = {"bos_token": self._props.bos_token, "eos_token": self._props.eos_token}
        model = Model(self.model, None, tokens, (self._props.eos_token,), adds_bos=bool(self._bos))
        return await asyncio.to_thread(from_text, given or self._props.chat_template, model, name=self.model)

    async def body(self, completion: Completion) -> dict[str, Any]:
        options, bias = completion.options, completion.options.logit_bias
        return options.sampling(
            model=self.model,
            prompt=await (
                self._with_images(completion) if completion.prompt.images else self._items(completion.prompt)
            ),
            stream=True,
            stop=completion.stop,
            # Other control tokens are left out of the text, so no stop string or parser sees them.
            preserved_tokens=[*completion.shown, *completion.stop],
            n_predict=completion.max_tokens,
            repeat_penalty=options.repetition_penalty,
            logit_bias=list(bias.items()) if isinstance(bias, dict) else bias,
            n_probs=None if options.logprobs is None else max(1, options.logprobs),
            json_schema=for_llama_cpp(completion.schema),
            grammar=completion.grammar,
            chat_parser=self._parser,
            id_slot=completion.slot,
            timings_per_token=None
            if completion.schema is None
            else True,  # we may hang up before the last line
        )

    async def _with_images(self, completion: Completion) -> dict[str, Any]:
        """This form of prompt is one string, so it has no ids."""
        props = await self._read_props()  # each process has a marker of its own
        if not props.modalities.get("vision"):
            raise completion.prompt.no_images("llama-server has no vision projector: start it with --mmproj")
        text = completion.text_prompt(re.escape(props.media_marker))
        text, images = completion.prompt.with_images(text, lambda _: props.media_marker)
        if self._bos and text.lstrip().startswith(self._bos):
            text = text.replace(self._bos, "", 1)
        return {"prompt_string": text, "multimodal_data": images}

    async def _items(self, prompt: RawPrompt) -> str | list[str | int]:
        """Strings, in which the engine finds control tokens, and ids for the text that must not have any."""
        runs: list[list[str] | list[int]] = [texts := []]
        for text, is_control in prompt.pieces or [Piece(prompt.text, True)]:
            if is_control or not prompt.markers.search(text):
                texts.append(text)
            else:
                runs += await self._as_text(text, prompt), (texts := [])
        items: list[str | int] = []
        for place, run in enumerate(runs):
            items += run if place % 2 else ["".join(map(str, run))]
        first = str(items[0])
        if self._bos and first.startswith(self._bos):
            items[0] = first = first.removeprefix(self._bos)
        elif self._bos and first.lstrip().startswith(self._bos):
            return [*(token.id for token in await self._tokens(first, parse_special=True)), *items[1:]]
        return items if items[1:] else first

    async def _as_text(self, text: str, prompt: RawPrompt) -> list[int]:
        """Tokens that are user-defined match even in plain text, so those are cut in two."""
        tokens = await self._tokens(text)
        halves: dict[int, list[_Token]] = {}
        for token in tokens:
            piece = token.piece if isinstance(token.piece, str) else ""
            if token.id not in halves and piece[1:] and prompt.markers.fullmatch(piece):
                halves[token.id] = await self._tokens(piece[0]) + await self._tokens(piece[1:])
        return [half.id for token in tokens for half in halves.get(token.id, [token])]

    async def _tokens(self, content: object, **flags: bool) -> list[_Token]:
        asked = {"model": self.model, "content": content, "with_pieces": True, "parse_special": False}
        return (await self.connection.post("/tokenize", asked | flags, _Tokens)).tokens

    async def count(self, prompt: RawPrompt) -> int:
        if prompt.images:
            return await super().count(prompt)
        return len(await self._tokens(await self._items(prompt), add_special=True, parse_special=True))

    async def tokenize(self, body: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(body.get("content"), str | list):
            raise BackendError(400, "content must be the text to tokenize", "content")
        said = await self.forward("/tokenize", body, "content", "add_special", "parse_special", "with_pieces")
        with self.connection.failing():
            return {"tokens": msgspec.convert(said.get("tokens"), list[int | _Token])}

    def read_line(self, line: bytes, completion: Completion) -> str:
        kind, _, data = line.partition(b": ")
        if kind != b"data":
            if kind == b"error":  # as older builds write it
                completion.error = refusal(data.decode(errors="replace"))
            return ""
        said = decoded(_LINE, data)
        if said.error:
            completion.error = refusal(said.error)
            return said.content
        completion.prompt_tokens, completion.completion_tokens = said.tokens_evaluated, said.tokens_predicted
        if said.timings:
            completion.cached_tokens = max(0, said.timings.cache_n)
        if said.stop:
            completion.reason = "length" if said.stop_type == "limit" else "stop"
            completion.stop_string = said.stopping_word or None
            completion.slot = said.id_slot
            if said.model and self._props.model_alias not in ("", said.model):
                self.connection.has_failed = True
                completion.error = BackendError(502, "the engine was started again with another model")
        elif said.completion_probabilities:
            count = completion.options.logprobs
            # Its entry for the end token has no text, and OpenAI lists none.
            completion.logprobs += [one.event(count) for one in said.completion_probabilities if one.bytes]
        return said.content
