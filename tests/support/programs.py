"""Writes random Jinja templates, from any source of choices, and runs them beside transformers."""

import copy
import re

from transformers.utils.chat_template_utils import _compile_jinja_template

from chatplate import Error
from chatplate.engine import compile_source
from tests.support.reference import outcome

CONTEXT = {
    "a": "one two",
    "b": 3,
    "c": [1, "x", None, {"role": "user", "n": 2.5}],
    "m": {"role": " Tool\n", "content": "<é>", "items": [2, 1], "n": 0},
    "rows": [{"role": "user", "content": "u"}, {"role": "bot", "content": ["p"]}, {"role": "user"}],
    "messages": [
        {"role": "system", "content": " a,b\n"},
        {"role": "user", "content": "<é>"},
        {"content": "one", "role": "user"},
    ],
    "add_generation_prompt": True,
    "tools": None,
}

_NAMES = ["a", "b", "c", "m", "rows", "x", "y", "x", "y", "nothing", "messages", "tools"]
_TARGETS = ["x", "y", "x", "y", "a", "b", "messages"]
_LITERALS = [
    "''",
    "'a'",
    "' <b> '",
    "'role'",
    "'%s'",
    "'a,b'",
    "0",
    "1",
    "2",
    "-1",
    "1.5",
    "true",
    "false",
    "none",
    "[]",
]
_KEYS = ["role", "content", "n", "v", "w", "absent", "Role", "_v", "__class__"]
_LOOP = (
    "index index0 first last length revindex revindex0 previtem nextitem depth cycle(1,2) changed(x)".split()
)
_OPERATORS = [*"+ + + ~ ~ - * // % / == == != < >= in in and or".split(), "not in"]
_ITERABLES = """
    c rows rows m range(3) rows|select x 'ab' messages messages messages[1:] messages[3:]
    c|selectattr('n','none')
    messages|rejectattr('role','eq','system') rows|selectattr('content','defined') m|items
""".split()
_WRITES = [
    *("{{ x.content }}", "{{ x.role|upper }}", "{{ '<' + x.role + '>' + x.content|trim + a }}", "{{ '' }}"),
    *("{{ x.content.strip().title() ~ x.role }}", "{{ x.absent }}", "{{ x.role + b }}", "{{ a|trim }}", "|"),
]
_NESTED_WRITES = [
    *("@B", "{% if x.role == 'user' %}@W{% else %}@W{% endif %}", "{% set y %}@W{% endset %}{{ y }}"),
    "{% for y in [-1, 1, 3, true, 'count', none] %}{{ messages[y] is mapping }}@W{% endfor %}",
]
_NAMESPACE_USES = [
    *(
        "{% set q.v = q.v ~ @E %}",
        "{% set q.v = @E %}",
        "{{ q.v.upper() }}",
        "{{ q.w() }}",
        "{{ q.n }}",
        "{{ q }}",
    ),
    *(
        "{% for x in c %}{% set q.w = q.w + 1 %}@Q{% endfor %}",
        "{% if b %}@Q{% endif %}",
        "{% set q.v, x = 'ab' %}",
    ),
    *(
        "{% macro r() %}@Q{% endmacro %}@Q{{ r() }}",
        "{% for x in c if q.w < 2 %}@Q{{ loop.last }}{% endfor %}",
    ),
    *("{% for x in c recursive %}@Q{% endfor %}", "{% set q = namespace(v=q.w, w=1) %}", "{{ q.v }}"),
]
_FILTERS = """
    selectattr('role','eq','user')|rejectattr('content','undefined')|list rejectattr('n','ne',2.5)|list
    trim lower upper capitalize title string length list first last safe e abs int float tojson tojson|safe
    items|list dictsort join join('-') join(x) default('d') default(y) default('d',true) d replace('a','bb')
    tojson(indent=2) tojson(indent=b) tojson(separators=(',',':')) tojson(ensure_ascii=true,sort_keys=true)
    reverse|list sort unique|list select|list reject('none')|list map('string')|list
    map(attribute='role')|list selectattr('role','equalto','user')|list rejectattr('role','ne',x)|list
    selectattr('content','defined')|first selectattr('content')|list map(attribute='n',default=1)|join
    batch(2)|list slice(2)|list indent(2) center(9) trim('a') format(1) sum max round attr('v')
    reject('in',c)|list groupby('role') truncate(5) wordcount
""".split()
_TESTS = """
    defined undefined none string mapping iterable sequence number integer float boolean true false odd
    callable eq(1) ne(x) in(c) gt(1) lower sameas(none) escaped
""".split()
_METHODS = """
    strip() lstrip('a') rstrip() lower() upper() split() split(',') split('a',1) startswith('o') endswith(x)
    replace('o','00') get('role') get('v',1) get(x,y) items()|list keys()|list values()|list format(x) join(c)
    count('a') append(1) pop() title() index(1)
""".split()


