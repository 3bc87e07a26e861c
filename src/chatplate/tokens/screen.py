"""The quick test that clears most requests: could this text be any part of a control token?"""

import re
from collections.abc import Iterable
from typing import Any

from chatplate.conversation import Conversation
from chatplate.tokens.controls import any_of

_EDGE = "\0"


class Screen:
    """It may raise a false alarm, which costs one more rendering, but it passes nothing that could."""

    def __init__(self, tokens: frozenset[str], sought: frozenset[str], names: frozenset[str]) -> None:
        self._names = names
        self._tokens = _EDGE.join(tokens).lower()
        self._sought = tuple(sought)
        self.openers = frozenset(token[0] for token in tokens)
        self._beginnings = [(opener, _beginning(opener, tokens)) for opener in self.openers]
        letters = re.escape("".join(set(self._tokens) - {_EDGE}))
        closers = re.escape("".join({token[-1] for token in tokens}))
        # The start of a text, where the template may have begun a token for it to finish or to fill.
        head = rf"[{letters}]{{0,{max(map(len, tokens), default=0)}}}"
        self._heads = re.compile(
            rf"{_EDGE}\s*+({head}?[{closers}]|{head}+(?=\s*+{_EDGE}))" if tokens else "(?!)", re.IGNORECASE
        )

    def clears(self, chat: Conversation) -> bool:
        texts: list[str] = []
        labels: set[str] = set()
        for message in chat.messages:
            content, role = message.get("content"), message.get("role")
            if len(message) == 2 and type(content) is type(role) is str:
                texts.append(content)
                labels.add(role)
            else:
                _collect(message, texts, labels)
        _collect((chat.tools, chat.documents, chat.variables), texts, labels)
        return not self.suspects(_EDGE.join((*texts, *(labels - self._names))))

    def suspects(self, text: str) -> bool:
        text = f"{_EDGE}{text}{_EDGE}"
        return (
            any(opener in text and pattern.search(text) for opener, pattern in self._beginnings)
            or any(sought in text for sought in self._sought)
            or any(map(self._continues, self._heads.findall(text)))
        )

    def overlap(self, text: str) -> int:
        """Where the part of `text` ends that could finish or fill a token, or 0."""
        head = self._heads.match(f"{_EDGE}{text}{_EDGE}")
        return head.end() - 1 if head and self._continues(head[1]) else 0

    def _continues(self, head: str) -> bool:
        return bool(head) and head.lower() in self._tokens


def _beginning(opener: str, tokens: Iterable[str]) -> re.Pattern[str]:
    """A token's first two characters, even if the template changes case, drops spaces or joins texts."""
    seconds = {token[1:].lstrip()[:1] for token in tokens if token[0] == opener}
    return re.compile(rf"{re.escape(opener)}\s*+(?i:{any_of({*seconds, _EDGE})})")


TEXT_KEYS = frozenset({"content", "text", "reasoning_content", "thinking", "reasoning"})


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
