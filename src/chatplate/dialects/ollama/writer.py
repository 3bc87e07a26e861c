"""Writes a complete Modelfile."""

import re
from dataclasses import replace

from chatplate import dialects
from chatplate.conversation import Conversation
from chatplate.dialects.generated import (
    Generated,
    Settings,
    Version,
    engine_bos,
    token_outcomes,
    why_no_tools,
)
from chatplate.dialects.generator import Lines, indent
from chatplate.dialects.ollama.generator import OllamaGenerator, OllamaWriter
from chatplate.dialects.ollama.modelfile import as_stored
from chatplate.dialects.ollama.parsers import Parser, call_tag, parser_for
from chatplate.dialects.ollama.request import received_messages, received_tools
from chatplate.dialects.ollama.script import OllamaSource
from chatplate.dialects.plan import Plan, plan_of
from chatplate.dialects.preamble import Preamble, PrecededSource
from chatplate.errors import ConversionError
from chatplate.template import Template

_UNKNOWN_BASE = "./model.gguf"
_HARMONY_MODELS = ("gptoss", "gpt-oss")  # Ollama gives these the harmony parser unasked, even in 0.11


def _merged(chat: Conversation) -> Conversation:
    messages = received_messages(chat.messages)
    return chat if len(messages) == len(chat.messages) else replace(chat, messages=messages)


_PREPROCESSING = (
    ("Ollama merges neighbouring messages of one role", _merged),
    (
        "Ollama reorders schemas, and drops keys such as default",
        lambda chat: replace(chat, tools=chat.tools and received_tools(chat.tools)),
    ),
    (
        "Ollama sorts a call's arguments",
        lambda chat: replace(chat, messages=received_messages(chat.messages)),
    ),
)


def write(template: Template, settings: Settings) -> Generated:
    script, preamble = template.script, None
    if isinstance(script, PrecededSource) and isinstance(script.script, OllamaSource):
        preamble, script = script.preamble, script.script
    if isinstance(script, OllamaSource):
        return replace(
            _generated(template, settings, script.source, Parser(script.parser), preamble), is_copy=True
        )
    bos, notes = engine_bos(template, "Ollama")
    learned = plan_of(template, without=bos)
    parser, no_tools = _parser(learned, template, settings)
    plan = learned.without_tools() if no_tools else learned
    declares_thinking = parser.thinks and all(map(_is_plain_text, plan.reasoning_tags or [""]))
    generated = _generated(template, settings, _go_template(plan, declares_thinking), parser)
    thinking = False if declares_thinking and is_off_by_default(template) else None
    return replace(
        generated,
        notes=notes + generated.notes,
        outcomes=token_outcomes(template),
        adds_bos=bool(bos),
        no_tools=no_tools,
        thinking=thinking,
    )


def is_off_by_default(template: Template) -> bool:
    """Whether the template thinks only when asked to, where Ollama turns thinking on unasked."""
    switch = template.format.reasoning and template.format.reasoning.switch
    return bool(switch and switch.default is False)


def _parser(plan: Plan, template: Template, settings: Settings) -> tuple[Parser, str]:
    """The parser for replies, and why the model can have no tools, if it cannot."""
    if not plan.tools:
        return Parser(""), why_no_tools(plan, plan)
    parser = parser_for(plan)
    if parser is None:
        call = " ".join(plan.tools.write([("f", {"k": "v"}, "")]).split())
        return Parser(""), f"Ollama has no parser for calls like {call:.60}{'…' * (len(call) > 60)}"
    if stop := next((stop for stop in settings.stop if stop in plan.tools.open("f")), None):  # GigaChat 3
        return Parser(""), f"calls begin with the stop string {stop!r}, so Ollama would stop there"
    if parser.name == "harmony" and template.model.architecture in _HARMONY_MODELS:
        return Parser(""), ""
    if not settings.has(parser.since):
        return Parser(
            ""
        ), f"these calls need the parser {parser.name}, from Ollama {_dotted(parser.since)} on"
    return parser, ""


