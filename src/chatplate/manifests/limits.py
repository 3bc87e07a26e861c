"""What KubeAI refuses, or accepts and then cannot mount."""

import re

from chatplate.errors import SourceError

_NAME = re.compile(r"[a-z0-9](?:[-a-z0-9.]*[a-z0-9])?")
_PATH = re.compile(r"/[-\w./]{1,252}", re.ASCII)  # it becomes a ConfigMap's key, with _ for each /
_LONGEST_NAME = 40
_MOST_FILES = 10
_LONGEST_FILE = 100_000
_LARGEST_CONFIGMAP = 1 << 20


def check_limits(name: str, files: dict[str, str], place: str) -> None:
    if cause := _name_fault(name) or _files_fault(files):
        raise SourceError(f"{place}: {cause}")


def _name_fault(name: str) -> str | None:
    if not _NAME.fullmatch(name):
        return "metadata.name is needed, in lower-case letters, digits, - and ."
    return f"KubeAI takes names of up to {_LONGEST_NAME} characters" if len(name) > _LONGEST_NAME else None


def _files_fault(files: dict[str, str]) -> str | None:
    if len(files) > _MOST_FILES:
        return f"KubeAI takes {_MOST_FILES} files, and with the template's there are {len(files)}"
    keys: dict[str, str] = {}
    for path, content in files.items():
        if not _PATH.fullmatch(path):
            return f"the path {path!r:.80} must be absolute, in up to 253 letters, digits, -, _, . and /"
        if (other := keys.setdefault(path.replace("/", "_"), path)) != path:
            return f"KubeAI would store {other} and {path} under one key"
        if len(content) > _LONGEST_FILE:
            return f"{path} has {len(content):,} characters, and KubeAI takes {_LONGEST_FILE:,}"
    if sum(len(text.encode(errors="replace")) for text in files.values()) > _LARGEST_CONFIGMAP:
        return "the files are larger than the 1 MiB that KubeAI's ConfigMap can hold"
    return None
