"""The quick test that clears most requests: could the caller's text be any part of a control token?"""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from chatplate.conversation import REASONING_KEYS, Conversation
from chatplate.probing.wording import Wording
from chatplate.tokens.controls import any_of

TEXT_KEYS = frozenset({"content", "text", *REASONING_KEYS})
_EDGE = "\0"
_pack = msgspec.msgpack.encode


class Prefilter:
    """It may raise a false alarm, which costs one more rendering, but it passes nothing that could.

    Text can begin a token (`<|im_`), or go on with one that the template began (`<|` + role + `|>`).
    """

    def __init__(self, tokens: frozenset[str], wording: Wording, names: frozenset[str]) -> None:
        """`names` are the roles and keys that the template may build tokens from."""
        self._names = names
        openers = sorted({token[0] for token in tokens})
        self._beginnings = [(opener, _beginning(opener, tokens, wording.sought)) for opener in openers]
        # Arguments that are JSON text may be parsed on the way, and `\u003c` is then `<`.
        escapes = any_of(f"{ord(opener):04x}" for opener in openers)
        self._beginnings.append(("\\u", re.compile(rf"\\u(?i:{escapes})")))
        self._packed_openers = [opener.encode() for opener, _ in self._beginnings]
        self.beginning = re.compile("|".join(pattern.pattern for _, pattern in self._beginnings))

        self._buildable = _buildable(tokens, openers, wording)
        self._middles = _EDGE.join(token[1:] for token in self._buildable).lower()
        letters = re.escape("".join(set(self._middles) - {_EDGE}))
        closers = re.escape("".join({token[-1] for token in self._buildable}))
        cuts = any_of({*wording.sought, _EDGE})
        # The start of a text, or of what is left once the template has cut it.
        head = rf"[{letters}]{{0,{max(map(len, self._buildable), default=0)}}}"
        self._heads = re.compile(
            rf"{cuts}\s*+(?=({head}?[{closers}]|{head}+(?=\s*+{cuts})))" if letters else "(?!)", re.IGNORECASE
        )

    def clears(self, chat: Conversation, prompt: str) -> bool:
        if not self._buildable and self._has_no_opener(chat):
            return True
        texts: list[str] = []
        labels: set[str] = set()
        _collect((chat.messages, chat.tools, chat.documents, chat.variables), texts, labels)
        text = _EDGE.join(("", *texts, *(labels - self._names), ""))
        if any(opener in text and pattern.search(text) for opener, pattern in self._beginnings):
            return False
        heads = set(self._heads.findall(text)) if self._buildable else ()
        return not any(self._continues(head, prompt) for head in heads)

    def overlap(self, text: str, prompt: str) -> int:
        """Where the start of `text` ends that could finish or fill a token of this prompt, or 0."""
        head = self._buildable and self._heads.match(f"{_EDGE}{text}{_EDGE}")
        return head.end(1) - 1 if head and self._continues(head[1], prompt) else 0

    def _has_no_opener(self, chat: Conversation) -> bool:
        """MessagePack holds every string unescaped, and walks a list of tools ten times as fast as Python."""
        try:
            packed = _pack((chat.messages, chat.tools, chat.documents, chat.variables))
        except (UnicodeEncodeError, OverflowError):  # a lone surrogate, or a number past 64 bits
            return False
        return not any(opener in packed for opener in self._packed_openers)

    def _continues(self, head: str, prompt: str) -> bool:
        head = head.lower()
        if not head or head not in self._middles:
            return False
        return any(head in token[1:].lower() and token in prompt for token in self._buildable)


def _beginning(opener: str, tokens: Iterable[str], sought: Iterable[str]) -> re.Pattern[str]:
    """A token's first character, if the second follows or could, once the template cuts or joins texts."""
    seconds = {token[1:].lstrip()[:1] for token in tokens if token[0] == opener}
    seconds.update(text.lstrip()[0] for text in sought)
    return re.compile(rf"{re.escape(opener)}(?=\s*+(?i:{any_of({*seconds, _EDGE})}|\Z))")


def _buildable(tokens: frozenset[str], openers: list[str], wording: Wording) -> list[str]:
    """The tokens that start like an unfinished one of the template's: `<|`, alone or in `<|%s|>`."""
    slots = re.compile(rf"[%{{]|{any_of(text for text in wording.sought if text[0] not in openers)}")
    longest = max(map(len, tokens), default=0)
    ends = {
        piece.rstrip()[-longest:].lower() for text in wording.literals for piece in (text, *slots.split(text))
    }
    stumps = tuple({end[place:] for end in ends for place, char in enumerate(end) if char in openers})
    return [token for token in tokens if token[:-1].lower().startswith(stumps)]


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
