"""A template's Format, cut into the pieces from which another dialect is written."""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from chatplate.conversion.battery import TOOLS
from chatplate.errors import ConversionError
from chatplate.probing.alignment import NAME
from chatplate.probing.calls import ToolFormat
from chatplate.probing.calls.definitions import LISTED, SYSTEM, USER
from chatplate.probing.layout import BOS, EOS, Layout, Tail, Turn
from chatplate.probing.markers import MARKER, shared_start
from chatplate.probing.reasoning import ReasoningFormat
from chatplate.probing.samples import date_formats, with_date_slots
from chatplate.template import Template

_ASKED = [{"role": "user", "content": USER}]


class Heads(NamedTuple):
    """All that comes before the first question."""

    with_system: str
    without_system: str


@dataclass(frozen=True)
class Plan:
    layout: Layout
    heads: Heads
    opens: bool  # the heads also open the first question's turn, except those before a `tool_question`
    reasoning: ReasoningFormat | None
    tools: ToolFormat | None  # only if calls, results and definitions can all be written
    tool_heads: Heads | None = None
    tool_question: Turn | None = None  # the last question's turn, if that is where the tools go

    @property
    def first_turns(self) -> tuple[Turn, Turn]:
        """The first question's turn, after system text and without any."""
        layout = self.layout
        alone = layout.first_user or layout.user
        if layout.system_place == "last_user":
            return alone, alone
        held = layout.system_user or layout.user
        return held, alone if layout.default_system is None else held


def layout_of(template: Template) -> Layout:
    """With the generation prompt apart from the turns, even if the source always writes it."""
    layout = template.format.layout
    if layout is None:
        raise ConversionError(f"{template.script.name} cannot be converted: {template.format.layout_problem}")
    if template.script.dialect == "jinja":
        return layout
    layout = layout._replace(ending="", last_assistant=None, after_assistant=None)
    close = layout.user.close
    if layout.generation_prompt or layout.assistant.open:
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
    """`start` is put before the heads, and `without` is taken off their beginning."""
    layout = with_tokens(layout_of(template), template)
    heads = Heads(*(_head(layout, system) for system in ([{"role": "system", "content": SYSTEM}], [])))
    written = _writable_tools(template)
    tool_heads, question = _with_tools(template, written, layout, heads) if written else (None, None)
    user = layout.user.open
    # A BOS that is part of every question's turn is taken off only the first.
    opens_with_bos = bool(without) and user.startswith(without) and user in heads
    opens = opens_with_bos or not all(head.endswith(user) for head in (*heads, *(tool_heads or ())))

    def finished(pair: Heads, opens: bool) -> Heads:
        return Heads(*(start + (h if opens else h.removesuffix(user)).removeprefix(without) for h in pair))

    tool_heads = tool_heads and finished(tool_heads, opens and not question)
    return Plan(
        layout, finished(heads, opens), opens, template.format.reasoning, written, tool_heads, question
    )


def _head(layout: Layout, system: list[dict[str, str]]) -> str:
    if layout.system_place == "last_user":
        return layout.start + (layout.first_user or layout.user).open
    return layout.write([*system, *_ASKED], False).partition(USER)[0]


def _writable_tools(template: Template) -> ToolFormat | None:
    """Engines that take no Jinja have only JSON to write tools with, and parse only JSON calls."""
    tools = template.variant(TOOLS).format.tools
    if not (tools and tools.results and tools.definitions and tools.arguments.style == "json"):
        return None
    call = tools.opening + tools.before + tools.after + tools.closing
    if call.count("{") != call.count("}"):  # llama-server does not start with a template that writes this
        return None
    prompts = tools.definitions.with_system, tools.definitions.without_system
    listed = (
        all(USER in prompt and LISTED in prompt and NAME not in prompt for prompt in prompts)
        and SYSTEM in prompts[0]
    )
    return tools if listed and tools.definitions.spelling != "other" else None


def _with_tools(
    template: Template, tools: ToolFormat, layout: Layout, heads: Heads
) -> tuple[Heads, Turn | None]:
    definitions = tools.definitions
    assert definitions
    formats = date_formats(template.variant(TOOLS).format.prober)
    (with_system, _, _), (bare, _, close) = (
        with_date_slots(prompt, formats, time.localtime()).partition(USER)
        for prompt in (definitions.with_system, definitions.without_system)
    )
    if definitions.place == "first" and LISTED in bare and layout.system_place != "last_user":
        return Heads(with_system, bare), None
    user = layout.user
    cut = bare.partition(LISTED)[0].rfind(user.open) if user.open else -1
    if cut < 0:
        cut = len(shared_start(bare, heads.without_system.removesuffix(user.open)))
    opening = bare[cut:]
    head = (
        with_system.removesuffix(opening) + user.open if with_system.endswith(opening) else heads.with_system
    )
    close = close if LISTED in close else user.close
    return Heads(head, bare[:cut] + user.open), Turn(opening, close, user.trim)
