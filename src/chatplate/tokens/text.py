"""Encodes the text between two control tokens, and never gives a control token for it."""

import os
from collections.abc import Iterable

from tokenizers import AddedToken, Tokenizer

from chatplate.errors import SourceError
from chatplate.files import utf8
from chatplate.model import Model
from chatplate.tokens.cache import Cache, joined
from chatplate.tokens.words import by_words, keeps_words_apart, steps

_CAPACITY = 4 << 20


def load_tokenizer(model: Model) -> Tokenizer:
    path = model.tokenizer_file()
    try:
        tokenizer = Tokenizer.from_buffer(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except Exception as error:  # tokenizers has no error class of its own
        raise SourceError(f"{path}: not a usable tokenizer: {error}") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()

    # As in transformers, the model's other files can add tokens, or make a word of the vocabulary special.
    present = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    for text, token_id, special in model.added_tokens() or ():
        is_next = token_id > 0 and tokenizer.id_to_token(token_id - 1) and not tokenizer.id_to_token(token_id)
        if text not in present and (is_next or tokenizer.token_to_id(text) == token_id):
            tokenizer.add_tokens([AddedToken(text, normalized=False, special=special)])
            present.add(text)
    named = set(model.special_tokens.values()) - present
    tokenizer.add_special_tokens([text for text in named if tokenizer.token_to_id(text) is not None])
    return tokenizer


class TextTokenizer:
    """A text's ids depend on the tokens beside it, which may swallow its spaces or cost it a prefix space.

    So it is encoded between stand-ins that act alike. Their text is secret, and their ids are dropped.
    """

    def __init__(self, tokenizer: Tokenizer, controls: dict[int, AddedToken]) -> None:
        """Takes `tokenizer` over."""
        self._tokenizer = tokenizer
        self._controls = {token_id: token.content for token_id, token in controls.items()}
        self._control_ids = frozenset(controls)
        self._stand_ins: set[int | None] = set()
        tokenizer.add_special_tokens([token for token in controls.values() if not token.special])
        tokenizer.encode_special_tokens = True

        minds_start = any(step.get("prepend_scheme") == "first" for step in steps(tokenizer.pre_tokenizer))
        tokens = controls.values()
        # What to put before a text that follows each token, and after a text that precedes it.
        self.after = self._stand_in(tokens if minds_start else ())
        self.after |= self._stand_in((token for token in tokens if token.rstrip), rstrip=True)
        self.before = self._stand_in((token for token in tokens if token.lstrip), lstrip=True)

        wordwise = not self._stand_ins and keeps_words_apart(tokenizer)
        self.encode = Cache(by_words(self._encode) if wordwise else self._encode, _CAPACITY).encode

    def _stand_in(self, tokens: Iterable[AddedToken], **flags: bool) -> dict[str, str]:
        secret = f"\ue000{os.urandom(8).hex()}\ue001"
        stand_ins = {token.content: secret for token in tokens}
        if stand_ins:
            self._tokenizer.add_tokens([AddedToken(secret, normalized=False, **flags)])
            self._stand_ins.add(self._tokenizer.token_to_id(secret))
        return stand_ins

    def _encode(self, texts: list[str]) -> list[list[int]]:
        utf8("".join(texts))
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        encoded = [encoding.ids for encoding in encodings]
        if not self._stand_ins and self._control_ids.isdisjoint(joined(encoded)):
            return encoded
        return list(map(self._cleaned, texts, encoded))

    def encode_with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        utf8(text)
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        ids, offsets = encoding.ids, encoding.offsets
        kept = self._inner(ids)
        ids, offsets = ids[kept], offsets[kept]
        if self._control_ids.isdisjoint(ids):
            return ids, offsets
        spelled = self._spelled(text, ids)
        return joined(spelled), [offset for some, offset in zip(spelled, offsets, strict=True) for _ in some]

    def _cleaned(self, text: str, ids: list[int]) -> list[int]:
        if self._stand_ins:
            ids = ids[self._inner(ids)]
        return ids if self._control_ids.isdisjoint(ids) else joined(self._spelled(text, ids))

    def _inner(self, ids: list[int]) -> slice:
        first, last = (bool(ids) and ids[place] in self._stand_ins for place in (0, -1))
        return slice(first, len(ids) - last)

    def _spelled(self, text: str, ids: list[int]) -> list[list[int]]:
        """A SentencePiece vocabulary holds its control tokens as words: those are spelled out instead."""
        normalizer, tokenize = self._tokenizer.normalizer, self._tokenizer.model.tokenize
        text = normalizer.normalize_str(text) if normalizer else text
        spellings = {
            token_id: [token.id for char in self._controls[token_id] for token in tokenize(char)]
            for token_id in self._control_ids.intersection(ids)
            if self._controls[token_id] in text  # else it is <unk>, for a character that the model lacks
        }
        return [spellings.get(token_id, [token_id]) for token_id in ids]
