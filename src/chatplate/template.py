"""The object that users hold."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import Signature, signature
from typing import Any, Concatenate, NamedTuple, NoReturn

from chatplate.conversation import Conversation, Request, listed
from chatplate.errors import Error, MessageError
from chatplate.fitting import Change
from chatplate.format import Format
from chatplate.model import Model
from chatplate.prompt import Prompt
from chatplate.renderer import JinjaSource, TemplateSource
from chatplate.variant import UNKNOWN_VARIABLE, Variant
lazy from chatplate.conversation.decoders import decode
lazy from chatplate.replies import ReplyParser
lazy from chatplate.tokens import Segment, token_ids
lazy from chatplate.training import Train, extend, samples, sequence


@dataclass(frozen=True)
class Origin:
    """Where a template came from, and why it won."""

    place: str = "inline"
    reason: str = "given by the caller"
    fallback: bool = False  # chosen only because the model's own template is missing or unusable


def _view[**Arguments, View](
    prompt: Callable[Concatenate[Template, Arguments], Prompt], part: Callable[[Prompt], View]
) -> Callable[Concatenate[Template, Arguments], View]:
    """A method that takes `Template.prompt`'s arguments, and gives one part of the result."""

    def method(self: Template, /, *args: Arguments.args, **options: Arguments.kwargs) -> View:
        return part(prompt(self, *args, **options))

    method.__doc__ = part.__doc__
    method.__signature__ = signature(prompt).replace(return_annotation=Signature.empty)  # type: ignore[attr-defined]
    return method


class Prepared(NamedTuple):
    chat: Conversation
    changes: tuple[Change, ...]


def _fitted(prompt: Prompt) -> Prepared:
    """The chat that the template is given, and what fitting changed in it."""
    return Prepared(prompt.conversation, prompt.changes)


def _ids(prompt: Prompt) -> list[int]:
    """The prompt's token ids. Message text never becomes a control token."""
    return prompt.ids


def _segments(prompt: Prompt) -> list[Segment]:
    """The prompt, cut into control tokens, template text and message text."""
    return prompt.segments


