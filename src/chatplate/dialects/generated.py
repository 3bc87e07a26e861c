"""What a writer is given, and what it hands to the proof."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from chatplate.conversation import Conversation
from chatplate.dialects.plan import Plan, layout_of, unknown_tokens
from chatplate.template import Template

type Version = tuple[int, ...]
type Status = Literal["exact", "different", "not expressible"]


class Outcome(NamedTuple):
    """How one area of conversation comes through a conversion."""

    area: str
    status: Status
    detail: str = ""
    by_engine: bool = False  # the engine changes the request before any template runs, and that is all
    is_fatal: bool = False  # basic chat is affected
    diff: tuple[str, ...] = ()  # the source's prompt ("-") and the result's ("+"), where they part

    def __str__(self) -> str:
        verdict = f"{self.area}: {self.status}" + (f": {self.detail}" if self.detail else "")
        return "\n  ".join((verdict, *self.diff))


class Settings(NamedTuple):
    stop: tuple[str, ...]
    base: str | None = None
    context_length: int | None = None
    ollama_version: Version | None = None  # None: a recent release
    base_renderer: str = ""  # the built-in renderer that Ollama's model `base` passes on

    def has(self, since: Version) -> bool:
        """Whether the Ollama that this is for has what came with that release."""
        return self.ollama_version is None or self.ollama_version >= since


@dataclass(frozen=True)
class Generated:
    files: dict[str, str]  # the main one first
    read_back: Template  # from `files`, by the reader of their dialect
    notes: tuple[str, ...] = ()
    outcomes: tuple[Outcome, ...] = ()  # what the writer knows without rendering
    # Each thing that the engine does to a request before any template runs, after its description.
    preprocessing: tuple[tuple[str, Callable[[Conversation], Conversation]], ...] = ()
    json_spelling: str = ""  # how the engine's JSON differs from Python's
    thinking: bool | None = None  # what a request must say, to get the source's default
    is_copy: bool = False  # the source's own text, so nothing has been fitted into it
    adds_bos: bool = False  # one side leaves the leading BOS to its engine
    parser: str = ""  # the built-in parser that a Modelfile names
    no_tools: str = ""  # why the result takes no tools
    exchange: str | None = None  # for a target that is meant for one question: the area that it must keep


def engine_bos(template: Template, engine: str) -> tuple[str, tuple[str, ...]]:
    """The leading BOS to leave out because the engine adds it, and a note if that is a guess."""
    model = template.model
    bos = model.special_tokens.get("bos_token", "")
    if not template.format.writes_bos or model.adds_bos is False:
        return "", ()
    if model.adds_bos is None and bos and bos in layout_of(template).assistant.open:
        return "", ()  # SmolLM2's is the marker of every turn, so no engine is likely to add one
    note = f"the leading BOS is left to {engine}, which adds it if the GGUF has add_bos_token set"
    return bos, () if model.adds_bos else (note,)


def token_outcomes(template: Template) -> tuple[Outcome, ...]:
    """For a dialect whose templates cannot ask for the model's tokens."""
    names = " and ".join(unknown_tokens(layout_of(template), template))
    detail = (
        f"the turns need the model's {names}, which is unknown: "
        "convert MODEL --template FILE, or give it with --bos or --eos"
    )
    return (Outcome("special tokens", "not expressible", detail, is_fatal=True),) if names else ()


def why_no_tools(learned: Plan, written: Plan) -> str:
    if not learned.tools:
        return "the source's text for tools, calls or results follows no pattern that can be copied"
    return "" if written.tools else "this target can list tools and write arguments only as JSON"
