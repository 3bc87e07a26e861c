"""A template's Format, cut into the pieces from which another dialect is written."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from chatplate.conversation.samples import TOOLS
from chatplate.errors import ConversionError
from chatplate.probing.layout import BOS, EOS, ROUNDS, SYSTEM_AGAIN, Layout, Tail, Turn
from chatplate.probing.markers import MARKER, shared_start
from chatplate.template import Template

if TYPE_CHECKING:
    from chatplate.probing.calls import ToolFormat
    from chatplate.probing.reasoning import ReasoningFormat

SYSTEM, TOOL_LIST = SYSTEM_AGAIN, "{{tools}}"  # slots for the leading system message and the tools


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
    reasoning: "ReasoningFormat | None" = None
    tools: "ToolFormat | None" = None  # only if calls, results and definitions can all be written
    tool_openings: Openings | None = None

    @property
    def prompt_after_results(self) -> str | None:
        """None unless results are followed by a generation prompt of their own."""
        results = self.tools and self.tools.results
        is_own = results and results.generation_prompt != self.layout.generation_prompt
        return results.generation_prompt if results and is_own else None

    @property
    def bare_header(self) -> str:
        """What opens an assistant's turn, up to its reasoning."""
        header, reasoning = self.layout.assistant.open, self.reasoning
        return (
            header.removesuffix(reasoning.empty).partition(reasoning.open.strip())[0] if reasoning else header
        )

    @property
    def calls_header(self) -> str:
        """Calls start where the generation prompt ends, which may be short of an answer's header."""
        header, prompt = self.layout.assistant.open, self.layout.generation_prompt
        thinks = self.reasoning and self.reasoning.open.strip() in header + prompt
        return shared_start(header, prompt) if prompt and not thinks else header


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
    layout = with_tokens(layout_of(template), template)
    plain = plain_plan(layout).openings
    tools = _writable_tools(template)

    def finished(openings: Openings) -> Openings:
        return Openings(*(_restarted(opening, start, without) for opening in openings))

    with_tools = finished(_tool_openings(template, tools, layout, plain)) if tools else None
    return Plan(layout, finished(plain), template.format.reasoning, tools, with_tools)


def _restarted(opening: Opening, start: str, without: str) -> Opening:
    head, first, last, only, holder = opening
    if head or not without:
        return opening._replace(head=start + head.removeprefix(without))
    # Llama 2 opens every user turn with BOS, which is taken off only the first.
    first, only = first._replace(open=first.open.removeprefix(without)), only or last
    only = only and only._replace(open=only.open.removeprefix(without))
    return Opening(start, first, last, only, first if holder is opening.first else holder)


def _writable_tools(template: Template) -> "ToolFormat | None":
    """Engines that take no Jinja have only JSON to write tools with, and parse only JSON calls."""
    tools = template.variant(TOOLS).format.tools
    if not (tools and tools.results and tools.definitions and tools.arguments.style == "json"):
        return None
    call = tools.opening + tools.before + tools.after + tools.closing
    if call.count("{") != call.count("}"):  # llama-server does not start with a template that writes this
        return None
    prompts = tools.definitions.with_system, tools.definitions.without_system
    listed = all("{{user}}" in p and TOOL_LIST in p and "{{name}}" not in p for p in prompts)
    return tools if listed and "{{system}}" in prompts[0] and tools.definitions.spelling != "other" else None


def _tool_openings(template: Template, tools: "ToolFormat", layout: Layout, plain: Openings) -> Openings:
    from chatplate.probing.samples import date_formats, with_date_slots

    definitions = tools.definitions
    assert definitions
    formats = date_formats(template.variant(TOOLS).format.prober)
    prompts = (definitions.with_system.replace("{{system}}", SYSTEM), definitions.without_system)
    with_system, bare = (
        _with_tools(with_date_slots(prompt, formats, time.localtime()), own, layout, definitions.place)
        for prompt, own in zip(prompts, plain, strict=True)
    )
    if with_system.last and SYSTEM in with_system.first.open:
        with_system = with_system._replace(last=bare.last, only=with_system.last)
    return Openings(with_system, bare)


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
