"""Jinja: as a file, for a model to hold, or on one line for Jan."""

import json
from dataclasses import replace
from typing import ClassVar

from chatplate.conversion.chat_loop import ChatWriter
from chatplate.conversion.draft import Draft, Settings
from chatplate.conversion.one_line import on_one_line
from chatplate.conversion.plan import layout_of, plan_of
from chatplate.conversion.speech import Jinja
from chatplate.probing.jinja import ROUND_NUMBERS, TEXT_MACRO, write_jinja
from chatplate.probing.layout import BOS
from chatplate.sources.folder import DEFAULT_FILE, NAMED_FOLDER
from chatplate.template import Template

_BEFORE_LOOP = {
    "has_system": "{%- set has_system = messages[0].role == 'system' %}",
    "question.": "{%- set question = namespace(index=0) %}\n{%- for message in messages %}"
    "{% if message.role == 'user' %}{% set question.index = loop.index0 %}{% endif %}{% endfor %}",
}


class _Jinja(Jinja):
    terms: ClassVar = {
        "each message": "message in messages",
        "has system": "has_system",
        "system text": "text(messages[0].content)",
        "is leading system": "has_system and loop.first",
        **{f"is {role}": f"message.role == '{role}'" for role in ("system", "user", "assistant", "tool")},
        "is first turn": "loop.index0 == (1 if has_system else 0)",
        "is question": "loop.index0 == question.index",
        "is fresh": "loop.index0 > question.index",
        "is last": "loop.last",
        **ROUND_NUMBERS,
        "wants reply": "add_generation_prompt",
        "content": "text(message.content or '')",
        "reasoning": "message.reasoning_content",
        "thinking off": "enable_thinking is false",
        "tools": "tools",
        "each tool": "tool in tools",
        "tool": "tool",
        "function": "tool.function",
        "tool name": "tool.function.name",
        "later": "loop.index0",
        "calls": "message.tool_calls",
        "each call": "call in message.tool_calls",
        "call name": "call.function.name",
        "call id": "call.id",
        "call index": "loop.index0",
        "arguments": "call.function.arguments",
        "result name": "message.name",
        "result id": "message.tool_call_id",
        "after result": "loop.index0 and loop.previtem.role == 'tool'",
        "before result": "not loop.last and loop.nextitem.role == 'tool'",
        "ends with result": "messages[-1].role == 'tool'",
    }


def write(template: Template, settings: Settings) -> Draft:
    if template.script.dialect != "jinja":
        return _written(template, settings)
    text = template.script.source
    if template.tool_script:
        # The empty output keeps a tag from taking the spaces that end the text before it.
        with_tools, without = (
            s.source.removesuffix("\n") + "{{ '' }}" for s in (template.tool_script, template.script)
        )
        test = "{%- if tools is defined and tools is not none %}"
        text = f"{test}\n{with_tools}{{% else %}}\n{without}{{% endif %}}"
    return Draft({DEFAULT_FILE: text}, _read_back(text, template), is_copy=True)


def write_for_model(template: Template, settings: Settings) -> Draft:
    if template.script.dialect != "jinja" or not template.tool_script:
        return write(template, settings)
    default, tool_use = template.script.source, template.tool_script.source
    files = {DEFAULT_FILE: default, f"{NAMED_FOLDER}/tool_use.jinja": tool_use}
    return Draft(files, Template(default, tool_use=tool_use, model=template.model), is_copy=True)


def write_for_jan(template: Template, settings: Settings) -> Draft:
    draft = write(template, settings)
    text = on_one_line(draft.files[DEFAULT_FILE])
    notes: tuple[str, ...] = ('paste it into the model\'s setting "Custom Jinja Chat template"',)
    if "#" in text or ";" in text:
        notes += (
            "it has a # or a ;, at which Jan versions that use an INI preset cut it: give them a file's path",
        )
    return replace(draft, files={DEFAULT_FILE: text}, read_back=_read_back(text, template), notes=notes)


def _read_back(text: str, source: Template) -> Template:
    return Template(text, name=DEFAULT_FILE, model=source.model)


def _written(template: Template, settings: Settings) -> Draft:
    # The other dialects leave BOS to their engine, where transformers leaves it to the template.
    adds_bos = bool(template.model.adds_bos) and not template.format.writes_bos
    start = BOS if adds_bos else ""
    plan = plan_of(template, start=start)
    if plan.tools or plan.reasoning:
        text = "\n".join([TEXT_MACRO, *ChatWriter(plan, _Jinja()).write(_BEFORE_LOOP, {}, {})]) + "\n"
    else:
        layout = layout_of(template)
        text = write_jinja(layout._replace(start=start + layout.start))
    if settings.stop:
        stop = json.dumps(settings.stop, ensure_ascii=False).replace("#}", "\\u0023}")
        text = f"{{#- Stop strings: {stop} #}}\n{text}"
    return Draft({DEFAULT_FILE: text}, _read_back(text, template), adds_bos=adds_bos)
