"""Holds a reply to its request's tool choice and schemas, in the model's own syntax.

The model writes freely until the parser sees what must be held: a call or, with a response format, the
answer. That part is then made again, with its fixed text written by us and the rest under a grammar.
"""

import asyncio
import os
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import pairwise

from chatplate.backends.arguments import Pairs, has_fixed_names
from chatplate.backends.connection import BackendError, unsupported
from chatplate.backends.raw import RawPrompt
from chatplate.backends.schemas import Schema
from chatplate.backends.stages import Batch, LimitReachedError, Stages, is_whole
from chatplate.conversation import Request
from chatplate.conversation.content import function_of
from chatplate.conversation.request import ToolChoice
from chatplate.fitting.edits.tools import parsed_schema, schema_of
from chatplate.prompt import Prompt
from chatplate.replies import ReplyParser
from chatplate.replies.events import Arguments, CallStart, Event, Text

# The engines' own options that would fight our grammars.
_CONFLICTING = ("grammar", "json_schema", "structured_outputs", "ignore_eos", "min_tokens")
_ANY_OBJECT = {"type": "object"}
_LONG_TEXT = 10_000


def is_constrained(request: Request) -> bool:
    holds_calls = request.tools and (request.tool_choice.strict or _holds_all(request.tool_choice))
    return bool(holds_calls) or request.response_schema is not None


def _holds_all(choice: ToolChoice) -> bool:
    return choice.mode == "required" or choice.names is not None or not choice.parallel


