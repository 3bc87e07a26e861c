"""A template's Format, cut into the pieces from which another dialect is written."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from chatplate.conversation import Request
from chatplate.conversation.samples import (
    ANSWERING,
    ASKING,
    IDS,
    NAMES,
    QUESTION,
    TOOLS,
    calling,
    results,
    sample_chat,
)
from chatplate.engine import Program
from chatplate.errors import ConversionError, Error, MessageError, RefusalError
from chatplate.probing.dates import with_date_slots
from chatplate.probing.layout import BOS, EOS, ROUNDS, SYSTEM_AGAIN, Layout, Tail, Turn
from chatplate.probing.markers import MARKER, shared_start
from chatplate.template import Template
lazy from chatplate.dialects.listing import Listing, learn_listing
lazy from chatplate.probing.calls import CallSyntax, ToolFormat
lazy from chatplate.probing.reasoning import ReasoningFormat

SYSTEM, TOOL_LIST = SYSTEM_AGAIN, "{{tools}}"  # slots for the leading system message and the tools
_EFFORT = "{{effort}}"


class Opening(NamedTuple):
    """The parts of a prompt that system text and tools can change."""

    head: str  # before the first turn
    first: Turn  # a user message that comes first
    last: Turn | None = None  # the last user message, where Mistral puts its tools
    only: Turn | None = None  # one that is both, if that differs from `last`
    holder: Turn | None = None  # whichever of these has system text or tools in it


class Openings(NamedTuple):
    with_system: Opening
    without_system: Opening


@dataclass(frozen=True)
class Plan:
    layout: Layout
    openings: Openings
    reasoning_header: str = ""  # what opens an assistant's turn, up to its reasoning
    call_headers: tuple[str, str] = (
        "",
        "",
    )  # and up to its calls: after the last user message, and before it
    reasoning: ReasoningFormat | None = None
    tools: ToolFormat | None = None  # only if calls, results and definitions were all learned
    tool_openings: Openings | None = None
    listing: Listing | None = None  # for tools that are not listed as JSON
    answer_open: str = ""  # between reasoning and an answer's text, as gpt-oss's final channel
    thinks: bool = True  # the state of the thinking switch that this plan is for
    switched: Plan | None = None  # the plan for the other state, if there is a switch

    def without_tools(self) -> Plan:
        switched = self.switched and self.switched.without_tools()
        return replace(self, tools=None, tool_openings=None, listing=None, switched=switched)

    def with_json_tools(self) -> Plan:
        """For a dialect in which only JSON is written for tools and their calls."""
        is_json = self.tools and self.tools.arguments.style == "json" and not self.listing
        return self if is_json else self.without_tools()

    @property
    def reasoning_tags(self) -> tuple[str, str] | None:
        return (self.reasoning.open.strip(), self.reasoning.close.strip()) if self.reasoning else None

    @property
    def opens_reasoning(self) -> bool:
        """With thinking on, the generation prompt ends inside the reasoning block."""
        plan = self if self.thinks or not self.switched else self.switched
        return bool(self.reasoning and self.reasoning.is_open_after(plan.layout.generation_prompt))

    @property
    def prompt_after_results(self) -> str | None:
        """None unless results are followed by a generation prompt of their own."""
        results = self.tools and self.tools.results
        is_own = results and results.generation_prompt != self.layout.generation_prompt
        return results.generation_prompt if results and is_own else None


def plain_plan(layout: Layout) -> Plan:
    return Plan(layout, Openings(_opening(layout, SYSTEM), _opening(layout, layout.default_system)))


def _opening(layout: Layout, system: str | None) -> Opening:
    start, alone = _in_first_round(layout.start), layout.first_user or layout.user
    if system is None:
        # Command A's own preamble is learned as part of the first user turn, but precedes any turn.
        is_split = layout.user.open and alone.open.endswith(layout.user.open)
        preamble = _in_first_round(alone.open.removesuffix(layout.user.open)) if is_split else ""
        return Opening(start + preamble, alone._replace(open=layout.user.open) if is_split else alone)
    turn = layout.system.open.replace(SYSTEM_AGAIN, system) + system + layout.system.close
    holder = layout.system_user or layout.user
    if layout.system_place == "own_turn":
        return Opening(start + _in_first_round(turn), holder)
    holder = holder._replace(open=holder.open + turn)
    if layout.system_place == "first_user":
        return Opening(start, holder, holder=holder)
    return Opening(start, alone, holder, holder=holder)


def _in_first_round(text: str) -> str:
    return text.replace(ROUNDS[0], "0").replace(ROUNDS[1], "1")


def layout_of(template: Template) -> Layout:
    """With the generation prompt apart from the turns, even if the source always writes it."""
    layout = template.format.layout
    if layout is None:
        raise ConversionError(f"{template.script.name} cannot be converted: {template.format.layout_problem}")
    layout = layout._replace(ending="", last_assistant=None, after_assistant=None)
    close = layout.user.close
    if template.script.dialect == "jinja" or layout.generation_prompt or layout.assistant.open:
        return layout
    marker = MARKER.search(close)
    own = shared_start(close, layout.assistant.close) or close[: marker.start() if marker else 0]
    header = close.removeprefix(own)
    turns = [layout.user, layout.first_user, layout.system_user]
    if not all(turn.close.endswith(header) for turn in turns if turn):
        return layout
    user, first, held = (turn and turn._replace(close=turn.close.removesuffix(header)) for turn in turns)
    assert user
    assistant = layout.assistant._replace(open=header)
    return layout._replace(
        user=user, first_user=first, system_user=held, assistant=assistant, generation_prompt=header
    )


def with_tokens(layout: Layout, template: Template) -> Layout:
    """With BOS and EOS spelled out, for an engine whose templates cannot ask for them."""
    tokens = template.model.special_tokens

    def spelled(part: Any) -> Any:
        if isinstance(part, Layout | Turn | Tail):
            return type(part)(*map(spelled, part))
        if not isinstance(part, str):
            return part
        return part.replace(BOS, tokens.get("bos_token", "")).replace(EOS, tokens.get("eos_token", ""))

    result = spelled(layout)
    assert isinstance(result, Layout)
    return result


def unknown_tokens(layout: Layout, template: Template) -> list[str]:
    """The tokens that the turns need, other than a leading BOS, and that no model has supplied."""
    chat = [{"role": role, "content": "."} for role in ("system", "user", "assistant", "user")]
    prompt = layout.write(chat, True).removeprefix(BOS)
    slots = {"bos_token": BOS, "eos_token": EOS}
    return [
        name for name, slot in slots.items() if slot in prompt and name not in template.model.special_tokens
    ]


def plan_of(template: Template, *, start: str = "", without: str = "") -> Plan:
    """`start` is put before the prompt, and `without` is taken off its beginning."""
    reasoning = template.format.reasoning
    variables: dict[str, Any] = {"reasoning_effort": _EFFORT} if prints_effort(template) else {}

    def planned(variables: dict[str, Any]) -> Plan:
        preset = _preset(template, variables)
        layout, turn = with_tokens(layout_of(preset), template), preset.format.turn
        header = layout.generation_prompt.removesuffix(turn.header.opening.lstrip())
        spacing = reasoning.open.removesuffix(reasoning.open.lstrip()) if reasoning else ""  # GLM-4.6: "\n"
        calls = layout.assistant.open.removesuffix(turn.answer_open)
        plan = Plan(
            layout, plain_plan(layout).openings, header.removesuffix(spacing), (calls, calls), reasoning
        )
        plan = _with_tool_format(replace(plan, answer_open=turn.answer_open.strip()), template, variables)
        plain, with_tools = (
            openings and Openings(*(_restarted(opening, start, without) for opening in openings))
            for openings in (plan.openings, plan.tool_openings)
        )
        return replace(plan, openings=plain or plan.openings, tool_openings=with_tools)

    if not (switch := reasoning and reasoning.switch):
        return planned(variables)
    # An unset switch can be a third state, as in RWKV's. Ollama cannot tell that from on, so it stays.
    thinks = switch.default is not False
    switched = planned(variables | {switch.variable: switch.on is not thinks})
    return replace(planned(variables), thinks=thinks, switched=switched)


def prints_effort(template: Template) -> bool:
    """Whether it only prints `reasoning_effort`, with "medium" by default, as gpt-oss does."""
    if "reasoning_effort" not in template.format.variables:
        return False
    slotted, usual = (_rendered(template, [ASKING], None, one) for one in ({"reasoning_effort": _EFFORT}, {}))
    return _EFFORT in slotted and slotted.replace(_EFFORT, "medium") == usual


def spells(syntax: CallSyntax, call: str) -> bool:
    """Whether f(k="v") is written as `call`, in which a space is any whitespace or none, and … any text."""
    pattern = re.escape(call).replace("\\ ", r"\s*").replace("…", ".*").replace('"v"', "[\"']v[\"']")
    return bool(re.fullmatch(pattern, syntax.write([("f", {"k": "v"}, "")]).strip(), re.DOTALL))


def _rendered(template: Template, messages: Any, tools: Any, variables: Mapping[str, Any]) -> str:
    try:
        return template.prompt(Request(messages, tools, None, variables, False)).text
    except Error:
        return ""


@dataclass(frozen=True)
class _Preset:
    """A template with some variables set, as a template of its own: so it is probed like any other."""

    template: Template
    variables: Mapping[str, Any]
    fit: bool
    dialect: str
    source: str
    name: str

    def compile(self) -> Program:
        def run(context: dict[str, Any]) -> str:
            variables = {**context, **self.variables}
            messages, tools, documents, prompted = (
                variables.pop(name, None)
                for name in ("messages", "tools", "documents", "add_generation_prompt")
            )
            try:
                return self.template.prompt(
                    Request(messages, tools, documents, variables, prompted, fit=self.fit)
                ).text
            except MessageError as error:
                raise RefusalError(error.cause) from None

        program = self.template.script.compile()
        return Program(run, (program.variables | {"tools"}) - self.variables.keys(), program.tree)


def _preset(template: Template, variables: Mapping[str, Any], fit: bool = False) -> Template:
    if not (variables or fit):
        return template
    script = template.script
    return Template(
        _Preset(template, variables, fit, script.dialect, script.source, script.name), model=template.model
    )


def _restarted(opening: Opening, start: str, without: str) -> Opening:
    head, first, last, only, holder = opening
    if head or not without:
        return opening._replace(head=start + head.removeprefix(without))
    # Llama 2 opens every user turn with BOS, which is taken off only the first.
    first, only = first._replace(open=first.open.removeprefix(without)), only or last
    only = only and only._replace(open=only.open.removeprefix(without))
    return Opening(start, first, last, only, first if holder is opening.first else holder)


def _with_tool_format(plan: Plan, template: Template, variables: Mapping[str, Any]) -> Plan:
    use = template.tool_format.calls
    if not (use.lists_tools or use.writes_calls):
        return plan
    # DeepSeek R1 lists no tools, and Granite 3 writes no calls: that half is written as `render` does it.
    template = _preset(template, variables, fit=not use.is_native)
    format = template.tool_format
    tools, listing = format.tools, None
    if not (tools and tools.results and (definitions := tools.definitions)):
        return plan
    call = tools.opening + tools.before + tools.after + tools.closing
    if call.count("{") != call.count("}"):  # llama-server does not start with a template that writes this
        return plan
    prompts = definitions.with_system, definitions.without_system
    if definitions.spelling == "other" or "{{name}}" in prompts[1]:
        listing = learn_listing(lambda chat, tools: _rendered(template, sample_chat(chat), tools, {}))
        prompts = listing[:2] if listing else ("", "")
    if (
        not all("{{user}}" in prompt and TOOL_LIST in prompt for prompt in prompts)
        or "{{system}}" not in prompts[0]
    ):
        return plan
    with_system, bare = (
        _with_tools(
            with_date_slots(prompt, format.date_formats, time.localtime()).replace("{{system}}", SYSTEM),
            own,
            plan.layout,
            definitions.place,
        )
        for prompt, own in zip(prompts, plan.openings, strict=True)
    )
    if with_system.last and SYSTEM in with_system.first.open:
        with_system = with_system._replace(last=bare.last, only=with_system.last)
    history = [ASKING, calling(1), *results(1)]
    fresh, past = (
        _call_header(_rendered(template, chat, TOOLS, {}), plan, tools)
        for chat in (history, [*history, ANSWERING, ASKING])
    )
    return replace(
        plan,
        call_headers=(fresh, past),
        tools=tools,
        tool_openings=Openings(with_system, bare),
        listing=listing,
    )


def _call_header(prompt: str, plan: Plan, tools: ToolFormat) -> str:
    """In a history, which can differ from a reply: Qwen3.5 adds an empty reasoning block to recent turns."""
    turn = prompt.partition(QUESTION + plan.layout.user.close)[2]
    header, found, _ = turn.partition(tools.open(NAMES[0], id=IDS[0]))
    return header if found else plan.call_headers[0]


def _with_tools(prompt: str, plain: Opening, layout: Layout, place: str) -> Opening:
    """Cuts the prompt for one user message with tools into a head and that message's turn."""
    lead, _, close = prompt.partition("{{user}}")
    usual = plain.last or plain.first
    if place == "last":
        head = shared_start(lead, plain.head)
    elif lead.endswith(usual.open) or layout.user.open not in lead:
        head = lead.removesuffix(usual.open)
    else:
        head = lead[: lead.rfind(layout.user.open)]
    turn = Turn(lead[len(head) :], close if TOOL_LIST in close else usual.close, usual.trim)
    holder = turn if SYSTEM in turn.open or TOOL_LIST in turn.open else None
    if place == "last" or plain.last:
        return Opening(head, plain.first, turn, holder=holder)
    return Opening(head, turn, holder=holder)
