"""Everything that probing finds. Each part is imported and probed when first asked for, and once."""

from dataclasses import asdict, is_dataclass
from functools import cached_property
from typing import Any

from chatplate.conversation.samples import ASKING, sample_chat
from chatplate.fitting import Fitter
from chatplate.model import Model
lazy from chatplate.fitting.capabilities import Capabilities
lazy from chatplate.probing.calls import ToolFormat, ToolUse, probe_calls, probe_tools
lazy from chatplate.probing.dates import date_formats
lazy from chatplate.probing.family import family_of
lazy from chatplate.probing.layout import BOS, Layout
lazy from chatplate.probing.learn import Learned, learn_layout
lazy from chatplate.probing.prober import Prober
lazy from chatplate.probing.reasoning import ReasoningFormat, probe_reasoning
lazy from chatplate.probing.stop import probe_stop
lazy from chatplate.probing.turn import AssistantTurn, probe_turn
lazy from chatplate.probing.wording import Wording, read_wording

_FACTS = (
    "family",
    "layout",
    "layout_problem",
    "writes_bos",
    "stop",
    "variables",
    "shapes",
    "tools",
    "reasoning",
    "turn",
)


class Format:
    """How a template lays out a conversation, learned from what it renders."""

    def __init__(self, fitter: Fitter, model: Model | None = None) -> None:
        self._fitter = fitter
        self._model = model or Model()
        self._tokens = fitter.renderer.special_tokens

    @cached_property
    def _prober(self) -> Prober:
        return Prober(self._fitter)

    @cached_property
    def _learned(self) -> Learned:
        return learn_layout(self._prober)

    @property
    def layout(self) -> Layout | None:
        """How it writes system, user and assistant text. None if it renders no such chat."""
        return self._learned.layout

    @property
    def layout_problem(self) -> str | None:
        """Why there is no layout, or where the layout's prompts are not the template's."""
        return self._learned.problem

    @cached_property
    def family(self) -> str | None:
        """The name of the built-in whose turns it writes."""
        return self.layout and family_of(self.layout, self._tokens)

    @cached_property
    def writes_bos(self) -> bool:
        """Whether its prompts start with the model's BOS."""
        bos = self._tokens.get("bos_token") or BOS
        prompt = self._prober.render([ASKING], variables={"bos_token": bos}, generation_prompt=True)
        return (prompt or "").lstrip().startswith(bos)

    @cached_property
    def stop(self) -> tuple[str, ...]:
        """The strings that end a reply."""
        return probe_stop(self._prober, self.layout, self.tools, self.reasoning)

    @property
    def variables(self) -> frozenset[str]:
        """Every name that it reads, `messages` and `bos_token` included."""
        return self._fitter.renderer.program.variables

    @property
    def shapes(self) -> Capabilities:
        """The roles, orders and kinds of content that it takes."""
        return self._fitter.shapes

    @cached_property
    def tools(self) -> ToolFormat | None:
        return probe_tools(self._prober)

    @cached_property
    def calls(self) -> ToolUse:
        """How the model is to call tools, whether or not the template ever writes a call."""
        return probe_calls(
            self._prober, self.tools, lambda: [token.text for token in self._model.added_tokens() or ()]
        )

    @cached_property
    def reasoning(self) -> ReasoningFormat | None:
        return probe_reasoning(self._prober)

    @cached_property
    def turn(self) -> AssistantTurn:
        """An assistant's turn: its header, reasoning, call syntax and ends."""
        ends = [*filter(None, [self._tokens.get("eos_token")]), *self._model.end_tokens]
        return probe_turn(self._prober, self.stop, ends, self.tools, self.reasoning, lambda: self.calls)

    @cached_property
    def wording(self) -> Wording:
        """The strings that it can write, and those that it looks for in a message."""
        return read_wording(self._fitter.renderer.program.tree, self._tokens)

    @cached_property
    def example(self) -> str:
        """Its prompt for a system, user, assistant and user message, each a sentinel; "" if it has none."""
        return self._prober.render(sample_chat("SUAU"), generation_prompt=True) or ""

    @cached_property
    def date_formats(self) -> list[str]:
        """The strftime formats in which it might write today's date."""
        return date_formats(self._fitter.renderer.program)

    def to_dict(self) -> dict[str, Any]:
        """All of it, as JSON data."""
        return {name: _as_json(getattr(self, name)) for name in _FACTS}


def _as_json(value: Any) -> Any:
    if hasattr(value, "to_dict"):
        value = value.to_dict()
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, frozenset | set):
        return sorted(value)
    return [_as_json(item) for item in value] if isinstance(value, list | tuple) else value
