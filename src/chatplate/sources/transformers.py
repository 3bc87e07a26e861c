"""A tokenizer or processor that transformers has loaded. It is known by its attributes, with no import."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from chatplate.model import AddedToken, Model, Vocabulary
from chatplate.sources.folder import context_length, json_copies
from chatplate.sources.vocabulary import outline_of, parse_tokenizer, puts_token_first


@runtime_checkable
class LoadedTokenizer(Protocol):
    def apply_chat_template(self, *args: Any, **options: Any) -> Any: ...


def read_loaded(holder: Any) -> Model:
    """A copy of it as it is now, with the tokens that were added and the template that was set since."""
    tokenizer = getattr(holder, "tokenizer", holder)  # a processor has one, and a template of its own
    name = getattr(tokenizer, "name_or_path", "") or type(tokenizer).__name__
    named: Mapping[str, Any] = getattr(tokenizer, "special_tokens_map", {})
    tokens = {role: text for role, text in named.items() if isinstance(text, str)}
    added = tuple(
        AddedToken(token.content, token_id, token.special)
        for token_id, token in sorted(getattr(tokenizer, "added_tokens_decoder", {}).items())
    )
    backend = getattr(tokenizer, "backend_tokenizer", None)
    text = None if backend is None else backend.to_str()
    template = getattr(holder, "chat_template", None) or getattr(tokenizer, "chat_template", None)
    processor = text and outline_of(text, name)["post_processor"]
    return Model(
        name=name,
        special_tokens=tokens,
        end_tokens=(tokens["eos_token"],) if "eos_token" in tokens else (),
        adds_bos=puts_token_first(processor, tokens.get("bos_token", "")) if text else None,
        context_length=context_length({}, {"model_max_length": getattr(tokenizer, "model_max_length", 0)}),
        copies=tuple(json_copies("chat_template", {"chat_template": template})),
        vocabulary=_Copied(name, added, text),
    )


class _Copied(Vocabulary):
    def __init__(self, name: str, added: tuple[AddedToken, ...], text: str | None) -> None:
        self._name = name
        self._added = added
        self._text = text

    def added_tokens(self) -> tuple[AddedToken, ...]:
        return self._added

    def tokenizer(self) -> dict[str, Any] | None:
        return parse_tokenizer(self._text, self._name) if self._text else None