class Template:
    """A chat template and its model's tokens. Immutable, thread-safe and picklable."""

    model: Model
    script: TemplateSource
    tool_script: TemplateSource | None
    declared_stop: tuple[str, ...]
    origin: Origin
    _default: Variant

    def __init__(
        self,
        source: str | TemplateSource,
        *,
        special_tokens: Mapping[str, str] | None = None,
        name: str = "<template>",
        tool_use: str | TemplateSource | None = None,
        stop: Sequence[str] = (),
        model: Model | None = None,
        origin: Origin | None = None,
    ) -> None:
        """`source` is Jinja text; `tool_use` is a second template, used whenever there are tools."""
        model = model or Model()
        model = replace(model, special_tokens={**model.special_tokens, **_tokens(special_tokens)})
        script = _script(source, name)
        declared_stop = _stop_strings(stop)
        fields = {
            "model": model,
            "script": script,
            "tool_script": None if tool_use is None else _script(tool_use, f"{name} (tool_use)"),
            "declared_stop": declared_stop,
            "origin": origin or Origin(),
            "_default": Variant(script, model, declared_stop),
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
        return (
            self._default
            if self.tool_script is None
            else Variant(self.tool_script, self.model, self.declared_stop)
        )

    @property
    def format(self) -> Format:
        return self._default.format

    @property
    def tool_format(self) -> Format:
        """The format for requests with tools, which differs if the model has a `tool_use` template."""
        return self._with_tools.format

    @property
    def stop(self) -> list[str]:
        return list(self._default.stop)

    def prompt(
        self,
        messages: Iterable[Any] | Mapping[str, Any] | Request,
        tools: Iterable[Any] | None = None,
        documents: Iterable[Any] | None = None,
        variables: Mapping[str, Any] | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool | str = False,
        fit: bool = True,
        trusted: bool = False,
    ) -> Prompt:
        """The prompt for a list of messages, or for a whole request as a client would send it to `serve`."""
        if type(messages) is list or not isinstance(messages, Mapping | Request):
            request = Request(
                messages,
                tools,
                documents,
                variables,
                add_generation_prompt,
                continue_final_message,
                fit,
                trusted,
            )
        else:
            settings = tools, documents, variables, add_generation_prompt, continue_final_message or None
            if any(setting is not None for setting in settings):
                raise MessageError("a request holds its own tools and settings: put them in it")
            request = _request(messages, fit, trusted)
        # transformers gives an empty list of tools to the tool_use text, which then asks for a call.
        variant = (
            self._default
            if request.tools is None or (request.fit and not request.tools)
            else self._with_tools
        )
        try:
            prompt = variant.prompt(request)
        except MessageError as error:
            if request.places and error.index is not None:
                error.field = request.places[error.index]
            raise
        if variables:
            for change in prompt.fitted.notes:
                if change.rule == UNKNOWN_VARIABLE:
                    warnings.warn(change.description, stacklevel=3)
        return prompt

    def render(
        self,
        messages: Iterable[Any] | Mapping[str, Any] | Request,
        tools: Iterable[Any] | None = None,
        documents: Iterable[Any] | None = None,
        variables: Mapping[str, Any] | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool | str = False,
        fit: bool = True,
        trusted: bool = False,
    ) -> str:
        """The prompt's text. With `fit=False` it is transformers', byte for byte."""
        return self.prompt(
            messages, tools, documents, variables, add_generation_prompt, continue_final_message, fit, trusted
        ).text

    prepare = _view(prompt, _fitted)
    encode = _view(prompt, _ids)
    segments = _view(prompt, _segments)

    def samples(
        self,
        messages: Iterable[Any] | Mapping[str, Any] | Request,
        tools: Iterable[Any] | None = None,
        variables: Mapping[str, Any] | None = None,
        train: Train = "all",
        *,
        documents: Iterable[Any] | None = None,
        fit: bool = True,
        trusted: bool = False,
    ) -> list[Prompt]:
        """The fewest sequences that train each chosen turn once, after the prompt that it would have had."""
        whole = self.prompt(
            _to_train(messages, fit, trusted), tools, documents, variables, None, False, fit, trusted
        )
        return samples(whole, train)

    def encode_with_mask(
        self,
        messages: Iterable[Any] | Mapping[str, Any] | Request,
        tools: Iterable[Any] | None = None,
        documents: Iterable[Any] | None = None,
        variables: Mapping[str, Any] | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool | str = False,
        fit: bool = True,
        trusted: bool = False,
        train: Train = "all",
    ) -> tuple[list[int], list[int]]:
        """`encode`'s ids, with any stop token that the template leaves out, and a 1 for each to train."""
        settings = documents, variables, add_generation_prompt, continue_final_message, fit, trusted
        whole = sequence(self.prompt(_to_train(messages, fit, trusted), tools, *settings), train)
        return whole.ids, whole.mask

    def extend(
        self,
        prompt_ids: Iterable[int],
        reply_ids: Iterable[int],
        messages: Iterable[Any],
        tools: Iterable[Any] | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> list[int]:
        """The next prompt of a rollout: both lists of ids unchanged, and then the new `messages`."""
        tools = None if tools is None else listed(tools, "tools")
        return extend(lambda chat: self.prompt(chat, tools, None, variables), prompt_ids, reply_ids, messages)

    @property
    def stop_ids(self) -> list[int]:
        """The ids of the tokens that end a reply, with tools or without."""
        ids = map(self._default.encoder.tokenizer.token_id, (*self._default.stop, *self._with_tools.stop))
        return [token_id for token_id in dict.fromkeys(ids) if token_id is not None]

    def parser(self, prompt: str | Iterable[int] = "", tools: Iterable[Any] | None = None) -> ReplyParser:
        """`parse` for one reply that comes in chunks."""
        variant = self.variant(tools)
        return ReplyParser(variant.format, _text_of(variant, prompt, "prompt"), tools, self.stop)

    def parse(
        self, reply: str | Iterable[int], prompt: str | Iterable[int] = "", tools: Iterable[Any] | None = None
    ) -> dict[str, Any]:
        """The model's output as an OpenAI assistant message. It and the prompt are each text or token ids."""
        return self.parser(prompt, tools).parse(_text_of(self.variant(tools), reply, "reply"))


def _to_train(messages: Iterable[Any] | Request, fit: bool, trusted: bool) -> Iterable[Any] | Request:
    """In a body to train on, a final answer is whole, not a prefill."""
    if type(messages) is list or not isinstance(messages, Mapping):
        return messages
    return replace(decode(messages, "training"), fit=fit, trusted=trusted)


def _text_of(variant: Variant, given: str | Iterable[int], name: str) -> str:
    if isinstance(given, str):
        return given
    ids = token_ids(given, f"the {name} must be text or token ids")
    return variant.encoder.tokenizer.decode(ids)


def _request(given: Mapping[str, Any] | Request, fit: bool, trusted: bool) -> Request:
    request = given if isinstance(given, Request) else replace(decode(given), fit=fit, trusted=trusted)
    return replace(request, tools=None) if request.tool_choice.mode == "none" else request


def _restore(
    script: TemplateSource, tool_use: TemplateSource | None, stop: Sequence[str], model: Model, origin: Origin
) -> Template:
    return Template(script, tool_use=tool_use, stop=stop, model=model, origin=origin)


def _script(source: str | TemplateSource, name: str) -> TemplateSource:
    if isinstance(source, str):
        return JinjaSource(source, name)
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
