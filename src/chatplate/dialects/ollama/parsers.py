"""Which of Ollama's reply parsers reads a format's calls, judged by how the format spells one."""

import re
from typing import NamedTuple

from chatplate.dialects.generated import Version
from chatplate.dialects.plan import Plan, spells
from chatplate.probing.alignment import NAME

_THINK = ("<think>", "</think>")


class Parser(NamedTuple):
    name: str  # for a PARSER line. "" is the parser that Ollama makes from a template's own tags
    since: Version = ()  # the first release that has it
    thinks: bool = True  # it can tell reasoning from the answer


class _Syntax(NamedTuple):
    call: str  # for `spells`
    parser: Parser
    if_opened: Parser | None = None  # takes a reply to start inside `<think>`, so the prompt must open it


_SYNTAXES = (
    _Syntax(
        "<tool_call> <function=f> <parameter=k> v </parameter> </function> </tool_call>",
        Parser("qwen3-coder", (0, 12, 0), thinks=False),
        Parser("qwen3.5", (0, 17, 1)),
    ),
    _Syntax(
        "<tool_call>f <arg_key>k</arg_key> <arg_value>v</arg_value> </tool_call>",
        Parser("glm-ocr", (0, 15, 5)),  # GLM-4.6's parser, which Ollama offers under no other name
        Parser("glm-4.7", (0, 14, 3)),
    ),
    _Syntax(
        '<|tool_call_start|> [f(k="v")] <|tool_call_end|>',
        Parser("lfm2", (0, 14, 3), thinks=False),
        Parser("lfm2-thinking", (0, 14, 3)),
    ),
    _Syntax('<|tool_call>call:f{k:<|"|>v<|"|>}<tool_call|>', Parser("gemma4", (0, 20, 0))),
    _Syntax(
        "<start_function_call>call:f{k:<escape>v<escape>}<end_function_call>",
        Parser("functiongemma", (0, 13, 5), thinks=False),
    ),
    _Syntax('<function_calls> f(k="v") </function_calls>', Parser("olmo3", (0, 13, 3), thinks=False)),
    _Syntax('to=functions.f<|channel|>commentary…<|message|>{"k": "v"}', Parser("harmony", (0, 12, 1))),
)


def parser_for(plan: Plan) -> Parser | None:
    """None if Ollama would lose the plan's calls, or misread them."""
    tools = plan.tools
    assert tools
    for call, parser, if_opened in _SYNTAXES:
        if spells(tools, call):
            is_opened = plan.opens_reasoning and plan.reasoning_tags == _THINK
            return if_opened if if_opened and is_opened else parser
    # A template's own parser finds a tag, a tool's name, and then the first JSON object. It takes that for
    # the arguments, unless it has the usual keys: Command R's `tool_name` is not among them.
    if tools.arguments.style != "json" or NAME not in tools.before + tools.after:
        return None
    if not tools.envelope:
        return Parser("") if call_tag(plan) and "{" not in re.sub(r"\{\{\w+\}\}", "", tools.before) else None
    keys = {role: key for key, role in tools.envelope.roles.items()}
    is_usual = not keys or (keys["name"] == "name" and keys["arguments"] in ("arguments", "parameters"))
    return Parser("") if is_usual else None


def call_tag(plan: Plan) -> str:
    """The text by which Ollama is to know that calls start."""
    assert plan.tools
    return plan.tools.marker or "[" * plan.tools.opening.lstrip().startswith("[")
