"""YAML from untrusted files, and for untrusted text."""

import re
from typing import Any

import yaml

from chatplate.errors import SourceError

MAX_CHARACTERS = 8 << 20
MAX_DEPTH = 64
MAX_VALUES = 200_000

_Base: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_Base):  # type: ignore[misc]
    """Gives only JSON's types: a date stays text."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)
_Loader.add_constructor("tag:yaml.org,2002:value", _Loader.construct_yaml_str)


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Lines as a block, which PyYAML turns into escapes where a block could not hold them."""
        style = '"' if re.search("[\x85\u2028\u2029]", data) else "|" if "\n" in data.strip() else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style or ('"' if "\n" in data else None))

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)


def dump_yaml(documents: list[Any]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)


def load_yaml(text: str, name: str) -> list[Any]:
    """The documents in the text, without the empty ones."""
    if len(text) > MAX_CHARACTERS:
        raise SourceError(f"{name}: larger than the limit of {MAX_CHARACTERS:,} characters for YAML")
    try:
        _check_size(text, name)
        return [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f"{name}, line {mark.line + 1}" if mark else name
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise SourceError(f"{place}: not valid YAML: {cause}") from None
    except (yaml.YAMLError, ValueError, LookupError) as error:  # a control character, or `!!int x`
        raise SourceError(f"{name}: not valid YAML: {str(error).partition(chr(10))[0]}") from None


def _check_size(text: str, name: str) -> None:
    """Measures the data as it would be with its aliases written out, before any of it is built."""
    anchors: dict[str | None, tuple[int, int]] = {}  # the size and height of each
    open_nodes: list[list[Any]] = []  # the anchor, the total at the start and the height of each
    total = 0
    for event in yaml.parse(text, _Loader):
        height, problem = 0, None
        if isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = (1 + len(event.value) // 64, 0)
            total += anchors[event.anchor][0]
            if len(event.value) > 4000 and re.fullmatch(r"[-+\d:._]+", event.value) and not event.style:
                problem = "a number is too long"
        elif isinstance(event, yaml.AliasEvent):
            size, height = anchors.get(event.anchor, (0, 0))
            total += size
        elif isinstance(event, yaml.CollectionStartEvent):
            anchors[event.anchor] = (0, MAX_DEPTH + 1)  # an alias to it from within would nest forever
            open_nodes.append([event.anchor, total, 1])
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start, height = open_nodes.pop()
            anchors[anchor] = (total - start, height)
        if open_nodes:
            open_nodes[-1][2] = max(open_nodes[-1][2], height + 1)
        if len(open_nodes) + height > MAX_DEPTH:
            problem = f"nested more than {MAX_DEPTH} levels deep"
        elif total > MAX_VALUES:
            problem = f"more than {MAX_VALUES:,} values, with aliases written out"
        if problem and event.start_mark:
            raise SourceError(f"{name}, line {event.start_mark.line + 1}: {problem}")
