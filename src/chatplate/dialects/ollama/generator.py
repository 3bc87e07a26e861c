"""Writes Go for Ollama, whose templates have no string functions and no arithmetic."""

import calendar
import re
from typing import ClassVar

from chatplate.dialects.generator import ChatGenerator, Lines
from chatplate.dialects.go.generator import GoGenerator
from chatplate.probing.layout import Trim

_DATE_PARTS = {"%Y": "slice currentDate 0 4", "%y": "slice currentDate 2 4", "%m": "slice currentDate 5 7"}
_DATE_PARTS |= {"%d": "slice currentDate 8 10", "%Y-%m-%d": "currentDate"}
_DATE_PART = re.compile(r"(%Y-%m-%d|%-?.)")
_SIDES: dict[Trim, tuple[bool, bool]] = {
    "left": (True, False),
    "right": (False, True),
    "left_newlines": (True, False),
}


class OllamaGenerator(GoGenerator, ChatGenerator):
    continues_answer = True
    slots: ClassVar = {"round_from_0": "len $tally", "round_from_1": 'len (print $tally "|")'}
    before_loop = {  # noqa: RUF012
        "$system": '{{- $system := eq (index .Messages 0).Role "system" }}',
        "$start": "{{- $start := 0 }}{{ if $system }}{{ $start = 1 }}{{ end }}",
        "$user_is_first": "{{- $user_is_first := and (gt (len .Messages) $start)"
        ' (eq (index .Messages $start).Role "user") }}',
        "$user_index": "{{- $user_index := -1 }}"
        '{{ range $i, $_ := .Messages }}{{ if eq .Role "user" }}{{ $user_index = $i }}{{ end }}{{ end }}',
        "$previous": '{{- $previous := "" }}',
        "$tally": '{{- $tally := "" }}',  # a stroke for each user message
    }
    in_loop: ClassVar = {
        "$last": "{{- $last := eq (len (slice $.Messages $i)) 1 }}",
        "$next": '{{- $next := "" }}'
        "{{ if not $last }}{{ $next = (index (slice $.Messages $i) 1).Role }}{{ end }}",
    }
    after_turn: ClassVar = {
        "$previous": "{{- $previous = .Role }}",
        "$tally": '{{- if eq .Role "user" }}{{ $tally = print $tally "|" }}{{ end }}',
    }

    each_message = "$i, $m := .Messages"
    content, system_text = ".Content", "(index $.Messages 0).Content"
    has_system, is_leading_system = "$system", "and $system (eq $i 0)"
    user_is_first, has_user = "$user_is_first", "ge $user_index 0"
    is_first_turn, is_last = "eq $i $start", "$last"
    is_last_user, after_last_user = "eq $i $user_index", "gt $i $user_index"
    after_result, before_result = 'eq $previous "tool"', 'eq $next "tool"'
    wants_reply = 'ne $previous "assistant"'
    thinking_off = "and $.IsThinkSet (not $.Think)"
    tools, each_tool, tool = "$.Tools", "$n, $tool := $.Tools", "$tool"
    function, tool_name = "$tool.Function", "$tool.Function.Name"
    # Ollama looks for `.Thinking` and `.ToolCalls` to learn a reply's tags. By way of `$m`, it finds only
    # the declarations, which have them as plain text.
    reasoning, calls, each_call = "$m.Thinking", "$m.ToolCalls", "$n, $call := $m.ToolCalls"
    is_later = call_index = "$n"
    call_name, call_id, arguments = ".Function.Name", ".ID", ".Function.Arguments"
    result_name, result_id = ".ToolName", ".ToolCallID"

    def __init__(self) -> None:
        self.definitions: dict[str, Lines] = {}

    def has_role(self, role: str) -> str:
        return f'eq .Role "{role}"'

    def ends_with(self, role: str) -> str:
        return f'eq $previous "{role}"'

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
