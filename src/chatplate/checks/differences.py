"""Compares two templates by what they do: their prompts, stop strings and special tokens."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from difflib import SequenceMatcher
from typing import Any, Literal, NamedTuple

from chatplate.checks.engines import with_stand_in_tokens
from chatplate.checks.situations import situations
from chatplate.conversation import Conversation, Message, plain_conversation
from chatplate.errors import Error, LimitError, SourceError
from chatplate.template import Template

_TOKEN = re.compile(r"<[^<>\s]{1,40}>|\w+|.", re.DOTALL)
_MOST_PAIRS = 1_000_000  # past this, matching two lists would take seconds

_Outcome = tuple[str | None, str | None]  # the prompt, or the cause of there being none


@dataclass(frozen=True)
class Difference:
    kind: Literal["prompt", "stop", "token"]
    title: str
    a: str | None  # the prompt, the stop strings or the token. None if it has none
    b: str | None
    conversation: list[Message] | None = None  # the smallest that shows it
    tools: list[dict[str, Any]] | None = None
    documents: list[dict[str, Any]] | None = None
    variables: dict[str, Any] | None = None
    add_generation_prompt: bool = True
    error: str | None = None  # why one of the two has no prompt

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class Span(NamedTuple):
    """A stretch of two texts: the same in both, or one edit."""

    a: str
    b: str


def diff(a: Template, b: Template) -> list[Difference]:
    """Each difference once, simplest first. Prompts are compared with no fitting, as an engine gets them."""
    for template in (a, b):
        if not isinstance(template, Template):
            raise Error(f"diff takes two Templates, not {type(template).__name__}: chatplate.load makes one")
    one, other = _with_tokens_of(a, b), _with_tokens_of(b, a)
    return [*_Prompts(one, other).differences(), *_stops(a, b, one, other), *_tokens(a, b)]


def _with_tokens_of(template: Template, other: Template) -> Template:
    """A bare template has no tokens, so it is run with the other's."""
    if template.model.special_tokens or not other.model.special_tokens:
        return with_stand_in_tokens(template)
    stop = template.declared_stop
    return Template(template.script, tool_use=template.tool_script, stop=stop, model=other.model)


class _Prompts:
    def __init__(self, a: Template, b: Template) -> None:
        self._templates = a, b
        self._seen: set[object] = set()
        # Ollama and LocalAI add BOS after the template, where Jinja templates write it themselves.
        self._is_mixed = (a.script.dialect == "jinja") != (b.script.dialect == "jinja")

    def differences(self) -> Iterator[Difference]:
        for situation in situations(self._templates):
            if self._news(situation.chat):
                chat = self._shortest(situation.chat)
                (a, a_error), (b, b_error) = outcomes = self._outcomes(chat)
                self._seen |= _edits(chat, *outcomes)
                details = chat.messages, chat.tools, chat.documents, chat.variables
                yield Difference(
                    "prompt", situation.title, a, b, *details, chat.add_generation_prompt, a_error or b_error
                )

    def _shortest(self, chat: Conversation) -> Conversation:
        while len(chat.messages) > 5 and self._news(shorter := chat.with_messages(chat.messages[:-2])):
            chat = shorter
        return chat

    def _news(self, chat: Conversation) -> bool:
        """Whether it shows an edit that no earlier chat did."""
        # Twice, since a template that writes the time can see the clock move between the two.
        return all(_edits(chat, *self._outcomes(chat)) - self._seen for _ in range(2))

    def _outcomes(self, chat: Conversation) -> list[_Outcome]:
        return [self._outcome(template, chat) for template in self._templates]

    def _outcome(self, template: Template, chat: Conversation) -> _Outcome:
        settings = chat.tools, chat.documents, chat.variables, chat.add_generation_prompt
        try:
            prompt = template.variant(chat.tools).renderer.render(
                plain_conversation(chat.messages, *settings)
            )
        except LimitError:
            raise
        except Error as error:
            return None, str(getattr(error, "cause", error))
        if self._is_mixed and template.script.dialect == "jinja" and template.model.adds_bos is not False:
            prompt = prompt.removeprefix(template.model.special_tokens.get("bos_token", ""))
        return prompt, None


