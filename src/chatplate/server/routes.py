"""What each route does."""

import asyncio
import logging
import time
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from itertools import product
from typing import Any

import msgspec
from aiohttp import web

from chatplate.backends import Options, RawPrompt, count_tokens, generate
from chatplate.conversation.decoders import decode
from chatplate.conversation.decoders.fields import optional
from chatplate.prompt import Prompt
from chatplate.replies.events import Finish
from chatplate.server.failures import Failure, failure_of
from chatplate.server.metrics import Metrics
from chatplate.server.protocols import Chat, Completions, Edits, Messages, Protocol, Responses
from chatplate.server.protocols.base import Batch, Prompts
from chatplate.server.served import Catalogue, Listed, Served

CHANGES_HEADER = "X-Chatplate-Changes"
HEALTH_PATHS = ("/health", "/v1/health")
_BODY_SECONDS = 60
_LARGE_BODY = 32 << 10
_MAX_VALUES = 500_000  # a body is decoded in one step, in which no other thread runs
_LONG_RENDER = 0.005  # seconds
_STREAM_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}
_log = logging.getLogger("chatplate")


def json_response(data: Any, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    body = msgspec.json.encode(data)
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")


def is_anthropic(http: web.Request) -> bool:
    return http.path.startswith("/v1/messages") or "anthropic-version" in http.headers


def _values_in(data: bytes) -> int:
    """About how many this JSON holds: each but the first follows a comma or a bracket outside strings."""
    pieces = data.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * _MAX_VALUES)
    return sum(map(b"".join(pieces[::2]).count, b",[{"))


