"""A Go template, run as Ollama runs it for a chat."""

from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from typing import Any

from chatplate.dialects import go
from chatplate.dialects.go.lowering import load, loop
from chatplate.dialects.go.printing import to_json
from chatplate.dialects.go.syntax import Access, Body, Branch, Pipeline, Statement, Tree, accesses
from chatplate.dialects.go.values import KIND, Shape, SliceOf, Struct
from chatplate.dialects.ollama import request
from chatplate.dialects.ollama.traits import Traits, infer
from chatplate.engine import Program
from chatplate.errors import TemplateError

FUNCTIONS = go.BUILTINS | {
    "json": go.Function(to_json, (None,), str),
    "currentDate": go.Function(lambda *_: str(date.today()), (), str, variadic=True),
    "yesterdayDate": go.Function(lambda *_: str(date.today() - timedelta(days=1)), (), str, variadic=True),
    "toTypeScriptType": go.Function(request.typescript_type, (None,), str),
}

_COMMON: dict[str, Shape] = {
    "System": str,
    "Response": str,
    "Think": bool,
    "ThinkLevel": str,
    "IsThinkSet": bool,
}
_CHAT = Struct(
    "map[string]interface {}",
    _COMMON | {"Messages": SliceOf(request.MESSAGE), "Tools": SliceOf(request.TOOL)},
    is_map=True,
)
_EXCHANGE = replace(_CHAT, fields=_COMMON | {"Prompt": str})
_VARIABLES = {"tools": "tools", "think": "enable_thinking", "isthinkset": "enable_thinking"}
_VARIABLES |= {"thinklevel": "reasoning_effort"}


@dataclass(frozen=True)
class OllamaSource:
    source: str
    name: str = "<template>"
    first_line: int = 1  # where the template starts in the file that `name` names
    dialect: str = "ollama"
    parser: str = ""  # the built-in one that its Modelfile names

    @cached_property
    def _tree(self) -> Tree:
        return go.parse(self.source, self.name, FUNCTIONS, self.first_line)

    @cached_property
    def traits(self) -> Traits:
        return infer(self._tree)

    def compile(self) -> Program:
        tree, traits = self._tree, self.traits
        lowering = go.Lowering(FUNCTIONS, missing_is_nil=True)
        if traits.per_exchange:
            if "response" not in traits.names:
                response = Pipeline(self.first_line, ((Access(".", ("Response",)),),))
                tree = tree._replace(body=(*tree.body, response))
            last = tree._replace(body=_through_response(tree.body)[0])
            body = [
                loop("exchange", load("exchanges"), lowering.lower(tree, "exchange", _EXCHANGE)),
                *lowering.lower(last, "last", _EXCHANGE),
            ]
        else:
            body = lowering.lower(tree, "chat", _CHAT)
        program = lowering.compile(body, "\n" * (self.first_line - 1) + self.source, self.name)
        variables = {"messages", *(_VARIABLES[name] for name in traits.names & _VARIABLES.keys())}
        variables -= {"tools"} if traits.per_exchange else set()
        return replace(
            program, run=lambda context: program.run(self._data(context)), variables=frozenset(variables)
        )

    def _data(self, context: dict[str, Any]) -> dict[str, Any]:
        messages, traits = context["messages"], self.traits
        try:
            system, turns = request.go_messages(messages)
            tools = request.go_tools(context.get("tools") if traits.tools else None)
        except TemplateError as error:
            raise error.at(self.name, "", None) from None
        data = _think_flags(context, traits)
        if traits.per_exchange:
            *exchanges, last = _exchanges(turns, data)
            return {"exchanges": exchanges, "last": last}
        return {
            "chat": {KIND: _CHAT, "System": system, "Messages": turns, "Tools": tools, "Response": "", **data}
        }


def _think_flags(context: dict[str, Any], traits: Traits) -> dict[Any, Any]:
    think, level = context.get("enable_thinking"), context.get("reasoning_effort")
    if think is None and (level or traits.thinking_tags):
        think = level != "none"
    return {
        "Think": bool(think),
        "ThinkLevel": str(level or "medium") if think else "",
        "IsThinkSet": think is not None,
    }


def _exchanges(turns: list[dict[Any, Any]], flags: dict[Any, Any]) -> list[dict[Any, Any]]:
    blank = {KIND: _EXCHANGE, "System": "", "Prompt": "", "Response": "", **flags}
    exchanges = [current := blank.copy()]
    for turn in turns:
        role = turn["Role"]
        if role == "assistant":
            current["Response"] = turn["Content"]
        elif role in ("user", "system"):
            if current["Response"] or (role == "system" and current["Prompt"]):
                exchanges.append(current := blank.copy())
            current["Prompt" if role == "user" else "System"] = turn["Content"]
    return exchanges


def _through_response(body: Body) -> tuple[Body, bool]:
    """The template without all that follows the first action that reads `.Response`, and whether one does."""
    for place, statement in enumerate(body):
        last: Statement = statement
        if isinstance(statement, Branch):
            inner, found = _through_response(statement.body)
            otherwise, found = ((), True) if found else _through_response(statement.otherwise)
            last = replace(statement, body=inner, otherwise=otherwise)
        elif found := isinstance(statement, Pipeline) and any(map(_is_response, accesses(statement))):
            last = _cut_pipeline(statement)
        if found:
            return (*body[:place], last), True
    return body, False


def _is_response(operand: object) -> bool:
    return isinstance(operand, Access) and operand.base == "." and "Response" in operand.fields


def _cut_pipeline(action: Any) -> Pipeline:
    """Ollama cuts even an action's arguments off after `.Response`."""
    *earlier, command = action.commands
    ends = [place + 1 for place, operand in enumerate(command) if _is_response(operand)]
    return Pipeline(
        action.line, (*earlier, command[: min(ends, default=None)]), action.variables, action.assigns
    )
