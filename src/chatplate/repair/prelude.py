"""Assembles snippets into a prelude, with as few loops over the messages as they allow."""

import re
from collections.abc import Iterator, Sequence
from textwrap import indent
from typing import Any, NamedTuple

from chatplate.dialects.jinja.generator import quote
from chatplate.repair.conditions import When
from chatplate.repair.macros import macros_for
from chatplate.repair.snippets import RESULTS_IN_ORDER, Snippet

_MESSAGES = """\
{%- set fit.out = [] %}
{%- for message in messages %}
    {%- set fit.m = message %}
$body
    {%- set fit.out = fit.out + [fit.m] %}
{%- endfor %}
{%- set messages = fit.out %}"""
_CALLS = """\
{%- if fit.m.tool_calls %}
    {%- set fit.calls = [] %}
    {%- for call in fit.m.tool_calls %}
        {%- set function = call.function or call %}
        {%- set id, arguments = call.id, function.arguments %}
$body
        {%- set edited = {'name': function.name, 'arguments': arguments} %}
        {%- set fit.calls = fit.calls + [call if id == call.id and arguments == function.arguments
            else {'id': id or '', 'type': 'function', 'function': edited}] %}
    {%- endfor %}
    {{- fit_edit({'tool_calls': fit.calls}) }}
{%- endif %}"""


class Repair(NamedTuple):
    snippet: Snippet
    value: Any = None
    when: When = ()
    is_early: bool = False  # conditions are tested on what it leaves


class _Block(NamedTuple):
    snippet: Snippet
    when: When
    values: list[Any]

    def filled(self, text: str, is_code: bool) -> str:
        write = quote if is_code else str

        def value(slot: re.Match[str]) -> str:
            if slot[1] != "names":
                return write(self.values[0][int(slot[1])])
            names = ", ".join(map(write, self.values))
            return f"[{names}]" if is_code else names

        return re.sub(r"\$(names|\d)", value, text) if self.values[0] else text

    @property
    def code(self) -> str:
        code = self.filled(self.snippet.code.strip("\n"), is_code=True)
        if self.when:
            test = " or ".join(f"fit.{condition.name}" for condition in self.when)
            code = f"{{%- if {test} %}}\n{indent(code, '    ')}\n{{%- endif %}}"
        return f"{{#- {self.filled(self.snippet.comment, is_code=False)} #}}\n{code}"


def write_prelude(repairs: Sequence[Repair], author: str) -> str:
    """Jinja that writes nothing, and rebinds `messages` and `tools`."""
    if not repairs:
        return ""
    conditions = dict.fromkeys(condition for repair in repairs for condition in repair.when)
    early = [repair for repair in repairs if conditions and repair.is_early]
    facts = [f"{{%- set fit.{name} = {expression} %}}" for name, expression in conditions]
    code = "\n".join([*_passes(early), *facts, *_passes([one for one in repairs if one not in early])])
    return "\n".join(["{%- set fit = namespace() %}", *macros_for(code, author), code])


def _passes(repairs: Sequence[Repair]) -> Iterator[str]:
    blocks = _blocks(repairs)
    yield from (block.code for block in blocks if block.snippet.scope == "chat")
    for loop in _loops([block for block in blocks if block.snippet.scope != "chat"]):
        yield _MESSAGES.replace("$body", indent("\n".join(_body(loop)), "    "))


def describe(repairs: Sequence[Repair]) -> list[str]:
    return [block.filled(block.snippet.comment, is_code=False) for block in _blocks(repairs)]


def _blocks(repairs: Sequence[Repair]) -> list[_Block]:
    """One for each snippet and its conditions, after those that it needs."""
    blocks: dict[object, _Block] = {}
    for snippet, value, when, _ in repairs:
        for needed in snippet.needs:
            earlier = blocks.get((needed, None))
            is_shared = earlier and earlier.when != when
            blocks[needed, None] = _Block(needed, () if is_shared else when, [None])
        if value is None:
            earlier = blocks.get((snippet, None))
            blocks[snippet, None] = _Block(snippet, () if earlier and earlier.when != when else when, [None])
        else:
            key = snippet, when, "$names" in snippet.code or value
            blocks.setdefault(key, _Block(snippet, when, [])).values.append(value)
    # Sorting takes results from the list as it was given, so it must see them before any edit.
    return sorted(blocks.values(), key=lambda block: block.snippet is not RESULTS_IN_ORDER)


def _loops(blocks: list[_Block]) -> list[list[_Block]]:
    loops: list[list[_Block]] = []
    for block in blocks:
        if not loops or any(earlier.snippet.adds in block.snippet.edits for earlier in loops[-1]):
            loops.append([])
        loops[-1].append(block)
    return loops


def _body(blocks: list[_Block]) -> Iterator[str]:
    """Edits to calls share one inner loop, which stands where the last of them does."""
    calls = [block for block in blocks if block.snippet.scope == "call"]
    late = [
        b for b in blocks if b.snippet.scope != "call" and any(n.scope == "call" for n in b.snippet.needs)
    ]
    for block in blocks:
        if calls and block is calls[-1]:
            body = "\n".join(call.code for call in calls)
            if "position" in body:
                yield "{%- set position = loop.index0 %}"
            yield _CALLS.replace("$body", indent(body, " " * 8))
            yield from (one.code for one in late)
        elif block not in calls and block not in late:
            yield block.code
