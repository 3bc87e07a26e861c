"""Faults between a template and its model's tokens."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from chatplate.checks.engines import engines_of
from chatplate.checks.findings import LLAMA_CPP, ON_JINJA2, TRANSFORMERS, Finding, Severity, listed
from chatplate.checks.lines import Lines
from chatplate.conversion.cases import messages_of
from chatplate.errors import SourceError
from chatplate.probing.layout import fill
from chatplate.probing.markers import MARKER
from chatplate.probing.prober import Prober
from chatplate.sources.folder import FolderModel
from chatplate.template import Template

_ASKED, _ANSWERED = messages_of("U"), messages_of("UA")
# llama.cpp stops at a token with one of these texts, whatever the GGUF says.
LLAMA_CPP_ENDS = frozenset(
    "<|eot_id|> <|eom_id|> <|im_end|> <|end|> <|return|> <|call|> <|endoftext|> <|end_of_text|> </s> "
    "<end_of_turn> <turn|> <eos> <end_of_utterance> <EOT> [EOT] [EOS] <｜end▁of▁sentence｜>".split()
)


def check(template: Template, lines: Lines) -> Iterator[Finding]:
    if prompt := Prober(template.variant().fitter).render(_ASKED, generation_prompt=True):
        yield from _bos(template, prompt, lines)
        unknown = list(_unknown_markers(template, lines))
        yield from unknown
        yield from list(_stop(template, lines, is_certain=not unknown)) or _generation_config(template, lines)
    yield from _padding(template)


def _bos(template: Template, prompt: str, lines: Lines) -> Iterator[Finding]:
    model, is_jinja = template.model, template.script.dialect == "jinja"
    if not (bos := model.special_tokens.get("bos_token")):
        return
    start = prompt.lstrip()
    if not start.startswith(bos):
        if model.adds_bos and is_jinja:
            message = f"the model expects {bos!r} first, but neither the template nor the engine adds it"
            yield Finding.of("missing-bos", message, line=1, conversation=_ASKED, engines=ON_JINJA2)
        return
    engines = engines_of(template.script)
    if start.removeprefix(bos).lstrip().startswith(bos):
        cause = "it writes"
    elif model.adds_bos and not is_jinja:
        cause = "it writes a BOS, and so does the engine, so the model gets"
    elif model.adds_bos and start != prompt:
        cause = "whitespace before its BOS keeps llama.cpp from removing that one, so the model gets"
        engines = (LLAMA_CPP,)
    else:
        return
    line = lines.reading("bos_token") or lines.holding(bos)
    yield Finding.of("double-bos", f"{cause} {bos!r} twice", line=line, conversation=_ASKED, engines=engines)


def _covers(stops: Sequence[str], ends: Sequence[str]) -> bool:
    return any(stop.strip() in end or end.strip() in stop for end in ends for stop in stops if stop.strip())


def _quoted(texts: Sequence[str]) -> str:
    return listed([repr(text) for text in texts], "or")


def _stop(template: Template, lines: Lines, is_certain: bool) -> Iterator[Finding]:
    """With no model and no config, nothing is known about where an engine would stop."""
    model, ends = template.model, template.format.stop
    stops = (*template.declared_stop, *model.end_tokens)
    if ends and stops and not _covers(stops, ends):
        is_known = is_certain and ends[0] in LLAMA_CPP_ENDS
        engines = tuple(name for name in engines_of(template.script) if not (is_known and name == LLAMA_CPP))
        is_error = is_certain and model.end_tokens and MARKER.fullmatch(ends[0])
        yield Finding.of(
            "unstopped-turn",
            f"a reply ends with {ends[0]!r}, but generation stops only at {_quoted(stops)}, so it runs on",
            None if is_error else "warning",
            line=lines.holding(ends[0]),
            conversation=_ANSWERED,
            engines=engines,
        )


def _generation_config(template: Template, lines: Lines) -> Iterator[Finding]:
    """transformers' `generate` reads only that file. vLLM stops at the tokenizer's EOS too."""
    model, ends = template.model, template.format.stop
    stops = model.own_vocabulary.generation_end_tokens if isinstance(model, FolderModel) else ()
    if stops and ends and _covers(model.end_tokens, ends) and not _covers(stops, ends):
        message = (
            f"a reply ends with {ends[0]!r}, but generate() stops only at {_quoted(stops)}, so it runs on"
        )
        line = lines.holding(ends[0]) or lines.reading("eos_token")
        yield Finding.of(
            "generation-config", message, line=line, conversation=_ANSWERED, engines=(TRANSFORMERS,)
        )


def _padding(template: Template) -> Iterator[Finding]:
    """Trainers leave padding out of the loss, and many find it by its id."""
    tokens = template.model.special_tokens
    if (pad := tokens.get("pad_token")) and pad in (tokens.get("eos_token"), *template.format.stop):
        message = f"the pad token {pad!r} also ends a reply: a fine-tune that masks it never learns to stop"
        severity: Severity = (
            "warning" if isinstance(template.model, FolderModel) else "note"
        )  # a GGUF is not trained
        yield Finding.of("pad-is-eos", message, severity, engines=(TRANSFORMERS,))


def _unknown_markers(template: Template, lines: Lines) -> Iterator[Finding]:
    layout, model = template.format.layout, template.model
    with suppress(SourceError):
        if layout and (added := model.added_tokens()) is not None:
            texts = (*layout.user[:2], *layout.assistant[:2], layout.generation_prompt)
            markers = dict.fromkeys(MARKER.findall(fill(" ".join(texts), model.special_tokens)))
            known = {token.text.strip() for token in added} | set(model.special_tokens.values())
            if unknown := [marker for marker in markers if marker not in known]:
                message = f"the model has no token for {_quoted(unknown)}, so it reads that as ordinary text"
                yield Finding.of(
                    "unknown-marker", message, line=lines.holding(unknown[0]), conversation=messages_of("UAU")
                )
