"""Jan's `model.json` and `model.yml`, old and new, and its three parts."""

import json
from pathlib import PurePath
from typing import Any

from chatplate.dialects.config import Document, ParsedConfig
from chatplate.dialects.jinja.generator import write_jinja
from chatplate.dialects.prompt_string import Parts, PartsSource, split
from chatplate.dialects.safe_yaml import load_yaml
from chatplate.dialects.typed import setting, strings
from chatplate.errors import SourceError
from chatplate.probing.builtins import find_builtin
from chatplate.renderer import JinjaSource, TemplateSource

_DEFAULTS = {"user_prompt": "USER: ", "ai_prompt": "ASSISTANT: "}


def read(document: Document) -> list[ParsedConfig]:
    config = _config(document)
    # The old model.json nests what model.yml keeps at the top.
    for section in ("settings", "parameters"):
        config |= setting(config, section, dict, {}, document.name)

    def text(key: str, default: str | None = "") -> Any:
        return setting(config, key, str, default, document.name)

    dialect, tokens = "jan", {}
    script: TemplateSource | None = None
    if jinja := text("chat_template"):
        if builtin := find_builtin(jinja):
            jinja, tokens = write_jinja(builtin.layout), dict(builtin.special_tokens)
        elif "{" not in jinja:
            jinja = _named_file(jinja, document)
        script = JinjaSource(jinja, f"{document.name}: chat_template")
    elif source := text("prompt_template"):
        script = PartsSource(split(source, document.name), source, document.name, dialect, text("pre_prompt"))
    elif config.keys() & _DEFAULTS.keys():
        dialect = "jan-parts"
        parts = Parts(text("system_prompt", None), *(text(key, usual) for key, usual in _DEFAULTS.items()))
        script = PartsSource(parts, document.text, document.name, dialect, text("pre_prompt"))
    weights = text("model_path") or text("llama_model_path")
    if not (script or weights):
        raise SourceError(f"{document.name} has no prompt_template, chat_template or model_path")
    parsed = ParsedConfig(
        dialect,
        script,
        stop=strings(config, "stop", document.name),
        # Jan counts the path from its data folder, and keeps the model beside this file.
        model=document.locate(weights if document.existing(weights) else PurePath(weights).name)
        if weights
        else None,
        special_tokens=tokens,
        context_length=setting(config, "ctx_size", int, None, document.name)  # today's model.yml
        or setting(config, "ctx_len", int, None, document.name),
        name=str(config.get("id") or config.get("name") or "") or None,
    )
    return [parsed]


def _config(document: Document) -> dict[str, Any]:
    if document.text.lstrip().startswith("{"):
        try:
            configs = [json.loads(document.text)]
        except (ValueError, RecursionError) as error:
            raise SourceError(f"{document.name}: not valid JSON: {error}") from None
    else:
        configs = load_yaml(document.text, document.name)
    if len(configs) != 1 or type(configs[0]) is not dict:
        raise SourceError(f"{document.name}: a Jan model file holds one object")
    return configs[0]


def _named_file(path: str, document: Document) -> str:
    text = document.sibling(PurePath(path).name)
    if text is None:
        raise SourceError(
            f"{document.name}: chat_template {path!r:.80} is not Jinja, a built-in or a file beside this one"
        )
    return text
