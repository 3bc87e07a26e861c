"""The object that users hold."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from chatplate.fitting import Fitted, Fitter
from chatplate.formats import Format
from chatplate.model import Model
from chatplate.rendering import Chat, JinjaScript, Renderer, Script, plain_chat

if TYPE_CHECKING:
    from chatplate.replies import ReplyParser
    from chatplate.tokens import Encoder, Segment


@dataclass(frozen=True)
class Origin:
    """Where a template came from, and why it won."""

    place: str = "inline"
    reason: str = "given by the caller"
    fallback: bool = False  # chosen only because the model's own template is missing or unusable


class Variant:
    """One of a template's named texts, with all that is derived from it."""

    def __init__(self, script: Script, model: Model) -> None:
        self.model = model
        self.renderer = Renderer(script, model.special_tokens)
        self.fitter = Fitter(self.renderer)
        self.format = Format(self.fitter)

    @cached_property
    def encoder(self) -> "Encoder":
        from chatplate.tokens import Encoder

        return Encoder(self.format, self.model)


class Template:
    """A chat template and its model's tokens. Immutable, thread-safe and picklable."""

    def __init__(
        self,
        source: str | Script,
        *,
        special_tokens: Mapping[str, str] | None = None,
        name: str = "<template>",
        tool_use: str | Script | None = None,
        stop: Sequence[str] = (),
        model: Model | None = None,
        origin: Origin | None = None,
    ) -> None:
        """`source` is Jinja text; `tool_use` is a second template, used whenever there are tools."""
        model = model or Model()
        self.model = replace(model, special_tokens={**model.special_tokens, **(special_tokens or {})})
        self.script = JinjaScript(source, name) if isinstance(source, str) else source
        self.tool_script = (
            JinjaScript(tool_use, f"{name} (tool_use)") if isinstance(tool_use, str) else tool_use
        )
        self.declared_stop = tuple(stop)
        self.origin = origin or Origin()
        self._default = Variant(self.script, self.model)

    def variant(self, tools: object = None) -> Variant:
        """The text that serves a request with these tools."""
        return self._default if tools is None else self._with_tools

    @cached_property
    def _with_tools(self) -> Variant:
        return self._default if self.tool_script is None else Variant(self.tool_script, self.model)

    @property
    def format(self) -> Format:
        return self._default.format

    @property
    def stop(self) -> list[str]:
        return list(dict.fromkeys((*self.declared_stop, *self.format.stop, *self.model.end_tokens)))

    def prepare(
        self,
        messages: Iterable[Any],
        tools: Iterable[Any] | None = None,
        documents: Iterable[Any] | None = None,
        variables: Mapping[str, Any] | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool | str = False,
        fit: bool = True,
    ) -> Fitted:
        """The chat that `render` gives to the template, and what fitting changed in it."""
        chat = plain_chat(
            messages, tools, documents, variables, add_generation_prompt, continue_final_message
        )
        return self.variant(tools).fitter.fit(chat) if fit else Fitted(chat, ())

    def render(
        self,
        messages: Iterable[Any],
        tools: Iterable[Any] | None = None,
        documents: Iterable[Any] | None = None,
        variables: Mapping[str, Any] | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool | str = False,
        fit: bool = True,
    ) -> str:
        """The prompt. With `fit=False` it is transformers', byte for byte."""
        chat, _ = self.prepare(
            messages, tools, documents, variables, add_generation_prompt, continue_final_message, fit
        )
        return self.variant(chat.tools).renderer.render(chat)

    def _prepared(self, *args: Any, **options: Any) -> tuple[Variant, Chat]:
        chat, _ = self.prepare(*args, **options)
        return self.variant(chat.tools), chat

    def encode(self, messages: Iterable[Any], *args: Any, **options: Any) -> list[int]:
        """The prompt's token ids. Takes `render`'s arguments. Message text never becomes a control token."""
        variant, chat = self._prepared(messages, *args, **options)
        return variant.encoder.encode(chat)

    def encode_with_mask(
        self, messages: Iterable[Any], *args: Any, **options: Any
    ) -> tuple[list[int], list[int]]:
        """`encode`'s ids, and for each a 1 if the assistant wrote it, else 0."""
        variant, chat = self._prepared(messages, *args, **options)
        return variant.encoder.encode_with_mask(chat)

    def segments(self, messages: Iterable[Any], *args: Any, **options: Any) -> "list[Segment]":
        """`render`'s prompt, cut into control tokens, template text and message text."""
        variant, chat = self._prepared(messages, *args, **options)
        return variant.encoder.segments(chat)

    def parser(self, prompt: str = "", tools: Iterable[Any] | None = None) -> "ReplyParser":
        """The streaming twin of `parse`, for one reply."""
        from chatplate.replies import ReplyParser

        return ReplyParser(self.variant(tools).format, prompt, tools, self.stop)

    def parse(self, reply: str, prompt: str = "", tools: Iterable[Any] | None = None) -> dict[str, Any]:
        """The model's output as an OpenAI assistant message."""
        return self.parser(prompt, tools).parse(reply)
