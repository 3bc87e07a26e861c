"""Faults in how turns follow one another."""

from collections.abc import Iterator

from jinja2 import nodes

from chatplate.checks.findings import Finding
from chatplate.conversion.battery import CALLING, TOOLS, messages_of
from chatplate.conversion.proof import first_difference
from chatplate.format import Format
from chatplate.probing.layout import Layout, fill
from chatplate.replies import calls_problem
from chatplate.template import Template

_ASKED = messages_of("U")


def check(template: Template) -> Iterator[Finding]:
    format = template.format
    if layout := format.layout:
        yield from list(_generation_prompt(template, layout)) or _prefix(format)
        yield from _history(template)
    yield from _date(template)
    calling = [*_ASKED, CALLING]
    fitted = format.shapes.fix("call")
    writes_calls = (
        format.shapes.fix("tools") is not None
        and fitted is not None
        and all(r.name != "call-as-text" for r in fitted)
    )
    if writes_calls and calls_problem(format) and format.prober.render(calling, tools=TOOLS):
        yield Finding.of(
            "unparsable-calls", "a call, as it writes one, does not parse back", conversation=calling
        )


def _generation_prompt(template: Template, layout: Layout) -> Iterator[Finding]:
    format, tokens = template.format, template.model.special_tokens
    prompt, header, ending = (
        fill(t, tokens) for t in (layout.generation_prompt, layout.assistant.open, layout.ending)
    )
    if reasoning := format.reasoning:
        tags = reasoning.open.strip(), reasoning.close.strip()
        prompt, header = (text.partition(tags[0])[0].partition(tags[1])[0] for text in (prompt, header))
    line = _line_of(template, "add_generation_prompt")
    if not layout.generation_prompt.strip() and header.strip():
        message = f"a prompt ends without {header!r}, which opens every answer"
        yield Finding.of("missing-generation-prompt", message, line=line, conversation=_ASKED)
    elif layout.ending == layout.generation_prompt and ending.strip() and template.script.dialect == "jinja":
        message = f"it writes {ending!r} even when add_generation_prompt is false, as it is in training"
        yield Finding.of("constant-generation-prompt", message, line=line, conversation=_ASKED)
    elif not (header.startswith(prompt.rstrip(" ")) or prompt.startswith(header.rstrip(" "))):
        message = f"it asks for a reply with {prompt!r:.80}, but opens earlier answers with {header!r:.80}"
        yield Finding.of("generation-prompt-mismatch", message, line=line, conversation=messages_of("UAU"))


def _prefix(format: Format) -> Iterator[Finding]:
    for letters in ("U", "SU"):
        first, second = (
            format.prober.render(messages_of(chat), generation_prompt=True)
            for chat in (letters, f"{letters}AU")
        )
        if first and second and not second.startswith(first.rstrip()):
            difference = first_difference(first, second, ("a prompt", "the next turn's"))
            message = f"the engine cannot reuse all of a prompt for the next turn: {difference}"
            yield Finding.of("unstable-prefix", message, conversation=messages_of(f"{letters}AU"))
            return


def _history(template: Template) -> Iterator[Finding]:
    """The probes are short, and some templates keep only the last few turns."""
    renderer = template.format.prober

    def loses(turns: int) -> bool:
        prompt = renderer.render(messages := messages_of("UA" * turns + "U", "{}."), generation_prompt=True)
        return prompt is None or any(message["content"] not in prompt for message in messages)

    if loses(longest := 16):
        turns = next(turns for turns in range(1, longest + 1) if loses(turns))
        message = f"it does not write all of a chat of {2 * turns + 1} messages"
        yield Finding.of("dropped-message", message, conversation=messages_of("UA" * turns + "U"))


def _date(template: Template) -> Iterator[Finding]:
    layout = template.format.layout
    if layout and "{{today:" in repr(layout):
        line = _line_of(template, "strftime_now")
        yield Finding.of("date-dependent", "its prompts hold today's date", line=line, conversation=_ASKED)


def _line_of(template: Template, variable: str) -> int | None:
    names = template.variant().renderer.program.tree.find_all(nodes.Name)
    is_own_text = template.script.dialect == "jinja"
    return next((node.lineno for node in names if node.name == variable and is_own_text), None)
