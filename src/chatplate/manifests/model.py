"""One Model, with its own fields checked and the rest left for KubeAI to judge."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, NamedTuple

from chatplate.dialects.safe_yaml import load_yaml
from chatplate.dialects.typed import setting, strings
from chatplate.errors import SourceError
from chatplate.manifests import GROUP, KUBEAI_GROUP

OWN_FIELDS = ("chatTemplate", "chatTemplateURL", "fixTemplate", "contextLength", "stop", "specialTokens")
TEMPLATE_FLAG = "--chat-template"
_BY_LOWER_CASE = {name.lower(): name for name in OWN_FIELDS}
_SCHEMES = ("cm://", "s3://", "hf://")
_TOKEN_NAME = re.compile(r"[a-z_]+_token")


class Flag(NamedTuple):
    value: str
    others: list[str]  # the arguments without it


def find_flag(args: list[str], flag: str) -> Flag | None:
    """In any of the spellings that vLLM takes. As there, the last one counts."""
    value, others, rest = None, [], iter(args)
    for argument in rest:
        name, equals, given = argument.partition("=")
        if name.replace("_", "-") == flag:
            value = given if equals else next(rest, "")
        else:
            others.append(argument)
    return None if value is None else Flag(value, others)


@dataclass(frozen=True)
class Manifest:
    document: Mapping[str, Any]
    place: str
    name: str
    spec: dict[str, Any]  # KubeAI's fields
    files: dict[str, str]
    args: list[str]
    template: str | None
    template_url: str | None
    fix: bool
    context_length: int | None
    stop: tuple[str, ...]
    special_tokens: dict[str, str]

    @property
    def url(self) -> str:
        return str(self.spec.get("url") or "")

    @property
    def flag(self) -> Flag | None:
        return find_flag(self.args, TEMPLATE_FLAG)


def documents_in(text: str, name: str) -> list[Any]:
    """With the items of a `kind: List` in its place."""
    found: list[Any] = []
    for held in load_yaml(text, name):
        is_list = type(held) is dict and held.get("kind") == "List" and type(held.get("items")) is list
        found += held["items"] if is_list else held if type(held) is list else [held]
    return found


def is_model(document: Any) -> bool:
    if type(document) is not dict or document.get("kind") != "Model":
        return False
    return str(document.get("apiVersion", GROUP)).partition("/")[0] in (GROUP, KUBEAI_GROUP)


def parse(document: Mapping[str, Any], place: str) -> Manifest:
    name = setting(setting(document, "metadata", dict, {}, place), "name", str, "", place)
    place = ": ".join(filter(None, (place, name and f"Model {name}")))
    spec = setting(document, "spec", dict, {}, place)
    if str(document.get("apiVersion", "/v1")).partition("/")[2] != "v1":
        raise SourceError(f"{place}: apiVersion must be {GROUP}/v1 or {KUBEAI_GROUP}/v1")
    for key in spec.keys() - set(OWN_FIELDS):
        if near := get_close_matches(str(key).lower(), _BY_LOWER_CASE, n=1, cutoff=0.8):
            raise SourceError(f"{place}: spec.{key} is not a field: did you mean {_BY_LOWER_CASE[near[0]]}?")
    tokens = setting(spec, "specialTokens", dict, {}, place)
    for key in tokens:
        if not (_TOKEN_NAME.fullmatch(str(key)) and type(tokens[key]) is str):
            raise SourceError(f"{place}: specialTokens holds texts under names like bos_token, not {key!r}")
    manifest = Manifest(
        document,
        place,
        name,
        {key: value for key, value in spec.items() if key not in OWN_FIELDS},
        _files(spec.get("files"), place),
        [
            arg if type(arg) is str else _not_text(arg, place)
            for arg in setting(spec, "args", list, [], place)
        ],
        setting(spec, "chatTemplate", str, None, place),
        setting(spec, "chatTemplateURL", str, None, place),
        setting(spec, "fixTemplate", bool, False, place),
        setting(spec, "contextLength", int, None, place),
        strings(spec, "stop", place),
        tokens,
    )
    is_undeclared = manifest.template is None and manifest.template_url is None and not manifest.flag
    if manifest.fix and is_undeclared:  # so it is the model's own that is to be fixed
        if not manifest.url.startswith("hf://"):
            raise SourceError(
                f"{place}: fixTemplate needs chatTemplate, chatTemplateURL, or a url with hf://"
            )
        manifest = replace(manifest, template_url=manifest.url)
    if cause := _fault(manifest):
        raise SourceError(f"{place}: {cause}")
    return manifest


def _not_text(argument: Any, place: str) -> str:
    raise SourceError(f"{place}: args must hold strings, not {argument!r:.60}: put it in quotes")


def _fault(manifest: Manifest) -> str | None:
    declared = [manifest.template, manifest.template_url]
    if None not in declared:
        return "chatTemplate and chatTemplateURL exclude each other"
    if declared != [None, None] and manifest.flag:
        return f"{TEMPLATE_FLAG} in args clashes with the declared chat template: keep one"
    if manifest.template_url is not None and not manifest.template_url.startswith(_SCHEMES):
        return f"chatTemplateURL must start with {', '.join(_SCHEMES)}"
    if manifest.context_length is not None and manifest.context_length < 1:
        return "contextLength must be above 0"
    return None


def _files(given: Any, place: str) -> dict[str, str]:
    """From a map of paths to texts, or from KubeAI's list."""
    if type(given) is list and all(type(item) is dict for item in given):
        pairs = [(item.get("path"), item.get("content")) for item in given]
    elif given is None or type(given) is dict:
        pairs = list((given or {}).items())
    else:
        raise SourceError(f"{place}: files must map paths to texts, or list a path and content for each")
    files: dict[str, str] = {}
    for path, content in pairs:
        if type(path) is not str or type(content) is not str:
            raise SourceError(f"{place}: the file {path!r:.80} needs a path and content, both as text")
        if path in files:
            raise SourceError(f"{place}: the file {path} is given twice")
        files[path] = content
    return files
