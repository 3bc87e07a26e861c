"""Faults in how turns follow one another."""

from collections.abc import Iterator

from chatplate.checks.engines import engines_of
from chatplate.checks.findings import TRANSFORMERS, Finding, Severity
from chatplate.checks.lines import Lines
from chatplate.conversation import Conversation, samples
from chatplate.conversion.cases import CALLING, LONG_CHAT, LONG_TEXT, TOOLS, messages_of
from chatplate.conversion.proof import first_difference
from chatplate.probing.layout import Layout, fill
from chatplate.probing.markers import agreement
from chatplate.probing.prober import Prober
from chatplate.template import Template

_ASKED = messages_of("U")


def check(template: Template, lines: Lines) -> Iterator[Finding]:
    format = template.format
    if layout := format.layout:
        yield from list(_generation_prompt(template, layout, lines)) or _prefix(template, layout, lines)
        yield from _history(template, lines)
        yield from _date(layout, lines)
    if format.calls.lists_tools and not format.tools and _writes_arguments(template):
        yield Finding.of(
            "unparsable-calls",
            "a tool call, as it writes one, cannot be read back from a reply",
            line=lines.holding("tool_calls"),
            conversation=[*_ASKED, CALLING],
            tools=TOOLS,
        )


def _writes_arguments(template: Template) -> bool:
    chat = [samples.ASKING, samples.calling(1), *samples.results(1)]
    prompt = Prober(template.variant().fitter).render(chat, tools=samples.TOOLS, fit=False) or ""
    return samples.ARGUMENTS["kzqa"] in prompt


def _generation_prompt(template: Template, layout: Layout, lines: Lines) -> Iterator[Finding]:
    format, tokens = template.format, template.model.special_tokens
    prompt, header, ending = (
        fill(t, tokens) for t in (layout.generation_prompt, layout.assistant.open, layout.ending)
    )
    if reasoning := format.reasoning:
        tags = reasoning.open.strip(), reasoning.close.strip()
        prompt, header = (text.partition(tags[0])[0].partition(tags[1])[0] for text in (prompt, header))
    line = lines.reading("add_generation_prompt", last=True)
    if not layout.generation_prompt.strip() and header.strip():
        message = f"a prompt does not end with {header!r}, so the model is not told that it is its turn"
        yield Finding.of("missing-generation-prompt", message, line=line, conversation=_ASKED)
    elif layout.ending == layout.generation_prompt and ending.strip() and template.script.dialect == "jinja":
        message = f"it writes {ending!r} even when add_generation_prompt is false, as it is in training"
        line = line or lines.writing(Conversation(_ASKED), ending.strip())
        yield Finding.of(
            "constant-generation-prompt", message, line=line, conversation=_ASKED, engines=(TRANSFORMERS,)
        )
    elif not (header.startswith(prompt) or prompt.startswith(header)):
        message = f"it asks for a reply with {prompt!r:.80}, but opens earlier replies with {header!r:.80}"
        yield Finding.of("generation-prompt-mismatch", message, line=line, conversation=messages_of("UAU"))


def _prefix(template: Template, layout: Layout, lines: Lines) -> Iterator[Finding]:
    prober, asking = (
        Prober(template.variant().fitter),
        fill(layout.generation_prompt, template.model.special_tokens),
    )
    for letters in ("U", "SU"):
        longer = messages_of(f"{letters}AU")
        first, second = (
            prober.render(chat, generation_prompt=True) for chat in (messages_of(letters), longer)
        )
        if first and second and not second.startswith(first.rstrip()):
            difference = first_difference(first, second, ("the first", "the next"))
            # Reasoning models drop the `<think>` that ended the prompt, which costs only a few tokens.
            same = agreement(first, second)
            severity: Severity = "note" if same >= len(first) - len(asking) else "warning"
            yield Finding.of(
                "unstable-prefix",
                f"a prompt is not the start of the next one, so the engine's cache misses: {difference}",
                severity,
                line=lines.writing(
                    Conversation(messages_of(letters), add_generation_prompt=True), first[same:]
                ),
                conversation=longer,
                engines=tuple(name for name in engines_of(template.script) if name != TRANSFORMERS),
            )
            return


def _history(template: Template, lines: Lines) -> Iterator[Finding]:
    """The probes are short, and some templates keep only the last few turns, or the start of a text."""
    prober = Prober(template.variant().fitter)

    def loses(turns: int) -> bool:
        prompt = prober.render(messages := messages_of("UA" * turns + "U", "{}."), generation_prompt=True)
        return prompt is None or any(message["content"] not in prompt for message in messages)

    if loses(longest := LONG_CHAT.count("A")):
        turns = next(turns for turns in range(1, longest + 1) if loses(turns))
        message = f"it silently drops messages once a chat has {2 * turns + 1}"
        line = lines.loop_writing(Conversation(_ASKED), _ASKED[0]["content"])
        yield Finding.of("dropped-message", message, line=line, conversation=messages_of("UA" * turns + "U"))
    if prober.render(long := messages_of("U", LONG_TEXT), generation_prompt=True) is None:
        line = lines.writing(Conversation(_ASKED), _ASKED[0]["content"])
        yield Finding.of("dropped-message", "it cuts or refuses a long message", line=line, conversation=long)


def _date(layout: Layout, lines: Lines) -> Iterator[Finding]:
    if "{{today:" in repr(layout):
        message = "its prompts hold today's date, so they change from day to day"
        yield Finding.of("date-dependent", message, line=lines.reading("strftime_now"), conversation=_ASKED)
