"""Keeps a tool's schema whole on a template that writes it in a notation of its own, as gpt-oss does."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from chatplate.conversation import Conversation
from chatplate.conversation.content import function_of, with_function
from chatplate.conversation.samples import TOOLS, sample_chat, sentinel
from chatplate.fitting import rules
from chatplate.fitting.capabilities import Capabilities
from chatplate.fitting.changes import Change, Fitted
from chatplate.fitting.edits.tools import UNIONS, parts_of, schema_of, with_schema_notes
from chatplate.fitting.faults import Checker
from chatplate.fitting.locating import data_end, locate

# Keywords that say nothing of which values are right, or that a notation may show without naming them.
_UNNAMED = frozenset(
    "$defs $id $schema default definitions deprecated example examples nullable required "
    "strict title type x-order".split()
)
_KEYWORD_NAMES = frozenset({"description", "type", "properties", "required", "nullable"})


class Schemas:
    def __init__(self, checker: Checker, capabilities: Capabilities) -> None:
        self._checker = checker
        self._capabilities = capabilities

    def complete(self, fitted: Fitted) -> Fitted:
        """`fitted`, or the same chat with schemas that lose nothing in this template."""
        if self._writes_json:
            return fitted
        chat, steps = fitted.chat, []
        is_opening = _opening(chat) == chat  # a chat's first request, which need not be rendered again
        prompt = fitted.text if is_opening else self._checker.render(_opening(chat)) or fitted.text
        lost = self._lost(chat, prompt)
        if lost and (plain := self._with(chat, rules.PLAIN_SCHEMAS)):
            (chat, prompt), steps = plain, [rules.PLAIN_SCHEMAS]
            lost = self._lost(chat, prompt)
        if lost:
            noting = replace(rules.SCHEMA_NOTES, edit=partial(with_schema_notes, lost))
            noted, text = self._with(chat, noting) or (chat, prompt)
            notes = [function_of(tool).get("description") for tool in noted.tools or ()]
            if text != prompt and data_end([notes[number] for number in lost], text, 0) >= 0:
                chat, prompt, steps, lost = noted, text, [*steps, noting], {}
        if steps:
            whole = prompt if is_opening else self._checker.renderer.render(chat)
            fitted = fitted.after(tuple(steps), chat, whole)
        for number in lost:
            fitted.notes += (
                Change("schema-dropped", None, f"the template leaves out a part of tools[{number}]"),
            )
        return fitted

    def _with(self, chat: Conversation, rule: rules.Rule) -> tuple[Conversation, str] | None:
        edited = rule.edit(chat)
        prompt = None if edited == chat else self._checker.render(_opening(edited))
        return None if prompt is None else (edited, prompt)

    def _lost(self, chat: Conversation, prompt: str) -> dict[int, list[str]]:
        """For each tool that is not all there, the parameters that are not."""
        lost, start = {}, 0
        for number, tool in enumerate(chat.tools or ()):
            function = function_of(tool)
            schema = schema_of(function)
            # From the tool before, as its description may come before its name.
            names = [
                name
                for name, field in parts_of(schema).items()
                if None in (signs := list(self._signs(name, field, schema)))
                or data_end(signs, prompt, start, True) < 0
            ]
            if names or data_end(function.get("description"), prompt, start, True) < 0:
                lost[number] = names
            start = max(start, locate(str(function.get("name", "")), prompt, start))
        return lost

    def _signs(self, name: str, field: Any, root: Any) -> Iterator[Any]:
        """What must be in the prompt if a parameter is. None for what is known not to be."""
        yield None if name in _KEYWORD_NAMES and not self._shows["keyword"] else name
        for key, value in field.items() if type(field) is dict else ():
            if key == "properties" and type(value) is dict:
                for inner in value.items():
                    yield from self._signs(*inner, root)
            elif key in ("items", "additionalProperties"):
                for inner in value if type(value) is list else [value]:  # zod writes a tuple as a list
                    yield from self._signs("", inner, root)
            elif key in UNIONS and type(value) is list:
                yield "" if self._shows.get(key) else None
                for option in value:
                    yield from self._signs("", option, root)
            elif key == "$ref":
                yield [key, root.get("$defs") or root.get("definitions") or ""]
            elif key == "type" and type(value) is list:
                yield "" if self._shows["types"] else None
            elif key in ("description", "enum", "const"):
                yield [value]
            elif key not in _UNNAMED:
                yield {key: value}

    @cached_property
    def _writes_json(self) -> bool:
        field = {
            "type": "array",
            "items": {"$ref": "#/$defs/a"},
            "description": sentinel(1),
            "minItems": 75319,
        }
        schema = {"type": "object", "properties": {"a": field}, "$defs": {"a": {"pattern": sentinel(2)}}}
        # Hermes 2 Pro writes all of one with properties, and nothing of one without.
        schemas = schema, {"$ref": "#/$defs/a", "$defs": schema["$defs"]}
        return all(data_end([one, sentinel(3)], self._prompt(one), 0) >= 0 for one in schemas)

    @cached_property
    def _shows(self) -> dict[str, bool]:
        """Whether it writes each of these so that a reader can tell two of them apart."""

        def differ(first: Any, second: Any, name: str = "a") -> bool:
            one, other = (self._prompt({"type": "object", "properties": {name: f}}) for f in (first, second))
            # Gemma 4 prints a list of types as Python's ['STRING', 'NULL'].
            return bool(one and other) and one != other and "['string'" not in one.lower()

        text, number, flag = (
            {"type": kind, "description": "A."} for kind in ("string", "integer", "boolean")
        )
        return {
            "keyword": differ(text, number, "description"),
            "types": differ({**text, "type": ["string", "integer"]}, {**text, "type": ["string", "boolean"]}),
            **{key: differ({**text, key: [text, number]}, {**text, key: [text, flag]}) for key in UNIONS},
        }

    def _prompt(self, schema: dict[str, Any]) -> str:
        tool = with_function(TOOLS[0], description=sentinel(3), parameters=schema)
        chat = Conversation(sample_chat("U"), [tool], add_generation_prompt=True)
        return self._checker.render(rules.reshape(chat, self._capabilities.needs)[0]) or ""


def _opening(chat: Conversation) -> Conversation:
    """Up to the first question, so that no later message passes for a part of a schema."""
    first = next((n for n, message in enumerate(chat.messages, 1) if message["role"] == "user"), None)
    return Conversation(chat.messages[:first], chat.tools, chat.documents, chat.variables, True)
