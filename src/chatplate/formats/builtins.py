"""The chat formats that are known by name."""

from collections.abc import Collection
from typing import NamedTuple

from chatplate.formats.layout import BOS, EOS, Layout, Turn, fill


class Builtin(NamedTuple):
    name: str
    layout: Layout
    special_tokens: dict[str, str]

    @property
    def jinja(self) -> str:
        from chatplate.formats.jinja import write_jinja

        return write_jinja(self.layout)

    @property
    def stop(self) -> tuple[str, ...]:
        return (fill(self.layout.assistant.close, self.special_tokens).strip(),)


def _uniform(opening: str, close: str) -> Layout:
    system, user, assistant = (Turn(opening + role + "\n", close) for role in ("system", "user", "assistant"))
    return Layout(system, user, assistant, assistant.open, later_system=system)


_ALL = {
    "chatml": Builtin("chatml", _uniform("<|im_start|>", "<|im_end|>\n"), {}),
    "monarch": Builtin("monarch", _uniform(BOS, EOS + "\n"), {"bos_token": "<s>", "eos_token": "</s>"}),
}


def builtin_names() -> tuple[str, ...]:
    return tuple(_ALL)


def find_builtin(name: str) -> Builtin | None:
    return _ALL.get(name.lower())


def builtin_for_tokens(tokens: Collection[str]) -> Builtin | None:
    return _ALL["chatml"] if "<|im_start|>" in tokens else None
