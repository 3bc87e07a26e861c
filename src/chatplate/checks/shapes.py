"""What a template does to ordinary messages on an engine that does no fitting."""

from collections.abc import Iterator

from chatplate.checks.findings import Finding, finding_for
from chatplate.errors import Error, LimitError, RefusalError, SandboxError, TemplateError
from chatplate.fitting import PROBES, Probe
from chatplate.template import Template

_RULES = {"dropped": "dropped-message", "python-value": "python-value", "encoded-twice": "encoded-twice"}
_HARMS = {
    "dropped": "it drops {}",
    "python-value": "it prints {} as a Python value",
    "encoded-twice": "it encodes {} twice",
}
_REPAIRED = "chatplate repairs this, but other engines will not"


def check(template: Template) -> Iterator[Finding]:
    shapes = template.format.shapes
    if shapes.fix("user") is None:
        yield from _unusable(template, PROBES[0], needs_input=True)
        return
    if shapes.fix("assistant") is None:
        yield from _unusable(template, PROBES[2], needs_input=False)
        return
    takes_tools = shapes.fix("tools") is not None
    refused, causes = [], set()
    for probe in PROBES:
        uses_tools = probe.group == "tools" or any(message["role"] == "tool" for message in probe.messages)
        if (
            probe.name == "image"
            or (uses_tools and not takes_tools)
            or (cure := shapes.fix(probe.name)) == ()
        ):
            continue
        fault = shapes.alone(probe).fault
        assert fault
        if fault.kind in ("refused", "crashed"):
            refused += [probe] if cure else []
        elif fault.kind in _RULES and (cause := (fault.kind, cure and cure[0].name)) not in causes:
            causes.add(cause)
            subject = fault.subject if fault.index is None else f"{fault.subject} of messages[{fault.index}]"
            message = f"{_HARMS[fault.kind].format(subject)} in the shape {probe.name!r}" + (
                f"; {_REPAIRED}" if cure else ""
            )
            yield Finding.of(
                _RULES[fault.kind], message, "warning" if cure else None, conversation=probe.messages
            )
    if refused:
        message = f"it fails on the shapes {', '.join(probe.name for probe in refused)}; {_REPAIRED}"
        yield Finding.of("refused-shape", message, conversation=refused[0].messages)


def _unusable(template: Template, probe: Probe, needs_input: bool) -> Iterator[Finding]:
    try:
        template.render(probe.messages)
    except (SandboxError, LimitError):
        raise
    except TemplateError as error:
        if needs_input or isinstance(error, RefusalError):
            message = f"it does not render a plain chat as it is: {error.cause}"
            yield Finding.of("needs-input", message, line=error.line, conversation=probe.messages)
        else:
            yield finding_for(error, conversation=probe.messages)
    except Error as error:
        rule = "needs-input" if needs_input else "dropped-message"
        yield Finding.of(rule, str(error).partition(", however")[0], conversation=probe.messages)
