"""From a prompt to the events of its reply."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from chatplate.backends.base import Backend, Completion, Logprob
from chatplate.backends.connection import BackendError, unsupported
from chatplate.backends.options import Options
from chatplate.backends.raw import RawPrompt
from chatplate.conversation.content import function_of
from chatplate.fitting import Change
from chatplate.prompt import Prompt
from chatplate.replies import call_opening, calls_problem, needed_markers
from chatplate.replies.events import CallStart, Event, Finish, Text

_BROKEN_MARKER = Change("broken-marker", None, "a zero-width space keeps a marker from being a token")


async def generate(
    backend: Backend, prompt: Prompt | RawPrompt, options: Options
) -> AsyncGenerator[list[Event | Logprob]]:
    """Batches of events, ending with `Finish`. The first comes once the engine has taken the request.

    The reply to a `RawPrompt` is not parsed.
    """
    raw = prompt if isinstance(prompt, RawPrompt) else RawPrompt.of(prompt)
    completion = Completion(raw, options, options.max_tokens, list(dict.fromkeys((*raw.stop, *options.stop))))
    completion.schema = raw.schema
    parser, prefill, parallel, calls = None, "", True, 0
    if isinstance(prompt, Prompt):
        parser, prefill, parallel = prompt.parser(), _prefill(prompt), prompt.request.tool_choice.parallel
        completion.prompt = raw.extended(prefill)
        completion.shown = needed_markers(prompt.format, [one.text for one in raw.model.added_tokens() or ()])
    events: list[Event | Logprob]
    try:
        async with aclosing(backend.complete(completion)) as texts:
            async for text in texts:
                if completion.has_broken_markers and _BROKEN_MARKER not in prompt.changes:
                    prompt.changes += (_BROKEN_MARKER,)
                events = [*parser.events(prefill + text)] if parser else [Text(text)] * bool(text)
                prefill = ""
                events, completion.logprobs = [*completion.logprobs, *events], []
                starts = [place for place, event in enumerate(events) if type(event) is CallStart]
                if not parallel and calls + len(starts) > 1:
                    yield events[: starts[1 - calls]]
                    parser, calls = None, 1
                    break
                calls += len(starts)
                yield events
    except BackendError:
        if parser and (events := [*parser.end()]):
            yield events
        raise
    events = [*parser.end()] if parser else []
    has_called = calls or any(type(event) is CallStart for event in events)
    reason: Any = "length" if completion.reason == "length" else "tool_calls" if has_called else "stop"
    yield [
        *events,
        Finish(
            reason,
            completion.stop_string if completion.stop_string in options.stop else None,
            completion.prompt_tokens,
            completion.cached_tokens,
            completion.completion_tokens,
        ),
    ]


async def count_tokens(backend: Backend, prompt: Prompt) -> int:
    return await backend.count(RawPrompt.of(prompt))


def _prefill(prompt: Prompt) -> str:
    """Text that leaves the model no choice but to call a tool, or to answer at once."""
    choice, format, tools = prompt.request.tool_choice, prompt.format, prompt.request.tools or ()
    if tools and (problem := calls_problem(format)):
        raise unsupported("tools", problem)
    for index, tool in enumerate(tools):
        if function_of(tool).get("strict"):
            raise unsupported(f"tools[{index}].function.strict", "arguments are not held to their schema")
    if prompt.request.response_schema is not None:
        if tools:
            raise unsupported("response_format", "it would keep the model from calling the tools")
        reasoning = format.reasoning
        return reasoning.close if reasoning and reasoning.is_open_after(prompt.text) else ""
    if choice.mode != "required":
        return ""
    names = [function_of(tool).get("name") for tool in tools]
    if not names or any(name not in names for name in choice.names or ()):
        raise BackendError(400, "tool_choice needs tools, and must name one of them", "tool_choice")
    return call_opening(format, prompt.text, choice.names[0] if choice.names else None)