def _edits(chat: Conversation, a: _Outcome, b: _Outcome) -> set[object]:
    """What tells one difference from another: the tokens in each edit, other than the messages' own text."""
    if a[0] == b[0]:
        return set()
    if a[0] is None or b[0] is None:
        return {(a[1], b[1])}
    prompts = [a[0], b[0]]
    texts = [(m["content"], m["role"]) for m in chat.messages if type(m["content"]) is str and m["content"]]
    for text, role in sorted(texts, reverse=True):  # "Question 12" before "Question 1"
        prompts = [prompt.replace(text, f"<zq{role}>") for prompt in prompts]
    edits = (span for span in spans(*prompts) if span.a != span.b)
    found: set[object] = {
        tuple(frozenset(_TOKEN.findall(re.sub("<zq[a-z]+>", "", side))) for side in span) for span in edits
    }
    return found or {"only the order of the texts"}


def spans(a: str, b: str) -> list[Span]:
    """The two texts side by side. An edit is whole words and markers."""
    found = []
    for lines in _matched(a.splitlines(keepends=True), b.splitlines(keepends=True)):
        found += [lines] if lines.a == lines.b else _matched(*map(_TOKEN.findall, lines))
    return found


def _matched(a: Sequence[str], b: Sequence[str]) -> list[Span]:
    start = next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    same, a, b = "".join(a[:start]), a[start:], b[start:]
    if len(a) * len(b) > _MOST_PAIRS:
        return [Span(same, same), Span("".join(a), "".join(b))]
    blocks = SequenceMatcher(str.isspace, a, b, autojunk=False).get_opcodes()
    return [Span(same, same), *(Span("".join(a[i:j]), "".join(b[k:m])) for _, i, j, k, m in blocks)]


def _stops(a: Template, b: Template, one: Template, other: Template) -> Iterator[Difference]:
    """Where an engine is told to stop or, if a source does not say, where a reply ends."""
    stated = [{*template.declared_stop, *template.model.end_tokens} for template in (a, b)]
    ours, theirs = stated if all(stated) else (set(one.stop), set(other.stop))
    if ours != theirs:
        texts = [", ".join(sorted(stops)) or None for stops in (ours, theirs)]
        yield Difference("stop", "stop strings", texts[0], texts[1])


def _tokens(a: Template, b: Template) -> Iterator[Difference]:
    ours, theirs = a.model.special_tokens, b.model.special_tokens
    if not (ours and theirs):
        return
    # A GGUF has no place for most of a folder's named tokens, which matters only if a template reads them.
    needed = {"eos_token", *a.format.variables, *b.format.variables}
    for name in sorted(ours.keys() | theirs.keys()):
        if ours.get(name) != theirs.get(name) and (name in needed or (name in ours and name in theirs)):
            yield Difference("token", name, ours.get(name), theirs.get(name))
    adds = a.model.adds_bos, b.model.adds_bos
    if None not in adds and adds[0] != adds[1]:
        words = ("yes", "no") if adds[0] else ("no", "yes")
        yield Difference("token", "whether the tokenizer adds BOS", *words)
    with suppress(SourceError):
        yield from _ids(a, b)


def _ids(a: Template, b: Template) -> Iterator[Difference]:
    """Of the added tokens that either uses."""
    tables = [template.model.added_tokens() for template in (a, b)]
    if None in tables:
        return
    ours, theirs = ({token.text: str(token.id) for token in table or ()} for table in tables)
    used = " ".join(text for t in (a, b) for text in (t.script.source, *t.model.special_tokens.values()))
    for text in ours | theirs:
        if ours.get(text) != theirs.get(text) and len(text.strip()) > 2 and text in used:
            yield Difference("token", f"the id of {text}", ours.get(text), theirs.get(text))
