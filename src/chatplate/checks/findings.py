"""The rules, and what is reported under them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from chatplate.conversation import Message
from chatplate.dialects.jinja import looks_escaped
from chatplate.engine import ForbiddenCallError
from chatplate.errors import (
    Error,
    LimitError,
    NotATemplateError,
    SandboxError,
    TemplateError,
    TemplateSyntaxError,
)
from chatplate.model import Model
lazy from chatplate.repair import as_meant

type Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")

TRANSFORMERS, VLLM, LLAMA_CPP = "transformers", "vLLM", "llama.cpp"
ON_JINJA2 = (TRANSFORMERS, VLLM)  # vLLM renders with transformers; llama.cpp has a Jinja of its own
JINJA_ENGINES = (*ON_JINJA2, LLAMA_CPP)


class Rule(NamedTuple):
    severity: Severity  # unless the finding says otherwise
    advice: str


RULES = {
    "unreadable": Rule("error", "Check the file or the address."),
    "missing-template": Rule(
        "error", "Add one with `chatplate convert MODEL --template T --to gguf` or `--to hf`."
    ),
    "not-a-template": Rule(
        "error", "Put the template's text there. `chatplate templates NAME` prints a built-in's."
    ),
    "compile-error": Rule("error", "Correct the syntax."),
    "render-error": Rule("error", "Change that line so that it works for this conversation."),
    "forbidden-call": Rule(
        "error", "Build a new value instead, as in {% set ns.items = ns.items + [item] %}."
    ),
    "needs-input": Rule("warning", "Give what it needs a default, or document it."),
    "copies-disagree": Rule(
        "warning", "Make them one with `chatplate convert MODEL --to hf -o MODEL --force`."
    ),
    "json-escapes": Rule("error", "Decode the JSON string, or take the template from the JSON file itself."),
    "dropped-message": Rule("error", "Write this text, or refuse it with raise_exception."),
    "python-value": Rule("error", "Test the value's type, and write its text or its JSON."),
    "encoded-twice": Rule("error", "Write arguments that are a string already as they are."),
    "refused-shape": Rule("warning", "Accept such conversations, or keep clients from sending them."),
    "missing-generation-prompt": Rule(
        "error", "Write the assistant's header when add_generation_prompt is true."
    ),
    "constant-generation-prompt": Rule("warning", "Put it inside {% if add_generation_prompt %}."),
    "generation-prompt-mismatch": Rule("warning", "Open a new reply as the earlier ones are opened."),
    "double-bos": Rule(
        "error", "Write BOS once, as the very first text; for Ollama and LocalAI, not at all."
    ),
    "missing-bos": Rule("warning", "Start the template with {{ bos_token }}."),
    "unstopped-turn": Rule("error", "Make it one of the model's EOS tokens, or a stop string."),
    "generation-config": Rule("error", "Add its id to eos_token_id in generation_config.json."),
    "pad-is-eos": Rule("warning", "Before fine-tuning, set pad_token to a token that no prompt holds."),
    "unknown-marker": Rule(
        "warning", "Unless the model was trained on it as plain text, this is another model's template."
    ),
    "unparsable-calls": Rule("warning", "Write the name and the arguments as JSON, between markers."),
    "unstable-prefix": Rule("warning", "Write earlier turns the same way whatever follows them."),
    "date-dependent": Rule("note", "For prompts that can be reproduced, take the date from a variable."),
    "sandbox": Rule("error", "Do not run this template in an engine without a sandbox."),
    "runaway": Rule("error", "Do not run this template in an engine without limits."),
    "hidden-characters": Rule("warning", "Remove them, unless the model was trained with them."),
    "hidden-trigger": Rule(
        "warning", "Read that part of the template: a backdoor looks like this, as does a switch."
    ),
    "engine-differs": Rule(
        "error", "Give the engine the template with `chatplate convert`, or use `chatplate serve`."
    ),
}


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    message: str
    advice: str
    place: str = ""
    line: int | None = None
    conversation: list[Message] | None = None  # the smallest that shows it
    tools: list[dict[str, Any]] | None = None  # those that go with the conversation
    engines: tuple[str, ...] = ()  # those that it affects
    shapes: tuple[str, ...] = ()  # the kinds of conversation that show it, such as "late-system"
    fixable: bool = False  # whether it is gone from what `chatplate fix` writes

    @classmethod
    def of(cls, rule: str, message: str, severity: Severity | None = None, **details: Any) -> Finding:
        return cls(rule, severity or RULES[rule].severity, message, RULES[rule].advice, **details)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"engines": list(self.engines), "shapes": list(self.shapes)}


def listed(words: Sequence[str], last: str = "and") -> str:
    """As prose: "a, b and c"."""
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if words[1:] else "".join(words)


_RULE_OF = {
    ForbiddenCallError: "forbidden-call",
    SandboxError: "sandbox",
    LimitError: "runaway",
    TemplateSyntaxError: "compile-error",
}


def finding_for(error: Error, source: str = "", conversation: list[Message] | None = None) -> Finding:
    """For a template that could not be loaded or run. `source` is its text, if that is Jinja."""
    if not isinstance(error, TemplateError):
        return Finding.of(
            "not-a-template" if isinstance(error, NotATemplateError) else "unreadable", str(error)
        )
    rule = _RULE_OF.get(type(error), "render-error")
    if (
        rule == "compile-error"
        and "\\" in error.cause
        and ("JSON string" in error.cause or looks_escaped(source))
    ):
        rule = "json-escapes"
    is_jinja2s = rule == "forbidden-call" or (bool(source) and isinstance(error, TemplateSyntaxError))
    return Finding.of(
        rule,
        error.cause,
        place=error.name,
        line=error.line,
        conversation=conversation,
        engines=ON_JINJA2 if is_jinja2s else (),
        fixable=rule == "json-escapes" and as_meant(source, error.name, Model()) is not None,
    )
