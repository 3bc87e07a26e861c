"""What a client may ask for. A field that is not here is refused, so none is ever ignored."""

import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from chatplate.server.failures import Failure, unsupported

Count = Annotated[int, Meta(ge=1, lt=2**31)]
Share = Annotated[float, Meta(ge=0, le=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]

_FIELD = re.compile(r"unknown field `(.{1,100}?)`|required field `(\w+)`|at `\$\.(.{1,100})`")


class StreamOptions(Struct, forbid_unknown_fields=True):
    include_usage: bool | None = None


class Schema(Struct):
    schema: dict[str, Any] | None = None


class ResponseFormat(Struct, forbid_unknown_fields=True):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Schema | None = None


class Request(Struct, forbid_unknown_fields=True, kw_only=True):
    model: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_tokens: Count | None = None
    stop: str | Annotated[list[str], Meta(max_length=64)] | None = None
    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    top_p: Share | None = None
    top_k: Annotated[int, Meta(ge=-1, lt=2**31)] | None = None
    min_p: Share | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Annotated[float, Meta(gt=0)] | None = None
    logit_bias: dict[int, float] | None = None
    response_format: ResponseFormat | None = None
    n: int | None = None
    logprobs: bool | int | None = None
    top_logprobs: int | None = None
    # These label a request, and ask for nothing.
    user: str | None = None
    metadata: dict[str, Any] | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    service_tier: Literal["auto", "default"] | None = None
    store: bool | None = None

    @property
    def stops(self) -> list[str]:
        return list(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or ()))

    @property
    def json_schema(self) -> dict[str, Any] | None:
        form = self.response_format
        if form is None or form.type == "text":
            return None
        if form.type == "json_object":
            return {"type": "object"}
        if form.json_schema is None or form.json_schema.schema is None:
            raise Failure(400, "response_format needs json_schema.schema", "response_format")
        return form.json_schema.schema


class ChatRequest(Request):
    messages: list[Any]
    max_completion_tokens: Count | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    documents: list[dict[str, Any]] | None = None
    reasoning_effort: str | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None
    modalities: list[Literal["text"]] | None = None


class CompletionRequest(Request):
    prompt: str | Annotated[list[str], Meta(min_length=1, max_length=1)]
    echo: bool | None = None
    best_of: int | None = None
    suffix: str | None = None


class EditRequest(Request):
    instruction: str
    input: str = ""


Kind = TypeVar("Kind", bound=Request)
_DECODERS: dict[type, msgspec.json.Decoder[Any]] = {
    kind: msgspec.json.Decoder(kind) for kind in (ChatRequest, CompletionRequest, EditRequest)
}


def decode(body: bytes, kind: type[Kind]) -> Kind:
    try:
        request = _DECODERS[kind].decode(body)
    except msgspec.ValidationError as error:
        named = _FIELD.search(str(error))
        raise Failure(400, f"{error!s:.400}", named and next(filter(None, named.groups()))) from None
    except (ValueError, msgspec.DecodeError) as error:
        raise Failure(400, f"the body is not valid JSON: {error}") from None
    except RecursionError:
        raise Failure(400, "the body is nested too deeply") from None
    assert isinstance(request, kind)
    for field in ("n", "best_of"):
        if getattr(request, field, None) not in (None, 1):
            raise unsupported(field, "each request gives one choice")
    for field in ("logprobs", "top_logprobs", "store", "echo", "suffix"):
        if getattr(request, field, None):
            raise unsupported(field, "this server does not offer it")
    return request
