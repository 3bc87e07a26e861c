"""A complete Modelfile."""

import calendar
import re
from dataclasses import replace
from typing import ClassVar

from chatplate import dialects
from chatplate.conversation import Conversation
from chatplate.conversion.chat_loop import ChatWriter
from chatplate.conversion.draft import Draft, Engine, Outcome, Settings
from chatplate.conversion.go_engines import engine_bos, token_outcomes
from chatplate.conversion.plan import Plan, plan_of
from chatplate.conversion.speech import Go, Lines
from chatplate.conversion.turns import call_prefix
from chatplate.dialects.ollama.modelfile import as_stored
from chatplate.dialects.ollama.request import received_messages, received_tools
from chatplate.dialects.ollama.script import OllamaScript
from chatplate.dialects.preamble import Preamble, PrecededScript
from chatplate.errors import ConversionError
from chatplate.probing.layout import Trim
from chatplate.template import Template

_UNKNOWN_BASE = "./model.gguf"
_BEFORE_LOOP = {
    "$system": '{{- $system := eq (index .Messages 0).Role "system" }}',
    "$start": "{{- $start := 0 }}{{ if $system }}{{ $start = 1 }}{{ end }}",
    "$question": "{{- $question := 0 }}"
    '{{ range $i, $_ := .Messages }}{{ if eq .Role "user" }}{{ $question = $i }}{{ end }}{{ end }}',
    "$previous": '{{- $previous := "" }}',
    "$tally": '{{- $tally := "" }}',  # a stroke for each question, as Ollama has no arithmetic
}
_IN_LOOP = {
    "$last": "{{- $last := eq (len (slice $.Messages $i)) 1 }}",
    "$next": '{{- $next := "" }}'
    "{{ if not $last }}{{ $next = (index (slice $.Messages $i) 1).Role }}{{ end }}",
}
_AFTER_TURN = {
    "$previous": "{{- $previous = .Role }}",
    "$tally": '{{- if eq .Role "user" }}{{ $tally = print $tally "|" }}{{ end }}',
}
_DATE_PARTS = {"%Y": "slice currentDate 0 4", "%y": "slice currentDate 2 4", "%m": "slice currentDate 5 7"}
_DATE_PARTS |= {"%d": "slice currentDate 8 10", "%Y-%m-%d": "currentDate"}
_DATE_PART = re.compile(r"(%Y-%m-%d|%-?.)")
_SIDES: dict[Trim, tuple[bool, bool]] = {
    "left": (True, False),
    "right": (False, True),
    "left_newlines": (True, False),
}


class _Ollama(Go):
    # Ollama looks for `.Thinking` and `.ToolCalls` to learn a reply's tags. By way of `$m`, it finds only
    # the declarations, which have them as plain text.
    terms: ClassVar = {
        "each message": "$i, $m := .Messages",
        "has system": "$system",
        "system text": "(index $.Messages 0).Content",
        "is leading system": "and $system (eq $i 0)",
        **{f"is {role}": f'eq .Role "{role}"' for role in ("system", "user", "assistant", "tool")},
        "is first turn": "eq $i $start",
        "is question": "eq $i $question",
        "is fresh": "gt $i $question",
        "is last": "$last",
        "round_from_0": "len $tally",
        "round_from_1": 'len (print $tally "|")',
        "is open": "$last",  # Ollama continues a final assistant message
        "wants reply": 'ne $previous "assistant"',
        "content": ".Content",
        "reasoning": "$m.Thinking",
        "thinking off": "and $.IsThinkSet (not $.Think)",
        "tools": "$.Tools",
        "each tool": "$n, $tool := $.Tools",
        "tool": "$tool",
        "function": "$tool.Function",
        "tool name": "$tool.Function.Name",
        "later": "$n",
        "calls": "$m.ToolCalls",
        "each call": "$n, $call := $m.ToolCalls",
        "call name": ".Function.Name",
        "call id": ".ID",
        "call index": "$n",
        "arguments": ".Function.Arguments",
        "result name": ".ToolName",
        "result id": ".ToolCallID",
        "after result": 'eq $previous "tool"',
        "ends with result": 'eq $previous "tool"',
        "before result": 'eq $next "tool"',
    }

    def __init__(self) -> None:
        self.definitions: dict[str, Lines] = {}

    def json(self, expression: str, *, indent: int | None = None, compact: bool = False) -> str:
        return f"json {expression}"

    def trimmed(self, expression: str, trim: Trim) -> str:
        """Ollama has no function for it, so a template drops one byte at a time."""
        if trim == "none":
            return expression
        name = '"trim"' if trim == "both" else f'"trim_{trim}"'
        spaces = '"\\n"' if "newlines" in trim else '" " "\\n" "\\t" "\\r"'
        ends = (
            (f"eq (slice . 0 1) {spaces}", [self.output([f"template {name} (slice . 1)"])]),
            (
                f"eq (slice . (len (slice . 1))) {spaces}",
                [self.output([f"template {name} (slice . 0 (len (slice . 1)))"])],
            ),
        )
        cuts = [end for end, wanted in zip(ends, _SIDES.get(trim, (True, True)), strict=True) if wanted]
        self.definitions[name] = self.choose([("not .", []), *cuts, ("", ["{{- . }}"])])
        return f"template {name} {expression}"

    def date(self, form: str) -> list[str]:
        return [self._date_part(part) for part in _DATE_PART.split(form) if part]

    def _date_part(self, part: str) -> str:
        if part in ("%b", "%B"):
            names = (calendar.month_abbr if part == "%b" else calendar.month_name)[1:]
            tests = (f'if eq . "{number:02}" }}}}{month}' for number, month in enumerate(names, 1))
            self.definitions[name := self.quote("mon" if part == "%b" else "month")] = [
                f"{{{{- {'{{ else '.join(tests)}{{{{ end }}}}"
            ]
            return f"template {name} ({_DATE_PARTS['%m']})"
        return _DATE_PARTS.get(part) or self.quote(part)


def _receive(chat: Conversation) -> Conversation:
    return replace(
        chat, messages=received_messages(chat.messages), tools=chat.tools and received_tools(chat.tools)
    )


ENGINE = Engine(
    "Ollama",
    _receive,
    "Ollama merges neighbours of one role, reduces and reorders schemas, and spells JSON its own way",
)


def write(template: Template, settings: Settings) -> Draft:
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
    return Draft(
        {"Modelfile": written},
        Template(reading.script),
        notes,
        outcomes,
        ENGINE,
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
    speech = _Ollama()
    body = ChatWriter(plan, speech).write(_BEFORE_LOOP, _IN_LOOP, _AFTER_TURN)
    definitions = [
        line
        for name, lines in speech.definitions.items()
        for line in (f"{{{{- define {name} }}}}", *(f"    {one}" for one in lines), "{{- end }}")
    ]
    return "\n".join([*definitions, *_declarations(plan), *body])


def _declarations(plan: Plan) -> Lines:
    """Code that never runs, from which Ollama learns how to parse a reply."""
    lines = []
    if plan.tools and _is_plain_text(prefix := call_prefix(plan.tools)):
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
