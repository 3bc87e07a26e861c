"""Ollama, by `/api/generate` in raw mode."""

from typing import Any, Self

import msgspec

from chatplate.backends.base import Backend, Completion, chat_body, chosen_model
from chatplate.backends.connection import Connection, refusal, unsupported
from chatplate.conversation import Conversation


class _Line(msgspec.Struct):
    response: str = ""
    done: bool = False
    done_reason: str = ""
    prompt_eval_count: int = 0
    eval_count: int = 0
    error: Any = None


_decode = msgspec.json.Decoder(_Line).decode


class Ollama(Backend):
    title = "Ollama"
    path = "/api/generate"

    def __init__(self, connection: Connection, model: str, adds_bos: bool | None) -> None:
        super().__init__(connection, model)
        self._adds_bos = adds_bos

    @classmethod
    async def detect(cls, connection: Connection, name: str, model: str | None) -> Self | None:
        tags = await connection.ask("/api/tags")
        if not isinstance(tags, dict):
            return None
        model = chosen_model([one["name"] for one in tags.get("models") or ()], name, model)
        facts = (await connection.ask("/api/show", {"model": model})).get("model_info") or {}
        return cls(connection, model, facts.get("tokenizer.ggml.add_bos_token"))

    async def own_prompt(self, chat: Conversation) -> str:
        asked = {"model": self.model, "stream": False, "truncate": False, "_debug_render_only": True}
        said = await self.connection.ask("/api/chat", chat_body(chat) | asked)
        return str(said["_debug_info"].get("rendered_template", ""))

    async def body(self, completion: Completion) -> dict[str, Any]:
        prompt, options = completion.prompt, completion.options
        if options.logit_bias:
            raise unsupported("logit_bias", "Ollama does not take it")
        text, model = completion.text_prompt(), prompt.model
        adds_bos = model.adds_bos is not False if self._adds_bos is None else self._adds_bos
        bos = model.special_tokens.get("bos_token", "")
        if adds_bos and bos and text.lstrip().startswith(bos):
            text = text.replace(bos, "", 1)
        return {
            "model": self.model,
            "prompt": text,
            # Otherwise it would apply its own template, take the reasoning out, and cut what is too long.
            "raw": True,
            "think": False,
            "truncate": False,
            "shift": False,
            **({} if completion.schema is None else {"format": completion.schema or "json"}),
            "options": options.sampling(
                num_predict=completion.max_tokens,
                num_ctx=self.context_length,
                stop=completion.stop or None,
                repeat_penalty=options.repetition_penalty,
            ),
        }

    def read_line(self, line: bytes, completion: Completion) -> str:
        said = _decode(line)
        if said.error:
            raise refusal(said.error)
        if said.done:
            completion.reason = "length" if said.done_reason == "length" else "stop"
            completion.prompt_tokens, completion.completion_tokens = said.prompt_eval_count, said.eval_count
        return said.response
