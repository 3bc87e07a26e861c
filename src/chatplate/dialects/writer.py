"""Writes a Plan with any Generator."""

from collections.abc import Callable, Mapping
from functools import partial

from chatplate.dialects.generator import Branch, ChatGenerator, Expression, Generator, Lines
from chatplate.dialects.plan import Opening, Plan
from chatplate.probing.layout import Turn
lazy from chatplate.probing.calls import ResultFormat

# For a format without calls of its own, so that a chat which has some loses nothing.
_PLAIN_CALL = '{"name": "{{name}}", "arguments": ', "}"


class TurnWriter[AnyGenerator: Generator]:
    """One message at a time."""

    def __init__(self, plan: Plan, generator: AnyGenerator) -> None:
        self.plan = plan
        self.layout = plan.layout
        self.gen = generator

    def text(self, *parts: str | Lines) -> Lines:
        """Text that may have slots for the system message and the tools."""
        system = self.gen.trimmed(self.gen.system_text, self.layout.system.trim)
        return self.gen.emit(
            *parts, system_again=system, **({"tools": self._listing()} if self.plan.tools else {})
        )

    def turn(self, turn: Turn) -> Lines:
        return self.text(turn.open, Expression(self.gen.trimmed(self.gen.content, turn.trim)), turn.close)

    def _listing(self) -> Lines:
        gen, definitions = self.gen, self.plan.tools and self.plan.tools.definitions
        assert definitions
        spelled = partial(gen.json, indent=definitions.indent, compact=definitions.compact)
        if definitions.part == "function":
            tool = gen.emit(Expression(spelled(gen.function)))
        elif gen.tool is None:
            tool = gen.emit('{"type": "function", "function": ', Expression(spelled(gen.function)), "}")
        elif definitions.as_list:
            return gen.emit(Expression(spelled(gen.tools)))
        else:
            tool = gen.emit(Expression(spelled(gen.tool)))
        separator = ("," if definitions.compact else ", ") if definitions.as_list else definitions.separator
        loop = gen.each(gen.each_tool, gen.when(gen.is_later, gen.emit(separator, name=gen.tool_name)) + tool)
        return gen.emit("[", loop, "]") if definitions.as_list else loop

    def calling(self, header: Lines) -> Lines:
        """An assistant's turn of calls."""
        gen, tools, assistant = self.gen, self.plan.tools, self.layout.assistant
        opening, reasoning = tools.opening if tools else "", self.plan.reasoning
        text = Turn("", "\n" + opening, assistant.trim)
        if tools and tools.after_content is not None:
            text = text._replace(close=tools.after_content)
        elif reasoning and self.plan.answer_open:  # gpt-oss has a place for it only as reasoning
            text = text._replace(open=reasoning.open, close=reasoning.close + opening)
        lead = gen.if_else(gen.content, self.turn(text), gen.emit(opening))
        end = tools.closing + tools.results.call_end if tools and tools.results else assistant.close
        separator = tools.separator if tools else "\n"
        if tools and not tools.parallel:  # Llama 3.1 takes one call a turn
            separator = end + self.plan.call_headers[1] + opening
        emit = partial(gen.emit, name=gen.call_name, id=gen.call_id, index=gen.call_index)
        before, after = (tools.before, tools.after) if tools else _PLAIN_CALL
        call = gen.when(gen.is_later, emit(separator))
        call += emit(before, *self._arguments(), after)
        return header + lead + gen.each(gen.each_call, call) + gen.emit(end)

    def _arguments(self) -> list[Expression | Lines]:
        tools = self.plan.tools
        return [Expression(self.gen.call_arguments(compact=not tools or " " not in tools.arguments.colon))]

    def result(self, results: ResultFormat) -> Lines:
        gen = self.gen
        before, content, after = results.before, gen.content, results.after
        if results.quoted and before.endswith('"') and after.startswith('"'):
            before, content, after = before[:-1], gen.json(content), after[1:]
        emit = partial(gen.emit, name=gen.result_name, id=gen.result_id, index=gen.result_index)
        opening, closing = emit(results.opening), emit(results.closing)
        if isinstance(gen, ChatGenerator):
            opening = gen.if_else(gen.after_result, emit(results.separator), opening)
            closing = gen.if_else(gen.before_result, [], closing)
        return opening + emit(before, Expression(content), after) + closing


