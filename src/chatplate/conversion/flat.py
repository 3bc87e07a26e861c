"""Jan's three parts, and the `{system_message}`/`{prompt}` string."""

import json
from collections.abc import Callable
from pathlib import Path

from chatplate import dialects
from chatplate.conversion.draft import Draft, Outcome, Settings
from chatplate.conversion.go_engines import engine_bos, token_outcomes
from chatplate.conversion.plan import layout_of, with_tokens
from chatplate.dialects.prompt_string import Parts, PartsScript
from chatplate.errors import ConversionError, SourceError
from chatplate.files import as_saved
from chatplate.probing.layout import fill
from chatplate.template import Template

_SYSTEM, _PROMPT = "\0system\0", "\0prompt\0"


def write_parts(template: Template, settings: Settings) -> Draft:
    def written(parts: Parts) -> str:
        given = {key: text for key, text in parts._asdict().items() if text is not None}
        return json.dumps(given, indent=2, ensure_ascii=False) + "\n"

    return _draft(template, "jan-parts", "prompt.json", written)


def write_string(template: Template, settings: Settings) -> Draft:
    return _draft(template, "thebloke", "prompt_template.txt", Parts.joined)


def _draft(template: Template, dialect: str, file_name: str, written: Callable[[Parts], str]) -> Draft:
    script = template.script
    notes: tuple[str, ...] = ()
    outcomes: tuple[Outcome, ...] = ()
    if isinstance(script, PartsScript) and not script.start:
        parts, bos = script.parts, ""
    else:
        bos, notes = engine_bos(template, "the engine")
        parts, outcomes = _parts_of(template, bos), token_outcomes(template)
    text = written(parts)
    try:
        # As a file, which keeps fewer line breaks than a string does.
        reading = dialects.read(as_saved(text), name=file_name, folder=Path(), dialect=dialect)
    except SourceError as error:
        raise ConversionError(f"the template's own text would be taken for a marker: {error}") from None
    assert reading.script
    exchange = "plain chat" if parts.system_prompt is None else "system"
    return Draft(
        {file_name: text},
        Template(reading.script),
        notes,
        outcomes,
        adds_bos=bool(bos),
        no_tools="a flat prompt has no place for them",
        exchange=exchange,
    )


def _parts_of(template: Template, bos: str) -> Parts:
    layout = with_tokens(layout_of(template), template)
    exchange = [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": _PROMPT}]
    prompt = layout.write(exchange, True).removeprefix(bos)
    if fill(prompt, {}) != prompt:
        raise ConversionError(f"{template.script.name} writes today's date, which a flat prompt would freeze")
    if prompt.count(_SYSTEM) > 1:
        raise ConversionError(
            f"{template.script.name} writes system text more than once, which a flat prompt cannot"
        )
    system, _, rest = prompt.partition(_SYSTEM)
    user, _, assistant = rest.partition(_PROMPT)
    return Parts(system, user, assistant)
