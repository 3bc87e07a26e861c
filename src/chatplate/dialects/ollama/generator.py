"""Writes Go for Ollama, whose templates have no string functions and no arithmetic."""

import calendar
import re
from typing import ClassVar

from chatplate.dialects.generator import Branch, ChatGenerator, Expression, Lines
from chatplate.dialects.go.generator import GoGenerator
from chatplate.dialects.listing import Loop
from chatplate.dialects.writer import ChatWriter
from chatplate.probing.layout import Trim

_DATE_PARTS = {"%Y": "slice currentDate 0 4", "%y": "slice currentDate 2 4", "%m": "slice currentDate 5 7"}
_DATE_PARTS |= {"%d": "slice currentDate 8 10", "%Y-%m-%d": "currentDate"}
_DATE_PART = re.compile(r"(%Y-%m-%d|%-?.)")
_SIDES: dict[Trim, tuple[bool, bool]] = {
    "left": (True, False),
    "right": (False, True),
    "left_newlines": (True, False),
}


_TYPES = ("string", "integer", "number", "boolean", "array", "object")
_TYPE_NAMES = {
    "INTEGER": [name.upper() for name in _TYPES],
    "int": ["str", "int", "float", "bool", "list", "dict"],
}
_SCHEMA = "$tool.Function.Parameters"
_IS_TEXT = 'eq (printf "%T" {}) "string"'


class OllamaGenerator(GoGenerator, ChatGenerator):
    continues_answer = True
    slots: ClassVar = {
        "round_from_0": "len $tally",
        "round_from_1": 'len (print $tally "|")',
        "effort": 'or $.ThinkLevel "medium"',
    }
    before_loop = {  # noqa: RUF012
        "$system": '{{- $system := eq (index .Messages 0).Role "system" }}',
        "$start": "{{- $start := 0 }}{{ if $system }}{{ $start = 1 }}{{ end }}",
        "$user_is_first": "{{- $user_is_first := and (gt (len .Messages) $start)"
        ' (eq (index .Messages $start).Role "user") }}',
        "$user_index": "{{- $user_index := -1 }}"
        '{{ range $i, $_ := .Messages }}{{ if eq .Role "user" }}{{ $user_index = $i }}{{ end }}{{ end }}',
        "$previous": '{{- $previous := "" }}',
        "$tally": '{{- $tally := "" }}',  # a stroke for each user message
        "$results": '{{- $results := "" }}{{ $caller := 0 }}',  # and for each result since a call
        # Reading an id is an error before 0.12.10. Such releases give the template their own message type.
        "$ids": '{{- $ids := ne (printf "%T" (index .Messages 0)) "*api.Message" }}',
    }
    in_loop: ClassVar = {
        "$last": "{{- $last := eq (len (slice $.Messages $i)) 1 }}",
        "$next": '{{- $next := "" }}'
        "{{ if not $last }}{{ $next = (index (slice $.Messages $i) 1).Role }}{{ end }}",
    }
    after_turn: ClassVar = {
        "$previous": "{{- $previous = .Role }}",
        "$tally": '{{- if eq .Role "user" }}{{ $tally = print $tally "|" }}{{ end }}',
        "$results": '{{- if eq .Role "tool" }}{{ $results = print $results "|" }}'
        '{{ else }}{{ $results = "" }}{{ $caller = $i }}{{ end }}',
    }

    each_message = "$i, $m := .Messages"
    content, system_text = ".Content", "(index $.Messages 0).Content"
    has_system, is_leading_system = "$system", "and $system (eq $i 0)"
    user_is_first, has_user = "$user_is_first", "ge $user_index 0"
    is_first_turn, is_last = "eq $i $start", "$last"
    is_last_user, after_last_user = "eq $i $user_index", "gt $i $user_index"
    after_result, before_result = 'eq $previous "tool"', 'eq $next "tool"'
    wants_reply = 'ne $previous "assistant"'
    thinking_on = "$.Think"
    thinking_off = "and $.IsThinkSet (not $.Think)"
    tools, each_tool, tool = "$.Tools", "$n, $tool := $.Tools", "$tool"
    function, tool_name = "$tool.Function", "$tool.Function.Name"
    # Ollama looks for `.Thinking` and `.ToolCalls` to learn a reply's tags. By way of `$m`, it finds only
    # the declarations, which have them as plain text.
    reasoning, calls, each_call = "$m.Thinking", "$m.ToolCalls", "$n, $call := $m.ToolCalls"
    is_later = call_index = "$n"
    call_name, arguments = ".Function.Name", ".Function.Arguments"
    result_name, result_index = ".ToolName", "len $results"
    # With no ids, results are matched to calls by their order. Mistral's ids have nine characters.
    call_id = 'or (and $ids .ID) (printf "call%03d%02d" $i $n)'
    result_id = 'or (and $ids .ToolCallID) (printf "call%03d%02d" $caller (len $results))'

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

    def each_entry(self, header: str, separator: str, body: Lines) -> Lines:
        """A loop over a map, which gives no index to tell the first entry by."""
        if not separator:
            return self.each(header, body)
        loop = self.each(header, [*self.when("$more", self.emit(separator)), "{{- $more = true }}", *body])
        return ["{{- $more := false }}", *loop]


