"""Writes a LocalAI model config."""

import re
from functools import reduce
from pathlib import PurePath
from typing import Any, ClassVar

from chatplate import dialects
from chatplate.dialects.generated import Generated, Settings, engine_bos, token_outcomes, why_no_tools
from chatplate.dialects.generator import Branch, Lines
from chatplate.dialects.go.generator import GoGenerator
from chatplate.dialects.localai.sprig import DATE_PARTS
from chatplate.dialects.plan import SYSTEM, TOOL_LIST, Plan, plan_of
from chatplate.dialects.safe_yaml import dump_yaml
from chatplate.dialects.writer import TurnWriter
from chatplate.probing.calls import ToolFormat
from chatplate.probing.layout import Trim, Turn
from chatplate.template import Template

_TRIMS = {"both": "trim", "newlines": 'trimAll "\\n"'}
# sprig trims only both ends, so the end that must stay gets a full stop for a moment.
_ONE_SIDE = {
    "left": 'print {} "." | trim | trimSuffix "."',
    "right": 'print "." {} | trim | trimPrefix "."',
    "left_newlines": 'print {} "." | trimAll "\\n" | trimSuffix "."',
}
# A JSON object, nested up to six deep: Go's patterns cannot count braces.
_OBJECT = reduce(
    lambda inner, _: rf'\{{(?:"(?:[^"\\]|\\.)*"|[^{{}}"]{inner and "|"}{inner})*\}}', range(6), ""
)
_PLACE = "\0"  # marks the end of the system text, and the place that it moves to


class _Generator(GoGenerator):
    slots: ClassVar = {
        "round_from_0": "div .MessageIndex 2",
        "round_from_1": "add1 (div .MessageIndex 2)",
        "effort": '"medium"',
    }
    content = system_text = ".Content"
    tools, each_tool, tool = ".Functions", "$n, $tool := .Functions", None
    function, tool_name = "$tool", "$tool.Name"
    each_call = "$n, $call := .FunctionCall"
    is_later = call_index = "$n"
    call_name, call_id, arguments = ".FunctionCall.Name", ".ID", ".FunctionCall.Arguments"
    result_name, result_id = ".FunctionName", '""'

    def has_role(self, role: str) -> str:
        return f'eq .RoleName "{role}"'

    def call_arguments(self, compact: bool) -> str:
        return self.arguments  # LocalAI keeps them as text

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


class _Writer(TurnWriter[_Generator]):
    """LocalAI renders each message by itself, and then wraps them all."""

    def message(self) -> Lines:
        gen, layout, tools = self.gen, self.layout, self.plan.tools
        with_system, bare = self.plan.openings
        system, head, second = with_system.head, bare.head, with_system.first
        if with_system.last:  # Mistral Nemo's system text moves to the last user message
            system = layout.system.open + SYSTEM + layout.system.close + _PLACE + system
            head = _PLACE + head
        elif with_system.holder:  # only the system message can see its own text
            system, second = system + second.open, second._replace(open="")
        first = gen.if_else(".MessageIndex", self.turn(second), self.turn(bare.first))
        user = gen.if_else("le .MessageIndex 1", first, self.turn(layout.user))
        if last := with_system.last:
            usual = layout.user.open
            opening = gen.if_else("le .MessageIndex 1", gen.emit(bare.first.open), gen.emit(usual))
            user = gen.if_else(".LastMessage", opening + self.turn(last._replace(open=_PLACE)), user)
        branches: list[Branch] = [
            (gen.both(gen.has_role("system"), "eq .MessageIndex 0"), self.text(system)),
            (gen.has_role("user"), user),
            *([(gen.has_role("system"), self.turn(layout.later_system))] if layout.later_system else []),
            (".FunctionCall", self.calling(gen.emit(self.plan.call_headers[0]))),
            (gen.has_role("assistant"), self.turn(layout.assistant)),
            *([(gen.has_role("tool"), self.result(tools.results))] if tools and tools.results else []),
            ("", self.turn(layout.user)),
        ]
        is_bare = gen.both("eq .MessageIndex 0", 'ne .RoleName "system"')
        return gen.when(is_bare, self.text(head)) + gen.choose(branches)

    def chat(self, head: Lines, messages: str) -> Lines:
        gen, body = self.gen, [f"{{{{- {messages} }}}}"]
        if self.layout.system_place == "last_user":
            moved = [gen.output([f"index $parts {place}" for place in (1, 0, 2)])]
            body = [
                f"{{{{- $parts := splitList {gen.quote(_PLACE)} .Input }}}}",
                *gen.if_else("eq (len $parts) 3", moved, gen.each("$parts", ["{{- . }}"])),
            ]
        return head + body + gen.emit(self.layout.generation_prompt)

    def function(self, head: str) -> Lines:
        """The tools get a head of their own, since the messages are rendered without knowing of them."""
        plain = self.plan.openings.without_system.head
        trims = plain and "{{" not in plain
        return self.chat(self.text(head), f"trimPrefix {self.gen.quote(plain)} .Input" if trims else ".Input")


