"""What each pane of the page shows, for the work as it stands."""

import difflib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Any

from msgspec import Meta, Struct

import chatplate
from chatplate.checks import finding_for
from chatplate.conversation import Intent, Request
from chatplate.conversion.result import Conversion
from chatplate.datasets.layouts import request_of
from chatplate.errors import Error, MessageError, SourceError, TemplateError
from chatplate.files import parse_json
from chatplate.playground.examples import EXAMPLES
from chatplate.playground.highlight import highlighted
from chatplate.playground.workspace import Workspace
from chatplate.repair import as_meant
from chatplate.template import Template
from chatplate.variant import GIVEN_ANYWAY

type Answer = dict[str, Any]

TARGETS = ("ollama", "localai", "jinja", "jan", "jan-parts", "thebloke")
_SWITCH = re.compile(r"(enable|add|use|keep|preserve|clear|skip|disable|is|no)_|think(ing)?$")


class Work(Struct):
    files: Annotated[dict[str, str], Meta(min_length=1, max_length=64)]
    conversation: str = ""  # as JSON
    tokens: dict[str, str] = {}
    variables: dict[str, str] = {}  # each as JSON, or as plain text
    generation_prompt: bool | None = None
    reply: str = ""
    target: str = TARGETS[0]
    training: bool = False


class Session:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._made = lru_cache(maxsize=4)(lambda files, tokens: workspace.template(dict(files), dict(tokens)))
        self.panes: dict[str, Callable[[Work], Answer]] = {
            pane.__name__: pane
            for pane in (
                self.preview,
                self.count,
                self.colours,
                self.check,
                self.mask,
                self.parse,
                self.convert,
                self.fix,
            )
        }

    def start(self) -> Answer:
        workspace = self._workspace
        about = {name: getattr(workspace, name) for name in ("key", "title", "notice", "files")}
        return {**about, "tokens": workspace.model.special_tokens, "examples": EXAMPLES, "targets": TARGETS}

    def answer(self, pane: str, work: Work) -> Answer:
        try:
            return self.panes[pane](work)
        except Error as error:
            return {"error": _described(error, work)}

    def preview(self, work: Work) -> Answer:
        template = self._template(work)
        facts = {"dialect": template.script.dialect, "controls": _controls(template)}
        try:
            prompt = template.prompt(self._request(work))
            return {**facts, "segments": prompt.segments, "changes": list(map(str, prompt.changes))}
        except Error as error:
            return {**facts, "error": _described(error, work)}

    def count(self, work: Work) -> Answer:
        """Apart from the preview, as the first count for each text builds a tokenizer."""
        prompt = self._template(work).prompt(self._request(work))
        with suppress(SourceError):  # there is no tokenizer
            return {"count": f"{len(prompt.ids):,} tokens"}
        return {"count": f"{len(prompt.text):,} characters"}

    def colours(self, work: Work) -> Answer:
        return {"files": {name: highlighted(text) for name, text in work.files.items()}}

    def check(self, work: Work) -> Answer:
        try:
            findings = chatplate.check(self._template(work))
        except Error as error:
            findings = [finding_for(error, next(iter(work.files.values())))]
        return {"findings": [one.to_dict() | {"file": _file_in(one.place, work)} for one in findings]}

    def mask(self, work: Work) -> Answer:
        samples = []
        for sample in self._template(work).samples(self._request(work, "training")):
            edges = [0, *(edge for reply in sample.trained for edge in reply[:2]), len(sample.text)]
            samples.append([sample.text[start:end] for start, end in pairwise(edges)])
        return {"samples": samples}  # untrained and trained text, by turns

    def parse(self, work: Work) -> Answer:
        message = self._template(work).prompt(self._request(work)).parser().parse(work.reply)
        return {"message": json.dumps(message, indent=2, ensure_ascii=False)}

    def convert(self, work: Work) -> Answer:
        if work.target not in TARGETS:
            raise Error(f"the targets here are {', '.join(TARGETS)}")
        return _converted(chatplate.convert(self._template(work), work.target, lossy=True))

    def fix(self, work: Work) -> Answer:
        """`files` are those that Apply changes: none, unless each template is a Jinja file of its own."""
        name, text = next(iter(work.files.items()))
        holders = {text: name for name, text in reversed(work.files.items())}
        try:
            template = self._template(work)
        except TemplateError:
            if (meant := as_meant(text, name, self._workspace.model)) is None:
                raise
            template, holders = meant, {meant.script.source: name}
        fixed = chatplate.fix(template, work.training)
        scripts = [template.script, *filter(None, [template.tool_script])]
        if any(script.dialect != "jinja" or script.source not in holders for script in scripts):
            return _converted(fixed)
        apart = chatplate.fix(template, work.training, target="hf") if scripts[1:] else fixed
        files = {holders[one.source]: new for one, new in zip(scripts, apart.files.values(), strict=True)}
        diff = [line for name, new in files.items() for line in _diff(work.files[name], new)]
        return {**_converted(fixed), "diff": diff, "files": files}

    def _template(self, work: Work) -> Template:
        tokens = tuple(item for item in work.tokens.items() if item[1])
        return self._made(tuple(work.files.items()), tokens)

    def _request(self, work: Work, intent: Intent = "reply") -> Request:
        try:
            request = request_of(parse_json(work.conversation, "the conversation"), intent)
        except SourceError as error:
            raise MessageError(str(error)) from None
        template = self._template(work)
        variables = dict(request.variables or {})
        for name, kind in _controls(template).items():
            if kind != "token" and (text := work.variables.get(name)):
                variables[name] = _value(text)
            elif kind == "token" and not (self._workspace.model.special_tokens or work.tokens.get(name)):
                variables.setdefault(name, f"{{{name}}}")  # with no model, the prompt shows where it goes
        request.variables = variables or None
        if work.generation_prompt is not None and intent == "reply":
            request.add_generation_prompt, request.continue_final_message = work.generation_prompt, False
        return request


def _controls(template: Template) -> dict[str, str]:
    """The kind of field for each variable that the template reads."""
    names = template.format.variables
    with suppress(TemplateError):  # a broken template for tools fails only the chats that have some
        names |= template.tool_format.variables
    return {
        name: "token" if name.endswith("_token") else "switch" if _SWITCH.match(name) else "value"
        for name in sorted(names - GIVEN_ANYWAY)
    }


def _value(text: str) -> Any:
    try:
        return parse_json(text, "")
    except SourceError:
        return text


def _diff(old: str, new: str) -> list[str]:
    return list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=2))[2:]


def _converted(conversion: Conversion) -> Answer:
    proof = [outcome._asdict() for outcome in conversion.proof]
    return {
        "file": next(iter(conversion.files)),
        "text": conversion.text,
        "proof": proof,
        "notes": conversion.notes,
    }


def _file_in(place: str, work: Work) -> str:
    """Which of the files a template's name stands for."""
    return next(
        (name for name in reversed(work.files) if name.rpartition(".")[0] in place), next(iter(work.files))
    )


def _described(error: Error, work: Work) -> Answer:
    if isinstance(error, TemplateError):
        return {"message": error.cause, "file": _file_in(error.name, work), "line": error.line}
    return {"message": str(error), "conversation": isinstance(error, MessageError)}
