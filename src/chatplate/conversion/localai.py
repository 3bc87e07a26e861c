"""A LocalAI model config."""

import re
from dataclasses import replace
from pathlib import PurePath
from typing import Any, ClassVar

from chatplate import dialects
from chatplate.conversion.draft import Draft, Settings
from chatplate.conversion.go_engines import engine_bos, token_outcomes
from chatplate.conversion.plan import Plan, plan_of
from chatplate.conversion.speech import Go, Lines
from chatplate.conversion.turns import TurnWriter
from chatplate.dialects.localai.sprig import DATE_PARTS
from chatplate.dialects.safe_yaml import dump_yaml
from chatplate.probing.jinja import Branch
from chatplate.probing.layout import Trim, Turn
from chatplate.template import Template

_TRIMS = {"both": "trim", "newlines": 'trimAll "\\n"'}
# sprig trims only both ends, so the end that must stay gets a full stop for a moment.
_ONE_SIDE = {
    "left": 'print {} "." | trim | trimSuffix "."',
    "right": 'print "." {} | trim | trimPrefix "."',
    "left_newlines": 'print {} "." | trimAll "\\n" | trimSuffix "."',
}
_PLACE = "\0"  # marks the end of the system text, and the place that it moves to


class _LocalAI(Go):
    terms: ClassVar = {
        "has system": ".MessageIndex",  # asked only of the first question
        "system text": ".Content",
        "is user": 'eq .RoleName "user"',
        "is first turn": "le .MessageIndex 1",
        "round_from_0": "div .MessageIndex 2",
        "round_from_1": "add1 (div .MessageIndex 2)",
        "content": ".Content",
        "tools": ".Functions",
        "each tool": "$n, $tool := .Functions",
        "function": "$tool",
        "tool name": "$tool.Name",
        "later": "$n",
        "each call": "$n, $call := .FunctionCall",
        "call name": ".FunctionCall.Name",
        "call id": ".ID",
        "call index": "$n",
        "arguments text": ".FunctionCall.Arguments",
        "result name": ".FunctionName",
        "result id": '""',
    }

    def json(self, expression: str, *, indent: int | None = None, compact: bool = False) -> str:
        return f"toJson {expression}"

    def trimmed(self, expression: str, trim: Trim) -> str:
        if trim in _ONE_SIDE:
            return _ONE_SIDE[trim].format(expression)
        return f"{_TRIMS[trim]} {expression}" if trim in _TRIMS else expression

    def date(self, form: str) -> list[str]:
        parts = filter(None, re.split("(%-?.)", form))
        return [
            f'date "{DATE_PARTS[part]}" now' if part in DATE_PARTS else self.quote(part) for part in parts
        ]


class _Writer(TurnWriter):
    """LocalAI renders each message by itself, and then wraps them all."""

    def message(self) -> Lines:
        speech, layout, heads = self.speech, self.layout, self.plan.heads
        moves = layout.system_place == "last_user"
        system, bare = heads
        if moves:
            system, bare = (
                f"{layout.system.open}{{{{system}}}}{layout.system.close}{_PLACE}{bare}",
                _PLACE + bare,
            )
        branches: list[Branch] = [
            (speech.both('eq .RoleName "system"', "eq .MessageIndex 0"), self.system_text(system))
        ]
        if moves:
            turn = layout.system_user or layout.user
            opening = speech.say(layout.user.open)
            opening = speech.either(speech["is first turn"], [], opening) if self.plan.opens else opening
            last = opening + self.turn(turn._replace(open=_PLACE))
            branches.append((speech.both(speech["is user"], ".LastMessage"), last))
        branches += self.first_questions()
        branches += [('eq .RoleName "system"', self.turn(layout.later_system))] if layout.later_system else []
        branches += self._answers()
        first = speech.both("eq .MessageIndex 0", 'ne .RoleName "system"')
        return speech.when(first, self.system_text(bare)) + speech.choose(
            [*branches, ("", self.turn(layout.user))]
        )

    def _answers(self) -> list[Branch]:
        tools = self.plan.tools
        branches = [
            (".FunctionCall", self.calling(self.speech.say(self.calls_header()))),
            ('eq .RoleName "assistant"', self.turn(self.layout.assistant)),
        ]
        return (
            [*branches, ('eq .RoleName "tool"', self.result(tools.results))]
            if tools and tools.results
            else branches
        )

    def chat(self, head: Lines, messages: str) -> Lines:
        speech, body = self.speech, [f"{{{{- {messages} }}}}"]
        if self.layout.system_place == "last_user":
            moved = [speech.output([f"index $parts {place}" for place in (1, 0, 2)])]
            body = [
                f"{{{{- $parts := splitList {speech.quote(_PLACE)} .Input }}}}",
                *speech.either("eq (len $parts) 3", moved, speech.each("$parts", ["{{- . }}"])),
            ]
        return head + body + speech.say(self.layout.generation_prompt)

    def function(self) -> Lines:
        """The tools get a head of their own, since the messages are rendered without knowing of them."""
        speech, plan = self.speech, self.plan
        assert plan.tool_heads
        plain, question = plan.heads.without_system, plan.tool_question or Turn()
        head = plan.tool_heads.without_system + question.open.removesuffix(self.layout.user.open)
        messages = f"trimPrefix {speech.quote(plain)} .Input" if plain and "{{" not in plain else ".Input"
        return self.chat(self.system_text(head), messages)


def write(template: Template, settings: Settings) -> Draft:
    bos, notes = engine_bos(template, "LocalAI")
    model = template.model
    weights = settings.base or (model.path.name if model.path and model.path.is_file() else "")
    if not weights:
        notes += ("parameters.model names model.gguf: change it, or give the model with --base",)
    config: dict[str, Any] = {
        "name": PurePath(weights or model.name or "model").name.removesuffix(".gguf"),
        "parameters": {"model": weights or "model.gguf"},
        **({"context_size": settings.context_length} if settings.context_length else {}),
        "stopwords": list(settings.stop),
        "template": _templates(plan_of(template, without=bos)),
    }
    text = dump_yaml([config])
    reading = dialects.read(text, name="localai.yaml", dialect="localai")
    assert reading.script
    return Draft(
        {"localai.yaml": text}, Template(reading.script), notes, token_outcomes(template), adds_bos=bool(bos)
    )


def _templates(plan: Plan) -> dict[str, str]:
    if (
        plan.tool_heads
        and "{{tools}}" not in plan.tool_heads.without_system + (plan.tool_question or Turn()).open
    ):
        plan = replace(plan, tools=None, tool_heads=None, tool_question=None)
    writer = _Writer(plan, _LocalAI())
    templates = {"chat": writer.chat([], ".Input"), "chat_message": writer.message()}
    if plan.tool_heads:
        templates["function"] = writer.function()
    return {
        "join_chat_messages_by_character": "",
        **{key: "\n".join(lines) for key, lines in templates.items()},
    }
