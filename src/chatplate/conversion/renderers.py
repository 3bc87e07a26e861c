"""Ollama's built-in renderers, which overrule any TEMPLATE: when one is in force, and whose prompts it gives.

They are Go code, so what is known of each is a digest of its prompt for each test conversation.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.resources import files
from typing import NamedTuple

from chatplate.conversion.cases import BASIC_AREAS, Case, cases_for
from chatplate.conversion.proof import reshaping, source_prompt, verdicts
from chatplate.dialects.generated import Outcome, Settings, Version
from chatplate.dialects.go.printing import to_json
from chatplate.dialects.ollama.request import received_tools
from chatplate.dialects.ollama.writer import is_off_by_default
from chatplate.errors import Error
from chatplate.template import Template

# Importing a GGUF of one of these architectures sets a renderer, from that release on. Nothing clears it.
_FORCED = {
    "gemma4": ("gemma4-small", (0, 20, 0)),
    "laguna": ("laguna", (0, 22, 1)),
    **dict.fromkeys(("nemotron_h", "nemotron_h_moe", "nemotron_h_omni"), ("nemotron-3-nano", (0, 22, 1))),
}
_BOS = ("<bos>", "<|startoftext|>", "<｜begin▁of▁sentence｜>", "〈|EOS|〉")  # those that a renderer writes


class Renderer(NamedTuple):
    name: str
    parser: str
    since: Version
    proof: list[Outcome]

    @property
    def faults(self) -> list[str]:
        """The areas that the renderer itself changes."""
        return [one.area for one in self.proof if one.status != "exact" and not one.by_engine]


def digest(prompt: str, bos: str = "") -> str:
    for token in (bos, *_BOS):
        prompt = prompt.removeprefix(token)
    return hashlib.sha256(prompt.encode(errors="replace")).hexdigest()[:8]


def key_of(case: Case, thinking: bool) -> str:
    return f"{case.area}: {case.title}: thinking {'on' if thinking else 'off'}"


def forced_renderer(template: Template, settings: Settings) -> tuple[str, str]:
    """The renderer that Ollama would use in place of a TEMPLATE, and why; or nothing."""
    if settings.base_renderer:
        return settings.base_renderer, f"{settings.base} has the built-in renderer {settings.base_renderer}"
    architecture = template.model.architecture
    name, since = _FORCED.get(architecture, ("", ()))
    return (
        (name, f"Ollama gives every {architecture} model a built-in renderer")
        if name and settings.has(since)
        else ("", "")
    )


def closest_renderer(template: Template, settings: Settings, usual: str = "") -> Renderer | None:
    """Of those that the release has. None if none keeps basic chat, and the `usual` one is unknown."""
    table = json.loads(files(__package__).joinpath("renderers.json").read_bytes())
    thinking = False if is_off_by_default(template) else None
    cases = [
        case._replace(thinking=thinking if case.thinking is None else case.thinking)
        for case in cases_for(template)
        if key_of(case, True) in table["cases"]
    ]
    digests = {case[:2]: list(_digests(template, case)) for case in cases}

    def compare(name: str, case: Case) -> Outcome | None:
        own, *received = digests[case[:2]] or [""]
        place = table["cases"].index(key_of(case, case.thinking is not False))
        theirs = table["renderers"][name]["digests"].split()[place]
        if not own or theirs == own:
            return Outcome(case.area, "exact") if own else None
        if theirs in received:
            return Outcome(
                case.area, "different", "Ollama reorders schemas, and drops keys such as default", True
            )
        detail = f"Ollama's built-in renderer {name} lays out {case.title} another way"
        return Outcome(case.area, "different", detail, is_fatal=case.area in BASIC_AREAS)

    def rank(name: str) -> tuple[bool, bool, int, bool]:
        wrong = [one for case in cases if (one := compare(name, case)) and one.status != "exact"]
        if any(one.is_fatal for one in wrong):
            return True, True, 0, name != usual
        breaks_tools = any(one.area == "tools" and not one.by_engine for one in wrong)
        return False, breaks_tools, len(wrong), name != usual

    known = [name for name, entry in table["renderers"].items() if settings.has(tuple(entry["since"]))]
    name = min(known, key=rank, default="")
    if not name or (name != usual and rank(name)[0]):
        return None
    entry, proof = table["renderers"][name], list(verdicts(cases, partial(compare, name)))
    return Renderer(name, entry["parser"], tuple(entry["since"]), proof)


def _digests(template: Template, case: Case) -> Iterator[str]:
    """Of the template's prompt, and of its prompt for the tools as a renderer is given them."""
    bos = template.model.special_tokens.get("bos_token", "")
    for tools in (
        case.chat.tools,
        *([received_tools(case.chat.tools, ordered=True)] if case.chat.tools else []),
    ):
        given = case._replace(chat=replace(case.chat, tools=tools))
        prompt = source_prompt(template, given, fit=True)
        if isinstance(prompt, Error) or reshaping(prompt):
            prompt = source_prompt(template, given)
        if isinstance(prompt, Error):
            return
        yield digest(text := prompt.text, bos)
    for tool in case.chat.tools or ():  # in JSON, Go also escapes <, > and &
        description = tool["function"]["description"]
        text = text.replace(json.dumps(description, ensure_ascii=False), to_json(description))
        yield digest(text, bos)
