"""The Jinja for each fitting rule, in what transformers and llama.cpp both run.

A snippet sees the message as `fit.m` and those before it as `fit.out`. None loops over `m.content`, which
would make vLLM pass every content as a list, or indexes a text, which llama.cpp would take the same way.
"""

from typing import Any, Literal, NamedTuple

from chatplate.fitting import rules
from chatplate.fitting.rules import Rule

type Added = Literal["blank", "split"]


class Snippet(NamedTuple):
    """In both texts, `$names` lists the values of all the rules that share it. `$0` is an item of a value."""

    comment: str
    code: str
    scope: Literal["chat", "message", "call"] = "message"
    adds: Added | None = None  # turns that it puts straight into `fit.out`
    edits: tuple[Added, ...] = ()  # added turns that it must see too, and so in a later loop
    needs: tuple[Snippet, ...] = ()  # these go before it


_DEVELOPER = Snippet(
    "The role developer becomes system.",
    "{%- if fit.m.role == 'developer' %}{{ fit_edit({'role': 'system'}) }}{% endif %}",
)
_RESULT_ROLE = Snippet(
    "The role tool becomes $0.",
    "{%- if fit.m.role == 'tool' %}{{ fit_edit({'role': $0}) }}{% endif %}",
    edits=("split",),
)
NO_MEDIA = Snippet(
    "A part that the template would drop is an error.",
    """
{%- if fit.m.role != 'tool' and fit.m.content and fit.m.content is not string %}
    {%- for part in fit.m.content if part.type in $names %}
        {{- raise_exception('This template has no place for a part of type ' ~ part.type) }}
    {%- endfor %}
{%- endif %}""",
)
_MEDIA_NAME = Snippet(
    "A part of type $0 gets the type $1.",
    """
{%- if fit.m.content and fit.m.content is not string and fit.m.role == 'user' %}
    {%- set fit.parts = [] %}
    {%- for part in fit.m.content %}
        {%- set fit.parts = fit.parts
            + [{'type': $1, $1: part[$0] or part.url} if part.type == $0 else part] %}
    {%- endfor %}
    {{- fit_edit({'content': fit.parts}) }}
{%- endif %}""",
)
_AS_STRING = Snippet(
    "Text parts become one string.",
    r"""
{%- set parts = fit.m.content if fit.m.content is iterable and fit.m.content is not string else [] %}
{%- if parts and fit.m.role in $names
    and not parts | rejectattr('type', 'eq', 'text') | list %}
    {{- fit_edit({'content': parts | map(attribute='text') | join('\n')}) }}
{%- endif %}""",
    edits=("split",),
)
_AS_PARTS = Snippet(
    "A string becomes a text part.",
    """
{%- if fit.m.role in $names and fit.m.content is string %}
    {{- fit_edit({'content': [{'type': 'text', 'text': fit.m.content}]}) }}
{%- endif %}""",
    edits=("blank", "split"),
)
PARTS_FOR_LLAMA = Snippet(
    "The template loops over every content, which llama.cpp cannot do with a string.",
    """
{%- if dict is not defined and fit.m.content is string %}
    {{- fit_edit({'content': [{'type': 'text', 'text': fit.m.content}]}) }}
{%- endif %}""",
    edits=("blank", "split"),
)
_EMPTY_CONTENT = Snippet(
    "Missing content becomes empty.",
    "{%- if fit.m.get('content') is none %}{{ fit_edit({'content': ''}) }}{% endif %}",
    edits=("split",),
)
_NULL_CONTENT = Snippet(
    "Empty content beside calls becomes null.",
    "{%- if fit.m.tool_calls and not fit.m.content %}{{ fit_edit({'content': none}) }}{% endif %}",
    edits=("split",),
)
_NO_CONTENT = Snippet(
    "Empty content beside calls is removed.",
    "{%- if fit.m.tool_calls and not fit.m.content %}{{ fit_edit({}, 'content') }}{% endif %}",
    edits=("split",),
)
_REASONING_KEY = Snippet(
    "Reasoning is also passed as $0.",
    "{%- if fit.m.reasoning_content %}{{ fit_edit({$0: fit.m.reasoning_content}) }}{% endif %}",
)
_REASONING_PART = Snippet(
    "Reasoning is also passed as a part.",
    """
{%- if fit.m.reasoning_content %}
    {%- set parts = [{'type': 'text', 'text': fit.m.content}] if fit.m.content is string else fit.m.content %}
    {%- set reasoning = {'type': 'thinking', 'thinking': fit.m.reasoning_content} %}
    {{- fit_edit({'content': [reasoning] + (parts if fit.m.content else [])}) }}
{%- endif %}""",
)
TAG_AS_TEXT = Snippet(
    "An answer that only mentions </think> has no reasoning, so it is not cut there.",
    r"""
{%- set text = '\n' ~ fit.m.content | trim if fit.m.role == 'assistant' and fit.m.content is string else '' %}
{%- if '</think>' in text
    and not (text.startswith('\n<think>') or '\n</think>' in text or '</think>\n' in text) %}
    {{- fit_edit({'reasoning_content': fit.m.reasoning_content or ''}) }}
{%- endif %}""",
)
_TEXT_AS_REASONING = Snippet(
    "Text beside the calls that end the chat becomes their reasoning.",
    r"""
{%- if fit.m.tool_calls and fit.m.content is string and fit.m.content | trim
    and not messages[loop.index:] | rejectattr('role', 'eq', 'tool') | rejectattr('tool_calls') | list %}
    {%- set text = (fit.m.reasoning_content ~ '\n\n' if fit.m.reasoning_content else '') ~ fit.m.content %}
    {{- fit_edit({'content': '', 'reasoning_content': text, 'thinking': text}) }}
{%- endif %}""",
)

