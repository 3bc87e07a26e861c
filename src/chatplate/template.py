"""The object that users hold."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

from chatplate.errors import Error, MessageError
from chatplate.fitting import UNKNOWN_VARIABLE, Fitted, Fitter
from chatplate.formats import Format
from chatplate.model import Model
from chatplate.rendering import Chat, JinjaScript, Renderer, Script, plain_chat
from chatplate.rendering.plain_runner import PlainRunner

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

    model: Model
    script: Script
    tool_script: Script | None
    declared_stop: tuple[str, ...]
    origin: Origin
    _default: Variant
    # For a chat of plain words, in an order that has been seen before: its context, and what runs on that.
    _shortcut: tuple[Callable[..., dict[str, Any] | None], PlainRunner]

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
        model = replace(model, special_tokens={**model.special_tokens, **_tokens(special_tokens)})
        script = _script(source, name)
        default = Variant(script, model)
        fields = {
            "model": model,
            "script": script,
            "tool_script": None if tool_use is None else _script(tool_use, f"{name} (tool_use)"),
            "declared_stop": _stop_strings(stop),
            "origin": origin or Origin(),
            "_default": default,
            "_shortcut": (default.fitter.memo.context, PlainRunner(default.renderer)),
        }
        for field, value in fields.items():
            object.__setattr__(self, field, value)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"a Template is immutable, so {name!r} cannot change: make a new one")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[Any, ...]:
        """Only what it was made from: compiled code cannot travel, and caches would change the bytes."""
        return _restore, (self.script, self.tool_script, self.declared_stop, self.model, self.origin)

    def __repr__(self) -> str:
        model = f" for {self.model.name}" if self.model.name else ""
        return f"<Template {self.script.name!r} ({self.script.dialect}){model}>"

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
        settings = (documents, variables, add_generation_prompt, continue_final_message)
        if not fit:
            return Fitted(plain_chat(messages, tools, *settings), ())
        fitted = self.variant(tools).fitter.prepare(messages, tools, *settings)
        if fitted.chat.tools is None and tools is not None:
            # The empty list had to go, and without it the default text is the one that serves.
            chat, changes = self._default.fitter.fit(fitted.chat)
            return Fitted(chat, fitted.changes + changes)
        return fitted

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
        if tools is documents is variables is None and not continue_final_message and type(messages) is list:
            known_context, runner = self._shortcut
            if context := known_context(messages, add_generation_prompt):
                return runner.run(context)
        variant, chat = self._prepared(
            messages, tools, documents, variables, add_generation_prompt, continue_final_message, fit
        )
        return variant.renderer.render(chat)

    def _prepared(self, *args: Any, **options: Any) -> tuple[Variant, Chat]:
        chat, changes = self.prepare(*args, **options)
        if chat.variables:
            for change in changes:
                if change.rule == UNKNOWN_VARIABLE:
                    warnings.warn(change.description, stacklevel=3)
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
        if not isinstance(reply, str):
            raise MessageError(f"the reply must be text, not {type(reply).__name__}")
        return self.parser(prompt, tools).parse(reply)


def _restore(
    script: Script, tool_use: Script | None, stop: Sequence[str], model: Model, origin: Origin
) -> Template:
    return Template(script, tool_use=tool_use, stop=stop, model=model, origin=origin)


def _script(source: str | Script, name: str) -> Script:
    if isinstance(source, str):
        return JinjaScript(source, name)
    if not hasattr(source, "dialect"):
        kind = type(source).__name__
        raise Error(f"a Template is made from Jinja text, not {kind}: chatplate.load reads files and models")
    return source


def _tokens(given: object) -> dict[str, Any]:
    """Takes a tokenizer's `special_tokens_map`, or the entries of a `tokenizer_config.json`."""
    if not isinstance(given, Mapping | None):
        raise Error(f"special_tokens must be a mapping of names to text, not {type(given).__name__}")
    return {name: _token(name, token) for name, token in (given or {}).items() if token is not None}


def _token(name: str, given: object) -> str | list[Any]:
    if isinstance(given, list | tuple):
        return [_token(name, token) for token in given]
    text = given.get("content") if isinstance(given, Mapping) else getattr(given, "content", given)
    if not isinstance(text, str):
        raise Error(f"the special token {name!r} must be text, not {type(given).__name__}")
    return str.__str__(text)


def _stop_strings(given: object) -> tuple[str, ...]:
    strings = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if wrong := [string for string in strings if not isinstance(string, str)]:
        raise Error(f"stop must hold strings, not {type(wrong[0]).__name__}")
    return tuple(map(str, strings))