class Writer:
    def __init__(self, choose):
        self.choose = choose  # returns one item of a list

    def template(self):
        start = self.choose(["{% set ns = namespace(v='', w=0) %}", "{% set ns = namespace(m) %}", ""])
        return start + self.block(3) + self.choose(["{{ x }}{{ y }}{{ a }}", "{{ ns }}", ""])

    def block(self, depth):
        return "".join(self._fill(self._statement(depth), depth - 1) for _ in range(self.choose([1, 2, 3])))

    def _statement(self, depth):
        simple = [
            *("{{ @E }}", "{{ @E }}", "{{ @E -}} \n", "text\n", "  {# note #}\n", "{{ 'p' + @E + 'q' }}"),
            *("{% set @T = @E %}", "{% set @T = @E %}", "{% set x, y = @E, @E %}", "{% set ns.@K = @E %}"),
            *("{% set ns.v = ns.v ~ @E %}", "{% set ns.v = ns.v + @E + 'z' %}", "{% set ns.w = ns.w + 1 %}"),
            *("{% set ns = namespace(v=@E) %}", "{{ f(@E) if f is defined }}"),
        ]
        nested = [
            "{% set q = namespace(v=@E, w=0) %}@Q@B@Q{{ q.v }}{{ q.w }}",
            *("{% if @E %}@B{% endif %}", "{% if @E %}@B{% elif @E %}@B{% else %}@B{% endif %}"),
            *("{% for @T in @I %}@L{% endfor %}", "  {%- for @T in @I %}\n@L{% else %}@B{% endfor %}"),
            *("{% for @T in @I if @E %}@L{% endfor %}", "{% for x, y in m|items %}@L{% endfor %}"),
            "{% for x, y in m|items if x != '@K' %}@L{% endfor %}",
            *("{% for x in messages %}@W@W@W{% endfor %}",) * 2,
            "{% for x in @I recursive %}@B{{ loop(x) if x is mapping }}{% endfor %}",
            *(
                "{% macro f(x, y=@E) %}@B{% endmacro %}@B{{ f(@E) }}",
                "{% macro g(x) %}@B{% endmacro %}{{ g() }}",
            ),
            "{% macro h(a=1, b=a) %}@B{{ a }}{{ b }}{% endmacro %}@B{{ h(b=@E) }}{{ h(@E)|trim }}",
            "{% macro k() %}{{ varargs }}{{ kwargs }}@B{% endmacro %}{{ k(@E, z=@E) }}",
            "{% macro w() %}[{{ caller(@E) }}]{% endmacro %}{% call(x) w() %}@B{% endcall %}",
            *("{% set @T %}@B{% endset %}", "{% set @T | trim | upper %}@B{% endset %}"),
            *("{% filter upper %}@B{% endfilter %}", "{% with @T = @E %}@B{% endwith %}"),
            *("{% generation %}@B{% endgeneration %}", "{% autoescape true %}{{ @E }}<{% endautoescape %}"),
        ]
        return self.choose(simple + nested * 2 if depth else simple)

    def _expression(self, depth):
        atoms = [*_NAMES, *_LITERALS, "ns.v", "x.role", "x['content']", "m.@K", "x.@K", "messages[0]"]
        if not depth:
            return self._fill(self.choose(atoms), 0, 0)
        forms = [
            *("@E", "@E", "@N", "(@E @O @E)", "(@E @O @E)", "(@N < @E <= @E)", "(not @E)", "(-@N)", "@N.@K"),
            *(
                "@N['@K']",
                "@N[@E]",
                "@N[0]",
                "@N[(@N|length) - 2].@K",
                "@N[1:]",
                "@N[:@E]",
                "(@E if @E)",
                "(@E if @E else @E)",
            ),
            *("((@E)|@F)", "(@N|@F)", "(@N|@F|@F)", "((@E) is @S)", "(@N is not @S)", "(@N.@M)"),
            *("[@E, @E]", "(@E, @E)", "{'role': @E}", "{@N: @E}", "(range(@E)|list)", "dict(v=@E, w=1)"),
            *("(@E + @E + @E + @E)", "(@E ~ @E ~ 'z')", "('@K' in @N)", "(@E in ['a', 'user'])", "@N.@K[@E]"),
        ]
        return self._fill(self.choose(forms), 0, depth - 1)

    def _loop_body(self, depth):
        pieces = [
            "{{ loop.@A }}",
            "{% if @E %}{% break %}{% endif %}",
            "{% if @E %}{% continue %}{% endif %}",
            "",
        ]
        return self._fill(self.choose(pieces) + "@B" + self.choose(pieces), depth)

    def _fill(self, form, depth, size=2):
        lists = {"N": _NAMES, "T": _TARGETS, "K": _KEYS, "A": _LOOP, "O": _OPERATORS}
        lists |= {"F": _FILTERS, "S": _TESTS, "M": _METHODS}
        makers = {
            "E": lambda: self._expression(self.choose(range(size + 1))),
            "B": lambda: self.block(depth),
            "L": lambda: self._loop_body(depth),
            "W": lambda: self._fill(self.choose(_WRITES + _NESTED_WRITES if depth else _WRITES), depth - 1),
            "Q": lambda: self._fill(self.choose(_NAMESPACE_USES), depth),
            "I": lambda: self.choose(_ITERABLES),
        }
        first, *rest = form.split("@")
        return first + "".join(
            (self.choose(lists[part[0]]) if part[0] in lists else makers[part[0]]()) + part[1:]
            for part in rest
        )


ADDRESS = re.compile(r"0x[0-9a-f]{8}", re.IGNORECASE)


def difference(source):
    context = copy.deepcopy(CONTEXT)
    theirs = outcome(Exception, lambda: _compile_jinja_template(source).render(copy.deepcopy(CONTEXT)))
    ours = outcome(Error, lambda: compile_source(source, "generated").run(context))
    assert context == CONTEXT
    return None if ours == theirs or ADDRESS.search(theirs or "") else (ours, theirs)
