"""What a writer is given, and what it hands to the proof."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from chatplate.conversation import Conversation
from chatplate.dialects.plan import layout_of, unknown_tokens
from chatplate.template import Template

Status = Literal["exact", "different", "not expressible"]


class Outcome(NamedTuple):
    """How one area of conversation comes through a conversion."""

    area: str
    status: Status
    detail: str = ""
    by_engine: bool = False  # the engine changes the request before any template runs, and that is all
    is_fatal: bool = False  # basic chat is affected

    def __str__(self) -> str:
        return f"{self.area}: {self.status}" + (f": {self.detail}" if self.detail else "")


class Settings(NamedTuple):
    stop: tuple[str, ...]
    base: str | None
    context_length: int | None


class Preprocessing(NamedTuple):
    """What an engine does to a request before any template runs."""

    apply: Callable[[Conversation], Conversation]
    description: str


@dataclass(frozen=True)
class Generated:
    files: dict[str, str]  # the main one first
    read_back: Template  # from `files`, by the reader of their dialect
    notes: tuple[str, ...] = ()
    outcomes: tuple[Outcome, ...] = ()  # what the writer knows without rendering
    preprocessing: Preprocessing | None = None
    is_copy: bool = False  # the source's own text, so nothing has been fitted into it
    adds_bos: bool = False  # one side leaves the leading BOS to its engine
    no_tools: str = "they are written only where the source lists them, and writes its calls, as JSON"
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