class ChatWriter(TurnWriter[ChatGenerator]):
    """A loop over the whole conversation."""

    def write(self) -> Lines:
        gen = self.gen
        other = type(self)(self.plan.switched or self.plan, gen)
        switch = partial(gen.if_else, gen.thinking_off if self.plan.thinks else gen.thinking_on)
        head = switch(other._by_opening(other._head), self._by_opening(self._head))
        tail = switch(other._tail(), self._tail())
        switched = dict(other._branches())
        turns = gen.choose(
            [(test, switch(switched.get(test, body), body)) for test, body in self._branches()]
        )
        used = "\n".join((*head, *turns, *tail))

        def needed(variables: Mapping[str, str]) -> Lines:
            nonlocal used
            found: Lines = []
            for name, line in reversed(list(variables.items())):
                if name in used:
                    found.insert(0, line)
                    used += line
            return found

        body = [*needed(gen.in_loop), *turns, *needed(gen.after_turn)]
        return [*needed(gen.before_loop), *head, *gen.each(gen.each_message, body), *tail]

    def _by_opening(self, write: Callable[[Opening], Lines]) -> Lines:
        gen, plan = self.gen, self.plan
        plain, with_tools = (
            gen.if_else(gen.has_system, *map(write, openings))
            for openings in (plan.openings, plan.tool_openings or plan.openings)
        )
        return gen.if_else(gen.tools, with_tools, plain)

    def _head(self, opening: Opening) -> Lines:
        gen, holder = self.gen, opening.holder
        if not holder:
            return self.text(opening.head)
        # Where no user message is there to hold the system text, it gets a user turn of its own.
        alone = gen.refuse("A system message needs a user message to go with") or self.text(*holder[:2])
        has_holder = gen.user_is_first if holder is opening.first else gen.has_user
        return self.text(opening.head) + gen.if_else(has_holder, [], alone)

    def _user(self) -> Lines:
        def write(usual: Turn, last: Turn | None) -> Lines:
            return self.gen.if_else(self.gen.is_last_user, self.turn(last or usual), self.turn(usual))

        first = self._by_opening(lambda one: write(one.first, one.only or one.last))
        later = self._by_opening(lambda one: write(self.layout.user, one.last))
        return self.gen.if_else(self.gen.is_first_turn, first, later)

    def _branches(self) -> list[Branch]:
        gen, layout, tools = self.gen, self.layout, self.plan.tools
        later_system = self.turn(layout.later_system) if layout.later_system else None
        no_calls = gen.refuse("Tool calls are not supported")
        other = gen.refuse("Unsupported role: {role}")
        branches = [
            (gen.is_leading_system, []),
            (gen.calls, no_calls),
            (gen.has_role("user"), self._user()),
            (
                gen.has_role("system"),
                later_system or gen.refuse("Only the first message can be a system message"),
            ),
            (gen.has_role("assistant"), self._answer(with_calls=not no_calls)),
            (gen.has_role("tool"), self.result(tools.results) if tools and tools.results else None),
            ("", other or self.turn(layout.user)),  # as the user's, so that no text is lost
        ]
        return [(condition, body) for condition, body in branches if body is not None]

    def _answer(self, with_calls: bool) -> Lines:
        gen, assistant = self.gen, self.layout.assistant
        if not with_calls:
            return gen.if_else(
                gen.is_last, self.turn(self.layout.last_assistant or assistant), self.turn(assistant)
            )
        close = gen.if_else(
            gen.is_last, [] if gen.continues_answer else gen.emit(assistant.close), gen.emit(assistant.close)
        )
        answer = (
            self._header(gen.emit(assistant.open), self.plan.answer_open)
            + self.turn(Turn(trim=assistant.trim))
            + close
        )
        header = gen.if_else(gen.after_last_user, *map(gen.emit, self.plan.call_headers))
        return gen.if_else(gen.calls, self.calling(self._header(header)), answer)

    def _header(self, plain: Lines, after_reasoning: str = "") -> Lines:
        gen, reasoning, after_results = self.gen, self.plan.reasoning, self.plan.prompt_after_results
        if after_results is not None:
            plain = gen.if_else(gen.after_result, gen.emit(after_results), plain)
        if not (reasoning and reasoning.kept):
            return plain
        condition = gen.reasoning
        if "earlier" not in reasoning.kept:
            condition = gen.both(condition, gen.after_last_user if "calls" in reasoning.kept else gen.is_last)
        opening = self.plan.reasoning_header + reasoning.open
        return gen.if_else(
            condition, gen.emit(opening, Expression(gen.reasoning), reasoning.close + after_reasoning), plain
        )

    def _tail(self) -> Lines:
        gen, layout = self.gen, self.layout
        prompt = gen.emit(layout.generation_prompt)
        if (after_results := self.plan.prompt_after_results) is not None:
            prompt = gen.if_else(gen.ends_with("tool"), gen.emit(after_results), prompt)
        tail = gen.if_else(gen.wants_reply, prompt, gen.emit(layout.ending))
        if own := layout.after_assistant:
            own_tail = gen.if_else(gen.wants_reply, gen.emit(own.generation_prompt), gen.emit(own.ending))
            tail = gen.if_else(gen.ends_with("assistant"), own_tail, tail)
        return tail
