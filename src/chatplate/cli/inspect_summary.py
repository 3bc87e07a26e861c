"""What a person asks first about a template, in plain words."""

import json
import shlex
from collections.abc import Iterable, Iterator

from chatplate.conversion.vllm import parser_flags
from chatplate.errors import Error, TemplateError
from chatplate.format import Format
from chatplate.template import Template
from chatplate.variant import GIVEN_ANYWAY

_SAMPLE = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Hello."},
    {"role": "user", "content": "Bye"},
]


def summary(template: Template) -> Iterator[tuple[str, str]]:
    format, model, origin = template.format, template.model, template.origin
    yield "Template", f"{origin.place} ({template.script.dialect})"
    yield "Chosen as", origin.reason
    for copy in filter(model.disagrees, model.copies):
        yield "Another copy", f"{copy.place} DIFFERS, and is not used"
    yield "Family", format.family or "none of the built-ins"
    yield "System messages", _system(format)
    yield "Tools", _tools(template)
    yield "Reasoning", _reasoning(format)
    yield "Images", "yes" if format.shapes.takes("image") else "no"
    yield "Stop strings", _quoted(template.stop)
    own = [name for name in sorted(format.variables - GIVEN_ANYWAY) if not name.endswith("_token")]
    yield "Variables", ", ".join(own) or "none"
    if flags := vllm_flags(template):
        yield "Flags for vLLM", shlex.join(flags)


def sample_prompt(template: Template) -> str:
    try:
        return template.render(_SAMPLE).removesuffix("\n")
    except Error as error:
        return f"It does not render a plain chat: {error}"


def vllm_flags(template: Template) -> list[str]:
    try:
        return parser_flags(template)
    except TemplateError:  # the template for tools does not compile
        return []


def _system(format: Format) -> str:
    if not format.shapes.takes("system"):
        return "no; chatplate puts the text in a user's turn"
    default = format.layout and format.layout.default_system
    place = "yes" if format.shapes.takes("late-system") else "yes, at the start only"
    return (
        f"{place}; the default is {_quoted([default[:60] + '…' * (len(default) > 60)])}" if default else place
    )


def _tools(template: Template) -> str:
    try:
        use = template.tool_format.calls
    except TemplateError as error:
        return f"no; its template for tools is broken: {error.cause}"
    call = _quoted([use.syntax.write([("tide", {"port": "Oslo"}, "call00001")]).strip()])
    if use.lists_tools:
        return f"yes; a call is {call}"
    return f"no; chatplate describes them in the system text, and a call is {call}"


def _reasoning(format: Format) -> str:
    if (reasoning := format.reasoning) is None:
        return "no"
    text = f"yes, from {_quoted([reasoning.open.strip()])} to {_quoted([reasoning.close.strip()])}"
    if switch := reasoning.switch:
        text += f"; {switch.variable}={json.dumps(switch.on is (switch.default is False))} turns it "
        text += "on" if switch.default is False else "off"
    return text


def _quoted(texts: Iterable[str]) -> str:
    return ", ".join(f"`{text}`".replace("\n", "\\n") for text in texts) or "none"
