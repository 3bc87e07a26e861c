"""llama-server, by its own `/completion` route."""

from typing import Any, Self

import msgspec

from chatplate.server.engines.base import Backend, Engine, Generation, refusal, sampling
from chatplate.server.prompts import Prompt
from chatplate.server.requests import Request
from chatplate.tokens import Piece


class _Line(msgspec.Struct):
    content: str = ""
    stop: bool = False
    stop_type: str = ""
    tokens_evaluated: int = 0
    tokens_predicted: int = 0
    error: Any = None


_decode = msgspec.json.Decoder(_Line).decode


class Llama(Engine):
    path = "/completion"

    def __init__(self, backend: Backend, bos: str) -> None:
        super().__init__(backend)
        # It hangs up after a stream in spite of its Keep-Alive, which would fail the next request.
        backend.headers["Connection"] = "close"
        self._bos = bos  # "" unless the engine puts it before a prompt that starts with text

    @classmethod
    async def meet(cls, backend: Backend, name: str, model: str | None) -> Self | None:
        props = await backend.ask("/props")
        if not isinstance(props, dict):
            return None
        added = await backend.ask("/tokenize", {"content": "", "add_special": True, "with_pieces": True})
        bos = str(props.get("bos_token"))
        return cls(backend, bos if bos in (token["piece"] for token in added["tokens"][:1]) else "")

    async def body(
        self, prompt: Prompt, request: Request, max_tokens: int | None
    ) -> tuple[dict[str, Any], int]:
        bias = request.logit_bias and list(request.logit_bias.items())
        options = {"n_predict": max_tokens, "repeat_penalty": request.repetition_penalty, "logit_bias": bias}
        return {
            "prompt": await self._prompt(prompt),
            "stream": True,
            "stop": prompt.stop,
            # Other control tokens are left out of the text, so no stop string or parser sees them.
            "preserved_tokens": [*prompt.served.markers, *prompt.stop],
            **sampling(request, **options, json_schema=request.json_schema),
        }, 0

    async def _prompt(self, prompt: Prompt) -> str | list[str | int]:
        """Strings, in which the engine finds control tokens, and ids for the text that must not have any."""
        runs: list[list[str] | list[int]] = [texts := []]
        for text, is_control in prompt.pieces or [Piece(prompt.text + prompt.begun, True)]:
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

    async def _as_text(self, text: str, prompt: Prompt) -> list[int]:
        """Tokens that are user-defined match even in plain text, so those are cut in two."""
        asked = {"content": text, "parse_special": False, "with_pieces": True}
        tokens = (await self.backend.ask("/tokenize", asked))["tokens"]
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
            (await self.backend.ask("/tokenize", {"content": text, "parse_special": special}))["tokens"]
        )

    def read_line(self, line: bytes, generation: Generation) -> str:
        if not line.startswith((b"data: ", b"error: ")):
            return ""
        said = _decode(line.partition(b" ")[2])
        if said.error or line.startswith(b"error"):
            raise refusal(said.error or line.decode(errors="replace"))
        if said.stop:
            generation.finish_reason = "length" if said.stop_type == "limit" else "stop"
        generation.prompt_tokens, generation.completion_tokens = said.tokens_evaluated, said.tokens_predicted
        return said.content