_AS_USER = """
{%- if fit.m.role == 'system' WHEN%}
    {%- set rest = messages[loop.index:] | rejectattr('role', 'in', ['system', 'developer']) | list %}
    {%- set leads = rest and rest[0].role == 'user' %}
    {{- fit_edit({'role': 'user'}) }}
    {{- fit_merge() if fit.open or not leads and fit.out and fit.out[-1].role == 'user' }}
    {%- set fit.open = leads %}
{%- elif fit.open %}
    {{- fit_merge() }}
    {%- set fit.open = false %}
{%- endif %}"""
_SYSTEM_AS_USER = Snippet("System text joins the nearest user turn.", _AS_USER.replace("WHEN", ""))
_LATE_SYSTEM = Snippet(
    "System text in mid-chat joins the nearest user turn.",
    _AS_USER.replace("WHEN", "and fit.out and fit.out[-1].role != 'system' ").replace("fit.open", "fit.late"),
)
_MERGE = Snippet(
    "Messages in a row with the same role are merged ($names).",
    "{{- fit_merge() if fit.m.role in $names and fit.out and fit.out[-1].role == fit.m.role }}",
)
_USER_FIRST = Snippet(
    "An empty user turn opens a chat that starts without one.",
    """
{%- if fit.m.role not in ['system', 'user'] and (not fit.out or fit.out[-1].role == 'system')
    and not fit.out | rejectattr('role', 'eq', 'system') | list %}
    {%- set fit.out = fit.out + [{'role': 'user', 'content': ''}] %}
{%- endif %}""",
    adds="blank",
)
_BETWEEN = Snippet(
    "A blank $2 turn goes where the role $1 follows $0.",
    """
{%- if fit.m.role == $1 and fit.out and fit.out[-1].role == $0 %}
    {%- set fit.out = fit.out + [{'role': $2, 'content': $3, 'fit_filler': true}] %}
{%- endif %}""",
    adds="blank",
    edits=("split",),
)

