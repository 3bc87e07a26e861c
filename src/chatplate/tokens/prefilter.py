"""The quick test that clears most requests: could the caller's text be any part of a control token?"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from chatplate.conversation import REASONING_KEYS, Conversation
from chatplate.probing.wording import Wording
from chatplate.tokens.controls import any_of

TEXT_KEYS = frozenset({"content", "text", *REASONING_KEYS})
_DEPTH = 3  # with fewer, code such as `a < index` passes for the start of `<issue_start>`
_REACH = 16  # past an opener. A search that stops short can only raise a false alarm


class Prefilter:
    """It may raise a false alarm, which costs one more rendering, but it passes nothing that could.

    Text can begin a token (`<|im_`), or go on with one that the template began (`<|` + role + `|>`).
    """

    def __init__(self, tokens: frozenset[str], wording: Wording, names: frozenset[str]) -> None:
        """`names` are the roles and keys that the template may build tokens from."""
        self._names = names
        self._cut = re.compile(any_of(wording.sought)).split if wording.sought else None
        # JSON text may be parsed on the way, so a quote may end a text, and an escape may be any character.
        edges = {'"', "\\", *(text.lstrip()[0] for text in wording.sought)}
        beginnings = _beginnings(tokens, edges)
        self.beginning = re.compile("|".join(beginnings.values()))
        # One by one, each pattern starts with plain text, which makes a search ten times as fast.
        self._searches = [(opener[0], re.compile(pattern).search) for opener, pattern in beginnings.items()]

        self._rests = tuple(set(_rests(tokens, wording, names)))
        self._heads = {rest[:length] for rest in self._rests for length in range(1, len(rest))}
        self._longest = max(map(len, self._rests), default=0)

    def clears(self, chat: Conversation) -> bool:
        data = chat.messages, chat.tools, chat.documents, chat.variables
        begins = self._may_begin(data)
        if not (begins or self._rests):
            return True
        texts: list[str] = []
        labels: set[str] = set()
        _collect(data, texts, labels)
        texts += labels - self._names
        for opener, search in self._searches if begins else ():
            if any(opener in text and search(text) for text in texts):
                return False
        if not self._rests:
            return True
        if self._cut:
            texts = [piece for text in texts for piece in self._cut(text)]
        return not any(map(self.overlap, texts))

    def overlap(self, text: str) -> int:
        """Where the start of `text` ends that could fill or finish a token, or 0."""
        core = text.strip()
        head = core[: self._longest].lower()
        if head.startswith(self._rests):
            head = next(filter(head.startswith, self._rests))
        elif head not in self._heads:
            return 0
        return text.index(core[0]) + len(head)

    def _may_begin(self, data: object) -> bool:
        """msgspec walks a list of tools ten times as fast as Python does."""
        try:
            text = msgspec.json.encode(data).decode()
            for opener, search in self._searches:
                if opener == "[":  # Mistral's opener is also JSON's own, but not MessagePack's
                    if b"[" in msgspec.msgpack.encode(data):
                        return True
                elif (start := text.find(opener)) >= 0 and search(text, start, text.rfind(opener) + _REACH):
                    return True
        except UnicodeEncodeError, OverflowError, TypeError:  # a lone surrogate, a huge number, an odd key
            return True
        return False


def _beginnings(tokens: frozenset[str], edges: set[str]) -> dict[str, str]:
    """Each first character of a token, where the next few follow or could, once texts are cut or joined."""

    def going_on(rests: set[str], depth: int) -> str:
        if not depth or "" in rests:
            return ""
        branches = (
            re.escape(first) + going_on({rest[1:] for rest in rests if rest[0] == first}, depth - 1)
            for first in sorted({rest[0] for rest in rests})
        )
        return rf"\s*+(?:{any_of(edges)}|\Z|{'|'.join(branches)})"

    patterns = {}
    for opener in sorted({token[0] for token in tokens}):
        rests = {"".join(token[1:].split()) for token in tokens if token[0] == opener}
        patterns[opener] = rf"{re.escape(opener)}(?=(?i:{going_on(rests, _DEPTH)}))"
    # Once parsed, `\u003c` is `<`.
    patterns["\\u"] = rf"\\u(?i:{any_of(f'{ord(opener):04x}' for opener in patterns)})"
    return patterns


def _rests(tokens: frozenset[str], wording: Wording, names: frozenset[str]) -> Iterator[str]:
    """What is left of each token after a start that the template can write: `<|`, alone or in `<|%s|>`."""
    openers = {token[0].lower() for token in tokens}
    slots = re.compile(rf"%s|\{{\w*\}}|{any_of(text for text in wording.sought if text[0] not in openers)}")
    pieces = {piece.strip().lower() for text in wording.literals for piece in (text, *slots.split(text))}
    longest = max(map(len, tokens), default=0)
    ends = {piece[-longest:] for piece in pieces}
    stumps = {end[place:] for end in ends for place, char in enumerate(end) if char in openers}
    pieces.update(map(str.lower, names))
    for token in map(str.lower, tokens) if stumps else ():
        reached: list[int] = []
        for place in range(1, len(token)):
            if token[:place] in stumps or any(token[start:place] in pieces for start in reached):
                reached.append(place)
                yield token[place:]


def _collect(value: Any, texts: list[str], labels: set[str]) -> None:
    """Labels are the keys and all values but a message's text: the template may know them by name."""
    if type(value) is dict:
        for key, item in value.items():
            if type(key) is str:
                labels.add(key)
            if type(item) is not str:
                _collect(item, texts, labels)
            elif key in TEXT_KEYS:
                texts.append(item)
            else:
                labels.add(item)
    elif type(value) is list or type(value) is tuple:
        for item in value:
            _collect(item, texts, labels)
    elif type(value) is str:
        texts.append(value)
