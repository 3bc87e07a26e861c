"""Holds arguments to their schema where a model writes them one by one, in tags or as Python."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from chatplate.backends.raw import RawPrompt
from chatplate.backends.schemas import Schema
from chatplate.backends.stages import Stages
from chatplate.probing.calls.syntax import ArgumentFormat
from chatplate.probing.markers import agreement

# These tie one argument to another, or leave their names open.
_WHOLE = {"anyOf", "oneOf", "allOf", "$ref", "if", "patternProperties"}
_QUOTES = ('"', "'")


def has_fixed_names(schema: dict[str, Any]) -> bool:
    names = schema.get("properties")
    return bool(names) and not _WHOLE & schema.keys() and set(schema.get("required", ())) <= set(names or ())


class Pairs:
    """We write the syntax, and the model picks each name and value."""

    def __init__(self, stages: Stages, prompt: RawPrompt, format: ArgumentFormat, ending: str) -> None:
        """`prompt` ends where the arguments start, and `ending` is what follows them."""
        self._stages = stages
        self._prompt = prompt
        self._format = format
        self._ending = ending
        self._lead = ""  # before the next pair
        # The model writes a string as it is, up to a closing tag.
        self._is_raw = format.after_text.strip() not in ("", *_QUOTES) and not format.guard[0]

    async def json(self, schema: Schema) -> AsyncGenerator[str]:
        """The arguments' JSON, as it becomes known."""
        left, required = dict(schema.json["properties"]), set(schema.json.get("required", ()))
        opener = "{"
        while (key := await self._next_key(list(left), required)) is not None:
            yield f"{opener}{_dumps(key)}: "
            own, said = schema.part(left.pop(key)), []
            async with aclosing(self._value(key, own, list(left))) as texts:
                async for text in texts:
                    said.append(text)
                    yield text
            value = own.check("".join(said))
            before, after = self._format.around(key, isinstance(value, str))
            self._prompt = (
                self._prompt.extended(self._lead + before)
                .extended(self._format.write_value(value), is_value=isinstance(value, str))
                .extended(after)
            )
            opener, self._lead = ", ", self._format.separator
        yield "{}" if opener == "{" else "}"

    def _start(self, key: str) -> str:
        """What a pair starts with, whatever its value."""
        text, other = (self._format.around(key, is_text)[0] for is_text in (True, False))
        return text[: agreement(text, other)]

    async def _next_key(self, keys: list[str], required: set[str]) -> str | None:
        if required.issuperset(keys):
            return keys[0] if keys else None
        texts = [self._lead + self._start(key) for key in keys]
        if required.isdisjoint(keys):
            texts.append(self._ending)
        return [*keys, None][await self._stages.choose(self._prompt, texts)]

    async def _value(self, key: str, schema: Schema, later: list[str]) -> AsyncGenerator[str]:
        stages, format, prompt = self._stages, self._format, self._prompt.extended(self._lead)
        before_text, after_text = format.around(key, True)
        before_other, after_other = format.around(key, False)
        ends = [self._ending, *(format.separator + self._start(one) for one in later)]
        literals, types = schema.kinds()
        if (literals and not types) or types == {"string"} or (types and types <= {"integer", "number"}):
            pairs = [format.write({key: literal}) for literal in literals]
            before = before_text if types == {"string"} else before_other
            if not types:
                yield _dumps(literals[await stages.choose(prompt, pairs, ends)])
                return
            # Where `port=None` and `port="` part ways, the model says which. Tags show it only in the text.
            is_apart = not any(pair.startswith(before) for pair in pairs)
            if is_apart and (place := await stages.choose(prompt, [*pairs, before])) < len(pairs):
                yield _dumps(literals[place])
                return
            if types == {"string"} and self._is_raw:
                words = {format.write_value(one): one for one in ([] if is_apart else literals)}
                async with aclosing(self._text(prompt.extended(before), after_text, words)) as texts:
                    async for text in texts:
                        yield text
                return
            if types != {"string"}:
                words = {format.write_value(one): one for one in literals}
                ends = [after_other + end for end in ends]
                said = await stages.number(prompt.extended(before), "number" not in types, list(words), ends)
                value = words[said] if said in words else json.loads(said)
                if schema.fits(value):
                    yield _dumps(value)
                    return
        is_text = schema.json.get("type") == "string" or types == {"string"}
        # JSON brings its own quotes.
        before = (
            before_text.removesuffix(after_text if after_text in _QUOTES else "") if is_text else before_other
        )
        async with aclosing(stages.json(prompt.extended(before), schema.json)) as texts:
            async for text in texts:
                yield text

    async def _text(self, prompt: RawPrompt, after: str, words: dict[str, Any]) -> AsyncGenerator[str]:
        """Any text up to the closing tag. `words` are those that mean something else, such as null."""
        words = words | {repr(value): value for value in words.values() if not isinstance(value, str)}
        stop = [after.rstrip(), after.strip(), *prompt.stop]
        held: str | None = ""
        async with aclosing(self._stages.run(self._stages.stage(prompt, list(dict.fromkeys(stop))))) as texts:
            async for text in texts:
                if held is None:
                    yield _dumps(text)[1:-1]
                elif not any(word.startswith(held + text) for word in words):
                    yield _dumps(held + text)[:-1]
                    held = None
                else:
                    held += text
        yield '"' if held is None else _dumps(words.get(held, held))


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