_NO_EMPTY_TOOLS = Snippet(
    "An empty list of tools is none.", "{%- if tools == [] %}{% set tools = none %}{% endif %}", "chat"
)
_TOOL_DEFAULTS = Snippet(
    "A tool with no description or no parameters gets empty ones.",
    """
{%- set fit.tools = [] %}
{%- for tool in tools or [] %}
    {%- set f = tool.function %}
    {%- set fit.tools = fit.tools + [tool if not f or f.description is string and f.parameters is mapping
        else {'type': 'function', 'function': {'name': f.name, 'description': f.description or '',
            'parameters': f.parameters or {'type': 'object', 'properties': {}, 'required': []} } }] %}
{%- endfor %}
{%- set tools = fit.tools or tools %}""",
    "chat",
)
_ROOM_FOR_TOOLS = Snippet(
    "Tools need a system message.",
    """
{%- if tools and messages[0].role not in ['system', 'developer'] %}
    {%- set messages = [{'role': 'system', 'content': ''}] + messages %}
{%- endif %}""",
    "chat",
)
_TOOLS_IN_SYSTEM = Snippet(
    "Tools go into the system message, as JSON.",
    """
{%- if tools and loop.first %}
    {{- fit_edit({'tools': tools | map(attribute='function') | list | tojson}) }}
{%- endif %}""",
    needs=(_ROOM_FOR_TOOLS,),
)
_NO_EMPTY_CALLS = Snippet(
    "An empty list of calls is removed.",
    "{%- if fit.m.tool_calls == [] %}{{ fit_edit({}, 'tool_calls') }}{% endif %}",
)
DATA_AS_JSON = Snippet(
    "A result that is data, and not text or parts, becomes JSON.",
    """
{%- if fit.m.role == 'tool' and fit.m.get('content') is not none and fit.m.content is not string
    and dict is defined %}
    {%- for item in (fit.m.content if fit.m.content and fit.m.content is iterable else [0])
        if item is not mapping or 'type' not in item or item.keys() | reject('in', ['type', 'text',
            'annotations', 'cache_control', 'url', 'image', 'image_url', 'audio', 'video']) | list %}
        {{- fit_edit({'content': fit.m.content | tojson}) if loop.first }}
    {%- endfor %}
{%- endif %}""",
)
RESULTS_IN_ORDER = Snippet(
    "Results are put in the order of their calls.",
    """
{%- if fit.m.tool_calls %}
    {%- set next = messages[loop.index:loop.index + fit.m.tool_calls | length] %}
    {%- set fit.results = [] if next | rejectattr('role', 'eq', 'tool') | list else next %}
    {%- for call in fit.m.tool_calls if call.id %}
        {%- set fit.results = fit.results | rejectattr('tool_call_id', 'eq', call.id) | list
            + fit.results | selectattr('tool_call_id', 'eq', call.id) | list %}
    {%- endfor %}
{%- elif fit.results %}
    {%- set fit.m = fit.results[0] %}
    {%- set fit.results = fit.results[1:] %}
{%- endif %}""",
)
_RESULT_AS_USER = Snippet(
    "A result becomes a user turn.",
    "{%- set fit.m = {'role': 'user', 'content': fit.m.content or ''} if fit.m.role == 'tool' else fit.m %}",
    needs=(DATA_AS_JSON,),
)
_ANSWERED = Snippet(
    "A result is matched to its call by id, or else by order.",
    """
{%- set fit.made = fit.m.tool_calls or fit.made or [] %}
{%- set fit.done = (fit.done or 0) + 1 if fit.m.role == 'tool' else 0 %}
{%- set fit.place = fit.done - 1 %}
{%- for call in fit.made %}
    {%- if call.id and call.id == fit.m.tool_call_id %}{% set fit.place = loop.index0 %}{% endif %}
{%- endfor %}
{%- set is_answer = fit.m.role == 'tool' and fit.place < fit.made | length %}""",
)
RESULT_NAME = Snippet(
    "A result gets its function's name.",
    "{{- fit_edit({'name': fit.made[fit.place].function.name}) if is_answer and not fit.m.name }}",
    needs=(_ANSWERED,),
)
_CALL_IDS = Snippet(
    "A call with no id gets one.",
    "{%- set id = id or ('0' * 9 ~ position ~ 'x' ~ loop.index0)[-9:] %}",
    "call",
)
_RESULT_IDS = Snippet(
    "A result with no id gets its call's.",
    "{{- fit_edit({'tool_call_id': fit.calls[fit.place].id}) if is_answer and not fit.m.tool_call_id }}",
    needs=(_ANSWERED, _CALL_IDS),
)
_SHORT = "('0' * 9 ~ ID | replace('_', '') | replace('-', '') | replace('.', '') | replace(':', ''))[-9:]"
_SHORT_CALL_IDS = Snippet(
    "A call's id becomes its last nine letters and digits.",
    "{%- set id = " + _SHORT.replace("ID", "(id or '')") + " %}",
    "call",
)
_SHORT_IDS = Snippet(
    "A result's id is shortened as its call's is.",
    """
{%- if fit.m.tool_call_id %}
    {{- fit_edit({'tool_call_id': SHORT}) }}
{%- endif %}""".replace("SHORT", _SHORT.replace("ID", "fit.m.tool_call_id")),
    needs=(_SHORT_CALL_IDS,),
)
_NAMING_CALL_IDS = Snippet(
    "Only a call's id is written, so it must name the function.",
    """
{%- set start = 'functions.' ~ call.function.name ~ ':' %}
{%- set id = id if id and id.startswith(start) else start ~ (fit.count or 0) %}
{%- set fit.count = (fit.count or 0) + 1 %}""",
    "call",
)
_NAMING_IDS = Snippet(
    "A result gets its call's new id.",
    "{{- fit_edit({'tool_call_id': fit.calls[fit.place].id}) if is_answer }}",
    needs=(_ANSWERED, _NAMING_CALL_IDS),
)
_EMPTY_ARGUMENTS = Snippet(
    "Empty arguments become {}.",
    """
{%- if not arguments or arguments is string and arguments | trim in ['', 'null'] %}
    {%- set arguments = {} %}
{%- endif %}""",
    "call",
)
OBJECT_ARGUMENTS = Snippet(
    "Arguments in a string become an object. llama.cpp and vLLM have done that already.",
    """
{%- if arguments is string and dict is defined %}
    {{- fit_parse(arguments) }}
    {%- set arguments = fit.value if fit.value is mapping else {'arguments': arguments} %}
{%- endif %}""",
    "call",
    needs=(_EMPTY_ARGUMENTS,),
)
_STRING_ARGUMENTS = Snippet(
    "Arguments become a JSON string.",
    "{%- set arguments = arguments if arguments is string else arguments | tojson %}",
    "call",
)
# vLLM may pass empty content as one empty part.
_TEXT_APART = Snippet(
    "Text beside calls gets a turn of its own.",
    """
{%- if fit.m.tool_calls and fit.m.content
    and (fit.m.content if fit.m.content is string else fit.m.content | map(attribute='text') | join) | trim %}
    {%- set fit.out = fit.out + [{'role': 'assistant', 'content': fit.m.content, 'fit_goes_on': true}] %}
    {{- fit_edit({}, 'content') }}
{%- endif %}""",
    adds="split",
)
_ONE_CALL = Snippet(
    "Each call gets a turn of its own, which its result follows.",
    """
{%- if fit.m.role == 'tool' and fit.ahead %}
    {%- set cut = fit.out | length - fit.ahead %}
    {%- set turns = [fit.m] + fit.out[cut:] %}
    {%- set fit.out = fit.out[:cut] + turns[:-1] %}
    {%- set fit.m = turns[-1] %}
    {%- set fit.ahead = fit.ahead - 1 %}
{%- else %}
    {%- set calls = (fit.m.tool_calls or [])[1:] %}
    {%- set fit.ahead = calls | length %}
    {{- fit_edit({'tool_calls': fit.m.tool_calls[:1]}) if calls }}
    {%- for call in calls %}
        {%- set fit.out = fit.out + [fit.m] %}
        {%- set fit.m = {'role': 'assistant', 'tool_calls': [call]} %}
    {%- endfor %}
{%- endif %}""",
    adds="split",
    needs=(RESULTS_IN_ORDER,),
)