class Routes:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._slow_until: dict[str, float] = {}  # by model
        self.metrics = Metrics()

    def table(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/chat/completions", partial(self.answer, Chat)),
            web.post("/v1/responses", partial(self.answer, Responses)),
            web.post("/v1/responses/input_tokens", partial(self.count, Responses)),
            web.post("/v1/messages", partial(self.answer, Messages)),
            web.post("/v1/messages/count_tokens", partial(self.count, Messages)),
            web.post("/v1/completions", partial(self.answer, Completions)),
            web.post("/v1/edits", partial(self.answer, Edits)),
            web.post("/v1/embeddings", self.embeddings),
            web.post("/tokenize", self.tokenize),
            web.post("/apply-template", self.apply_template),
            web.get("/v1/models", self.models),
            web.get("/v1/models/{name:.+}", self.model),
            *(web.get(path, self.health) for path in HEALTH_PATHS),
            web.get("/metrics", self.prometheus),
            # llama-server also serves clients whose base URL lacks /v1.
            web.post("/chat/completions", partial(self.answer, Chat)),
            web.post("/responses", partial(self.answer, Responses)),
            web.get("/models", self.models),
        ]

    async def health(self, _: web.Request) -> web.Response:
        return json_response({"status": "ok"})

    async def prometheus(self, _: web.Request) -> web.Response:
        return web.Response(body=self.metrics.text(), headers={"Content-Type": "text/plain; version=0.0.4"})

    async def models(self, http: web.Request) -> web.Response:
        data = await asyncio.gather(*(self._described(http, one) for one in await self._catalogue.listed()))
        return json_response({"object": "list", "data": data, "has_more": False})

    async def model(self, http: web.Request) -> web.Response:
        return json_response(await self._described(http, await self._catalogue.find(http.match_info["name"])))

    async def _described(self, http: web.Request, served: Listed) -> dict[str, Any]:
        name, length = served.name, await self._catalogue.context_length(served)
        if is_anthropic(http):
            times = {"created_at": "1970-01-01T00:00:00Z", "lifecycle": "active"}
            return {"id": name, "type": "model", "display_name": name, **times, "max_input_tokens": length}
        lengths = {"context_length": length, "max_model_len": length}  # OpenRouter's name, and vLLM's
        return {"id": name, "object": "model", "created": 0, "owned_by": "chatplate", **lengths}

    async def embeddings(self, http: web.Request) -> web.Response:
        body, served = await self._read(http)
        answer = await (await self._catalogue.backend(served)).embeddings(body)
        return json_response(answer | {"model": served.name})

    async def tokenize(self, http: web.Request) -> web.Response:
        body, served = await self._read(http)
        return json_response(await (await self._catalogue.backend(served)).tokenize(body))

    async def apply_template(self, http: web.Request) -> web.Response:
        body, served = await self._read(http)
        (prompt,) = await self._prompts(http, served, lambda served: [served.prompt(decode(body))])
        return json_response({"prompt": prompt.text}, headers=self._changes(served, prompt, []))

    async def count(self, kind: type[Messages | Responses], http: web.Request) -> web.Response:
        body, served = await self._read(http)
        protocol = kind(body, served.name)
        (prompt,) = await self._prompts(http, served, protocol.prompts)
        tokens = await count_tokens(await self._catalogue.backend(served), prompt)
        answer = {"object": "response.input_tokens"} if kind is Responses else {}
        headers = self._changes(served, prompt, protocol.changes)
        return json_response({**answer, "input_tokens": tokens}, headers=headers)

    async def answer(self, kind: type[Protocol], http: web.Request) -> web.StreamResponse:
        body, served = await self._read(http)
        protocol = kind(body, served.name)
        options, choices = protocol.options(), protocol.choices()
        prompts = await self._prompts(http, served, protocol.prompts)
        async with aclosing(self._replies(served, prompts, options, choices)) as batches:
            events = await anext(batches)  # until the engine has taken the request, a failure has a status
            headers = self._changes(served, prompts[0], protocol.changes)
            if not protocol.is_streamed:
                async for batch in batches:
                    events += batch
                return json_response(protocol.whole(events), headers=headers)
            opening = protocol.start() + protocol.feed(events)
            response = web.StreamResponse(headers=_STREAM_HEADERS | headers)
            await response.prepare(http)
            await response.write(opening)
            try:
                async for batch in batches:
                    if written := protocol.feed(batch):
                        await response.write(written)
                ending = protocol.end()
            except ConnectionError:
                raise
            except Exception as error:
                self.metrics.stream_errors.inc()
                ending = protocol.fail(failure_of(error))
            await response.write_eof(ending)
            return response

    async def _replies(
        self, served: Served, prompts: Prompts, options: Options, choices: int
    ) -> AsyncGenerator[Batch]:
        """One after another, so that the engine's cache has the prompt for all but the first."""
        backend = await self._catalogue.backend(served)
        for prompt, choice in product(prompts, range(choices)):
            seeded = options
            if choice and options.seed is not None and options.seed >= 0:
                seeded = msgspec.structs.replace(options, seed=options.seed + choice)
            async with aclosing(generate(backend, prompt, seeded)) as batches:
                async for batch in batches:
                    if batch and isinstance(finish := batch[-1], Finish):
                        self.metrics.tokens.labels(served.name, "prompt").inc(finish.prompt_tokens)
                        self.metrics.tokens.labels(served.name, "completion").inc(finish.completion_tokens)
                    yield batch

    async def _read(self, http: web.Request) -> tuple[dict[str, Any], Served]:
        if (http.content_length or 0) > http.client_max_size:
            raise Failure(413, f"the body is larger than the limit of {http.client_max_size:,} bytes")
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                data = (await http.read()).removeprefix(BOM_UTF8)
            if len(data) > 2 * _MAX_VALUES and await asyncio.to_thread(_values_in, data) > _MAX_VALUES:
                raise Failure(413, f"the body holds more than {_MAX_VALUES:,} values")
            body = msgspec.json.decode(data)
        except TimeoutError:
            raise Failure(408, f"the body did not arrive within {_BODY_SECONDS} seconds") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Failure(400, f"the body is not valid JSON: {error}") from None
        if not isinstance(body, dict):
            raise Failure(400, "the body must be a JSON object")
        return body, await self._catalogue.find(optional(body, "model", str))

    async def _prompts[Built: Prompts](
        self, http: web.Request, served: Served, build: Callable[[Served], Built]
    ) -> Built:
        """A thread costs more than a usual render, so only one that could hold up other streams gets it."""

        def timed() -> Built:
            start = time.thread_time()
            try:
                return build(served)
            finally:
                # Some templates are slow on small bodies too. They get 1% of the event loop's time at most.
                if (spent := time.thread_time() - start) > _LONG_RENDER:
                    self._slow_until[served.name] = time.monotonic() + 100 * spent

        if len(await http.read()) > _LARGE_BODY:
            prompts = await asyncio.to_thread(build, served)
        elif self._slow_until.get(served.name, 0) > time.monotonic():
            prompts = await asyncio.to_thread(timed)
        else:
            prompts = timed()
        for prompt in prompts:
            _log.debug("prompt for %s: %r", served.name, prompt.text)
        return prompts

    def _changes(self, served: Served, prompt: Prompt | RawPrompt, more: list[str]) -> dict[str, str]:
        own = prompt.rules if isinstance(prompt, Prompt) else {change.rule for change in prompt.changes}
        rules = sorted(own.union(more))
        for rule in rules:
            self.metrics.changes.labels(served.name, rule).inc()
        return {CHANGES_HEADER: ", ".join(rules)} if rules else {}
