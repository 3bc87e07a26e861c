"""From a prompt to the events of its reply."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from weakref import WeakKeyDictionary

from chatplate.backends.base import Backend
from chatplate.backends.connection import BackendError, unsupported
from chatplate.backends.constraints import ConstrainedReply, is_constrained
from chatplate.backends.options import Options
from chatplate.backends.raw import RawPrompt
from chatplate.backends.stages import Batch, LimitReachedError, Stages
from chatplate.fitting import Change
from chatplate.format import Format
from chatplate.prompt import Prompt
from chatplate.replies import ReplyParser, calls_problem, needed_markers
from chatplate.replies.events import CallStart, Text

_BROKEN_MARKER = Change("broken-marker", None, "a zero-width space keeps a marker from being a token")
_MARKERS: WeakKeyDictionary[Format, list[str]] = WeakKeyDictionary()
_PREPARED: WeakKeyDictionary[Prompt, tuple[RawPrompt, ReplyParser]] = WeakKeyDictionary()


def prepare(prompt: Prompt) -> Prompt:
    """Does the costly part of `generate` ahead of it, so that a server can give that a thread."""
    _PREPARED[prompt] = RawPrompt.of(prompt), prompt.parser()
    return prompt


async def _prepared(prompt: Prompt) -> tuple[RawPrompt, ReplyParser]:
    if prompt not in _PREPARED:
        await asyncio.to_thread(prepare, prompt)
    return _PREPARED.pop(prompt)


async def generate(backend: Backend, prompt: Prompt | RawPrompt, options: Options) -> AsyncGenerator[Batch]:
    """Batches of events, ending with `Finish`. The first comes once the engine has taken the request.

    The reply to a `RawPrompt` is not parsed.
    """
    if isinstance(prompt, RawPrompt):
        stages = Stages(backend, prompt, options, ())
        reply = _free_reply(stages, None)
    else:
        raw, parser = await _prepared(prompt)
        stages = Stages(backend, raw, options, _markers(backend, prompt, raw))
        is_held = is_constrained(prompt.request)
        reply = ConstrainedReply(stages, prompt).batches() if is_held else _free_reply(stages, parser)
    early: Batch = []  # what we wrote ourselves before the engine was asked
    is_first, has_called, is_cut = True, False, False
    has_tools = isinstance(prompt, Prompt) and prompt.request.tools
    try:
        async with aclosing(reply) as batches:
            async for batch in batches:
                if has_tools and not has_called:
                    has_called = any(type(event) is CallStart for event in batch)
                if not stages.has_begun:
                    early += batch
                elif is_first:
                    if stages.done[0].has_broken_markers:
                        _note(prompt, _BROKEN_MARKER)
                    batch, early, is_first = early + batch, [], False
                    yield batch
                elif batch:
                    yield batch
    except LimitReachedError:
        is_cut = True
    yield [*early, await stages.finish("length" if is_cut else "tool_calls" if has_called else "stop")]


def _note(prompt: Prompt | RawPrompt, change: Change) -> None:
    if isinstance(prompt, RawPrompt):
        prompt.changes += (change,)
    else:
        prompt.fitted.notes += (change,)


async def count_tokens(backend: Backend, prompt: Prompt) -> int:
    raw, _ = await _prepared(prompt)
    return await backend.count(raw)


async def _free_reply(stages: Stages, parser: ReplyParser | None) -> AsyncGenerator[Batch]:
    completion = stages.stage(stages.prompt, stages.stop, schema=None if parser else stages.prompt.schema)
    try:
        async with aclosing(stages.run(completion)) as texts:
            async for text in texts:
                events = (parser.events(text) if parser else [Text(text)]) if text else []
                yield [*stages.logprobs(), *events] if completion.logprobs else [*events]
    except BackendError, LimitReachedError:
        if parser and stages.has_begun:
            yield [*parser.end()]
        raise
    yield [*parser.end()] if parser else []


def _markers(backend: Backend, prompt: Prompt, raw: RawPrompt) -> list[str]:
    """The control tokens that the parser must see. If it cannot, the request is refused."""
    format, tools = prompt.format, prompt.request.tools
    if tools and (problem := calls_problem(format)):
        raise unsupported("tools", problem)
    if (markers := _MARKERS.get(format)) is None:
        markers = _MARKERS[format] = needed_markers(
            format, [one.text for one in raw.model.added_tokens() or ()]
        )
    if backend.hidden:
        texts = [
            *format.stop[:1],
            *((format.reasoning.open, format.reasoning.close) if format.reasoning else ()),
        ]
        texts += [format.calls.syntax.write([("f", {"a": "b", "c": 1}, "")] * 2)] if tools else []
        if lost := sorted(token for token in backend.hidden if any(token in text for text in texts)):
            cause = f"this release of {backend.title} leaves {', '.join(lost)} out of a raw reply"
            raise BackendError(
                400, f"{cause}, so it could not be parsed: use llama-server, or Ollama before 0.30"
            )
    return markers
