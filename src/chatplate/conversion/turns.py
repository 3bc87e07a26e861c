"""Writes a Plan's heads, turns and tail in any Speech."""

from functools import partial

from chatplate.conversion.plan import Heads, Plan
from chatplate.conversion.speech import Lines, Speech
from chatplate.probing.alignment import NAME
from chatplate.probing.calls import ResultFormat, ToolFormat
from chatplate.probing.jinja import Branch
from chatplate.probing.layout import Turn
from chatplate.probing.markers import shared_start

# For a format without calls of its own, so that a chat which has some loses nothing.
_PLAIN_CALL = '{"name": "{{name}}", "arguments": {{value}}}'


class TurnWriter:
    def __init__(self, plan: Plan, speech: Speech) -> None:
        self.plan = plan
        self.speech = speech
        self.layout = plan.layout

    def turn(self, turn: Turn) -> Lines:
        speech = self.speech
        text = speech.trimmed(speech["content"], turn.trim)
        return speech.say(f"{turn.open}{{{{text}}}}{turn.close}", text=text, tools=self.listing())

    def system_text(self, text: str) -> Lines:
        speech = self.speech
        system = speech.trimmed(speech["system text"], self.layout.system.trim)
        return speech.say(text, system=system, tools=self.listing(), bos_token="bos_token")

    def head(self, heads: Heads) -> Lines:
        return self.speech.either(self.speech["has system"], *map(self.system_text, heads))

    def listing(self) -> Lines:
        speech, definitions = self.speech, self.plan.tools and self.plan.tools.definitions
        if not definitions:
            return []
        name, separator = speech["tool name"], definitions.separator
        spelled = partial(speech.json, indent=definitions.indent, compact=definitions.compact)
        if definitions.part not in speech.terms:  # the engine keeps only the function
            tool = speech.say(
                '{"type": "function", "function": {{value}}}', value=spelled(speech["function"])
            )
        elif definitions.as_list and definitions.part == "tool":
            return speech.say("{{value}}", value=spelled(speech["tools"]))
        else:
            tool = speech.say("{{value}}", value=spelled(speech[definitions.part]))
        if definitions.as_list:
            separator = "," if definitions.compact else ", "
        body = [*speech.when(speech["later"], speech.say(separator, name=name)), *tool]
        return speech.say(
            "[{{value}}]" if definitions.as_list else "{{value}}",
            value=speech.each(speech["each tool"], body),
        )

    def first_questions(self) -> list[Branch]:
        """Where the first question's turn is unlike the others."""
        speech, user = self.speech, self.layout.user
        turns = [turn._replace(open="" if self.plan.opens else user.open) for turn in self.plan.first_turns]
        if turns == [user, user]:
            return []
        lines = speech.either(speech["has system"], *map(self.turn, turns))
        if self.plan.opens and self.plan.tool_question and "is question" in speech.terms:
            lines = speech.when(speech["tools"], speech.say(user.open)) + lines
        return [(speech.both(speech["is user"], speech["is first turn"]), lines)]

    def calls(self) -> Lines:
        speech, tools = self.speech, self.plan.tools
        compact = not tools or " " not in tools.arguments.colon
        values = {
            "name": speech["call name"],
            "id": speech["call id"],
            "index": speech["call index"],
            "value": speech.terms.get("arguments text") or speech.json(speech["arguments"], compact=compact),
        }
        call = speech.say(f"{tools.before}{{{{value}}}}{tools.after}" if tools else _PLAIN_CALL, **values)
        separator = speech.when(speech["later"], speech.say(tools.separator if tools else "\n", **values))
        return speech.each(speech["each call"], separator + call)

    def calling(self, header: Lines) -> Lines:
        """An assistant's turn of calls."""
        speech, tools, assistant = self.speech, self.plan.tools, self.layout.assistant
        opening = tools.opening if tools else ""
        after_text = tools.after_content if tools and tools.after_content is not None else "\n" + opening
        lead = speech.either(
            speech["content"], self.turn(Turn("", after_text, assistant.trim)), speech.say(opening)
        )
        return header + lead + self.calls() + self._calls_end(tools)

    def _calls_end(self, tools: ToolFormat | None) -> Lines:
        speech = self.speech
        if not (tools and tools.results):
            return speech.say(self.layout.assistant.close)
        return speech.say(tools.closing + tools.results.call_end)

    def result(self, results: ResultFormat) -> Lines:
        speech = self.speech
        content = speech["content"]
        before, after = results.before, results.after
        if results.quoted and before.endswith('"') and after.startswith('"'):
            before, after, content = before[:-1], after[1:], speech.json(content)
        values = {"name": speech["result name"], "id": speech["result id"], "index": "0", "text": content}
        opening, separator, closing = (
            speech.say(text, **values) for text in (results.opening, results.separator, results.closing)
        )
        if "after result" in speech.terms:
            opening = speech.either(speech["after result"], separator, opening)
            closing = speech.either(speech["before result"], [], closing)
        return opening + speech.say(f"{before}{{{{text}}}}{after}", **values) + closing

    def answer_header(self) -> str:
        """What opens an assistant's turn, up to its reasoning."""
        header, reasoning = self.layout.assistant.open, self.plan.reasoning
        return (
            header.removesuffix(reasoning.empty).partition(reasoning.open.strip())[0] if reasoning else header
        )

    def calls_header(self) -> str:
        """Calls start where the generation prompt ends, which may be short of an answer's header."""
        header, prompt = self.layout.assistant.open, self.layout.generation_prompt
        thinks = self.plan.reasoning and self.plan.reasoning.open.strip() in header + prompt
        return shared_start(header, prompt) if prompt and not thinks else header


def call_prefix(tools: ToolFormat) -> str:
    """The text by which a reply's calls are known."""
    return (tools.opening + tools.before).partition(NAME)[0].partition("{")[0].strip()
