"""All that differs between `tokenizers` 0.23, which transformers requires, and 1.x.

`parts` are text and added tokens by turns, starting and ending with text.
"""

import os
import re
from itertools import islice
from typing import Any

import tokenizers

from chatplate.errors import SourceError
from chatplate.tokens.cache import Cache

_CAPACITY = 4 << 20
_LONG, _CONTEXT, _TRIES = 1 << 17, 1 << 9, 100
_WORD_END = re.compile(r"\w(?=\W)")


class _Compiled:
    """1.x encodes a text about as fast as a cache could keep it."""

    def __init__(self, tokenizer: Any) -> None:
        self.inner = tokenizer.compile()

    def encode(self, parts: list[str]) -> list[int]:
        ids: list[int] = self.inner.encode("".join(parts), add_special_tokens=False).ids
        return ids


class _Cached:
    """0.23 is far slower, so each text is remembered: a growing chat pays only for its new turns."""

    def __init__(self, tokenizer: Any) -> None:
        self.inner = tokenizer
        self._cache = Cache(self._encode_each, _CAPACITY)

    def encode(self, parts: list[str]) -> list[int]:
        # A text goes between its tokens, which may swallow its spaces or cost it SentencePiece's first space.
        tokens = ["", *parts[1::2], ""]
        texts = list(map("".join, zip(tokens, parts[::2], tokens[1:], strict=False)))
        ids: list[int] = []
        for some in self._cache.encode(texts):
            ids[-1:] = some  # it starts with the token that the last one ended with
        return ids

    def _encode_each(self, texts: list[str]) -> list[list[int]]:
        if max(map(len, texts)) > _LONG:
            return list(map(self._in_stretches, texts))
        return [encoding.ids for encoding in self.inner.encode_batch_fast(texts, add_special_tokens=False)]

    def _in_stretches(self, text: str) -> list[int]:
        """0.23 takes some 200 bytes for each character, so a long text is cut where a token surely ends."""
        ids: list[int] = []
        start = 0
        while start < len(text):
            ends = (word.end() for word in islice(_WORD_END.finditer(text, start + _LONG), _TRIES))
            end = next((end for end in ends if self._is_edge(text, end)), len(text))
            # What leads in is encoded too, and dropped, so that the stretch does not pass for a text's start.
            lead = text[max(start - _CONTEXT, 0) : start]
            ids += self._ids(lead + text[start:end])[len(self._ids(lead)) :]
            start = end
        return ids

    def _is_edge(self, text: str, at: int) -> bool:
        before = self._ids(text[at - _CONTEXT : at])
        return self._ids(text[at - _CONTEXT : at + _CONTEXT])[: len(before)] == before

    def _ids(self, text: str) -> list[int]:
        ids: list[int] = self.inner.encode_batch_fast([text], add_special_tokens=False)[0].ids
        return ids


def build(text: str, name: str) -> _Compiled | _Cached:
    """From a tokenizer.json's text. Both releases' `inner` has `decode`, `token_to_id` and `id_to_token`."""
    kind = _Compiled if hasattr(tokenizers.Tokenizer, "compile") else _Cached
    try:
        return kind(tokenizers.Tokenizer.from_str(text))
    except Exception as error:
        if type(error) not in (Exception, ValueError):  # what 0.23 and 1.x raise for a bad file
            raise
        raise SourceError(f"{name}: tokenizers {tokenizers.__version__} cannot read it: {error}") from None


def use_one_thread() -> None:
    """For a process that is one of several workers."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    if limit := getattr(tokenizers, "set_max_threads", None):
        limit(1)
