"""llama-server, by its own `/completion` route."""

from typing import Any, Self

import msgspec

from chatplate.backends.base import Backend, Completion, chat_body
from chatplate.backends.connection import Connection, refusal
from chatplate.backends.raw import RawPrompt
from chatplate.conversation import Conversation
from chatplate.tokens import Piece


class _Line(msgspec.Struct):
    content: str = ""
    stop: bool = False
    stop_type: str = ""
    tokens_evaluated: int = 0
    tokens_predicted: int = 0
    error: Any = None


_decode = msgspec.json.Decoder(_Line).decode


class Llama(Backend):
    title = "llama-server"
    path = "/completion"

    def __init__(self, connection: Connection, bos: str) -> None:
        super().__init__(connection, "")
        # It hangs up after a stream in spite of its Keep-Alive, which would fail the next request.
        connection.headers["Connection"] = "close"
        self._bos = bos  # "" unless the engine puts it before a prompt that starts with text

    @classmethod
    async def detect(cls, connection: Connection, name: str, model: str | None) -> Self | None:
        props = await connection.ask("/props")
        if not isinstance(props, dict):
            return None
        added = await connection.ask("/tokenize", {"content": "", "add_special": True, "with_pieces": True})
        bos = str(props.get("bos_token"))
        return cls(connection, bos if bos in (token["piece"] for token in added["tokens"][:1]) else "")

    async def own_prompt(self, chat: Conversation) -> str:
        return str((await self.connection.ask("/apply-template", chat_body(chat)))["prompt"])

    async def body(self, completion: Completion) -> dict[str, Any]:
        prompt, options = completion.prompt, completion.options
        return options.sampling(
            prompt=await self._prompt(prompt),
            stream=True,
            stop=completion.stop,
            # Other control tokens are left out of the text, so no stop string or parser sees them.
            preserved_tokens=[*completion.shown, *completion.stop],
            n_predict=completion.max_tokens,
            repeat_penalty=options.repetition_penalty,
            logit_bias=options.logit_bias and list(options.logit_bias.items()),
            json_schema=completion.schema,
        )

    async def _prompt(self, prompt: RawPrompt) -> str | list[str | int]:
        """Strings, in which the engine finds control tokens, and ids for the text that must not have any."""
        runs: list[list[str] | list[int]] = [texts := []]
        for text, is_control in prompt.pieces or [Piece(prompt.text, True)]:
            if is_control or not prompt.markers.search(text):
                texts.append(text)
            else:
                runs += await self._as_text(text, prompt), (texts := [])
        items: list[str | int] = []
        for place, run in enumerate(runs):
            items += run if place % 2 else ["".join(map(str, run))]
        first = str(items[0])
        if self._bos and first.startswith(self._bos):
            items[0] = first = first.removeprefix(self._bos)
        elif self._bos and first.lstrip().startswith(self._bos):
            return [*await self._ids(first, special=True), *items[1:]]
        return items if items[1:] else first

    async def _as_text(self, text: str, prompt: RawPrompt) -> list[int]:
        """Tokens that are user-defined match even in plain text, so those are cut in two."""
        asked = {"content": text, "parse_special": False, "with_pieces": True}
        tokens = (await self.connection.ask("/tokenize", asked))["tokens"]
        halves: dict[int, list[int]] = {}
        for token in tokens:
            piece = token["piece"]
            if (
                token["id"] not in halves
                and isinstance(piece, str)
                and piece[1:]
                and prompt.markers.fullmatch(piece)
            ):
                halves[token["id"]] = await self._ids(piece[0]) + await self._ids(piece[1:])
        return [number for token in tokens for number in halves.get(token["id"], [token["id"]])]

    async def _ids(self, text: str, special: bool = False) -> list[int]:
        return list(
            (await self.connection.ask("/tokenize", {"content": text, "parse_special": special}))["tokens"]
        )

    def read_line(self, line: bytes, completion: Completion) -> str:
        if not line.startswith((b"data: ", b"error: ")):
            return ""
        said = _decode(line.partition(b" ")[2])
        if said.error or line.startswith(b"error"):
            raise refusal(said.error or line.decode(errors="replace"))
        if said.stop:
            completion.reason = "length" if said.stop_type == "limit" else "stop"
        completion.prompt_tokens, completion.completion_tokens = said.tokens_evaluated, said.tokens_predicted
        return said.content
