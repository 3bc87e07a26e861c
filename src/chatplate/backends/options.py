"""How to generate, in no protocol's or engine's words."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from chatplate.backends.connection import BackendError

_Share = Annotated[float, Meta(ge=0, le=1)]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "seed", "presence_penalty", "frequency_penalty")
# llama.cpp's names, which work on every engine.
_ALIASES = {"n_predict": "max_tokens", "repeat_penalty": "repetition_penalty"}


class Options(msgspec.Struct):
    max_tokens: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    stop: Annotated[tuple[str, ...], Meta(max_length=64)] = ()
    temperature: Annotated[float, Meta(ge=-1, le=100)] | None = None
    top_p: _Share | None = None
    top_k: Annotated[int, Meta(ge=-1, lt=2**31)] | None = None
    min_p: _Share | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    repetition_penalty: Annotated[float, Meta(ge=0)] | None = None
    logit_bias: dict[int, float] | list[tuple[int | str, float | bool]] | None = None  # a list: llama.cpp's
    logprobs: Annotated[int, Meta(ge=0, le=20)] | None = None  # how many alternatives to list for each token
    extra: dict[str, Any] = {}  # the engine's own, which its client checks

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> Options:
        """From a request's fields, as JSON gave them."""
        known: dict[str, Any] = {"extra": {}}
        for key, value in fields.items():
            if value is not None:
                name = _ALIASES.get(key, key)
                (known if name in _NAMES else known["extra"])[name] = value
        if known.get("max_tokens") == -1:  # llama.cpp's "no limit"
            del known["max_tokens"]
        if isinstance(known.get("stop"), str):
            known["stop"] = [known["stop"]]
        try:
            options = msgspec.convert(known, cls, strict=False)  # a slider's top_k is 40.0
        except msgspec.ValidationError as error:
            name = re.findall(r"`\$\.(\w+)", str(error))[-1]
            name = next(key for key in fields if _ALIASES.get(key, key) == name)
            raise BackendError(400, f"{name}: {str(error).partition(' - at ')[0]}", name) from None
        options.stop = tuple(filter(None, options.stop))
        return options

    def sampling(self, **more: Any) -> dict[str, Any]:
        """Those that all engines spell alike, the engine's own, and `more`, without any that is not set."""
        given = {name: getattr(self, name) for name in _SAMPLING} | more
        return self.extra | {name: value for name, value in given.items() if value is not None}


_NAMES = frozenset(Options.__struct_fields__) - {"extra"}
