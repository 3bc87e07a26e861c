"""A small template for each call syntax, and one reply to it, written out by hand."""

from functools import cache

import chatplate
from tests.replies.helpers import QUESTION, tool
from tests.support.quirks import quirk_source

TIDE = tool("tide", port="Oslo")
WRITE = tool("write", path="a.txt", text="One", lines=[1], mode=6)
TOOLS = [TIDE, WRITE]


def calling(call, opening="", separator="", closing=""):
    return (
        "{% if tools %}{{ tools | tojson }}{% endif %}"
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content or '' }}"
        "{% if m.tool_calls %}" + opening + "{% for c in m.tool_calls %}{% set f = c.function %}"
        "{% if not loop.first %}"
        + separator
        + "{% endif %}"
        + call
        + "{% endfor %}"
        + closing
        + "{% endif %}"
        "<|end|>{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
    )


def each(pair, separator=""):
    return (
        "{% for k, v in f.arguments | items %}{% if not loop.first %}" + separator + "{% endif %}"
        "{% set text = v if v is string else v | tojson %}" + pair + "{% endfor %}"
    )


_NESTED = (
    "{% macro tags(k, v) %}<|x|><{{ k }}>{% if v is string or v is number %}{{ v }}"
    "{% else %}{% for one in v %}{{ tags('item', one) }}{% endfor %}{% endif %}<|x|></{{ k }}>{% endmacro %}"
)
_SOURCES = {
    "json": quirk_source("json-calls"),
    "bare": quirk_source("bare-json"),
    "list": quirk_source("moving-tools"),
    "ids": quirk_source("named-ids"),
    "channels": quirk_source("channels"),
    "tagged": quirk_source("tagged-arguments"),
    "python": quirk_source("python-calls"),
    "none": quirk_source("no-system"),
    "named": calling("[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}"),
    "keys": calling(
        "<tool_call>{{ f.name }}"
        + each("<arg_key>{{ k }}</arg_key><arg_value>{{ text }}</arg_value>")
        + "</tool_call>"
    ),
    "typed": calling(
        '<invoke name="{{ f.name }}">'
        + each('<arg name="{{ k }}" string="{{ (v is string) | lower }}">{{ text }}</arg>')
        + "</invoke>",
        opening="<calls>",
        closing="</calls>",
    ),
    "guarded": calling(
        '<function name="{{ f.name }}">'
        + each("""<param name="{{ k }}">{{ '<![CDATA[' + text + ']]>' if '<' in text else text }}</param>""")
        + "</function>"
    ),
    "nested": _NESTED
    + calling('<|x|><invoke name="{{ f.name }}">' + each("{{ tags(k, v) }}") + "<|x|></invoke>"),
    "quotes": calling(
        "<|call>call:{{ f.name }}{{ '{' }}"
        + each("""{{ k }}:{{ '<|"|>' + v + '<|"|>' if v is string else text }}""", ",")
        + "}<call|>"
    ),
    "unquoted": calling("{{ f.name }}(" + each("{{ k }}={{ v }}", ", ") + ")", "[", ", ", "]"),
    "unescaped": calling(
        "{{ f.name }}(" + each("""{{ k }}={{ '"' + v + '"' if v is string else v }}""", ", ") + ")",
        "<|calls|>[",
        ", ",
        "]<|done|>",
    ),
}
_JSON = '{"path": "a.txt", "lines": [1, 2], "mode": 6, "text": "TEXT"}'
_KEYWORDS = 'write(path="a.txt", lines=[1, 2], mode=6, text="TEXT")'
# Each is the call `WRITTEN`, as an engine delivers it: without the stop token.
WRITTEN = ("write", {"path": "a.txt", "lines": [1, 2], "mode": 6, "text": "TEXT"})
REPLIES = {
    "json": '<tool_call>\n{"name": "write", "arguments": ' + _JSON + "}\n</tool_call>",
    "bare": '{"name": "write", "parameters": ' + _JSON + "}",
    "list": '[TOOL_CALLS][{"name": "write", "arguments": ' + _JSON + ', "id": "abc123xyz"}]',
    "ids": "<|tool_calls_section_begin|><|tool_call_begin|>functions.write:0<|tool_call_argument_begin|>"
    + _JSON
    + "<|tool_call_end|><|tool_calls_section_end|>",
    "channels": "<|channel|>commentary to=functions.write <|constrain|>json<|message|>" + _JSON,
    "tagged": "<tool_call>\n<function=write>\n<parameter=path>\na.txt\n</parameter>\n<parameter=lines>\n"
    "[1, 2]\n</parameter>\n<parameter=mode>\n6\n</parameter>\n<parameter=text>\nTEXT\n</parameter>\n"
    "</function>\n</tool_call>",
    "python": f"<|tool_call_start|>[{_KEYWORDS}]<|tool_call_end|>",
    "none": '<tool_call>\n{"name": "write", "arguments": ' + _JSON + "}\n</tool_call>",
    "named": "[TOOL_CALLS]write[CALL_ID]abc123xyz[ARGS]" + _JSON,
    "keys": "<tool_call>write<arg_key>path</arg_key><arg_value>a.txt</arg_value><arg_key>lines</arg_key>"
    "<arg_value>[1, 2]</arg_value><arg_key>mode</arg_key><arg_value>6</arg_value><arg_key>text</arg_key>"
    "<arg_value>TEXT</arg_value></tool_call>",
    "typed": '<calls><invoke name="write"><arg name="path" string="true">a.txt</arg>'
    '<arg name="lines" string="false">[1, 2]</arg><arg name="mode" string="false">6</arg>'
    '<arg name="text" string="true">TEXT</arg></invoke></calls>',
    "guarded": '<function name="write"><param name="path">a.txt</param><param name="lines">[1, 2]</param>'
    '<param name="mode">6</param><param name="text"><![CDATA[TEXT]]></param></function>',
    "nested": '<|x|><invoke name="write"><|x|><path>a.txt<|x|></path><|x|><lines><|x|><item>1<|x|></item>'
    "<|x|><item>2<|x|></item><|x|></lines><|x|><mode>6<|x|></mode><|x|><text>TEXT<|x|></text><|x|></invoke>",
    "quotes": '<|call>call:write{path:<|"|>a.txt<|"|>,lines:[1,2],mode:6,text:<|"|>TEXT<|"|>}<call|>',
    "unquoted": "[write(path=a.txt, lines=[1, 2], mode=6, text=TEXT)]",
    "unescaped": f"<|calls|>[{_KEYWORDS}]<|done|>",
}
UNMARKED = ("bare", "unquoted")


@cache
def template(name):
    source = _SOURCES.get(name) or quirk_source(name)
    return chatplate.Template(source, special_tokens={"bos_token": "<s>", "eos_token": "</s>"})


@cache
def _prompt(name):
    return template(name).render([QUESTION])


def parser(name, tools=TOOLS):
    return template(name).parser(_prompt(name), tools)
