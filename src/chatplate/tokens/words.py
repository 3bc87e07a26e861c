"""Encoding word by word, for the tokenizers where that cannot change the ids.

A model encodes each of the pre-tokenizer's pieces alone. If a piece always ends wherever a space follows
something that is not whitespace, the text can be cut there too, and each word's ids remembered.
"""

import json
import re
from itertools import islice
from typing import Any

from tokenizers import Tokenizer

from chatplate.tokens.cache import Cache, Encode, joined

_CAPACITY = 4 << 20
_WORD = re.compile(r"\s*+\S++(?:[^\S ]\s*+\S*+)*+|\s++")
_WORD_END = re.compile(r"\S ")

# The patterns that are understood: each choice is all whitespace, or can hold a space only at its start.
_CATEGORY = r"\\p\{[LMNPS][a-z]?\}"
_SPACELESS = rf"{_CATEGORY}|\[\^\\s[^\[\]]*\]|\[(?:{_CATEGORY}|\\[rn]|/)+\]|\(\?i:['a-z|]+\)|'[a-z]+"
_LEAD = r"(?: |\[\^[^\[\]]*\])\?"
_WHITESPACE = r"\\s\*\[\\r\\n\]\+?|\\s\+\(\?!\\S\)"
_CHOICE = rf"(?:{_LEAD})?(?:(?:{_SPACELESS})(?:[?*+]|\{{\d,\d\}})?)++|{_WHITESPACE}"
_PATTERN = re.compile(rf"(?:(?:{_CHOICE})\|)*+\\s\+")


def by_words(encode: Encode) -> Encode:
    cache = Cache(encode, _CAPACITY)

    def encode_words(texts: list[str]) -> list[list[int]]:
        words = list(map(_WORD.findall, texts))
        encoded = iter(cache.encode([word for some in words for word in some]))
        return [joined(islice(encoded, len(some))) for some in words]

    return encode_words


def keeps_words_apart(tokenizer: Tokenizer) -> bool:
    cutting = [step for step in steps(tokenizer.pre_tokenizer) if not _is_local(step)]
    added = tokenizer.get_added_tokens_decoder().values()
    return (
        keeps_text(tokenizer)
        and bool(cutting)
        and all(map(_cuts_at_spaces, cutting))
        and not any(
            _WORD_END.search(token.content) or token.rstrip or token.single_word
            for token in added
            if not token.special
        )
    )


def keeps_text(tokenizer: Tokenizer) -> bool:
    """Whether the normalizer does no more than compose accents."""
    return all(step["type"] == "NFC" for step in steps(tokenizer.normalizer))


def steps(stage: Any) -> list[dict[str, Any]]:
    """The settings of each step of a normalizer or a pre-tokenizer."""
    return [] if stage is None else _flattened(json.loads(stage.__getstate__()))


def _flattened(step: dict[str, Any]) -> list[dict[str, Any]]:
    if step["type"] != "Sequence":
        return [step]
    return [
        inner for part in step.get("normalizers", step.get("pretokenizers", ())) for inner in _flattened(part)
    ]


def _is_local(step: dict[str, Any]) -> bool:
    match step:
        case {"type": "Digits"} | {"type": "ByteLevel", "use_regex": False, "add_prefix_space": False}:
            return True
    return False


def _cuts_at_spaces(step: dict[str, Any]) -> bool:
    match step:
        case {"type": "ByteLevel", "use_regex": True}:
            return True
        case {"type": "Split", "behavior": "Isolated", "invert": False, "pattern": {"Regex": str(pattern)}}:
            return bool(_PATTERN.fullmatch(pattern))
    return False
