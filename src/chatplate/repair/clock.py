"""A stopped clock, so that two prompts never differ only in when they were rendered."""

from dataclasses import replace
from functools import lru_cache

from chatplate.engine import Program
from chatplate.engine.runtime.functions import strftime_now
from chatplate.renderer import JinjaSource

_CLOCK = {"strftime_now": lru_cache(maxsize=64)(strftime_now)}


class StoppedSource(JinjaSource):
    def compile(self) -> Program:
        program = super().compile()
        return replace(program, run=lambda context: program.run(context | _CLOCK))