_RESULT_ROLES = ("ipython", "observation", "function", "tool_response", "tool_results")

# Each rule's snippet and value, in the order in which a prelude has them.
SNIPPETS: dict[Rule, tuple[Snippet, Any]] = {
    rules.NO_EMPTY_LISTS: (_NO_EMPTY_TOOLS, None),
    rules.TOOL_DEFAULTS: (_TOOL_DEFAULTS, None),
    rules.TOOL_PLACES[1]: (_ROOM_FOR_TOOLS, None),
    rules.TOOL_PLACES[2]: (_TOOLS_IN_SYSTEM, None),
    rules.DEVELOPER: (_DEVELOPER, None),
    rules.NO_EMPTY_CALLS: (_NO_EMPTY_CALLS, None),
    rules.DATA_AS_JSON: (DATA_AS_JSON, None),
    rules.RESULT_ORDER: (RESULTS_IN_ORDER, None),
    rules.RESULT_NAME: (RESULT_NAME, None),
    rules.EMPTY_ARGUMENTS: (_EMPTY_ARGUMENTS, None),
    rules.OBJECT_ARGUMENTS: (OBJECT_ARGUMENTS, None),
    rules.STRING_ARGUMENTS: (_STRING_ARGUMENTS, None),
    rules.CALL_IDS: (_RESULT_IDS, None),
    rules.SHORT_IDS: (_SHORT_IDS, None),
    rules.NAMING_IDS: (_NAMING_IDS, None),
    rules.RESULT_AS_USER: (_RESULT_AS_USER, None),
    rules.LATE_SYSTEM: (_LATE_SYSTEM, None),
    rules.SYSTEM_AS_USER: (_SYSTEM_AS_USER, None),
    **{rule: (_MERGE, role) for role, rule in rules.MERGE.items()},
    rules.USER_FIRST: (_USER_FIRST, None),
    rules.TEXT_AS_REASONING: (_TEXT_AS_REASONING, None),
    rules.TEXT_APART: (_TEXT_APART, None),
    rules.ONE_CALL: (_ONE_CALL, None),
    rules.USER_BETWEEN: (_BETWEEN, ("assistant", "assistant", "user", "")),
    rules.REPLY_BETWEEN[0]: (_BETWEEN, ("tool", "user", "assistant", "")),
    rules.REPLY_BETWEEN[1]: (_BETWEEN, ("tool", "user", "assistant", " ")),
    rules.EMPTY_CONTENT: (_EMPTY_CONTENT, None),
    rules.NULL_CONTENT: (_NULL_CONTENT, None),
    rules.NO_CONTENT: (_NO_CONTENT, None),
    rules.MEDIA_NAMES[0]: (_MEDIA_NAME, ("image_url", "image")),
    rules.MEDIA_NAMES[1]: (_MEDIA_NAME, ("image", "image_url")),
    **{rule: (_AS_STRING, role) for role, rule in rules.AS_STRING.items()},
    **{rule: (_AS_PARTS, role) for role, rule in rules.AS_PARTS.items()},
    **{rule: (_RESULT_ROLE, (role,)) for role, rule in zip(_RESULT_ROLES, rules.RESULT_ROLES, strict=True)},
    **{
        rule: (_REASONING_KEY, (key,))
        for key, rule in zip(("reasoning", "thought", "tool_plan"), rules.REASONING_PLACES, strict=False)
    },
    rules.REASONING_PLACES[-1]: (_REASONING_PART, None),
}
