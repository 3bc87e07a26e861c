"""`fix`: a repaired template, and the proof that it gives what `render` gives."""

from collections.abc import Iterator
from itertools import groupby, islice

from chatplate.conversion.proof import diff, prove
from chatplate.conversion.result import Conversion
from chatplate.dialects.generated import Outcome, Settings
from chatplate.dialects.jinja import writer
from chatplate.errors import ConversionError, Error
from chatplate.repair import NOTHING, RepairedText, repair
from chatplate.repair.cases import AREAS, TRAINING_CASES, WITH_TOOLS
from chatplate.repair.choice import Expected, render
from chatplate.repair.clock import StoppedSource
from chatplate.repair.marks import marked_spans, trained_prompt, trained_spans
from chatplate.repair.source import forbidden_calls
from chatplate.sources.folder import DEFAULT_FILE
from chatplate.template import Template
from chatplate.variant import Variant

_TARGETS = ("jinja", "gguf", "hf")


def fix(template: Template, training: bool = False, *, target: str = "jinja") -> Conversion:
    """The template with fitting built in, for engines that do none. `.notes` names each repair.

    `training` adds `{% generation %}` marks. With the target "gguf" or "hf", `save` writes the whole model.
    """
    if not isinstance(template, Template):
        raise Error(f"fix takes a Template, not {type(template).__name__}: chatplate.load makes one")
    if target not in _TARGETS:
        raise Error(f"{target!r} is not a target of fix: choose from {', '.join(_TARGETS)}")
    repaired = repair(template, training)
    texts = repaired.texts
    if not any(one.fitted for text in texts for one in text.expected):
        raise ConversionError(
            "nothing is written, as the template renders no chat: `chatplate check` says why"
        )
    proof = [*_translation(repaired.original), *_proof(texts, training)]
    if fatal := next((outcome for outcome in proof if outcome.is_fatal), None):
        raise ConversionError(f"nothing is written, as the result would change a sound prompt\n{fatal}")
    notes = dict.fromkeys(note for text in texts for note in text.repairs) or [NOTHING]
    if target != "jinja" and texts[1:]:  # a model holds the text for tools apart
        files = writer.write_for_model(repaired.template, Settings(())).files
    else:
        files = {DEFAULT_FILE: repaired.text}
    return Conversion(target, files, tuple(proof), (), tuple(notes), template.model)


def _translation(template: Template) -> list[Outcome]:
    """What a template in another dialect loses on its way to Jinja."""
    if template.script.dialect == "jinja":
        return []
    outcomes = prove(template, writer.write(template, Settings(tuple(template.stop))))
    return [one._replace(area=f"{one.area}, as Jinja") for one in outcomes if one.status != "exact"]


def _proof(texts: list[RepairedText], training: bool) -> Iterator[Outcome]:
    results: list[tuple[Expected, Outcome | None]] = []
    masks: list[Outcome] = []
    for text in texts:
        fixed = Variant(StoppedSource(text.text, "the repaired template"), text.reference.model, ())
        results += [(one, _compare(one, fixed)) for one in text.expected]
        masks += _masks(fixed, text) if training else []
        for name in islice(forbidden_calls(text.reference.renderer.program.tree), 1):
            detail = f"it still calls {name}(), which transformers' sandbox forbids: rewrite that by hand"
            yield Outcome("sandbox", "not expressible", detail)
    # A chat that falls short without tools does so with them too, and the tools are not the cause.
    repeats = {WITH_TOOLS + one.case.title for one, loss in results if loss}
    results = [
        (one, loss) for one, loss in results if not loss or loss.is_fatal or one.case.title not in repeats
    ]
    results.sort(key=lambda result: AREAS.index(result[0].case.area))
    for area, group in groupby(results, lambda result: result[0].case.area):
        cases = list(group)
        if losses := [loss for _, loss in cases if loss]:
            worst = max(losses, key=lambda loss: (loss.is_fatal, loss.status == "not expressible"))
            more = f"; {len(losses)} of {len(cases)} chats fall short" * bool(losses[1:])
            yield worst._replace(detail=worst.detail + more)
        elif judged := [one for one, _ in cases if one.fitted is not None or one.unfitted is not None]:
            mended = sum(not one.is_sound for one in judged)
            chats = f"{len(judged)} chat{'s' * (len(judged) > 1)}"
            yield Outcome(area, "exact", f"{mended} of {chats} mended" if mended else f"{chats} unchanged")
    if training:
        unmarked = Outcome("training", "not expressible", "no chat has an answer that can be marked")
        yield max(masks, key=lambda one: one.status != "exact", default=unmarked)


def _masks(fixed: Variant, text: RepairedText) -> Iterator[Outcome]:
    """How the marks compare with the mask of `encode_with_mask`."""
    for case in TRAINING_CASES:
        prompt = (
            trained_prompt(text.reference, case) if text.with_tools in (None, bool(case.chat.tools)) else None
        )
        if prompt is None or render(fixed, case.chat) != prompt.text:
            continue
        ours, marked = trained_spans(prompt), marked_spans(fixed, case.chat)
        if marked != ours:
            lines = diff(_bracketed(prompt.text, ours), _bracketed(prompt.text, marked))
            yield Outcome(
                "training", "different", f"with {case.title}, ⟦the marks⟧ are not the mask", diff=lines
            )
        elif missing := next((reply.missing for reply in prompt.trained if reply.missing), ""):
            detail = (
                f"with {case.title}, the template writes no {missing!r} for the model to learn to stop at"
            )
            yield Outcome("training", "not expressible", detail)
        else:
            yield Outcome("training", "exact", "the marks cover each answer and its stop token")


def _bracketed(text: str, spans: list[tuple[int, int]]) -> str:
    for start, end in reversed(spans):
        text = f"{text[:start]}⟦{text[start:end]}⟧{text[end:]}"
    return text


def _compare(expected: Expected, fixed: Variant) -> Outcome | None:
    """The loss, if there is one."""
    area, title, chat = expected.case.area, expected.case.title, expected.case.chat
    actual = render(fixed, chat)
    if actual == expected.fitted:
        return None
    if expected.fitted is None:
        detail = f"with {title}, the prompt leaves something out (render refuses such a chat)"
        return Outcome(area, "not expressible", detail)
    lines = diff(expected.fitted, actual) if actual is not None else ()
    if expected.is_sound:
        return Outcome(area, "different", f"with {title}", is_fatal=True, diff=lines)
    if actual is None or actual == expected.unfitted:
        steps = " and ".join(dict.fromkeys(rule.description for rule in expected.steps))
        state = "the template still fails" if actual is None else "the prompt is still damaged"
        return Outcome(area, "not expressible", f"with {title}, {state} (in render, {steps})", diff=lines)
    return Outcome(
        area, "different", f"with {title}, the chat is reshaped otherwise than by render", diff=lines
    )
