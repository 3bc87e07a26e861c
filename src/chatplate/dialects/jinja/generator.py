"""Writes Jinja that transformers and llama-server run alike."""

from typing import ClassVar

from chatplate.dialects.generator import ChatGenerator, Expression, Lines, indent
from chatplate.dialects.plan import Plan, plain_plan
from chatplate.dialects.writer import ChatWriter
from chatplate.probing.layout import Layout, Trim

_TEXT_MACRO = """\
{%- macro text(content) %}
    {%- if content is string %}
        {{- content }}
    {%- else %}
        {%- for part in content %}
            {{- '' if loop.first else '\\n' }}
            {{- part.text if part.type == 'text' else raise_exception('Only text parts are supported') }}
        {%- endfor %}
    {%- endif %}
{%- endmacro %}"""
_ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'", "\n": "\\n", "\r": "\\r", "\t": "\\t"})
_TRIMMED = {
    "none": "{}",
    "both": "{} | trim",
    "left": "{}.lstrip()",
    "right": "{}.rstrip()",
    "newlines": "{}.strip('\\n')",
    "left_newlines": "{}.lstrip('\\n')",
}
_LAST_USER = (
    "{%- set last_user = namespace(index=-1) %}\n{%- for message in messages %}"
    "{% if message.role == 'user' %}{% set last_user.index = loop.index0 %}{% endif %}{% endfor %}"
)
# As in `Layout.write`: a chat that does not end with a user message keeps its system text in the first.
_FINAL_USER = (
    "{%- set last_user = namespace(index=messages | length - 1 if messages[-1].role == 'user'"
    " else first_turn if user_is_first else (-1)) %}"  # llama.cpp cannot parse `else -1`
)


def write_jinja(layout: Layout) -> str:
    """A template that gives the layout's prompts, and refuses all else."""
    return write_plan(plain_plan(layout))


def write_plan(plan: Plan) -> str:
    generator = JinjaGenerator(is_strict=not (plan.tools or plan.reasoning))
    return "\n".join([_TEXT_MACRO, *ChatWriter(plan, generator).write()]) + "\n"


def quote(text: str) -> str:
    return f"'{text.translate(_ESCAPES)}'"


class JinjaGenerator(ChatGenerator):
    slots: ClassVar = {
        "bos_token": "bos_token",
        "eos_token": "eos_token",
        "effort": "(reasoning_effort or 'medium')",
        # Exact while user and assistant messages alternate.
        "round_from_0": "(loop.index0 // 2)",
        "round_from_1": "(loop.index0 // 2 + 1)",
    }
    end_if = "{%- endif %}"
    each_message = "message in messages"
    has_system = "has_system"
    system_text = "text(messages[0].content)"
    is_leading_system = "has_system and loop.first"
    user_is_first = "user_is_first"
    has_user = "last_user.index >= 0"
    is_first_turn = "loop.index0 == first_turn"
    is_last_user = "loop.index0 == last_user.index"
    after_last_user = "loop.index0 > last_user.index"
    is_last = "loop.last"
    after_result = "loop.index0 and loop.previtem.role == 'tool'"
    before_result = "not loop.last and loop.nextitem.role == 'tool'"
    wants_reply = "add_generation_prompt"
    reasoning = "message.reasoning_content"
    thinking_on, thinking_off = "enable_thinking is true", "enable_thinking is false"
    tools, each_tool, tool = "tools", "tool in tools", "tool"
    function, tool_name = "tool.function", "tool.function.name"
    calls, each_call = "message.tool_calls", "call in message.tool_calls"
    is_later = call_index = "loop.index0"
    call_name, call_id, arguments = "call.function.name", "call.id", "call.function.arguments"
    result_name, result_id = "message.name", "message.tool_call_id"

    def __init__(self, is_strict: bool) -> None:
        self._is_strict = is_strict
        self.content = "text(message.content)" if is_strict else "text(message.content or '')"
        self.before_loop = {
            "has_system": "{%- set has_system = messages[0].role == 'system' %}",
            "first_turn": "{%- set first_turn = 1 if has_system else 0 %}",
            "user_is_first": "{%- set user_is_first = messages | length > first_turn"
            " and messages[first_turn].role == 'user' %}",
            "last_user.": _FINAL_USER if is_strict else _LAST_USER,
        }

    def refuse(self, reason: str) -> Lines | None:
        message = " + message.role".join(map(quote, reason.split("{role}"))).removesuffix("''")
        return self.emit(Expression(f"raise_exception({message})")) if self._is_strict else None

    def branch(self, condition: str, is_first: bool) -> str:
        return f"{{%- {'if' if is_first else 'elif'} {condition} %}}" if condition else "{%- else %}"

    def quote(self, text: str) -> str:
        return quote(text)

    def output(self, expressions: list[str]) -> str:
        return f"{{{{- {' ~ '.join(expressions)} }}}}"  # not `+`, which fails on a model that has no BOS

    def each(self, header: str, body: Lines) -> Lines:
        return [f"{{%- for {header} %}}", *indent(body), "{%- endfor %}"]

    def both(self, first: str, second: str) -> str:
        return f"{first} and {second}"

    def negated(self, condition: str) -> str:
        return f"not ({condition})" if " " in condition else f"not {condition}"

    def has_role(self, role: str) -> str:
        return f"message.role == '{role}'"

    def ends_with(self, role: str) -> str:
        return f"messages[-1].role == '{role}'"

    def trimmed(self, expression: str, trim: Trim) -> str:
        return _TRIMMED[trim].format(expression)

    def date(self, form: str) -> list[str]:
        return [f"strftime_now({quote(form)})"]

    def json(self, expression: str, *, indent: int | None = None, compact: bool = False) -> str:
        options = f"(indent={indent})" if indent else "(separators=(',', ':'))" if compact else ""
        return f"{expression} | tojson{options}"
