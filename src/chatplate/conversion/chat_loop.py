"""Writes a Plan for a language whose templates see the whole conversation."""

from collections.abc import Mapping

from chatplate.conversion.speech import Lines
from chatplate.conversion.turns import TurnWriter
from chatplate.probing.jinja import Branch
from chatplate.probing.layout import Turn


class ChatWriter(TurnWriter):
    def write(
        self, before_loop: Mapping[str, str], in_loop: Mapping[str, str], after_turn: Mapping[str, str]
    ) -> Lines:
        """Each mapping has the line that sets a variable, by its name. Only those in use are written."""
        speech, plan = self.speech, self.plan
        head = self.head(plan.heads)
        if plan.tool_heads:
            head = speech.either(speech["tools"], self.head(plan.tool_heads), head)
        turns, tail = speech.choose(self._branches()), self._tail()
        used = "\n".join((*head, *turns, *tail))

        def needed(lines: Mapping[str, str]) -> Lines:
            nonlocal used
            found: Lines = []
            for name, line in reversed(list(lines.items())):
                if name in used:
                    found.insert(0, line)
                    used += line
            return found

        body = [*needed(in_loop), *turns, *needed(after_turn)]
        return [*needed(before_loop), *head, *speech.each(speech["each message"], body), *tail]

    def _branches(self) -> list[Branch]:
        speech, layout, tools = self.speech, self.layout, self.plan.tools
        branches: list[Branch] = [(speech["is leading system"], []), *self._questions()]
        if layout.later_system:
            branches.append((speech["is system"], self.turn(layout.later_system)))
        branches.append((speech["is assistant"], self._answer()))
        if tools and tools.results:
            branches.append((speech["is tool"], self.result(tools.results)))
        # Any other role is written as the user, so that no text is lost.
        return [*branches, ("", self.turn(layout.user))]

    def _questions(self) -> list[Branch]:
        speech, layout, plan = self.speech, self.layout, self.plan
        holds_system = layout.system_place == "last_user"
        if not (holds_system or plan.tool_question):
            return self.first_questions()
        turn = (layout.system_user if holds_system else None) or layout.user
        opening = speech.say(layout.user.open)
        if plan.opens:
            opening = speech.either(speech["is first turn"], [], opening)
        closing = speech.say(turn.close)
        if plan.tool_question:
            with_tools = (speech.say(text, tools=self.listing()) for text in plan.tool_question[:2])
            opening, closing = (
                speech.either(speech["tools"], next(with_tools), own) for own in (opening, closing)
            )
        system = f"{layout.system.open}{{{{system}}}}{layout.system.close}"
        held = speech.when(speech["has system"], self.system_text(system)) if holds_system else []
        lines = opening + held + self.turn(Turn(trim=turn.trim)) + closing
        return [(speech.both(speech["is user"], speech["is question"]), lines), *self.first_questions()]

    def _answer(self) -> Lines:
        speech, assistant = self.speech, self.layout.assistant
        said = self._header(assistant.open) + self.turn(assistant._replace(open="", close=""))
        said += (
            speech.either(speech["is open"], [], speech.say(assistant.close))
            if "is open" in speech.terms
            else speech.say(assistant.close)
        )
        return speech.either(speech["calls"], self.calling(self._header(self.calls_header())), said)

    def _header(self, header: str) -> Lines:
        speech, reasoning, tools = self.speech, self.plan.reasoning, self.plan.tools
        plain, bare = speech.say(header), self.answer_header()
        if tools and tools.results and self._prompt_after_results() is not None:
            plain = speech.either(speech["after result"], speech.say(tools.results.generation_prompt), plain)
        if not (reasoning and reasoning.kept):
            return plain
        condition = speech["reasoning"]
        if "earlier" not in reasoning.kept:
            condition = speech.both(condition, speech["is fresh" if "calls" in reasoning.kept else "is last"])
        thought = speech.say(f"{bare}{reasoning.open}{{{{text}}}}{reasoning.close}", text=speech["reasoning"])
        return speech.either(condition, thought, plain)

    def _prompt_after_results(self) -> str | None:
        """None unless results are followed by a generation prompt of their own."""
        results = self.plan.tools and self.plan.tools.results
        return (
            results.generation_prompt
            if results and results.generation_prompt != self.layout.generation_prompt
            else None
        )

    def _tail(self) -> Lines:
        speech, reasoning = self.speech, self.plan.reasoning
        prompt = speech.say(self.layout.generation_prompt)
        # An engine cannot tell "not set" from "on", so a switch that is off by default has to stay off.
        if reasoning and reasoning.switch and reasoning.switch.prompt_on == self.layout.generation_prompt:
            prompt = speech.either(speech["thinking off"], speech.say(reasoning.switch.prompt_off), prompt)
        if (after_results := self._prompt_after_results()) is not None:
            prompt = speech.either(speech["ends with result"], speech.say(after_results), prompt)
        return speech.when(speech["wants reply"], prompt)