class ConstrainedReply:
    def __init__(self, stages: Stages, prompt: Prompt) -> None:
        for name in _CONFLICTING:
            if stages.options.extra.get(name):
                raise unsupported(name, "the reply is already held to tool_choice, a tool or response_format")
        request = prompt.request
        self._stages, self._prompt, self._choice = stages, prompt, request.tool_choice
        self._syntax = prompt.format.calls.syntax
        functions = [function_of(parsed_schema(tool)) for tool in prompt.fitted.given.tools or ()]
        for index, function in enumerate(functions):
            if not isinstance(function.get("name"), str):
                raise BackendError(400, f"tools[{index}] needs a name", f"tools[{index}]")
        self._tools = {function["name"]: function for function in functions}
        self._names = list(self._tools if self._choice.names is None else self._choice.names)
        schema = request.response_schema
        self._answer_schema = None if schema is None else Schema(schema, "response_format")
        self._must_call = self._choice.mode == "required"
        self._takes_text = not self._must_call and schema is None
        reasoning = prompt.format.reasoning
        self._reasoning_close = reasoning.close if reasoning else ""
        self._said = ""  # the reply so far, as the model is shown it
        self._found: Event | None = None  # what ended the last free text
        self._has_text = False  # since the last call
        self._calls = 0

    async def batches(self) -> AsyncGenerator[Batch]:
        if self._prompt.request.continue_final_message:
            await asyncio.to_thread(self._check_prefill)
        is_free = self._takes_text or self._may_reason() or (self._names and not self._must_call)
        while True:
            start, self._found = len(self._said), None
            if is_free:
                async with aclosing(self._free_text()) as batches:
                    async for batch in batches:
                        yield batch
            if isinstance(self._found, CallStart) and self._names:
                step = self._call(self._found.name, start)
            elif self._calls or self._takes_text:
                return
            else:
                await self._end_reasoning()
                step = self._call("", start) if self._must_call else self._answer()
            async with aclosing(step) as batches:
                async for batch in batches:
                    yield batch
            if not (self._calls and self._choice.parallel and self._syntax.parallel):
                return
            is_free = True

    def _check_prefill(self) -> None:
        """An engine holds a value only from its start."""
        parser = self._prompt.parser()
        if any(type(event) is CallStart for event in parser.end()):
            raise unsupported("tool_choice", "a call that the prefill has begun cannot be held to its tool")
        if self._answer_schema and parser.in_answer and not self._must_call:
            raise unsupported("response_format", "the final assistant message has already begun the answer")

    async def _parser(self) -> ReplyParser:
        """One that has read the reply so far, and any prefill, which can be megabytes."""

        def made() -> ReplyParser:
            parser = self._prompt.parser()
            parser.events(self._said)
            return parser

        is_long = self._prompt.request.continue_final_message or len(self._said) > _LONG_TEXT
        return await asyncio.to_thread(made) if is_long else made()

    def _so_far(self, more: str = "") -> RawPrompt:
        return self._stages.prompt.extended(self._said + more)

    def _may_reason(self) -> bool:
        """Not if the prompt has closed the block, as Qwen3's does when thinking is off."""
        close = self._reasoning_close.strip()
        is_closed = self._prompt.text.rstrip().endswith(close) and close.startswith(("</", "[/"))
        return bool(close) and not is_closed

    async def _end_reasoning(self) -> None:
        """Cuts off whatever the model wrote after its reasoning."""
        close = self._reasoning_close
        reasoning, is_closed, _ = self._said.partition(close.strip()) if close else ("", "", "")
        if is_closed:
            self._said = (reasoning.rstrip() if close[0].isspace() else reasoning) + close
        elif not (await self._parser()).in_reasoning:
            self._said = ""

    async def _free_text(self) -> AsyncGenerator[Batch]:
        stages, parser, marker = self._stages, await self._parser(), self._syntax.marker
        # Hanging up would do, but llama-server would then give the next stage another slot, with no cache.
        is_forced = self._must_call or not self._names  # what follows the reasoning is known
        pauses = [marker * bool(self._names), self._reasoning_close.strip() * is_forced]
        pauses = [one for one in pauses if one and one not in stages.stop and stages.backend.names_its_stop]
        while True:
            completion = stages.stage(self._so_far(), [*pauses, *stages.stop])
            try:
                async with aclosing(stages.run(completion)) as texts:
                    async for text in texts:
                        self._said += text
                        yield [*stages.logprobs(), *self._until_held(parser, parser.events(text))]
                        if self._found:
                            return
            except BackendError, LimitReachedError:
                if events := self._until_held(parser, parser.end()):
                    yield [*events]
                raise
            pause = completion.stop_string if completion.stop_string in pauses else None
            if pause == marker and (call := await self._call_here()):
                yield [*self._until_held(parser, [*parser.events(call), *parser.end()])]
                self._found = CallStart(0, "", "")  # the model has yet to name the tool
                return
            self._said += pause or ""
            events = parser.events(pause) if pause else []
            goes_on = pause == marker
            yield [*self._until_held(parser, events if goes_on else events + parser.end())]
            if self._found or not goes_on:
                return

    async def _call_here(self) -> str:
        """A call to feed the parser, unless it would not take one here, as in a code fence."""
        call = self._syntax.write([(self._names[0], {}, "")])
        call = call[call.find(self._syntax.marker) :]
        events = (await self._parser()).events(call)
        return call if any(type(event) is CallStart for event in events) else ""

    def _until_held(self, parser: ReplyParser, events: list[Event]) -> list[Event]:
        """The events before the first that must be held. A call's own text is taken out of the reply."""
        events = [event for event in events if type(event) is not Arguments]  # the end of the last call
        for place, event in enumerate(events):
            if type(event) is CallStart:
                self._said = self._said[: max(0, parser.call_start)]
            elif type(event) is not Text:
                continue
            elif self._takes_text:
                self._has_text = True
                continue
            self._found = event
            return events[:place]
        return events

    async def _answer(self) -> AsyncGenerator[Batch]:
        assert self._answer_schema
        stages, said = self._stages, []
        prompt = self._so_far((await self._parser()).answer_opening)
        async with aclosing(stages.json(prompt, self._answer_schema.json, stages.options.stop)) as texts:
            async for text in texts:
                said.append(text)
                yield [*stages.logprobs(), *[Text(text)] * bool(text)]
        # The client's own stop string may cut the answer short, and Ollama does not say whether one did.
        if not (stages.done[-1].stop_string if stages.backend.names_its_stop else stages.options.stop):
            self._answer_schema.check("".join(said))

    async def _call(self, name: str, start: int) -> AsyncGenerator[Batch]:
        """`start` is where the last call ended."""
        syntax, id = self._syntax, os.urandom(12).hex()
        index = 0 if self._has_text else self._calls
        if index:
            self._said = self._said[:start]
        elif (await self._parser()).in_reasoning:
            self._said += self._reasoning_close
        heads = [syntax.open(one, index, id[:9], self._has_text) for one in self._names]
        if heads[0][:1].isspace() and self._has_text:
            self._said = self._said.rstrip()
        if name not in self._names:
            name = await self._choose_name(heads, syntax.open(None, index, id[:9], self._has_text))
        self._said += heads[self._names.index(name)]
        schema, said, tail = self._schema(name), [], syntax.close(name, index, id[:9])
        self._calls += 1
        yield [CallStart(self._calls - 1, f"call_{id}", name)]
        async with aclosing(self._arguments(schema, tail)) as texts:
            async for text in texts:
                said.append(text)
                yield [Arguments(self._calls - 1, text)] * bool(text)
        try:
            self._said += syntax.arguments.write(schema.check("".join(said))) + tail
        except BackendError:
            if name in self._choice.strict or _holds_all(self._choice):
                raise
            self._said += syntax.arguments.write({}) + tail  # only another tool was strict
        self._has_text = False

    async def _choose_name(self, heads: list[str], lead: str) -> str:
        stages = self._stages
        if stages.backend.takes_grammars or len(heads) == 1:
            heads, ends, format = [head.rstrip(" ") for head in heads], [""], self._syntax.arguments
            if format.style == "pairs" and any(b.startswith(a) for a, b in pairwise(sorted(heads))):
                # Nothing ends a name in GLM's syntax: a model that wants `get` would go on to `get_all`.
                ends = [format.around("\0", True)[0].partition("\0")[0], self._syntax.close("", 0, "")]
            return self._names[await stages.choose(self._so_far(), heads, ends)]
        schema = Schema({"type": "string", "enum": self._names}, "tool_choice")
        texts = stages.json(self._so_far(lead.removesuffix('"')), schema.json)
        return str(schema.check("".join([text async for text in texts])))

    def _schema(self, name: str) -> Schema:
        given = schema_of(self._tools[name]) or {"properties": {}}
        field = f"tools[{list(self._tools).index(name)}].function.parameters"
        try:
            return Schema(_ANY_OBJECT | given if isinstance(given, dict) else given, field)
        except BackendError:
            if name in self._choice.strict:
                raise
            return Schema(_ANY_OBJECT, field)  # tools often have loose schemas, such as "type": "dict"

    def _arguments(self, schema: Schema, tail: str) -> AsyncGenerator[str]:
        stages, format = self._stages, self._syntax.arguments
        if (
            schema.json.get("properties") == {}
            and not schema.json.get("additionalProperties")
            and schema.fits({})
        ):
            return _only("{}")
        if format.style != "pairs":
            return stages.json(self._so_far(), schema.json)
        if stages.backend.takes_grammars and has_fixed_names((schema := schema.resolved()).json):
            return Pairs(stages, self._so_far(), format, tail or self._syntax.closing).json(schema)
        return self._free_arguments()

    async def _free_arguments(self) -> AsyncGenerator[str]:
        """Where no grammar can hold them. They are still validated."""
        stages, parser = self._stages, await asyncio.to_thread(self._prompt.parser)
        index = self._calls - 1

        def own(events: list[Event]) -> str:
            return "".join(one.text for one in events if type(one) is Arguments and one.index == index)

        said = own(parser.events(self._said))
        yield said
        async with aclosing(stages.run(stages.stage(self._so_far(), stages.prompt.stop))) as texts:
            async for text in texts:
                said += (text := own(parser.events(text)))
                yield text
                if text and is_whole(said):
                    return
        yield own(parser.end())


async def _only(text: str) -> AsyncGenerator[str]:
    yield text
