"""A LocalAI model config, a list of them, or a gallery file."""

import re
from typing import Any

from chatplate.dialects.config import Document, ParsedConfig
from chatplate.dialects.localai.script import LocalAISource, PromptSource
from chatplate.dialects.safe_yaml import load_yaml
from chatplate.dialects.typed import setting, strings
from chatplate.errors import SourceError
from chatplate.renderer import JinjaSource, TemplateSource

_CONFIGURING_KEYS = ("chat", "chat_message", "completion", "edit")
_HUB_SCHEME = re.compile(r"(?:huggingface|hf)://")
_FILE_NAME = re.compile(r"[\w./-]+")


def read(document: Document) -> list[ParsedConfig]:
    found = load_yaml(document.text, document.name)
    configs = [config for held in found for config in (held if type(held) is list else [held])]
    if not configs:
        raise SourceError(f"{document.name} holds no LocalAI config")
    return [_Config(_unwrapped(config, document.name), document).parsed() for config in configs]


def _unwrapped(config: Any, name: str) -> dict[str, Any]:
    """A gallery file holds the config as text, and may override parts of it."""
    if type(config) is not dict:
        raise SourceError(f"{name}: a LocalAI config is a mapping, not {config!r:.60}")
    overrides = setting(config, "overrides", dict, {}, name)
    inner = config.get("config_file")
    if type(inner) is str:
        inner = next(iter(load_yaml(inner, f"{name}: config_file")), {})
    if inner is None and not overrides:
        return config
    if type(inner) is not dict and "template" not in overrides:
        raise SourceError(f"{name}: this gallery entry has no config_file: give the file that its url names")
    return dict(_merged({"name": config.get("name"), **(inner if type(inner) is dict else {})}, overrides))


def _merged(base: Any, over: Any) -> Any:
    if type(base) is not dict or type(over) is not dict:
        return over
    return base | {key: _merged(base.get(key), value) for key, value in over.items()}


class _Config:
    def __init__(self, config: dict[str, Any], document: Document) -> None:
        self._config = config
        self._document = document
        self._templates = self._get(config, "template", dict, {})
        self._weights: str = self._get(self._get(config, "parameters", dict, {}), "model", str, "")
        self._system_prompt = self._get(config, "system_prompt", str, "")

    def _get(self, section: dict[str, Any], key: str, kind: type, default: Any) -> Any:
        return setting(section, key, kind, default, self._document.name)

    def parsed(self) -> ParsedConfig:
        prompts = {key: script for key in ("completion", "edit") if (script := self._template(key))}
        return ParsedConfig(
            "localai",
            self._script(),
            stop=strings(self._config, "stopwords", self._document.name),
            model=self._model(),
            context_length=self._get(self._config, "context_size", int, None),
            name=str(self._config.get("name") or "") or None,
            prompts=prompts,
        )

    def _script(self) -> TemplateSource | None:
        """None where LocalAI leaves the prompt to the model's own template."""
        templates = self._templates
        configured = any(self._get(templates, key, str, "") for key in _CONFIGURING_KEYS)
        if self._get(templates, "use_tokenizer_template", bool, False) or not configured:
            return None
        each = self._template("chat_message")
        if each and self._get(templates, "jinja_template", bool, False):
            return JinjaSource(each.source, each.name)
        roles = self._get(self._config, "roles", dict, {})
        return LocalAISource(
            self._document.text,
            self._document.name,
            each,
            self._template("chat"),
            self._template("function"),
            {str(role): self._get(roles, role, str, "") for role in roles},
            self._get(templates, "join_chat_messages_by_character", str, "\n"),
            self._system_prompt,
        )

    def _template(self, key: str) -> PromptSource | None:
        """A value is tried as a file's name first. Three keys default to the file named after the model."""
        document, value = self._document, self._get(self._templates, key, str, "")
        stem = value or (self._weights if key in ("chat", "completion", "edit") else "")
        if stem and "\n" not in stem and (text := document.sibling(f"{stem}.tmpl")) is not None:
            return PromptSource(text, document.locate(f"{stem}.tmpl"), self._system_prompt)
        if _FILE_NAME.fullmatch(value):
            raise SourceError(f"{document.name}: template.{key} names {value}.tmpl, which is not beside it")
        return PromptSource(value, f"{document.name}: template.{key}", self._system_prompt) if value else None

    def _model(self) -> str | None:
        weights = self._weights
        if scheme := _HUB_SCHEME.match(weights):
            return "hf://" + weights[scheme.end() :]
        is_file = weights.lower().endswith(".gguf") and "://" not in weights
        if weights and (is_file or self._document.existing(weights)):
            return self._document.locate(weights)
        return weights or None
