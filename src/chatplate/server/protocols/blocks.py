"""Responses and Anthropic's Messages both answer with blocks, which a stream opens, fills and closes."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

from chatplate.backends import Logprob
from chatplate.replies.events import Arguments, CallStart, Finish, Reasoning, Text
from chatplate.server.protocols.base import Batch, Protocol


@dataclass(slots=True)
class Block:
    index: int
    kind: type[Text | Reasoning | Arguments]
    call_id: str = ""
    name: str = ""
    texts: list[str] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.texts)


class BlockProtocol(Protocol):
    finish: Finish

    def __init__(self, body: dict[str, Any], model: str) -> None:
        super().__init__(body, model)
        self.blocks: list[Block] = []
        self._logprobs: list[Logprob] = []  # of tokens whose text the parser still holds
        self._opened = 0  # blocks
        self._sent = self._sent_logprobs = 0  # of the open block's

    def read(self, events: Batch) -> None:
        blocks = self.blocks
        for event in events:
            if isinstance(event, Text | Reasoning | Arguments):
                if not blocks or blocks[-1].kind is not type(event):
                    blocks.append(Block(len(blocks), type(event)))
                    self._drop_markers(event.text)
                blocks[-1].texts.append(event.text)
                if self._logprobs:
                    blocks[-1].logprobs += self._logprobs
                    self._logprobs = []
            elif isinstance(event, Logprob):
                self._logprobs.append(event)
            elif isinstance(event, CallStart):
                blocks.append(Block(len(blocks), Arguments, event.id, event.name))
            else:
                self.finish = event

    def _drop_markers(self, text: str) -> None:
        """The tokens before a block's first text, such as </think>, are not the block's."""
        count, missing = 0, len(text.encode())
        while missing > 0 and count < len(self._logprobs):
            count += 1
            missing -= len(self._logprobs[-count].bytes)
        del self._logprobs[: len(self._logprobs) - count]

    def feed(self, events: Batch) -> bytes:
        self.read(events)
        written = []
        for block in self.blocks[max(self._opened - 1, 0) :]:
            if block.index == self._opened:
                if block.index:
                    written.append(self.close(self.blocks[block.index - 1]))
                written.append(self.open(block))
                self._opened, self._sent, self._sent_logprobs = block.index + 1, 0, 0
            if text := "".join(block.texts[self._sent :]):
                written.append(self.delta(block, text, block.logprobs[self._sent_logprobs :]))
                self._sent, self._sent_logprobs = len(block.texts), len(block.logprobs)
        return b"".join(written)

    def close_last(self) -> bytes:
        return self.close(self.blocks[-1]) if self.blocks else b""

    @abstractmethod
    def open(self, block: Block) -> bytes: ...

    @abstractmethod
    def delta(self, block: Block, text: str, logprobs: list[Logprob]) -> bytes: ...

    @abstractmethod
    def close(self, block: Block) -> bytes: ...
