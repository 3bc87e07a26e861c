"""Where each token lies in a prompt. `tokenizers` 1.x gives no offsets, so tokens are measured instead.

The width of some text is the sum of its tokens' widths, however it is split. So encoding the text before a
place tells how far into the tokens that place is, whatever the normalizer does to the text.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from itertools import accumulate
from typing import Any

_BYTE = re.compile(r"<0x[0-9A-F]{2}>")


class Widths(dict[int, int]):
    """The bytes of text that each token stands for, worked out when first asked for."""

    def __init__(
        self,
        spelling: Callable[[int], str],
        spec: dict[str, Any],
        added: list[dict[str, Any]],
        controls: Iterable[int],
    ) -> None:
        super().__init__({token["id"]: _bytes_in(token["content"]) for token in added})
        self.update(dict.fromkeys(controls, 1))  # amid text, one can only be <unk>
        self._spelling = spelling
        self._prefix = spec["model"].get("continuing_subword_prefix") or ""
        self._byte_level = "ByteLevel" in str(spec.get("pre_tokenizer")) or spec["model"].get("byte_level")

    def __missing__(self, token_id: int) -> int:
        word = self._spelling(token_id).removeprefix(self._prefix)
        width = len(word) if self._byte_level else 1 if _BYTE.fullmatch(word) else _bytes_in(word)
        return self.setdefault(token_id, max(width, 1))

    def of(self, ids: list[int]) -> int:
        return sum(map(self.__getitem__, ids))


def _bytes_in(word: str) -> int:
    return len(word.replace("▁", " ").encode())


class Tokens:
    """A prompt's ids. Places count characters from the start of the prompt, and are cheapest in order."""

    def __init__(
        self,
        ids: list[int],
        added: int,
        parts: list[str],
        controls: Mapping[str, int],
        encode: Callable[[list[str]], list[int]],
        widths: Widths,
    ) -> None:
        """The first `added` ids stand for no text. `controls` has the ids of the odd `parts`."""
        self.ids = ids
        self._added = added
        self._parts = parts
        self._controls = controls
        self._encode = encode
        self._widths = widths
        # The last place found inside a text: its part, its offset, its token, and the width into that token.
        self._last = (-1, 0, 0, 0)

    def covering(self, start: int, end: int) -> range:
        """The indexes of the tokens that hold any of these characters."""
        first = self._token_at(start)[0]
        if end <= start:
            return range(first, first)
        last, inside = self._token_at(end)
        return range(first, last + inside)

    def mask(self, spans: Iterable[tuple[int, int]]) -> list[int]:
        """For each id, a 1 if its token holds any character of a span."""
        mask = [0] * len(self.ids)
        for span in spans:
            covered = self.covering(*span)
            mask[covered.start : covered.stop] = [1] * len(covered)
        return mask

    @cached_property
    def _starts(self) -> tuple[list[int], list[int]]:
        """Where each part starts, and the last one ends: in characters, and in tokens."""
        tokens, at = [self._added], self._added
        for control in self._parts[1::2]:
            at = self.ids.index(self._controls[control], at) + 1
            tokens += at - 1, at
        return [0, *accumulate(map(len, self._parts))], [*tokens, len(self.ids)]

    def _token_at(self, place: int) -> tuple[int, bool]:
        """The token that holds the character at `place`, and whether it holds the one before too."""
        characters, tokens = self._starts
        part = bisect_right(characters, place) - 1
        offset = place - characters[part]
        if not offset or part == len(self._parts):
            return tokens[part], False
        if part % 2:
            return tokens[part], True
        token, width = self._measured(part, offset, tokens[part])
        end = tokens[part + 1]
        edges = [0, *accumulate(map(self._widths.__getitem__, self.ids[token : min(token + width, end)]))]
        passed = bisect_left(edges, width + 1) - 1
        token, width = token + passed, width - edges[passed]
        self._last = part, offset, token, width
        return token, width > 0 and token < end

    def _measured(self, part: int, offset: int, first: int) -> tuple[int, int]:
        """A token at or before this place in a text, and the width from its start to the place."""
        text, encode, width_of = self._parts[part], self._encode, self._widths.of
        last_part, known, token, width = self._last
        if last_part == part and known <= offset and token > first:
            # One character leads in, so that this stretch does not pass for the start of a text.
            lead = width_of(encode([text[known - 1]]))
            return token, max(width + width_of(encode([text[known - 1 : offset]])) - lead, 0)
        if not part:
            return first, width_of(encode([text[:offset]]))
        return first, width_of(encode(["", self._parts[part - 1], text[:offset]])[1:])
