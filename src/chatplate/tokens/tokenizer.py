"""From a prompt that is cut at its control tokens to the ids that the whole would have, and back."""

import re
from collections.abc import Iterable

import msgspec

from chatplate.errors import MessageError
from chatplate.files import utf8
from chatplate.model import Model
from chatplate.tokens import releases
from chatplate.tokens.aliases import added_tokens, aliases_for, renamed
from chatplate.tokens.places import Tokens, Widths

_ALIAS = re.compile("\x7f[0-9a-f]{22}\x7f")


class PromptTokenizer:
    """`parts` are text and control tokens by turns, starting and ending with text."""

    def __init__(self, model: Model, controls: frozenset[str]) -> None:
        spec = model.tokenizer()
        added = added_tokens(spec, model)
        tokens = [token for token in added if token["content"] in controls]
        self._aliases = aliases_for([token["content"] for token in tokens], spec)
        self._texts = {alias: text for text, alias in self._aliases.items()}
        text = msgspec.json.encode(renamed(spec, added, self._aliases)).decode()
        self._tokenizer = releases.build(text, f"the tokenizer of {model.name or 'this template'}")
        self._ids: dict[str, int] = {
            text: self._tokenizer.inner.token_to_id(alias) for text, alias in self._aliases.items()
        }
        self._widths = Widths(self._tokenizer.inner.id_to_token, spec, added, self._ids.values())
        # Whether one of these is a token at all depends on the text around it: some of Llama 2's fine-tunes
        # know `</s>` only after a space.
        normalizes = spec.get("normalizer") not in (None, {"type": "NFC"})
        self._fickle = {
            token["content"]
            for token in tokens
            if token.get("single_word") or (token.get("normalized") and normalizes)
        }
        self._regular = len(self._ids) == len(controls) and not self._fickle
        bos = model.special_tokens.get("bos_token", "") if model.adds_bos else ""
        self._bos = bos if bos in self._ids else None

    def encode(self, parts: list[str], bos: bool = True) -> list[int]:
        """With `bos`, BOS comes first if the model wants one and the template wrote none."""
        parts = parts if self._regular else self._matched(parts)
        ids = self._encode(parts)
        return self._start(parts) + ids if bos and self._bos else ids

    def tokenize(self, parts: list[str]) -> Tokens:
        """`encode`'s ids, and where they are in the text."""
        parts = parts if self._regular else self._matched(parts)
        start, ids = self._start(parts), self._encode(parts)
        return Tokens(start + ids if start else ids, len(start), parts, self._ids, self._encode, self._widths)

    def decode(self, ids: Iterable[int]) -> str:
        """The text, control tokens included."""
        ids, inner = list(ids), self._tokenizer.inner
        for token_id in ids:
            if (
                type(token_id) is not int
                or not 0 <= token_id < 1 << 32
                or inner.id_to_token(token_id) is None
            ):
                raise MessageError(f"{token_id!r:.40} is not the id of a token of this model")
        text = inner.decode(ids, skip_special_tokens=False)
        return _ALIAS.sub(lambda alias: self._texts.get(alias[0], alias[0]), text)

    def token_id(self, text: str) -> int | None:
        """The id of the token that the vocabulary spells so."""
        token_id: int | None = self._tokenizer.inner.token_to_id(self._aliases.get(text, text))
        return token_id

    def _encode(self, parts: list[str]) -> list[int]:
        aliased = parts.copy()
        aliased[1::2] = map(self._aliases.__getitem__, parts[1::2])
        try:
            return self._tokenizer.encode(aliased)
        except TypeError, UnicodeEncodeError:
            utf8("".join(parts))  # names a lone surrogate, if that is the cause
            raise

    def _start(self, parts: list[str]) -> list[int]:
        written = len(parts) > 1 and parts[1] == self._bos and not parts[0].strip()
        return [self._ids[self._bos]] if self._bos and not written else []

    def _matched(self, parts: list[str]) -> list[str]:
        """With the markers that this tokenizer would not take for tokens put back among the text."""
        groups = [[parts[0]]]
        for index in range(1, len(parts), 2):
            token, text = parts[index : index + 2]
            if token in self._ids and (token not in self._fickle or self._matches_here(parts, index)):
                groups += [token], [text]
            else:
                groups[-1] += token, text
        return list(map("".join, groups))

    def _matches_here(self, parts: list[str], index: int) -> bool:
        before, token, after = parts[index - 1 : index + 2]
        if not before and index > 1 and parts[index - 2] in self._fickle:
            before = parts[index - 2]
        probe = before[-1:] + self._aliases[token] + after[:1]
        utf8(before[-1:] + after[:1])
        return self._ids[token] in self._tokenizer.encode([probe])
