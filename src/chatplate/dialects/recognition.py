"""Tells the dialects apart by their syntax, without parsing any."""

import re

from chatplate.errors import NotATemplateError, SourceError

SYSTEM_MARKERS = ("system_message", "system_prompt", "system")
PROMPT_MARKERS = ("prompt", "instruction", "user_message", "user_prompt", "user", "input", "question")
MARKER = re.compile(rf"(?<!\{{)\{{ ?({'|'.join(SYSTEM_MARKERS + PROMPT_MARKERS)}) ?\}}", re.I | re.A)

_FIRST_LINE = re.compile(r"^[ \t]*+([^#\s].*)", re.M)
_COMMAND = re.compile(
    r"(?:from|template|system|parameter|message|license|adapter|re[a-z]+|parser)[ \t]", re.I
)
_TELLING_COMMAND = re.compile(r"^[ \t]*+(?:from[ \t]++[^{\n]++$|template[ \t]|parameter \w++ )", re.I | re.M)
_YAML_START = re.compile(r"""---|%YAML|-\s*$|(?:- +)?["']?[\w.-]++["']? *:(?:\s|$)""")
_JSON_START = re.compile(r'\s*+(?://.*+\s*+)*+(?:\[\s*+)?\{\s*+"')
_FENCE = re.compile(r"\s*+```\w*+\n")
_KEYS = {
    "jan-parts": "ai_prompt|user_prompt",
    "localai": "template|config_file|backend|stopwords",
    "jan": "prompt_template|model_path|llama_model_path|chat_template",
}
_LOCALAI_WEAK_KEYS = "parameters|roles"

_GO_ACTION = r"""\{\{-?\s*+(?:[.$]|/\*|end\s*+-?\}\}|(?:range|if|with|define|block|template)\s++[\w.$"]
    |[\w\s(]{1,80}?[\s(](?:\$|\.[A-Z]))"""
_JINJA_TAG = r"\{%[-+]?\s*+[a-z]"
# The rest of a tag, so that what its strings hold is no evidence. Unclosed, it takes all that is left.
_REST = r"""(?:"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|(?![%}]\}).)*+"""
_TAGS = rf"""\{{\#.*?(?:\#\}}|\Z) | \{{%[-+]?\s*+raw\b.*?(?:endraw|\Z)
    | (?P<go>{_GO_ACTION}).*?(?:\}}\}}|\Z) | (?P<jinja>{_JINJA_TAG}){_REST} | \{{\{{{_REST}"""


def recognise(text: str, name: str) -> str:
    if _FENCE.match(text) and text.rstrip().endswith("\n```"):
        raise SourceError(
            f"{name}: this is inside a Markdown fence: remove the ``` lines, or keep them with --from"
        )
    return _config_dialect(text) or template_dialect(text, name)


def is_modelfile(text: str) -> bool:
    first = _FIRST_LINE.search(text)
    return bool(first and _COMMAND.match(first[1]) and _TELLING_COMMAND.search(text))


def _config_dialect(text: str) -> str | None:
    first = _FIRST_LINE.search(text)
    if first is None:
        return None
    if is_modelfile(text):
        return "ollama"
    if _JSON_START.match(text):
        key = r'"(?:{})"\s*+:'
    elif _YAML_START.match(first[1]):
        key = r"""(?m)^(?:- |  )?["']?(?:{})["']? *:(?:\s|$)"""
    else:
        return None
    for dialect, keys in (*_KEYS.items(), ("localai", _LOCALAI_WEAK_KEYS)):
        # A template may well print JSON with a "parameters" key.
        if re.search(key.format(keys), text) and not (keys is _LOCALAI_WEAK_KEYS and "{{" in text):
            return dialect
    return None


def template_dialect(text: str, name: str) -> str:
    """The dialect of a bare template: "jinja", "go" or "thebloke"."""
    if re.search(_GO_ACTION, text, re.X):
        found = {tag.lastgroup for tag in re.finditer(_TAGS, text, re.X | re.S)}
        if {"go", "jinja"} <= found:
            raise SourceError(
                f"{name}: this has both Jinja tags and Go actions; choose with --from jinja or --from go"
            )
        return "go" if "go" in found else "jinja"
    if "{%" in text:
        return "jinja"
    if marker := MARKER.search(text):
        if "{{" in text:
            raise SourceError(
                f"{name}: this has both {marker[0]} and {{{{ }}}}; choose --from thebloke or --from jinja"
            )
        return "thebloke"
    if "{{" in text:
        return "jinja"
    raise NotATemplateError(
        f"{name}: this is not a template: "
        + (
            "it has no {% %}, {{ }} or {prompt}, so no message could reach the prompt"
            if text.strip()
            else "it is empty"
        )
    )
