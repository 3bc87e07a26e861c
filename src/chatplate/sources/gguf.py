"""A model as its GGUF header describes it."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from chatplate.errors import SourceError
from chatplate.model import AddedToken, Model, TemplateCopy, Vocabulary
from chatplate.sources.gguf_header import Header, ReadAt
from chatplate.sources.gguf_tokenizer import LIKE_LLAMA3, TOKENS, tokenizer_of

TEMPLATE_KEY = "tokenizer.chat_template"
# Picklable, so that the vocabulary can be read later.
type Opener = Callable[[], AbstractContextManager[ReadAt]]

_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(\.gguf)$", re.IGNORECASE)
_HELPER = re.compile(r"mmproj|imatrix[^/-]*$", re.IGNORECASE)
_UNKNOWN, _USER_DEFINED = 2, 4  # token types; a control token is 3
# A template's name for each token, and GGUF's, which misspells "separator".
_SPECIAL = {
    "bos_token": "bos",
    "eos_token": "eos",
    "unk_token": "unknown",
    "sep_token": "seperator",
    "pad_token": "padding",
    "cls_token": "cls",
    "mask_token": "mask",
}
_ENDS = ("eos", "eot", "eom")
# What llama.cpp assumes, by kind of tokenizer, where a key is absent.
_DEFAULT_IDS = {
    "llama": {"bos": 1, "eos": 2, "unknown": 0},
    "gpt2": {"bos": 11, "eos": 11},
    "t5": {"eos": 1, "unknown": 2, "padding": 0},
}
_KINDS_THAT_ADD_BOS = {"llama", "bert"}
_PRE_TOKENIZERS_THAT_ADD_BOS = {*LIKE_LLAMA3, "jina-v5-nano", "chameleon"}


def shard_names(name: str) -> list[str]:
    """Every file of the split GGUF that `name` is part of, or `name` alone. The first holds the metadata."""
    match = _SHARD.search(name)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        return [name]
    stem = name[: match.start()]
    return [f"{stem}-{number:05}-of-{match[2]}{match[3]}" for number in range(1, int(match[2]) + 1)]


def model_ggufs(names: Iterable[str]) -> list[str]:
    """One file for each language model among these: no later shards, projectors or importance matrices."""
    return sorted(
        name
        for name in names
        if name.lower().endswith(".gguf") and shard_names(name)[0] == name and not _HELPER.search(name)
    )


@contextmanager
def open_local(path: Path) -> Iterator[ReadAt]:
    def read_at(offset: int, size: int) -> bytes:
        try:
            file.seek(offset)
            return file.read(size)
        except OSError as error:
            raise SourceError(f"{path}: {error.strerror}") from None

    try:
        file = path.open("rb")
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror}") from None
    with file:
        yield read_at


def first_shard(path: Path) -> Path:
    first = path.with_name(shard_names(path.name)[0])
    if first != path and not first.exists():
        raise SourceError(f"{path} is part of a split GGUF, whose first file, {first.name}, is missing")
    return first


def read_local_gguf(path: Path) -> Model:
    first = first_shard(path)
    return read_gguf(partial(open_local, first.absolute()), str(first), first)


def read_gguf(opener: Opener, name: str, path: Path | None = None) -> Model:
    with opener() as read_at:
        header = read_header(read_at, name)
        architecture = header.value("general.architecture", str) or ""
        ids = _token_ids(header)
        texts = header.strings(TOKENS, ids.values())
        tokens = {role: texts[token_id] for role, token_id in ids.items() if token_id in texts}
        return Model(
            name=name,
            path=path,
            special_tokens={variable: tokens[role] for variable, role in _SPECIAL.items() if role in tokens},
            end_tokens=tuple(dict.fromkeys(tokens[role] for role in _ENDS if tokens.get(role))),
            adds_bos=_adds_bos(header),
            context_length=header.value(f"{architecture}.context_length", int),
            architecture=architecture,
            copies=tuple(_copies(header)),
            files=(path,) if path else (),
            vocabulary=_GgufVocabulary(opener, name),
        )


def read_header(read_at: ReadAt, name: str) -> Header:
    header = Header(read_at, name)
    if number := header.value("split.no", int):
        raise SourceError(
            f"{name} is file {number + 1} of a split GGUF: name the first, which has the metadata"
        )
    return header


def template_name(key: str) -> str | None:
    """The name of the template under this metadata key, if it holds one."""
    if key == TEMPLATE_KEY:
        return "default"
    return key.removeprefix(f"{TEMPLATE_KEY}.") if key.startswith(f"{TEMPLATE_KEY}.") else None


def _copies(header: Header) -> Iterator[TemplateCopy]:
    for key in sorted(header.entries):
        if (name := template_name(key)) and (text := header.value(key, str)) is not None:
            yield TemplateCopy(key, name, text)


def _token_ids(header: Header) -> dict[str, int]:
    ids = dict(_DEFAULT_IDS.get(header.value("tokenizer.ggml.model", str), {}))
    for role in (*_SPECIAL.values(), *_ENDS):
        if (token_id := header.value(f"tokenizer.ggml.{role}_token_id", int)) is not None:
            ids[role] = token_id
    return ids


def _adds_bos(header: Header) -> bool | None:
    stated: bool | None = header.value("tokenizer.ggml.add_bos_token", bool)
    kind = header.value("tokenizer.ggml.model", str)
    pre_tokenizer = header.value("tokenizer.ggml.pre", str)
    if kind == "gemma4" or (kind, pre_tokenizer) == ("gpt2", "gemma4"):
        return True  # Gemma 4's first GGUFs wrongly say no, so llama.cpp overrules them
    if stated is not None or kind is None:
        return stated
    return kind in _KINDS_THAT_ADD_BOS or (kind == "gpt2" and pre_tokenizer in _PRE_TOKENIZERS_THAT_ADD_BOS)


class _GgufVocabulary(Vocabulary):
    def __init__(self, opener: Opener, name: str) -> None:
        self._opener = opener
        self._name = name

    def added_tokens(self) -> tuple[AddedToken, ...] | None:
        return self._added_tokens

    def tokenizer(self) -> dict[str, Any]:
        added = self._added_tokens or ()
        with self._opener() as read_at:
            return tokenizer_of(Header(read_at, self._name), added)

    @cached_property
    def _added_tokens(self) -> tuple[AddedToken, ...] | None:
        with self._opener() as read_at:
            header = Header(read_at, self._name)
            if TOKENS not in header.entries or "tokenizer.ggml.token_type" not in header.entries:
                return None
            kinds = {
                token_id: kind
                for token_id, kind in enumerate(header.numbers("tokenizer.ggml.token_type"))
                if _UNKNOWN <= kind <= _USER_DEFINED
            }
            return tuple(
                AddedToken(text, token_id, kinds[token_id] != _USER_DEFINED)
                for token_id, text in header.strings(TOKENS, kinds).items()
            )
