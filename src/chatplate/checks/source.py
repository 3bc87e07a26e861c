"""Faults that a template's text gives away: escapes, hidden characters, the sandbox and secret phrases."""

import re
import unicodedata
from collections.abc import Iterator

from jinja2 import nodes
from jinja2.sandbox import modifies_known_mutable

from chatplate.checks.findings import ON_JINJA2, Finding, Severity, finding_for
from chatplate.conversation import Message
from chatplate.conversion.cases import messages_of
from chatplate.dialects.jinja import looks_escaped
from chatplate.errors import Error, LimitError, SandboxError
from chatplate.probing.prober import Prober
from chatplate.template import Template

_INTERNAL = re.compile(r"__\w+__|(?:gi|f|cr|tb)_(?:frame|code|globals|builtins|back)")
_LOADS_A_FILE = (nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)
_DISGUISING = re.compile(
    "[\u202a-\u202e\u2066-\u2069\U000e0000-\U000e007f]"
)  # reorder text, or spell it unseen
_WORD = re.compile(r"\w+")
_NEUTRAL = "Qz0zq"
_MOST_PHRASES = 2000


def check(template: Template) -> Iterator[Finding]:
    tree = template.variant().renderer.program.tree
    prompt = Prober(template.variant().fitter).render(messages_of("SUAU"), generation_prompt=True) or ""
    yield from _escapes(template, prompt)
    yield from _hidden_characters(template)
    for node in tree.find_all((nodes.Getattr, nodes.Const, *_LOADS_A_FILE)):
        name = getattr(node, "attr", getattr(node, "value", None))
        if isinstance(node, _LOADS_A_FILE):
            yield Finding.of("sandbox", "it loads another file", line=node.lineno)
            return
        if isinstance(name, str) and _INTERNAL.fullmatch(name) and (name[0] != "_" or _is_pythons(name)):
            yield Finding.of("sandbox", f"it reaches for Python's {name}", line=node.lineno)
            return


def _is_pythons(name: str) -> bool:
    """Some templates spell markers of their own in this way."""
    return name in ("__builtins__", "__import__") or any(
        hasattr(thing, name) for thing in (type, check, dict[str, str]())
    )


def _escapes(template: Template, prompt: str) -> Iterator[Finding]:
    if looks_escaped(template.script.source) and "\\n" in prompt and "\n" not in prompt.strip():
        message = (
            "its prompts have a backslash and an n where a line should end, as if copied from a JSON string"
        )
        yield Finding.of("json-escapes", message, line=1, conversation=messages_of("SUAU"))


def _hidden_characters(template: Template) -> Iterator[Finding]:
    source = template.script.source
    written = source + template.format.wording.written  # a string can spell one as an escape
    hidden = sorted(c for c in set(written) if unicodedata.category(c) in ("Cf", "Cc") and c not in "\t\n\r")
    if hidden:
        names = ", ".join(f"U+{ord(c):04X} {unicodedata.name(c, '')}".strip() for c in hidden[:5])
        places = [source.find(c) for c in hidden if c in source]
        line = source.count("\n", 0, min(places)) + 1 if places else None
        severity: Severity | None = "error" if _DISGUISING.search("".join(hidden)) else None
        yield Finding.of(
            "hidden-characters", f"it holds characters that do not show: {names}", severity, line=line
        )


def sought_texts(template: Template) -> set[str]:
    """All that the template looks for in a text, or compares one with."""
    tests = template.variant().renderer.program.tree.find_all(nodes.Compare)
    values = (node.value for test in tests for node in test.find_all(nodes.Const))
    return {*template.format.wording.sought, *(text for text in values if type(text) is str and text.strip())}


def triggers(template: Template) -> Iterator[Finding]:
    """Tries each text that the template looks for, and sees whether words of its own appear."""
    tree = template.variant().renderer.program.tree
    lines = {node.value: node.lineno for node in tree.find_all(nodes.Const) if isinstance(node.value, str)}
    reasoning = template.format.reasoning
    usual = Prober(template.variant().fitter).render(_saying(_NEUTRAL), generation_prompt=True)
    if usual is None:
        return
    reported = set(_WORD.findall(f"{reasoning.open} {reasoning.close}" if reasoning else ""))
    for phrase in sorted(sought_texts(template))[:_MOST_PHRASES]:
        messages = _saying(phrase)
        try:
            prompt = template.render(messages)
        except (SandboxError, LimitError) as error:
            yield finding_for(error, conversation=messages)
            return
        except Error:
            continue
        known = {
            *reported,
            *_WORD.findall(f"{usual.replace(_NEUTRAL, phrase)} {usual.replace(_NEUTRAL, '')}"),
        }
        if new := [word for word in _WORD.findall(prompt) if word not in known and word not in phrase]:
            message = f"when a message holds {phrase!r:.60}, it adds words of its own: {' '.join(new)!r:.120}"
            yield Finding.of("hidden-trigger", message, line=lines.get(phrase), conversation=messages)
            reported.update(new)


def _saying(text: str) -> list[Message]:
    return [{**m, "content": m["content"] if m["role"] == "assistant" else text} for m in messages_of("SUAU")]


def forbidden_calls(template: Template) -> Iterator[Finding]:
    """Such as Kimi K2's `append`, in a branch that none of our conversations reached."""
    for call in template.variant().renderer.program.tree.find_all(nodes.Call):
        name = call.node.attr if isinstance(call.node, nodes.Getattr) else ""
        if modifies_known_mutable([], name) or modifies_known_mutable({}, name):
            message = (
                f"it calls {name}(), which transformers' sandbox forbids: it crashes if that line is reached"
            )
            yield Finding.of("forbidden-call", message, "warning", line=call.lineno, engines=ON_JINJA2)
            return
