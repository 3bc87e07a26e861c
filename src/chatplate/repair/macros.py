"""The macros that snippets call. A macro returns only text, so each leaves its result in `fit`."""

from chatplate.conversation import REASONING_KEYS

_LLAMA_KEYS = (
    "tool_calls",
    "tool_call_id",
    "name",
    "reasoning_content",
)  # all that it passes, but the usual two
_ADDED_KEYS = ("thinking", "reasoning", "thought", "tool_plan", "tools")

_EDIT = """
{#- Replaces the message fit.m by a copy with these fields. llama.cpp has no dict(). #}
{%- macro fit_edit(fields, without='') %}
    {%- set pairs = fit.m.items() | list + fields.items() | list %}
    {%- if dict is defined %}
        {%- set fit.m = dict(pairs | rejectattr(0, 'eq', without)) %}
    {%- else %}
        {%- set copy = namespace() %}
        {%- for key, value in pairs if key != without %}
$copies
        {%- endfor %}
        {%- set fit.m = copy %}
    {%- endif %}
{%- endmacro %}"""
_COPY = "            {%- if key == '$key' %}{% set copy.$key = value %}{% endif %}"

_MERGE = r"""
{#- Joins the message before to fit.m, with a blank line between their texts. #}
{%- macro fit_merge() %}
    {%- set m = fit.m %}
    {%- set fit.m = fit.out[-1] %}
    {%- set fit.out = fit.out[:-1] %}
    {%- for key in $keys if m[key] %}
        {%- set a, b = fit.m[key], m[key] %}
        {%- if not a or key == 'tool_calls' %}
            {{- fit_edit({key: a + b if a else b}) }}
        {%- elif a is string and b is string %}
            {{- fit_edit({key: a ~ '\n\n' ~ b}) }}
        {%- else %}
            {%- set a = [{'type': 'text', 'text': a}] if a is string else a %}
            {%- set b = [{'type': 'text', 'text': b}] if b is string else b %}
            {%- set text = a[-1].text ~ '\n\n' ~ b[0].text if a[-1].text and b[0].text else '' %}
            {{- fit_edit({key: a[:-1] + [{'type': 'text', 'text': text}] + b[1:] if text else a + b}) }}
        {%- endif %}
    {%- endfor %}
{%- endmacro %}"""

# `shape` has a letter for each token of the innermost list or object: s for a string, v for another value,
# and x for a fault.
_PARSE = r"""
{#- Sets fit.value to what this JSON text spells, or to none if it is not JSON. #}
{%- macro fit_parse(text) %}
    {%- set json = namespace(values=[], shape='', outer=[]) %}
    {%- set text = text.replace('\\\\', '\\u005c').replace('\\"', '\\u0022').replace('\\/', '/') %}
    {%- for piece in text.split('"') %}
        {%- if loop.index is even %}
            {%- set raw = piece.encode('ascii', 'backslashreplace') %}
            {%- set is_bad = loop.last
                or piece.split('\\')[1:] | map('first') | reject('in', 'bfnrtu' | list) | list
                or raw.decode('unicode_escape', 'ignore') != raw.decode('unicode_escape', 'replace') %}
            {%- set json.shape = json.shape ~ ('x' if is_bad else 's') %}
            {%- set json.values = json.values + ['' if is_bad else
                raw.decode('unicode_escape').encode('utf-16', 'surrogatepass').decode('utf-16', 'replace')] %}
        {%- else %}
            {%- for word in piece.replace('{', ' { ').replace('}', ' } ').replace('[', ' [ ')
                .replace(']', ' ] ').replace(',', ' , ').replace(':', ' : ').split() %}
                {%- if word in [',', ':'] %}
                    {%- set json.shape = json.shape ~ word %}
                {%- elif word in ['{', '['] %}
                    {%- set json.outer = [json.values, json.shape, json.outer, '}' if word == '{' else ']'] %}
                    {%- set json.values = [] %}
                    {%- set json.shape = '' %}
                {%- elif word == json.outer[3] %}
                    {%- set shape = json.shape.replace('s:s', 'p').replace('s:v', 'p').replace('s', 'v') %}
                    {%- set is_bad = shape and shape.split(',')
                        | reject('eq', 'p' if word == '}' else 'v') | list %}
                    {%- set json.values = json.outer[0]
                        + [json.values if is_bad or word == ']' else dict(json.values | batch(2))] %}
                    {%- set json.shape = json.outer[1] ~ ('x' if is_bad else 'v') %}
                    {%- set json.outer = json.outer[2] %}
                {%- else %}
                    {%- set number = 'x' if word.strip('-+.eE0123456789') or '_' in word
                        else word | int('x') if word.lstrip('-').isdigit() else word | float('x') %}
                    {%- set value = {'true': true, 'false': false, 'null': none}.get(word, number) %}
                    {%- set json.shape = json.shape ~ ('x' if value == 'x' else 'v') %}
                    {%- set json.values = json.values + [value] %}
                {%- endif %}
            {%- endfor %}
        {%- endif %}
    {%- endfor %}
    {%- set fit.value = json.values[0] if json.shape == 'v' and not json.outer else none %}
{%- endmacro %}"""


def macros_for(code: str, author: str) -> list[str]:
    """The macros that `code` calls. They handle only the keys of a message that it or the author names."""
    macros = []
    if "fit_edit(" in code or "fit_merge(" in code:
        keys = ["role", "content", *(key for key in _LLAMA_KEYS if key in author or f"m.{key}" in code)]
        keys += [key for key in _ADDED_KEYS if f"'{key}': " in code and key in author]
        macros.append(_EDIT.replace("$copies", "\n".join(_COPY.replace("$key", key) for key in keys)))
    if "fit_merge(" in code:
        keys = ["content", *(key for key in ("tool_calls", *REASONING_KEYS) if key in author)]
        macros.append(_MERGE.replace("$keys", str(keys)))
    return [text.strip() for text in macros + [_PARSE] * ("fit_parse(" in code)]
