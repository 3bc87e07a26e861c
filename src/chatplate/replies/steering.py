"""What a server must know, before it asks an engine, to get a reply that can be parsed."""

from collections.abc import Iterable
from dataclasses import astuple

from chatplate.errors import Error
from chatplate.format import Format
from chatplate.probing.alignment import ID, INDEX, NAME, markers_in
from chatplate.replies.calls import NAMING_ID
from chatplate.replies.deltas import digest
from chatplate.replies.grammar import grammars_of


def calls_problem(format: Format) -> str | None:
    """Why this template's tool calls cannot be parsed, or None if they can."""
    return grammars_of(format).syntax.calls_problem


def needed_markers(format: Format, tokens: Iterable[str] = ()) -> list[str]:
    """The markers that an engine must not hide from the parser.

    `tokens` are the model's added tokens. They reveal markers with an unusual spelling.
    """
    syntax = grammars_of(format).syntax
    texts = [*syntax.answer_openers, *syntax.new_turns]
    if syntax.reasoning:
        texts += [syntax.reasoning.open, syntax.reasoning.close]
    if calls := syntax.calls:
        texts += [*calls.openers, *calls.sequels, *calls.closers, calls.written.after]
        texts += [part for part in astuple(calls.written.arguments)[1:-1] if isinstance(part, str)]
    text = "\0".join(texts)
    spelled = {marker for one in texts for marker in markers_in(one)}
    return sorted(spelled.union(token for token in tokens if token.strip() and token in text))


def call_opening(format: Format, prompt: str, name: str | None = None) -> str:
    """The text to add to `prompt` so that the model has to call a tool, or the tool of this name.

    Give the parser the prompt without this text, and the text as the start of the reply.
    """
    syntax = grammars_of(format).syntax
    if syntax.calls is None:
        raise Error(syntax.calls_problem)
    written = syntax.calls.written
    text = written.opening + written.before
    if NAME not in written.before + written.after:
        text = text.replace(ID, NAMING_ID)
    elif NAME not in text:  # the template names the function last, but an object's keys can come in any order
        text = f'{written.opening}{syntax.calls.reader.before}"{syntax.calls.reader.name_key}": "{NAME}",'
    text = text.replace(INDEX, "0").replace(ID, digest(prompt)[:9])
    text = text.replace(NAME, name) if name else text.partition(NAME)[0]
    if syntax.reasoning and syntax.reasoning.is_open_after(prompt):
        text = syntax.reasoning.close + text
    # A space belongs to the token after it.
    return text.rstrip(" ")
