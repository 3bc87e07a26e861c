"""What the page asks for. All text from it is a stranger's, so none is taken for a file or a URL."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

from chatplate.checks import check, finding_for
from chatplate.conversion import convert
from chatplate.datasets.layouts import request_of
from chatplate.errors import Error, SourceError, TemplateError
from chatplate.files import parse_json
from chatplate.loading import from_text
from chatplate.playground.examples import EXAMPLES
from chatplate.template import Template

TARGETS = ("ollama", "localai", "jinja", "jan", "jan-parts", "thebloke")


class Session:
    def __init__(self, first: Template) -> None:
        self._first = first
        self._template = lru_cache(maxsize=4)(self._read)

    def _read(self, text: str) -> Template:
        first = self._first
        if text == first.script.source.replace("\r\n", "\n") and not first.origin.fallback:
            return first
        return from_text(text, first.model, name="template", strict=True)

    def start(self) -> dict[str, Any]:
        first = self._first
        title = first.model.name or first.origin.place
        return {"title": title, "template": first.script.source, "examples": EXAMPLES, "targets": TARGETS}

    def preview(self, text: str, conversation: str) -> dict[str, Any]:
        try:
            template = self._template(text)
        except Error as error:
            return _failure(error, "template")
        try:
            prompt = template.prompt(request_of(parse_json(conversation, "the conversation")))
            segments, tokens = prompt.segments, None
        except Error as error:
            return _failure(error, "template" if isinstance(error, TemplateError) else "conversation")
        with suppress(SourceError):  # there is no tokenizer
            tokens = len(prompt.ids)
        return {
            "segments": segments,
            "changes": list(map(str, prompt.changes)),
            "tokens": tokens,
            "dialect": template.script.dialect,
        }

    def check(self, text: str, _: str) -> dict[str, Any]:
        try:
            findings = check(self._template(text))
        except Error as error:
            findings = [finding_for(error)]
        return {"findings": [finding.to_dict() for finding in findings]}

    def convert(self, text: str, target: str) -> dict[str, Any]:
        try:
            if target not in TARGETS:
                raise Error(f"the targets here are {', '.join(TARGETS)}")
            conversion = convert(self._template(text), target, lossy=True)
        except Error as error:
            return _failure(error, "template")
        proof = [outcome._asdict() for outcome in conversion.proof]
        return {
            "file": next(iter(conversion.files)),
            "text": conversion.text,
            "proof": proof,
            "notes": conversion.notes,
        }


def _failure(error: Error, field: str) -> dict[str, Any]:
    message = error.cause if isinstance(error, TemplateError) else str(error)
    return {"error": {"message": message, "field": field, "line": getattr(error, "line", None)}}
