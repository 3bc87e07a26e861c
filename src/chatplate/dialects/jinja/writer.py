"""Jinja as a file, for a model to hold, or on one line for Jan."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from chatplate.dialects.generated import Generated, Settings, why_no_tools
from chatplate.dialects.jinja.generator import quote, write_plan
from chatplate.dialects.plan import plan_of
from chatplate.engine.parsing import SYNTAX
from chatplate.probing.layout import BOS
from chatplate.sources.folder import DEFAULT_FILE, NAMED_FOLDER
from chatplate.template import Template

_DELIMITERS = {"block_begin": "{%", "block_end": "%}", "variable_begin": "{{", "variable_end": "}}"}
_PLAIN_TEXT = re.compile(r"[^\s{]+")


def write(template: Template, settings: Settings) -> Generated:
    if template.script.dialect != "jinja":
        return _translated(template, settings)
    text = template.script.source
    if template.tool_script:
        # The empty output keeps a tag from taking the spaces that end the text before it.
        with_tools, without = (
            s.source.removesuffix("\n") + "{{ '' }}" for s in (template.tool_script, template.script)
        )
        test = "{%- if tools is defined and tools is not none %}"
        text = f"{test}\n{with_tools}{{% else %}}\n{without}{{% endif %}}"
    return Generated({DEFAULT_FILE: text}, _read_back(text, template), is_copy=True)


def write_for_model(template: Template, settings: Settings) -> Generated:
    if template.script.dialect != "jinja" or not template.tool_script:
        return write(template, settings)
    default, tool_use = template.script.source, template.tool_script.source
    files = {DEFAULT_FILE: default, f"{NAMED_FOLDER}/tool_use.jinja": tool_use}
    return Generated(files, Template(default, tool_use=tool_use, model=template.model), is_copy=True)


def write_for_jan(template: Template, settings: Settings) -> Generated:
    generated = write(template, settings)
    text = on_one_line(generated.files[DEFAULT_FILE])
    notes: tuple[str, ...] = ('paste it into the model\'s setting "Custom Jinja Chat template"',)
    if "#" in text or ";" in text:
        notes += (
            "it has a # or a ;, at which Jan versions that use an INI preset cut it: give them a file's path",
        )
    return replace(generated, files={DEFAULT_FILE: text}, read_back=_read_back(text, template), notes=notes)


def _read_back(text: str, source: Template) -> Template:
    return Template(text, name=DEFAULT_FILE, model=source.model)


def _translated(template: Template, settings: Settings) -> Generated:
    # The other dialects leave BOS to their engine, where transformers leaves it to the template.
    adds_bos = bool(template.model.adds_bos) and not template.format.writes_bos
    learned = plan_of(template, start=BOS if adds_bos else "")
    text = write_plan(plan := learned.with_json_tools())
    if settings.stop:
        stop = json.dumps(settings.stop, ensure_ascii=False).replace("#}", "\\u0023}")
        text = f"{{#- Stop strings: {stop} #}}\n{text}"
    return Generated(
        {DEFAULT_FILE: text},
        _read_back(text, template),
        adds_bos=adds_bos,
        no_tools=why_no_tools(learned, plan),
    )


def on_one_line(source: str) -> str:
    """Jinja that means the same with no line break, and no space at either end."""
    return "".join(_pieces(source))


def _pieces(source: str) -> Iterator[str]:
    """The lexer has already taken out the whitespace that tags swallow."""
    for _, kind, text in SYNTAX.lex(source):
        if kind == "data" and text:
            yield text if _PLAIN_TEXT.fullmatch(text) else f"{{{{ {quote(text)} }}}}"
        elif kind == "string":
            yield re.sub(
                r"\\.|\n", lambda found: {"\n": "\\n", "\\\n": ""}.get(found[0], found[0]), text, flags=re.S
            )
        elif kind == "whitespace":
            yield " "
        elif not kind.startswith(("comment", "raw", "data")):
            yield _DELIMITERS.get(kind, text)
