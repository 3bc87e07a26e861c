"""What each route does."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

from aiohttp import web
from msgspec.json import encode
from msgspec.structs import asdict

from chatplate.backends import BackendError, Options, RawPrompt, generate
from chatplate.conversation.decoders import decode_chat
from chatplate.prompt import Prompt
from chatplate.replies.deltas import deltas_of
from chatplate.replies.events import Finish
from chatplate.server.answers import ChatAnswer, TextAnswer, event
from chatplate.server.failures import Failure
from chatplate.server.metrics import Metrics
from chatplate.server.requests import ChatRequest, CompletionRequest, EditRequest, Kind, Request, decode
from chatplate.server.served import Catalogue, Served
from chatplate.server.settings import Settings

CHANGES_HEADER = "X-Chatplate-Changes"
_OPTIONS = [name for name in Options.__slots__ if name not in ("stop", "logprobs", "extra")]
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
            {"object": "list", "data": list(map(_described, await self._catalogue.listed()))}
        )

    async def model(self, http: web.Request) -> web.Response:
        return json_response(_described(await self._catalogue.find(http.match_info["name"])))

    async def apply_template(self, http: web.Request) -> web.Response:
        _, served, prompt = await self._prompt(http, ChatRequest, _chat_prompt)
        return json_response({"prompt": prompt.text}, headers=self._reported(served, prompt))

    async def chat(self, http: web.Request) -> web.StreamResponse:
        request, served, prompt = await self._prompt(http, ChatRequest, _chat_prompt)
        request.max_tokens = request.max_completion_tokens or request.max_tokens
        return await self._answer(http, request, served, prompt, ChatAnswer(served.name))

    async def completion(self, http: web.Request) -> web.StreamResponse:
        def build(served: Served, request: CompletionRequest) -> RawPrompt:
            text = request.prompt if isinstance(request.prompt, str) else request.prompt[0]
            return replace(served.text_prompt("completion", text), schema=request.json_schema)

        request, served, prompt = await self._prompt(http, CompletionRequest, build)
        return await self._answer(http, request, served, prompt, TextAnswer(served.name, "text_completion"))

    async def edit(self, http: web.Request) -> web.StreamResponse:
        def build(served: Served, request: EditRequest) -> RawPrompt:
            prompt = served.text_prompt("edit", request.input, request.instruction)
            return replace(prompt, schema=request.json_schema)

        request, served, prompt = await self._prompt(http, EditRequest, build)
        return await self._answer(http, request, served, prompt, TextAnswer(served.name, "edit"))

    async def _prompt(
        self, http: web.Request, kind: type[Kind], build: Callable[[Served, Kind], Prompt | RawPrompt]
    ) -> tuple[Kind, Served, Prompt | RawPrompt]:
        body = await _body(http)
        request = decode(body, kind)
        served = await self._catalogue.find(request.model)
        work = partial(_timed, build, served, request)
        # A thread costs more than a usual render, so only those that could stall other streams get one.
        prompt = await asyncio.to_thread(work) if served.is_slow or len(body) > _LARGE_BODY else work()
        _log.debug("prompt for %s: %r", served.name, prompt.text)
        return request, served, prompt

    def _reported(self, served: Served, prompt: Prompt | RawPrompt) -> dict[str, str]:
        rules = sorted({change.rule for change in prompt.changes})
        for rule in rules:
            self.metrics.changes.labels(served.name, rule).inc()
        return {CHANGES_HEADER: ", ".join(rules)} if rules else {}

    async def _answer(
        self,
        http: web.Request,
        request: Request,
        served: Served,
        prompt: Prompt | RawPrompt,
        answer: TextAnswer,
    ) -> web.StreamResponse:
        options = Options(stop=request.stops, **{name: getattr(request, name) for name in _OPTIONS})
        async with aclosing(generate(await self._catalogue.backend(served), prompt, options)) as batches:
            events: list[Any] = await anext(batches)
            headers = self._reported(served, prompt)
            if not request.stream:
                async for batch in batches:
                    events += batch
                whole = answer.whole(deltas_of(events[:-1]), self._counted(served, events[-1]))
                return web.Response(body=whole, headers=headers, content_type="application/json")
            response = web.StreamResponse(headers=_STREAM_HEADERS | headers)
            await response.prepare(http)
            await response.write(answer.events(answer.first()))
            try:
                while not (events and type(events[-1]) is Finish):
                    await response.write(answer.events(deltas_of(events)))
                    events = await anext(batches)
                with_usage = bool(request.stream_options and request.stream_options.include_usage)
                ending = answer.events(deltas_of(events[:-1]))
                ending += answer.last_events(self._counted(served, events[-1]), with_usage)
            except BackendError as error:
                self.metrics.stream_errors.inc()
                ending = event(Failure.of(error).body())
            await response.write_eof(ending)
            return response

    def _counted(self, served: Served, finish: Finish) -> Finish:
        self.metrics.tokens.labels(served.name, "prompt").inc(finish.prompt_tokens)
        self.metrics.tokens.labels(served.name, "completion").inc(finish.completion_tokens)
        return finish


def _chat_prompt(served: Served, request: ChatRequest) -> Prompt:
    return served.prompt(replace(decode_chat(asdict(request)), response_schema=request.json_schema))


async def _body(http: web.Request) -> bytes:
    if (http.content_length or 0) > http.client_max_size:
        raise Failure(413, f"the body is larger than the limit of {http.client_max_size:,} bytes")
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            return await http.read()
    except TimeoutError:
        raise Failure(408, f"the body did not arrive within {_BODY_SECONDS} seconds") from None


def _timed(
    build: Callable[[Served, Kind], Prompt | RawPrompt], served: Served, request: Kind
) -> Prompt | RawPrompt:
    start = time.perf_counter()
    try:
        return build(served, request)
    finally:
        served.is_slow = time.perf_counter() - start > _LONG_PAUSE


def _described(served: Served) -> dict[str, Any]:
    return {"id": served.name, "object": "model", "created": 0, "owned_by": "chatplate"}
