"""Faults between a template and its model's tokens."""

from collections.abc import Iterator
from contextlib import suppress

from chatplate.checks.findings import Finding
from chatplate.conversion.battery import messages_of
from chatplate.errors import SourceError
from chatplate.probing.layout import fill
from chatplate.probing.markers import MARKER
from chatplate.template import Template

_ASKED = messages_of("U")


def check(template: Template) -> Iterator[Finding]:
    if prompt := template.format.prober.render(_ASKED, generation_prompt=True):
        yield from _bos(template, prompt)
        unknown = list(_unknown_markers(template))
        yield from unknown
        yield from _stop(template, is_certain=not unknown)


def _bos(template: Template, prompt: str) -> Iterator[Finding]:
    model, is_jinja = template.model, template.script.dialect == "jinja"
    if not (bos := model.special_tokens.get("bos_token")):
        return
    start = prompt.lstrip()
    if not start.startswith(bos):
        if model.adds_bos and is_jinja:
            message = f"the model wants {bos!r} first, and transformers and vLLM add none to a chat"
            yield Finding.of("missing-bos", message, conversation=_ASKED)
        return
    if start.removeprefix(bos).lstrip().startswith(bos):
        cause = "it writes"
    elif model.adds_bos and not is_jinja:
        cause = "it writes a BOS, and so does the engine, so the model gets"
    elif model.adds_bos and start != prompt:
        cause = "whitespace before its BOS keeps llama.cpp from removing that one, so the model gets"
    else:
        return
    yield Finding.of("double-bos", f"{cause} {bos!r} twice", conversation=_ASKED)


def _stop(template: Template, is_certain: bool) -> Iterator[Finding]:
    """With no model and no config, nothing is known about where an engine would stop."""
    model, ends = template.model, template.format.stop
    stops = (*template.declared_stop, *model.end_tokens)
    if (
        ends
        and stops
        and not any(
            stop.strip() in end or end.strip() in stop for end in ends for stop in stops if stop.strip()
        )
    ):
        message = (
            f"an answer ends with {ends[0]!r}, but an engine stops only at {', '.join(map(repr, stops))}"
        )
        is_error = is_certain and model.end_tokens and MARKER.fullmatch(ends[0])
        yield Finding.of(
            "unstopped-turn", message, None if is_error else "warning", conversation=messages_of("UA")
        )


def _unknown_markers(template: Template) -> Iterator[Finding]:
    layout, model = template.format.layout, template.model
    with suppress(SourceError):
        if layout and (added := model.added_tokens()) is not None:
            texts = (*layout.user[:2], *layout.assistant[:2], layout.generation_prompt)
            markers = dict.fromkeys(MARKER.findall(fill(" ".join(texts), model.special_tokens)))
            known = {token.text.strip() for token in added} | set(model.special_tokens.values())
            if unknown := [marker for marker in markers if marker not in known]:
                message = f"the model has no token for {', '.join(map(repr, unknown))}"
                yield Finding.of("unknown-marker", message, conversation=messages_of("UAU"))
