"""Asks a running engine for the prompts that it would really use."""

import asyncio
import os
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from itertools import groupby
from urllib.parse import urlsplit

import httpx2

from chatplate.backends import Backend, BackendError, detect, weights_name
from chatplate.backends.connection import Connection, Response
from chatplate.checks.findings import LLAMA_CPP, Finding, Severity
from chatplate.conversion.cases import BASIC_AREAS, Case
from chatplate.conversion.proof import cases_for, first_difference
from chatplate.errors import Error, SourceError
from chatplate.loading import config_of
from chatplate.loopback import is_loopback
from chatplate.template import Template

_AREAS = (*BASIC_AREAS, "padded text", "tools")
_SECONDS = 300  # Ollama loads the model first


class _Connection(Connection):
    """The base install has no aiohttp."""

    errors = httpx2.HTTPError

    @asynccontextmanager
    async def send(self, url: str, data: bytes | None) -> AsyncIterator[Response]:
        is_remote = not is_loopback(urlsplit(url).hostname or "")
        async with httpx2.AsyncClient(timeout=_SECONDS, trust_env=is_remote) as client:
            response = await client.request(
                "POST" if data else "GET", url, content=data, headers=self.headers
            )
            yield response.status_code, response.aiter_bytes()


def compare(template: Template, url: str, model: str | None) -> list[Finding]:
    async def findings() -> list[Finding]:
        connection, config = _Connection(url, os.environ.get("CHATPLATE_BACKEND_KEY")), config_of(template)
        engine = await detect(connection)
        names = [model] if model else [config and config.name, weights_name(template), engine.only_model()]
        if (name := engine.find(*names)) is None:
            held = ", ".join(engine.models) or "it has none"
            raise SourceError(f"name one of {engine.kind.title}'s models with --engine-model: {held}")
        backend = await engine.open(name)
        return [finding async for finding in _differences(template, backend)]

    try:
        with ThreadPoolExecutor(1) as thread:  # this one may have an event loop, as in a notebook
            return thread.submit(asyncio.run, findings()).result()
    except (BackendError, httpx2.InvalidURL) as error:
        raise SourceError(f"{url}: {error}") from None


async def _differences(template: Template, backend: Backend) -> AsyncIterator[Finding]:
    """The first in each area, unless an earlier area's has the same start."""
    seen = set()
    for area, cases in groupby(
        (case for case in cases_for(template) if case.area in _AREAS), lambda case: case.area
    ):
        for case in cases:
            if difference := await _difference(template, backend, case):
                if (start := difference.partition(" and ")[0][:60]) not in seen:
                    seen.add(start)
                    severity: Severity | None = None if area in BASIC_AREAS else "warning"
                    message = f"{area}, with {case.title}: {difference}"
                    yield Finding.of(
                        "engine-differs",
                        message,
                        severity,
                        place=backend.title,
                        conversation=case.chat.messages,
                        tools=case.chat.tools,
                        engines=(LLAMA_CPP if backend.title == "llama-server" else backend.title,),
                    )
                break


async def _difference(template: Template, backend: Backend, case: Case) -> str | None:
    try:
        ours = template.render(case.chat.messages, case.chat.tools)
    except Error:
        return None
    try:
        theirs = await backend.own_prompt(case.chat)
    except BackendError as refusal:
        if backend.connection.has_failed or refusal.code == "not_found":
            raise
        return f"{backend.title} refuses it: {str(refusal).partition(': ')[2]}"
    # An engine that adds BOS does so after this step.
    if template.model.adds_bos is not False:
        bos = template.model.special_tokens.get("bos_token", "")
        ours, theirs = ours.removeprefix(bos), theirs.removeprefix(bos)
    return None if ours == theirs else first_difference(ours, theirs, ("the template", backend.title))
