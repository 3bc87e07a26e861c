"""From a prompt that is cut at its control tokens to the ids that the whole would have."""

from bisect import bisect_left, bisect_right
from functools import cached_property
from itertools import accumulate
from operator import itemgetter

from tokenizers import Encoding, Tokenizer

from chatplate.files import utf8
from chatplate.model import Model
from chatplate.tokens.text import TextTokenizer, load_tokenizer
from chatplate.tokens.tracer import Span
from chatplate.tokens.words import keeps_text


class PromptTokenizer:
    """`parts` are text and control tokens by turns, starting and ending with text."""

    def __init__(self, model: Model, controls: frozenset[str]) -> None:
        self._model = model
        tokenizer = load_tokenizer(model)
        added = tokenizer.get_added_tokens_decoder()
        tokens = {token_id: token for token_id, token in added.items() if token.content in controls}
        self._ids = {token.content: token_id for token_id, token in tokens.items()}
        self._knows_all = len(self._ids) == len(controls)
        # Whether one of these is a token at all depends on the text around it.
        normalizes = not keeps_text(tokenizer)
        self._fickle = {t.content for t in tokens.values() if t.single_word or (t.normalized and normalizes)}
        self._bos = model.special_tokens.get("bos_token", "") if model.adds_bos else ""
        self._text = TextTokenizer(tokenizer, tokens)

    def encode(self, parts: list[str]) -> list[int]:
        parts = self._checked(parts)
        ids = self._start(parts)
        if whole := self._whole(parts):
            return [*ids, *whole.ids]
        encoded = self._text.encode(self._in_context(parts))
        for text_ids, token in zip(encoded, parts[1::2], strict=False):
            ids += text_ids
            ids.append(self._ids[token])
        ids += encoded[-1]
        return ids

    def encode_with_mask(self, parts: list[str], spans: list[Span]) -> tuple[list[int], list[int]]:
        """A token is in the mask if any of it is in one of `spans`, which are in order and apart."""
        parts = self._checked(parts)
        ids = self._start(parts)
        mask = [0] * len(ids)
        if whole := self._whole(parts):
            return ids + whole.ids, mask + _covered(whole.offsets, spans, 0)

        texts = self._in_context(parts)
        edges = [0, *accumulate(map(len, parts))]
        ends = [end for _, end in spans]
        for index, part in enumerate(parts):
            start, end = edges[index : index + 2]
            inside = spans[bisect_right(ends, start) : bisect_right(ends, end) + 1]
            inside = [span for span in inside if span[0] < end]
            if index % 2:
                ids.append(self._ids[part])
                mask.append(int(bool(inside)))
            elif not inside or not part:
                ids += self._text.encode([texts[index // 2]])[0]
                mask += [0] * (len(ids) - len(mask))
            else:
                some, offsets = self._text.encode_with_offsets(texts[index // 2])
                lead = self._text.after.get(parts[index - 1], "") if index else ""
                ids += some
                mask += _covered(offsets, inside, start - len(lead))
        return ids, mask

    def _checked(self, parts: list[str]) -> list[str]:
        """With the markers that this tokenizer lacks put back among the text."""
        if self._knows_all:
            return parts
        groups = [[parts[0]]]
        for token, text in zip(parts[1::2], parts[2::2], strict=True):
            if token in self._ids:
                groups += [token], [text]
            else:
                groups[-1] += token, text
        return list(map("".join, groups))

    def _start(self, parts: list[str]) -> list[int]:
        """BOS, if the model wants one and the template wrote none."""
        written = len(parts) > 1 and parts[1] == self._bos and not parts[0].strip()
        return [self._ids[self._bos]] if self._bos in self._ids and not written else []

    def _in_context(self, parts: list[str]) -> list[str]:
        after, before = self._text.after, self._text.before
        if not (after or before):
            return parts[::2]
        tokens = parts[1::2]
        return [
            f"{after.get(left, '')}{text}{before.get(right, '')}"
            for left, text, right in zip(["", *tokens], parts[::2], [*tokens, ""], strict=True)
        ]

    def _whole(self, parts: list[str]) -> Encoding | None:
        """The prompt encoded in one go, if a fickle token calls for that and the text adds no token."""
        if not self._fickle or self._fickle.isdisjoint(parts[1::2]):
            return None
        prompt = "".join(parts)
        utf8(prompt)
        encoding = self._plain.encode(prompt, add_special_tokens=False)
        edges = list(accumulate(map(len, parts)))
        own = dict(zip(edges[::2], parts[1::2], strict=False))
        names = {token_id: text for text, token_id in self._ids.items()}
        for token_id, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if token_id in names and own.get(prompt.find(names[token_id], start, end)) != names[token_id]:
                return None
        return encoding

    @cached_property
    def _plain(self) -> Tokenizer:
        return load_tokenizer(self._model)


def _covered(offsets: list[Span], spans: list[Span], shift: int) -> list[int]:
    """For each token, whose offsets count from `shift`, whether it overlaps a span."""
    mask = [0] * len(offsets)
    for start, end in spans:
        first = bisect_right(offsets, start - shift, key=itemgetter(1))
        last = bisect_left(offsets, end - shift, key=itemgetter(0))
        mask[first:last] = [1] * (last - first)
    return mask
