"""A model folder's special, added and end tokens."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

lazy import msgspec

from chatplate.errors import SourceError
from chatplate.files import parse_json, read_text
from chatplate.model import AddedToken, Vocabulary

MAX_TOKENIZER_BYTES = 256 << 20
type Finder = Callable[[str], Path | None]  # a file's name in the model -> its local path

_STANDARD = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_END_OF_TEXT = "<|endoftext|>"
_GPT = dict.fromkeys(("bos_token", "eos_token", "unk_token"), _END_OF_TEXT)
_LLAMA = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_QWEN = dict.fromkeys(("eos_token", "unk_token", "pad_token"), _END_OF_TEXT)
# What transformers' tokenizer classes for chat models assume, where the files say nothing.
_CLASS_DEFAULTS = {
    "gpt2": _GPT,
    "codegen": _GPT,
    "gptneox": {**_GPT, "pad_token": "<|padding|>"},
    "llama": _LLAMA,
    "qwen2": _QWEN,
    "qwen35": _QWEN,
    "gemma": {f"{role}_token": f"<{role}>" for role in ("bos", "eos", "unk", "pad", "mask")},
    "t5": {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"},
}


def parse_object(text: str, name: object) -> dict[str, Any]:
    value = parse_json(text, name)
    if not isinstance(value, dict):
        raise SourceError(f"{name}: expected a JSON object, not {type(value).__name__}")
    return value


def read_object(path: Path | None) -> dict[str, Any]:
    return parse_object(read_text(path, MAX_TOKENIZER_BYTES), path) if path else {}


def special_tokens(find: Finder, settings: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, str]:
    """The `*_token` variables that transformers gives a template."""
    kind = str(settings.get("tokenizer_class") or config.get("model_type"))
    defaults = _CLASS_DEFAULTS.get(re.sub(r"tokenizer(fast)?$|_", "", kind.lower()), {})
    own, mapped = _named_tokens(settings), _named_tokens(read_object(find("special_tokens_map.json")))
    # transformers ignores the map beside a newer config. A token that only the map has is still the model's.
    merged = (
        {**defaults, **mapped, **own} if "added_tokens_decoder" in settings else {**defaults, **own, **mapped}
    )
    return {name: text for name, text in merged.items() if text is not None}


def _named_tokens(settings: Mapping[str, Any]) -> dict[str, str | None]:
    given = {key: value for key, value in settings.items() if key.endswith("_token")}
    for key in ("model_specific_special_tokens", "extra_special_tokens"):
        given |= _as(dict, settings.get(key))
    return {
        name: text
        for name, value in given.items()
        if (text := _content(value)) is not None or name in _STANDARD
    }


def _content(token: Any) -> str | None:
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None


def _as(kind: type, value: Any) -> Any:
    return value if isinstance(value, kind) else kind()


class FolderVocabulary(Vocabulary):
    def __init__(
        self, find: Finder, settings: Mapping[str, Any], config: Mapping[str, Any], tokens: Mapping[str, str]
    ) -> None:
        self._find = find
        self._settings = settings
        self._config = config
        self._tokens = tokens

    def added_tokens(self) -> tuple[AddedToken, ...] | None:
        return self._added_tokens

    def tokenizer(self) -> dict[str, Any] | None:
        path = self._tokenizer_file
        return parse_tokenizer(read_text(path, MAX_TOKENIZER_BYTES), path) if path else None

    @cached_property
    def end_tokens(self) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys(filter(None, (self._tokens.get("eos_token"), *self.generation_end_tokens)))
        )

    @cached_property
    def generation_end_tokens(self) -> tuple[str, ...]:
        """Where transformers' `generate` stops."""
        given = read_object(self._find("generation_config.json")).get("eos_token_id")
        given = self._config.get("eos_token_id") if given is None else given
        ids = [i for i in (given if isinstance(given, list) else [given]) if type(i) is int]
        texts = {token.id: token.text for token in self._listed_tokens()}
        if not texts.keys() >= set(ids):
            texts = {token.id: token.text for token in self._added_tokens or ()}
        return tuple(dict.fromkeys(filter(None, map(texts.get, ids))))

    @cached_property
    def adds_bos(self) -> bool | None:
        if "bos_token" not in self._tokens:
            return False if self._tokens else None
        # As in transformers, tokenizer.json overrules the config.
        if self._tokenizer_file:
            return puts_token_first(self._outline["post_processor"], self._tokens["bos_token"])
        stated = self._settings.get("add_bos_token")
        return stated if isinstance(stated, bool) else None

    @cached_property
    def _tokenizer_file(self) -> Path | None:
        return self._find("tokenizer.json")

    @cached_property
    def _outline(self) -> dict[str, Any]:
        path = self._tokenizer_file
        return outline_of(read_text(path, MAX_TOKENIZER_BYTES) if path else "{}", path)

    @cached_property
    def _added_tokens(self) -> tuple[AddedToken, ...] | None:
        named = set(self._tokens.values())
        for key in ("additional_special_tokens", "extra_special_tokens"):
            named.update(filter(None, map(_content, _as(list, self._settings.get(key)))))
        legacy = read_object(self._find("added_tokens.json"))
        tokens = [
            *_tokens_in({"content": text, "id": token_id} for text, token_id in legacy.items()),
            *_tokens_in(_as(list, self._outline["added_tokens"])),
            *self._listed_tokens(),
        ]
        if not tokens and not self._tokenizer_file:
            return None
        by_id = {token.id: token._replace(special=token.special or token.text in named) for token in tokens}
        return tuple(by_id[token_id] for token_id in sorted(by_id))

    def _listed_tokens(self) -> Iterator[AddedToken]:
        listed = _as(dict, self._settings.get("added_tokens_decoder"))
        return _tokens_in(
            {**_as(dict, token), "id": int(key)}
            for key, token in listed.items()
            if re.fullmatch(r"\d{1,9}", key)
        )


