"""Writes a complete Modelfile."""

import re
from dataclasses import replace

from chatplate import dialects
from chatplate.conversation import Conversation
from chatplate.dialects.generated import (
    Generated,
    Outcome,
    Preprocessing,
    Settings,
    engine_bos,
    token_outcomes,
)
from chatplate.dialects.generator import Lines
from chatplate.dialects.ollama.generator import OllamaGenerator
from chatplate.dialects.ollama.modelfile import as_stored
from chatplate.dialects.ollama.request import received_messages, received_tools
from chatplate.dialects.ollama.script import OllamaScript
from chatplate.dialects.plan import Plan, plan_of
from chatplate.dialects.preamble import Preamble, PrecededScript
from chatplate.dialects.writer import ChatWriter
from chatplate.errors import ConversionError
from chatplate.template import Template

_UNKNOWN_BASE = "./model.gguf"


def _receive(chat: Conversation) -> Conversation:
    return replace(
        chat, messages=received_messages(chat.messages), tools=chat.tools and received_tools(chat.tools)
    )


_PREPROCESSING = Preprocessing(
    _receive,
    "Ollama merges neighbours of one role, reduces and reorders schemas, and spells JSON its own way",
)


def write(template: Template, settings: Settings) -> Generated:
    script, preamble = template.script, Preamble()
    if isinstance(script, PrecededScript) and isinstance(script.script, OllamaScript):
        preamble = script.preamble
        script = script.script
    is_copy = isinstance(script, OllamaScript)
    bos, notes = ("", ()) if is_copy else engine_bos(template, "Ollama")
    text = script.source if is_copy else _go_template(plan_of(template, without=bos))
    base = settings.base or (str(template.model.path.absolute()) if template.model.path else "")
    if not base:
        notes += (f"FROM names {_UNKNOWN_BASE}: change it, or give the model with --base",)
    written = modelfile(base or _UNKNOWN_BASE, text, settings, preamble)
    reading = dialects.read(written, name="Modelfile", dialect="ollama")
    assert reading.script
    outcomes: tuple[Outcome, ...] = () if is_copy else token_outcomes(template)
    return Generated(
        {"Modelfile": written},
        Template(reading.script),
        notes,
        outcomes,
        _PREPROCESSING,
        is_copy,
        adds_bos=bool(bos),
    )


def modelfile(base: str, text: str | None, settings: Settings, preamble: Preamble | None = None) -> str:
    lines = [f"FROM {_value(base, 'the base model', bare=True)}"]
    lines += [f"TEMPLATE {_value(text, 'the template')}"] if text else []
    if preamble:
        lines += [f"SYSTEM {_value(preamble.system, 'the system text')}"] if preamble.system else []
        lines += [f"MESSAGE {role} {_value(said, 'a message')}" for role, said in preamble.messages]
    lines += [f"PARAMETER stop {_value(stop, 'the stop string')}" for stop in settings.stop]
    lines += [f"PARAMETER num_ctx {settings.context_length:d}"] if settings.context_length else []
    return "\n".join(lines) + "\n"


def _go_template(plan: Plan) -> str:
    generator = OllamaGenerator()
    body = ChatWriter(plan, generator).write()
    definitions = [
        line
        for name, lines in generator.definitions.items()
        for line in (f"{{{{- define {name} }}}}", *(f"    {one}" for one in lines), "{{- end }}")
    ]
    return "\n".join([*definitions, *_declarations(plan), *body])


def _declarations(plan: Plan) -> Lines:
    """Code that never runs, from which Ollama learns how to parse a reply."""
    lines = []
    if plan.tools and _is_plain_text(
        prefix := (plan.tools.opening + plan.tools.before).partition("{")[0].strip()
    ):
        lines.append(f"{{{{- if .ToolCalls }}}}{prefix}{{{{ end }}}}")
    if plan.reasoning:
        opening, closing = plan.reasoning.open.strip(), plan.reasoning.close.strip()
        if _is_plain_text(opening) and _is_plain_text(closing):
            lines.append(f"{{{{- if .Thinking }}}}{opening}{{{{ .Thinking }}}}{closing}{{{{ end }}}}")
    comment = "{{- /* Never run: it tells Ollama how to parse a reply. */}}"
    wrapped = [
        "{{- if false }}{{ range .Messages }}",
        *(f"    {line}" for line in lines),
        "{{- end }}{{ end }}",
    ]
    return [comment, *wrapped] if lines else []


def _is_plain_text(text: str) -> bool:
    return bool(text) and as_stored(text) == text and "{" not in text and '"""' not in text


def _value(text: str, what: str, bare: bool = False) -> str:
    """A Modelfile has no escapes, so what its quotes cannot hold is refused."""
    if as_stored(text) != text or re.search(r'"""[^\S\r\n]*[\r\n]', text) or (bare and "\n" in text):
        raise ConversionError(f"a Modelfile cannot hold {what} {text!r:.80}")
    if bare and text == text.strip() and '"' not in text and "\r" not in text:
        return text
    return f'"""{text}"""' if re.search('["\r\n]', text) else f'"{text}"'
