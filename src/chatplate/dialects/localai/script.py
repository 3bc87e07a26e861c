"""A config's Go templates, run as LocalAI runs them. Where it would log an error and go on, this fails."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from jinja2 import nodes

from chatplate.conversation import Message
from chatplate.dialects import go
from chatplate.dialects.go.lowering import load, loop, namespace
from chatplate.dialects.go.printing import to_json
from chatplate.dialects.go.syntax import accesses, statements
from chatplate.dialects.go.values import NIL_SLICE, SliceOf, Struct, decoded
from chatplate.dialects.localai.sprig import FUNCTIONS
from chatplate.dialects.typed import calls_of, member, text_of
from chatplate.engine import Program
from chatplate.errors import TemplateError

_CALLED = Struct(
    "schema.FunctionCall", {"Name": str, "Arguments": str}, {"Name": "name?", "Arguments": "arguments"}
)
_CALL = Struct(
    "schema.ToolCall",
    {"Index": int, "ID": str, "Type": str, "FunctionCall": _CALLED},
    {"Index": "index", "ID": "id", "Type": "type", "FunctionCall": "function"},
)
_FUNCTION = Struct(
    "functions.Function",
    {"Name": str, "Description": str, "Strict": bool, "Parameters": None},
    {"Name": "name", "Description": "description", "Strict": "strict", "Parameters": "parameters"},
)
_MESSAGE = Struct(
    "templates.ChatMessageTemplateData",
    {
        **dict.fromkeys(("SystemPrompt", "Role", "RoleName", "FunctionName", "Content"), str),
        "MessageIndex": int,
        "Function": bool,
        "FunctionCall": None,
        "LastMessage": bool,
    },
)
_PROMPT = Struct(
    "templates.PromptTemplateData",
    {
        "SystemPrompt": str,
        "SuppressSystemPrompt": bool,
        "Input": str,
        "Instruction": str,
        "Functions": SliceOf(_FUNCTION),
        "MessageIndex": int,
        "ReasoningEffort": str,
        "Metadata": None,
    },
)
_VARIABLES = {"Functions": "tools", "ReasoningEffort": "reasoning_effort"}


@dataclass(frozen=True)
class PromptSource:
    """A `chat`, `function`, `completion` or `edit` template. It is given `input`, and maybe `instruction`."""

    source: str
    name: str
    system_prompt: str = ""
    dialect: str = "localai"

    def compile(self) -> Program:
        tree, lowering = go.parse(self.source, self.name, FUNCTIONS), go.Lowering(FUNCTIONS)
        program = lowering.compile(lowering.lower(tree, "prompt", _PROMPT), self.source, self.name)
        fields = {
            name
            for body in (tree.body, *tree.definitions.values())
            for statement in statements(body)
            for access in accesses(statement)
            for name in access.fields
        }
        variables = frozenset(_VARIABLES[name] for name in fields & _VARIABLES.keys())
        return replace(program, run=lambda context: program.run(self._data(context)), variables=variables)

    def _data(self, context: dict[str, Any]) -> dict[str, Any]:
        data = _PROMPT(
            self.system_prompt,
            bool(context.get("system_written")),
            context["input"],
            context.get("instruction", ""),
            [_function(tool) for tool in context.get("tools") or ()] or NIL_SLICE,
            0,
            str(context.get("reasoning_effort") or ""),
            {},
        )
        return {"prompt": data, "messages": context.get("messages")}


@dataclass(frozen=True)
class LocalAISource:
    source: str  # the whole config
    name: str
    chat_message: PromptSource | None = None
    chat: PromptSource | None = None
    function: PromptSource | None = None
    roles: Mapping[str, str] = field(default_factory=dict)
    join: str = "\n"
    system_prompt: str = ""
    dialect: str = "localai"

    def compile(self) -> Program:
        each = self.chat_message and _each_message(self.chat_message, self.join)
        chat, function = (script and script.compile() for script in (self.chat, self.function))
        programs = [program for program in (each, chat, function) if program]

        def run(context: dict[str, Any]) -> str:
            messages = context["messages"]
            try:
                turns = [self._turn(message, index, len(messages)) for index, message in enumerate(messages)]
                text = each.run({"turns": turns}) if each else self.join.join(map(_untemplated, turns))
                system = not each and any(turn["RoleName"] == "system" and turn["Content"] for turn in turns)
                wrapper = (context.get("tools") and function) or chat
                return wrapper.run({**context, "input": text, "system_written": system}) if wrapper else text
            except TemplateError as error:
                raise error if error.name else error.at(self.name, "", None) from None

        variables = {"messages", *(name for one in (chat, function) if one for name in one.variables)}
        roles = nodes.Output([nodes.TemplateData(text) for text in self.roles.values()])
        tree = nodes.Template([roles, *(node for program in programs for node in program.tree.body)])
        return Program(run, frozenset(variables), tree)

    def _turn(self, message: Message, index: int, count: int) -> dict[Any, Any]:
        role, text, name, calls = member(message, "role", str, ""), text_of(message), "", None
        if len(message) > 2 or "content" not in message:
            name = member(message, "name", str, "")
            calls = [_call(*call) for call in calls_of(message)] or decoded(message.get("function_call"))
            if calls and role == "assistant" and self.roles.get("assistant_function_call"):
                role = "assistant_function_call"
        prefix = self.roles.get(role, "")
        return _MESSAGE(self.system_prompt, prefix, role, name, text, index, False, calls, index == count - 1)


def _each_message(script: PromptSource, join: str) -> Program:
    """One program for the whole chat, so that all its messages draw on one budget."""
    lowering = go.Lowering(FUNCTIONS)
    body = lowering.lower(go.parse(script.source, script.name, FUNCTIONS), "turn", _MESSAGE)
    started = nodes.Getattr(load("state"), "started", "load")
    write: list[nodes.Node] = [
        nodes.Output([nodes.CondExpr(started, nodes.Const(join), nodes.Const("")), load("piece")]),
        nodes.Assign(nodes.NSRef("state", "started"), nodes.Const(True)),
    ]
    each = [
        nodes.AssignBlock(nodes.Name("piece", "store"), None, body),
        nodes.If(load("piece"), write, [], []),
    ]
    start = [namespace("state"), nodes.Assign(nodes.NSRef("state", "started"), nodes.Const(False))]
    return lowering.compile([*start, loop("turn", load("turns"), list(each))], script.source, script.name)


def _untemplated(turn: dict[Any, Any]) -> str:
    prefix, text, calls = turn["Role"], turn["Content"], turn["FunctionCall"]
    lines = [prefix + text] if text else []
    if calls:
        lines.append(f"{prefix} {to_json(calls)}" if prefix else to_json(calls))
    return "\n".join(lines)


def _call(call: dict[str, Any], function: dict[str, Any]) -> dict[Any, Any]:
    arguments = function.get("arguments", "")
    text = arguments if type(arguments) is str else json.dumps(arguments, ensure_ascii=False)
    called = _CALLED(member(function, "name", str, ""), text)
    return _CALL(
        member(call, "index", int, 0), member(call, "id", str, ""), member(call, "type", str, ""), called
    )


def _function(tool: dict[str, Any]) -> dict[Any, Any]:
    function = member(tool, "function", dict, tool)
    return _FUNCTION(
        member(function, "name", str, ""),
        member(function, "description", str, ""),
        member(function, "strict", bool, False),
        decoded(member(function, "parameters", dict, None)),
    )