class OllamaWriter(ChatWriter):
    """Also writes the tools and arguments that are not JSON."""

    gen: OllamaGenerator

    def _listing(self) -> Lines:
        gen, listing = self.gen, self.plan.listing
        if not listing:
            return super()._listing()
        data = {"tool": "$tool", "function": gen.function, "parameters": _SCHEMA}
        values = {
            name: gen.json(value) for name, value in (data | {"properties": f"{_SCHEMA}.Properties"}).items()
        }
        has_schema = any(
            f"{{{{{name}}}}}" in part for name in values for part in listing.tool if isinstance(part, str)
        )
        parts = (
            part if isinstance(part, str) else self._parameters(part, has_schema) for part in listing.tool
        )
        tool = gen.emit(*parts, name=gen.tool_name, description="$tool.Function.Description", **values)
        return gen.each(gen.each_tool, gen.when(gen.is_later, gen.emit(listing.separator)) + tool)

    def _parameters(self, loop: Loop, has_schema: bool) -> Lines:
        gen = self.gen
        if loop.is_required:
            return gen.each_entry(
                f"$key := {_SCHEMA}.Required", loop.separator, gen.emit(loop.item, key="$key")
            )
        about = gen.emit(Expression("$p.Description"))
        if not has_schema:  # only a flat parameter's text was learned, and the model must see the rest too
            is_nested = 'or $p.Enum $p.Items $p.AnyOf (eq (print $p.Type) "object")'
            about += gen.when(is_nested, gen.emit(" ", Expression(gen.json("$p"))))
        unmark = gen.each(f"{_SCHEMA}.Required", gen.when("eq . $key", ['{{- $mark = "" }}']))
        optional = ['{{- $mark := "?" }}', *unmark, "{{- $mark }}"]
        item = gen.emit(loop.item, key="$key", about=about, type=self._type(), optional=optional)
        return gen.each_entry(f"$key, $p := {_SCHEMA}.Properties", loop.separator, item)

    def _type(self) -> str:
        gen, integer = self.gen, self.plan.listing and self.plan.listing.integer
        if integer not in _TYPE_NAMES:
            return "toTypeScriptType $p" if integer == "number" else "$p.Type"
        names = zip(_TYPES, _TYPE_NAMES[integer], strict=True)
        branches = [(f'eq . "{own}"', gen.emit(name)) for own, name in names]
        gen.definitions['"type"'] = gen.choose([*branches, ("", ["{{- . }}"])])
        return 'template "type" (print $p.Type)'

    def _arguments(self) -> list[Expression | Lines]:
        tools = self.plan.tools
        if not tools or tools.arguments.style != "pairs":
            return super()._arguments()
        return [self._pairs(self.gen.arguments)]

    def _pairs(self, arguments: str) -> Lines:
        assert self.plan.tools
        gen, form = self.gen, self.plan.tools.arguments
        text, other = Expression("$value"), Expression(gen.json("$value"))
        before, after = form.before_text, form.after_text
        if after in ('"', "'", ""):  # Python's call: JSON's quotes and escapes serve for it
            before, text, after = (
                (before.removesuffix(after), other, "") if after != "'" else (before, text, after)
            )
        elif not form.after_other:  # Gemma 4 keeps its own quotes, and bare keys, at every depth
            other = Expression('template "value" $value')
            if '"value"' not in gen.definitions:
                gen.definitions['"value"'] = []
                item = gen.each(
                    "$n, $item := .", [*gen.when("$n", gen.emit(",")), '{{- template "value" $item }}']
                )
                branches: list[Branch] = [
                    (_IS_TEXT.format("."), gen.emit(after, Expression("."), after)),
                    ('eq (slice (json .) 0 1) "["', gen.emit("[", item, "]")),
                    ('eq (slice (json .) 0 1) "{"', gen.emit("{", self._pairs("."), "}")),
                    ("", ["{{- json . }}"]),
                ]
                gen.definitions['"value"'] = gen.choose(branches)
        pair = gen.if_else(
            _IS_TEXT.format("$value"),
            gen.emit(before, text, after, key="$key"),
            gen.emit(form.before_other, other, form.after_other, key="$key"),
        )
        return gen.each_entry(f"$key, $value := {arguments}", form.separator, pair)
