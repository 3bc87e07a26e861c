"""Asks a running llama-server or Ollama for the prompts that it would really use."""

import os
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any
from urllib.parse import urlsplit

import httpx2

from chatplate.checks.findings import Finding, Severity
from chatplate.conversation import Conversation
from chatplate.conversion.battery import BASIC_AREAS, Case
from chatplate.conversion.proof import cases_for, first_difference
from chatplate.errors import Error, SourceError
from chatplate.loading import reading_of
from chatplate.loopback import is_loopback
from chatplate.template import Template

_AREAS = (*BASIC_AREAS, "padded text", "tools")
_SECONDS = 300  # Ollama loads the model first


class _RefusedError(Exception):
    pass


def compare(template: Template, url: str, model: str | None) -> list[Finding]:
    key = os.environ.get("CHATPLATE_BACKEND_KEY")
    try:
        with httpx2.Client(
            base_url=url.rstrip("/").removesuffix("/v1"),
            headers={"Authorization": f"Bearer {key}"} if key else None,
            timeout=_SECONDS,
            trust_env=not is_loopback(urlsplit(url).hostname or ""),
        ) as client:
            reading = reading_of(template)
            return list(_differences(template, *_engine(client, model, reading.name if reading else None)))
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, LookupError, TypeError) as error:
        raise SourceError(f"no llama-server or Ollama answers at {url}: {error}") from None


def _engine(
    client: httpx2.Client, model: str | None, known_as: str | None
) -> tuple[str, Callable[[Conversation], str]]:
    def ask(path: str, chat: Conversation, **fields: Any) -> Any:
        answer = client.post(
            path, json={"messages": chat.messages, **({"tools": chat.tools} if chat.tools else {}), **fields}
        )
        if answer.status_code in (400, 500):
            raise _RefusedError(answer.text[:300])
        return answer.raise_for_status().json()

    if client.get("/props").status_code != 404:
        return "llama-server", lambda chat: str(ask("/apply-template", chat)["prompt"])
    names = [one["name"] for one in client.get("/api/tags").raise_for_status().json()["models"]]
    name = model or known_as or (names[0] if len(names) == 1 else None)
    if name is None or not {name, f"{name}:latest"} & set(names):
        raise SourceError(
            f"name one of Ollama's models with --engine-model: {', '.join(names) or 'it has none'}"
        )
    options = {"model": name, "stream": False, "truncate": False, "_debug_render_only": True}
    return "Ollama", lambda chat: str(
        ask("/api/chat", chat, **options)["_debug_info"].get("rendered_template", "")
    )


def _differences(
    template: Template, engine: str, prompt_for: Callable[[Conversation], str]
) -> Iterator[Finding]:
    """The first in each area, unless an earlier area's has the same start."""
    seen = set()
    for area, cases in groupby(
        (case for case in cases_for(template) if case.area in _AREAS), lambda case: case.area
    ):
        for case in cases:
            if difference := _difference(template, engine, prompt_for, case):
                if (start := difference.partition(" and ")[0][:60]) not in seen:
                    seen.add(start)
                    severity: Severity | None = None if area in BASIC_AREAS else "warning"
                    message = f"{area}, with {case.title}: {difference}"
                    yield Finding.of(
                        "engine-differs", message, severity, place=engine, conversation=case.chat.messages
                    )
                break


def _difference(
    template: Template, engine: str, prompt_for: Callable[[Conversation], str], case: Case
) -> str | None:
    try:
        ours = template.render(case.chat.messages, case.chat.tools)
    except Error:
        return None
    try:
        theirs = prompt_for(case.chat)
    except _RefusedError as refusal:
        return f"{engine} refuses it: {refusal}"
    # An engine that adds BOS does so after this step.
    if template.model.adds_bos is not False:
        bos = template.model.special_tokens.get("bos_token", "")
        ours, theirs = ours.removeprefix(bos), theirs.removeprefix(bos)
    return None if ours == theirs else first_difference(ours, theirs, ("the template", engine))
