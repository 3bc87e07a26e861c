"""What each route does."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from aiohttp import web
from msgspec.json import encode

from chatplate.server import prompts
from chatplate.server.answers import ChatAnswer, TextAnswer, event
from chatplate.server.engines import Engines, Generation
from chatplate.server.failures import Failure
from chatplate.server.metrics import Metrics
from chatplate.server.prompts import Prompt
from chatplate.server.requests import ChatRequest, CompletionRequest, EditRequest, Kind, Request, decode
from chatplate.server.served import Catalogue, Served
from chatplate.server.settings import Settings

CHANGES_HEADER = "X-Chatplate-Changes"
_BODY_SECONDS = 60
_LARGE_BODY = 256 << 10
_LONG_PAUSE = 0.01
_STREAM_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}
_log = logging.getLogger("chatplate")


def json_response(data: Any, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=encode(data), status=status, headers=headers, content_type="application/json")


class Routes:
    engines: Engines  # set once there is an event loop

    def __init__(self, catalogue: Catalogue, settings: Settings) -> None:
        self._catalogue = catalogue
        self._settings = settings
        self.metrics = Metrics()

    async def health(self, _: web.Request) -> web.Response:
        return json_response({"status": "ok"})

    async def prometheus(self, _: web.Request) -> web.Response:
        return web.Response(body=self.metrics.text(), headers={"Content-Type": "text/plain; version=0.0.4"})

    async def models(self, _: web.Request) -> web.Response:
        return json_response(
            {"object": "list", "data": list(map(_described, self._catalogue.models.values()))}
        )

    async def model(self, http: web.Request) -> web.Response:
        return json_response(_described(self._catalogue.find(http.match_info["name"])))

    async def apply_template(self, http: web.Request) -> web.Response:
        _, prompt = await self._prompt(http, ChatRequest, prompts.rendered)
        return json_response({"prompt": prompt.text}, headers=self._reported(prompt, 0))

    async def chat(self, http: web.Request) -> web.StreamResponse:
        request, prompt = await self._prompt(http, ChatRequest, prompts.for_chat)
        answer = ChatAnswer(prompt, one_call=request.parallel_tool_calls is False)
        return await self._answer(
            http, request, prompt, answer, request.max_completion_tokens or request.max_tokens
        )

    async def completion(self, http: web.Request) -> web.StreamResponse:
        def build(served: Served, request: CompletionRequest) -> Prompt:
            text = request.prompt if isinstance(request.prompt, str) else request.prompt[0]
            return prompts.for_text(served, request, "completion", text)

        request, prompt = await self._prompt(http, CompletionRequest, build)
        return await self._answer(
            http, request, prompt, TextAnswer(prompt, "text_completion"), request.max_tokens
        )

    async def edit(self, http: web.Request) -> web.StreamResponse:
        def build(served: Served, request: EditRequest) -> Prompt:
            return prompts.for_text(served, request, "edit", request.input, request.instruction)

        request, prompt = await self._prompt(http, EditRequest, build)
        return await self._answer(http, request, prompt, TextAnswer(prompt, "edit"), request.max_tokens)

    async def _prompt(
        self, http: web.Request, kind: type[Kind], build: Callable[[Served, Kind], Prompt]
    ) -> tuple[Kind, Prompt]:
        body = await _body(http)
        request = decode(body, kind)
        served = self._catalogue.find(request.model)
        work = partial(_timed, build, served, request)
        # A thread costs more than a usual render, so only those that could stall other streams get one.
        prompt = await asyncio.to_thread(work) if served.is_slow or len(body) > _LARGE_BODY else work()
        _log.debug("prompt for %s: %r", served.name, prompt.text)
        return request, prompt

    def _reported(self, prompt: Prompt, broken: int) -> dict[str, str]:
        if not (prompt.changes or broken):
            return {}
        rules = sorted({change.rule for change in prompt.changes}) + ["broken-marker"] * bool(broken)
        for rule in rules:
            self.metrics.changes.labels(prompt.served.name, rule).inc()
        return {CHANGES_HEADER: ", ".join(rules)}

    async def _answer(
        self, http: web.Request, request: Request, prompt: Prompt, answer: TextAnswer, max_tokens: int | None
    ) -> web.StreamResponse:
        name = prompt.served.name
        url = self._settings.backends.get(name) or self._settings.backend
        if url is None:
            raise Failure(503, f"{name} was added after start-up, so it has no engine: restart the server")
        engine = await self.engines.get(url, name)
        body, broken = await engine.body(prompt, request, max_tokens)
        headers = self._reported(prompt, broken)
        async with engine.backend.open(engine.path, body) as raw:
            await engine.backend.check(raw)
            generation = Generation(engine, raw)
            try:
                if request.stream:
                    return await self._stream(http, request, answer, generation, headers)
                deltas = answer.first()
                while not answer.is_complete and (texts := await generation.read()) is not None:
                    deltas += answer.feed("".join(texts))
                whole = answer.whole(deltas + answer.finish(), generation)
                return web.Response(body=whole, headers=headers, content_type="application/json")
            finally:
                self.metrics.tokens.labels(name, "prompt").inc(generation.prompt_tokens)
                self.metrics.tokens.labels(name, "completion").inc(generation.completion_tokens)

    async def _stream(
        self,
        http: web.Request,
        request: Request,
        answer: TextAnswer,
        generation: Generation,
        headers: dict[str, str],
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers=_STREAM_HEADERS | headers)
        await response.prepare(http)
        try:
            await response.write(answer.events(answer.first()))
            while not answer.is_complete and (texts := await generation.read()) is not None:
                if deltas := [delta for text in texts for delta in answer.feed(text)]:
                    await response.write(answer.events(deltas))
            with_usage = bool(request.stream_options and request.stream_options.include_usage)
            ending = answer.events(answer.finish()) + answer.last_events(generation, with_usage)
        except Failure as failure:
            self.metrics.stream_errors.inc()
            ending = answer.events(answer.finish()) + event(failure.body())
        await response.write_eof(ending)
        return response


async def _body(http: web.Request) -> bytes:
    if (http.content_length or 0) > http.client_max_size:
        raise Failure(413, f"the body is larger than the limit of {http.client_max_size:,} bytes")
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            return await http.read()
    except TimeoutError:
        raise Failure(408, f"the body did not arrive within {_BODY_SECONDS} seconds") from None


def _timed(build: Callable[[Served, Kind], Prompt], served: Served, request: Kind) -> Prompt:
    start = time.perf_counter()
    try:
        return build(served, request)
    finally:
        served.is_slow = time.perf_counter() - start > _LONG_PAUSE


def _described(served: Served) -> dict[str, Any]:
    return {"id": served.name, "object": "model", "created": 0, "owned_by": "chatplate"}
