"""What Ollama and LocalAI have in common: their templates cannot ask for the model's tokens."""

from chatplate.conversion.draft import Outcome
from chatplate.conversion.plan import layout_of, unknown_tokens
from chatplate.template import Template


def engine_bos(template: Template, engine: str) -> tuple[str, tuple[str, ...]]:
    """The leading BOS to leave out because the engine adds it, and a note if that is a guess."""
    model = template.model
    bos = model.special_tokens.get("bos_token", "")
    if not template.format.writes_bos or model.adds_bos is False:
        return "", ()
    if model.adds_bos is None and bos and bos in layout_of(template).assistant.open:
        return "", ()  # it is the marker of every turn, so no engine is likely to add one
    note = f"the leading BOS is left to {engine}, which adds it if the GGUF has add_bos_token set"
    return bos, () if model.adds_bos else (note,)


def token_outcomes(template: Template) -> tuple[Outcome, ...]:
    names = " and ".join(unknown_tokens(layout_of(template), template))
    detail = (
        f"the turns need the model's {names}, which is unknown: "
        "convert MODEL --template FILE, or give it with --bos or --eos"
    )
    return (Outcome("special tokens", "not expressible", detail, is_fatal=True),) if names else ()
