"""The Jinja for the rules that give tools to a template with none. Running them shows their words."""

import json
import re

from chatplate.conversation import Conversation
from chatplate.conversation.samples import ASKING, RESULTS, TOOLS, results
from chatplate.dialects.jinja.generator import quote
from chatplate.fitting.rules import Rule
from chatplate.probing.alignment import ID, INDEX, KEY, NAME
from chatplate.probing.calls import CallSyntax
from chatplate.probing.calls.syntax import JSON
from chatplate.repair.snippets import DATA_AS_JSON, RESULTS_IN_ORDER, Snippet

_SLOTS = {
    NAME: "call.function.name",
    ID: "(call.id or 'call' ~ ('0000' ~ loop.index0)[-5:])",
    INDEX: "loop.index0",
    KEY: "key",
}
_SLOT = re.compile(f"({'|'.join(map(re.escape, _SLOTS))})")

_TOOLS = r"""
{%- if tools %}
    {%- set fit.text %}
        {{- BEFORE }}
        {%- for tool in tools %}{{ '\n' if loop.index0 }}{{ (tool.function or tool) | tojson }}{% endfor %}
        {{- AFTER }}
    {%- endset %}
    {%- set fit.m = {'role': 'system', 'content': fit.text} %}
    {%- set fit.out = messages[:1] if messages[0].role in ['system', 'developer'] else [] %}
    {%- set messages = messages[fit.out | length:] %}
    {{- fit_merge() if fit.out }}
    {%- set messages = [fit.m] + messages %}
    {%- set tools = none %}
{%- endif %}"""
_CALLS = r"""
{%- if fit.m.tool_calls %}
    {%- set text %}
        {%- for call in fit.m.tool_calls %}
            {%- set arguments = call.function.arguments %}
            {{- OPENING if loop.first else SEPARATOR }}
            {{- BEFORE }}
ARGUMENTS
            {{- AFTER }}
        {%- endfor %}
        {{- CLOSING }}
    {%- endset %}
    {%- set is_blank = fit.m.content == [{'type': 'text', 'text': ''}] %}
    {{- fit_edit({'content': ''} if is_blank else {}, 'tool_calls') }}
    {%- set fit.out = fit.out + [fit.m] %}
    {%- set fit.m = {'content': text | trim} %}
    {{- fit_merge() }}
{%- endif %}"""
_JSON = """\
            {%- set is_empty = not arguments or arguments is string and arguments | trim in ['', 'null'] %}
            {{- '{}' if is_empty else arguments if arguments is string else arguments | tojson }}"""
_PAIRS = """\
            {%- if arguments is string and dict is defined %}
                {{- fit_parse(arguments) }}
                {%- set arguments = fit.value if fit.value is mapping
                    else '' if arguments | trim in ['', 'null'] else arguments %}
            {%- endif %}
            {{- arguments if arguments is string }}
            {%- for key, value in (arguments.items() if arguments is mapping else []) %}
                {{- '' if loop.first else SEPARATOR }}
                {{- TEXT if value is string else OTHER }}
            {%- endfor %}"""
_RESULTS = """
{%- if fit.m.role == 'tool' %}
    {%- set before, text, after = BEFORE, fit.m.content or '', AFTER %}
    {%- if text is not string and not text | rejectattr('type', 'eq', 'text') | list %}
        {%- set text = text | map(attribute='text') | join('\\n') %}
    {%- endif %}
    {%- set fit.m = {'role': 'user', 'content': before ~ text ~ after if text is string
        else [{'type': 'text', 'text': before}] + text + [{'type': 'text', 'text': after}]} %}
{%- endif %}"""


def emulation_snippet(rule: Rule, syntax: CallSyntax) -> Snippet:
    if rule.name == "tools-described":
        text = rule.edit(Conversation([ASKING], TOOLS[:1])).messages[0]["content"]
        before, after = map(_in_lines, text.split(json.dumps(TOOLS[0]["function"])))
        return Snippet(
            "Tools are described in the system text.", _fill(_TOOLS, BEFORE=before, AFTER=after), "chat"
        )
    if rule.name == "result-as-user":
        before, after = map(
            quote, rule.edit(Conversation(results(1))).messages[0]["content"].split(RESULTS[0])
        )
        code = _fill(_RESULTS, BEFORE=before, AFTER=after)
        return Snippet("A result becomes a user turn.", code, needs=(RESULTS_IN_ORDER, DATA_AS_JSON))
    return _calls_as_text(syntax)


def _calls_as_text(syntax: CallSyntax) -> Snippet:
    texts = {
        name.upper(): _expression(getattr(syntax, name))
        for name in ("opening", "separator", "before", "after", "closing")
    }
    code = _fill(_CALLS, ARGUMENTS=_arguments(syntax), **texts)
    return Snippet(
        "Calls are written into the text.", re.sub(r"\n *\{\{- '' \}\}", "", code), needs=(RESULTS_IN_ORDER,)
    )


def _arguments(syntax: CallSyntax) -> str:
    form = syntax.arguments
    if form.style != "pairs":
        return _JSON
    text = {'"': "(value | tojson)[1:-1]", "": "value | tojson"}.get(form.after_text, "value")
    other = "value | string" if form.lists == "python" and not form.is_tagged else "value | tojson"
    return _fill(
        _PAIRS,
        SEPARATOR=quote(form.separator),
        TEXT=f"{_expression(form.before_text)} ~ {text} ~ {_expression(form.after_text)}",
        OTHER=f"{_expression(form.before_other)} ~ {other} ~ {_expression(form.after_other)}",
    )


def _expression(text: str) -> str:
    return " ~ ".join(_SLOTS.get(piece) or quote(piece) for piece in _SLOT.split(text) if piece) or "''"


def _in_lines(text: str) -> str:
    return "\n            ~ ".join(map(quote, re.split(r"(?<=\n\n)(?=.)", text)))


def _fill(code: str, **texts: str) -> str:
    return re.sub("|".join(texts), lambda name: texts[name[0]], code)


# For a template that writes calls only in some chats, such as those with tools.
JSON_CALLS = _calls_as_text(
    CallSyntax("", f'{{"name": "{NAME}", "arguments": ', JSON, "}", "\n", "", True, None)
)
