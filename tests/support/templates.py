"""Templates written for these tests."""

# ChatML with a default system prompt, JSON tools and calls, and reasoning that a switch turns off.
HARBOUR = """\
{%- set has_system = messages[0].role == 'system' %}
{{- '<|im_start|>system\\n' + (messages[0].content if has_system else 'You keep a harbour.') }}
{%- if tools %}
    {{- '\\nTools:' }}
    {%- for tool in tools %}{{ '\\n' + tool | tojson }}{% endfor %}
{%- endif %}
{{- '<|im_end|>\\n' }}
{%- for message in messages[1 if has_system else 0:] %}
    {{- '<|im_start|>' + message.role + '\\n' }}
    {%- if message.reasoning_content %}{{ '<think>' + message.reasoning_content + '</think>' }}{% endif %}
    {{- message.content or '' }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>{"name": "' + call.function.name + '", "arguments": ' }}
        {{- call.function.arguments | tojson + '}</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\\n' + ('<think></think>' if enable_thinking is false else '') }}
{%- endif %}
"""
NUMBERED = "{% for m in messages %}[{{ loop.index }}] {{ m.role }}: {{ m.content }}\n{% endfor %}"

# What a scripted model says: a thought, and then a call.
THINK_AND_CALL = [
    "<think>",
    "Ask.",
    "</think>",
    "<tool_call>",
    '{"name": "tide", "arguments": {"port": "Oslo"}}',
    "</tool_call>",
]


def _calling(call):
    return (
        "{{ tools | tojson }}{% for m in messages %}<|{{ m.role }}|>{{ m.content or '' }}"
        "{% for c in m.tool_calls or [] %}{% set f = c.function %}" + call + "{% endfor %}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>{% endif %}"
    )


# Beside HARBOUR's JSON: a name in tags, tagged arguments, and Python's syntax.
CALL_STYLES = [
    _calling("<|call|>{{ f.name }}<|with|>{{ f.arguments | tojson }}<|done|>"),
    _calling(
        "<call={{ f.name }}>{% for k, v in f.arguments | items %}"
        "<arg={{ k }}>{{ v }}</arg>{% endfor %}</call>"
    ),
    _calling(
        "<|call|>[{{ f.name }}({% for k, v in f.arguments | items %}"
        "{{ k }}={{ v | tojson }}{{ ', ' if not loop.last }}{% endfor %})]<|done|>"
    ),
]
