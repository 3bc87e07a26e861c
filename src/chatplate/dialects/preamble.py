"""Messages that a config puts before every conversation: a Modelfile's SYSTEM and MESSAGE."""

from dataclasses import dataclass, replace
from typing import Any

from chatplate.conversation import Message
from chatplate.engine import Program
from chatplate.renderer import TemplateSource


@dataclass(frozen=True)
class Preamble:
    system: str = ""  # left out if the conversation starts with a system message
    messages: tuple[tuple[str, str], ...] = ()  # the role and text of each

    def __bool__(self) -> bool:
        return bool(self.system or self.messages)

    def before(self, messages: list[Message]) -> list[Message]:
        has_system = messages and str(messages[0].get("role")).lower() == "system"
        first = (("system", self.system),) if self.system and not has_system else ()
        return [*({"role": role, "content": text} for role, text in first + self.messages), *messages]

    def around(self, script: TemplateSource) -> TemplateSource:
        """The script with this preamble. One that it has already supplies what this one lacks."""
        if not self:
            return script
        if isinstance(script, PrecededSource):
            own = script.preamble
            return PrecededSource(
                script.script, Preamble(self.system or own.system, self.messages or own.messages)
            )
        return PrecededSource(script, self)


@dataclass(frozen=True)
class PrecededSource:
    script: TemplateSource
    preamble: Preamble
    dialect: str = "ollama"

    @property
    def source(self) -> str:
        return self.script.source

    @property
    def name(self) -> str:
        return self.script.name

    def compile(self) -> Program:
        program = self.script.compile()

        def run(context: dict[str, Any]) -> str:
            return program.run({**context, "messages": self.preamble.before(context["messages"])})

        return replace(program, run=run)