def write(template: Template, settings: Settings) -> Generated:
    bos, notes = engine_bos(template, "LocalAI")
    model, learned = template.model, plan_of(template, without=bos)
    plan = learned.with_json_tools()
    plan = plan if _tool_head(plan) else plan.without_tools()
    weights = settings.base or (model.path.name if model.path and model.path.is_file() else "")
    if not weights:
        notes += ("parameters.model names model.gguf: change it, or give the model with --base",)
    config: dict[str, Any] = {
        "name": PurePath(weights or model.name or "model").name.removesuffix(".gguf"),
        "parameters": {"model": weights or "model.gguf"},
        **({"context_size": settings.context_length} if settings.context_length else {}),
        "stopwords": list(settings.stop),
        **({"function": _function_settings(plan.tools)} if plan.tools else {}),
        "template": _templates(plan),
    }
    text = dump_yaml([config])
    read_back = dialects.read(text, name="localai.yaml", dialect="localai").script
    assert read_back
    return Generated(
        {"localai.yaml": text},
        Template(read_back),
        notes,
        token_outcomes(template),
        json_spelling="LocalAI writes JSON without spaces, and escapes <, > and &",
        adds_bos=bool(bos),
        no_tools=why_no_tools(learned, plan),
    )


def _function_settings(tools: ToolFormat) -> dict[str, Any]:
    """Without these, LocalAI offers a tool of its own, `answer`, and forces its own JSON on the model."""
    settings: dict[str, Any] = {"disable_no_action": True, "grammar": {"disable": True}}
    call = rf"{_pattern(tools.before)}\s*(?P<arguments>{_OBJECT})\s*{_pattern(tools.after)}"
    return settings | {"response_regex": [call]}


def _pattern(text: str) -> str:
    """Matches learned text, whatever its whitespace."""
    parts = re.split(r"(\{\{\w+\}\}|\s+)", text.strip())
    slots = {"{{name}}": r"(?P<name>[\w.-]+)"}
    return "".join(
        (r"\s*" if part.isspace() else slots.get(part, r"[\w.:-]*")) if place % 2 else re.escape(part)
        for place, part in enumerate(parts)
    )


def _tool_head(plan: Plan) -> str:
    """All that precedes the messages when there are tools. Llama 3.1 lists them in a user turn."""
    if not plan.tool_openings:
        return ""
    opening = plan.tool_openings.without_system
    turn, usual = opening.holder or Turn(), plan.layout.user.open
    head = opening.head + (
        turn.open.removesuffix(usual) if turn.open.endswith(usual) else turn.open + turn.close
    )
    return head if TOOL_LIST in head else ""


def _templates(plan: Plan) -> dict[str, str]:
    writer = _Writer(plan, _Generator())
    templates = {"chat": writer.chat([], ".Input"), "chat_message": writer.message()}
    if head := _tool_head(plan):
        templates["function"] = writer.function(head)
    return {
        "join_chat_messages_by_character": "",
        **{key: "\n".join(lines) for key, lines in templates.items()},
    }
