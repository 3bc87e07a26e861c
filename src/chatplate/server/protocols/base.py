"""What the protocols share: sorting a body's fields, and the steps of an answer."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from chatplate.backends import BackendError, Logprob, Options, RawPrompt
from chatplate.conversation.decoders.fields import fault, optional
from chatplate.prompt import Prompt
from chatplate.replies.events import Event
from chatplate.server.failures import Failure
from chatplate.server.served import Served

type Batch = list[Event | Logprob]
type Prompts = Sequence[Prompt | RawPrompt]
type Defaults = Mapping[str, tuple[Any, ...]]

# These label a request, or ask for speed or storage. No reply depends on them.
_HINTS = frozenset(
    """user metadata store service_tier safety_identifier prompt_cache_key prompt_cache_retention
    prompt_cache_options cache_control verbosity stream_options include_obfuscation request_id""".split()
)
COMMON_FIELDS = _HINTS | {"model", "stream", "n"}
# What every decoder reads.
PROMPT_FIELDS = COMMON_FIELDS.union(
    """tools tool_choice thinking documents chat_template_kwargs add_generation_prompt
    continue_final_message""".split()
)


class Protocol(ABC):
    """One request and its answer. `whole` gives that at once; `start`, `feed` and `end` stream it."""

    # A field that none of these three names is taken for one of the engine's own, which checks it.
    fields: ClassVar[frozenset[str]]  # read here or by the decoder, or a hint
    aliases: ClassVar[Mapping[str, str]] = {}  # this protocol's names for options; they win over the usual
    defaults: ClassVar[Defaults] = {}  # values with which a field asks for nothing
    max_choices: ClassVar = 1

    def __init__(self, body: dict[str, Any], model: str) -> None:
        self.body = body
        self.model = model
        self.is_streamed = bool(optional(body, "stream", bool))
        self.changes: list[str] = []  # what was asked for and goes unused

    def options(self) -> Options:
        """Whatever is not the protocol's is the engine's."""
        given = {
            key: value
            for key, value in self.body.items()
            if value is not None and key not in self.fields and value not in self.defaults.get(key, ())
        }
        renamed = {name: key for key, name in self.aliases.items() if key in given}
        for name, key in renamed.items():
            given[name] = given.pop(key)
        if (logprobs := self.logprobs()) is not None:
            given["logprobs"], renamed["logprobs"] = logprobs, "top_logprobs"
        try:
            return Options.of(given)
        except BackendError as error:
            if error.param not in renamed:
                raise
            key = renamed[error.param]
            raise Failure(error.status, str(error).replace(error.param, key, 1), key, error.code) from None

    def choices(self) -> int:
        count = optional(self.body, "n", int)
        if count is not None and not 1 <= count <= self.max_choices:
            raise fault("n", f"must be from 1 to {self.max_choices} on this route")
        return count or 1

    def logprobs(self) -> int | None:
        """How many of the likeliest tokens to list at each place, where no one field says so."""
        return None

    @abstractmethod
    def prompts(self, served: Served) -> Prompts:
        """One, unless a request for completions has a list of texts."""

    @abstractmethod
    def whole(self, events: Batch) -> dict[str, Any]: ...

    @abstractmethod
    def start(self) -> bytes: ...

    @abstractmethod
    def feed(self, events: Batch) -> bytes: ...

    @abstractmethod
    def end(self) -> bytes: ...

    @abstractmethod
    def fail(self, failure: Failure) -> bytes:
        """Ends a stream in place of `end`."""

    @staticmethod
    def error(failure: Failure) -> dict[str, Any]:
        kind = "server_error" if failure.status >= 500 else "invalid_request_error"
        return {
            "error": {"message": failure.message, "type": kind, "param": failure.param, "code": failure.code}
        }


def new_id(prefix: str) -> str:
    return prefix + os.urandom(12).hex()


def logprob_entry(token: Logprob) -> dict[str, Any]:
    def entry(token: Logprob) -> dict[str, Any]:
        return {"token": token.token, "bytes": list(token.bytes), "logprob": token.logprob}

    return {**entry(token), "top_logprobs": list(map(entry, token.top))}