def _generated(
    template: Template, settings: Settings, text: str, parser: Parser, preamble: Preamble | None = None
) -> Generated:
    base, notes = base_of(template, settings)
    written = modelfile(base, settings, text, preamble, parser)
    read_back = dialects.read(written, name="Modelfile", dialect="ollama").script
    assert read_back
    return Generated(
        {"Modelfile": written},
        Template(read_back),
        notes + release_note(parser.since),
        preprocessing=_PREPROCESSING,
        json_spelling="Ollama writes JSON without spaces, and escapes <, > and &",
        parser=parser.name,
    )


def base_of(template: Template, settings: Settings) -> tuple[str, tuple[str, ...]]:
    """What FROM names, and a note if that is a guess."""
    if base := settings.base or (template.model.path and str(template.model.path.absolute())):
        return base, ()
    return _UNKNOWN_BASE, (f"FROM names {_UNKNOWN_BASE}: change it, or give the model with --base",)


def release_note(since: Version) -> tuple[str, ...]:
    return (f"this needs Ollama {_dotted(since)} or later; for an older one, give --ollama-version",) * bool(
        since
    )


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))


def modelfile(
    base: str,
    settings: Settings,
    text: str = "",
    preamble: Preamble | None = None,
    parser: Parser | None = None,
    renderer: str = "",
) -> str:
    lines = [f"FROM {_value(base, 'the base model', bare=True)}"]
    lines += [f"RENDERER {renderer}"] if renderer else []
    lines += [f"PARSER {_value(parser.name, 'the parser', bare=True)}"] if parser and parser.name else []
    lines += [f"TEMPLATE {_value(text, 'the template')}"] if text else []
    if preamble:
        lines += [f"SYSTEM {_value(preamble.system, 'the system text')}"] if preamble.system else []
        lines += [f"MESSAGE {role} {_value(said, 'a message')}" for role, said in preamble.messages]
    lines += [f"PARAMETER stop {_value(stop, 'the stop string')}" for stop in settings.stop]
    lines += [f"PARAMETER num_ctx {settings.context_length:d}"] if settings.context_length else []
    return "\n".join(lines) + "\n"


def _go_template(plan: Plan, declares_thinking: bool) -> str:
    generator = OllamaGenerator()
    body = OllamaWriter(plan, generator).write()
    definitions = [
        line
        for name, lines in generator.definitions.items()
        for line in (f"{{{{- define {name} }}}}", *indent(lines), "{{- end }}")
    ]
    return "\n".join([*definitions, *_declarations(plan, declares_thinking), *body])


def _declarations(plan: Plan, declares_thinking: bool) -> Lines:
    """Code that never runs, from which Ollama learns how to parse a reply."""
    lines = []
    if plan.tools and _is_plain_text(tag := call_tag(plan)):
        lines.append(f"{{{{- if .ToolCalls }}}}{tag}{{{{ end }}}}")
    if declares_thinking and (tags := plan.reasoning_tags):
        lines.append(f"{{{{- if .Thinking }}}}{tags[0]}{{{{ .Thinking }}}}{tags[1]}{{{{ end }}}}")
    comment = "{{- /* Never run: it tells Ollama how to parse a reply. */}}"
    return [comment, "{{- if false }}{{ range .Messages }}", *indent(lines), "{{- end }}{{ end }}"] * bool(
        lines
    )


def _is_plain_text(text: str) -> bool:
    return bool(text) and as_stored(text) == text and "{" not in text and '"""' not in text


def _value(text: str, what: str, bare: bool = False) -> str:
    """A Modelfile has no escapes, so what its quotes cannot hold is refused."""
    if as_stored(text) != text or re.search(r'"""[^\S\r\n]*[\r\n]', text) or (bare and "\n" in text):
        raise ConversionError(f"a Modelfile cannot hold {what} {text!r:.80}")
    if bare and text == text.strip() and '"' not in text and "\r" not in text:
        return text
    return f'"""{text}"""' if re.search('["\r\n]', text) else f'"{text}"'