def _tokens_in(entries: Any) -> Iterator[AddedToken]:
    for entry in entries:
        match entry:
            case {"content": str(text), "id": int(token_id)}:
                yield AddedToken(text, token_id, bool(entry.get("special")))


def outline_of(text: str, name: object) -> dict[str, Any]:
    """The small parts of a tokenizer.json. Its vocabulary and merges are skipped, not built."""
    keys = ("added_tokens", "post_processor")
    try:
        parts = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        return {key: msgspec.json.decode(parts.get(key, b"null")) for key in keys}
    except msgspec.DecodeError, RecursionError:
        whole = parse_object(text, name)  # the slow way, which says what is wrong and where
        return {key: whole.get(key) for key in keys}


def parse_tokenizer(text: str, name: object) -> dict[str, Any]:
    """The parts that chatplate edits are checked here, and the rest by `tokenizers`."""

    class Token(msgspec.Struct):
        id: int
        content: str

    class Words(msgspec.Struct):
        vocab: dict[str, int] | list[tuple[str, float]]
        merges: list[str | tuple[str, str]] = []
        unk_token: str | None = None
        continuing_subword_prefix: str | None = None

    class Tokenizer(msgspec.Struct):
        model: Words
        added_tokens: list[Token] = []

    try:
        msgspec.json.decode(text, type=Tokenizer)
        spec: dict[str, Any] = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        parse_object(text, name)  # which names the line, or a Git LFS pointer
        raise SourceError(f"{name}: not a usable tokenizer: {error}") from None
    return spec


def puts_token_first(processor: Any, token: str) -> bool:
    match processor:
        case {"type": "Sequence", "processors": list(steps)}:
            return any(puts_token_first(step, token) for step in steps)
        case {"single": [{"SpecialToken": {"id": first}}, *_]} | {"cls": [first, *_]}:
            return bool(first == token)
    return False
