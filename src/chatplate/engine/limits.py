"""The budgets of one render: steps for its time, and characters for its memory."""

import threading
from typing import Any, Literal

from chatplate.errors import LimitError

MAX_SOURCE_CHARACTERS = 1_000_000
MAX_SOURCE_TOKENS = 60_000
MAX_INTEGER_BITS = 1024
MAX_DATA_DEPTH = 256

# Compiled code counts in two local variables, so an ordinary render never makes a Meter. `fuel` is steps, and
# is refilled from the budget. `room` is characters built or scanned; after it, each is charged directly.
FUEL = 1_000_000
ROOM = 2_000_000

CHARACTERS_PER_STEP = 32  # a step is about 30 ns, and scanning a character about 1 ns

_STEPS = 4_000_000
_CHARACTERS = 40_000_000
_LARGEST_VALUE = 8_000_000


class Meter:
    """What is left of the budgets. They grow with the input, which is measured only if one runs out."""

    __slots__ = ("built_dicts", "characters", "context", "has_aliases", "largest_value", "steps")

    def __init__(self, context: dict[str, Any] | None) -> None:
        self.context = context
        self.steps = _STEPS
        self.characters = _CHARACTERS
        self.largest_value = _LARGEST_VALUE
        # Whether the template has built a list or a dict. One of those can hold the same value many times
        # over, and so be far larger as text than in memory.
        self.has_aliases = False
        self.built_dicts: set[int] = set()  # by id. Any other dict is the caller's, and holds nothing built

    def enforce(self, value_size: int = 0) -> None:
        if self.context is not None:
            self._grow(self.context)
            self.context = None
        if value_size > self.largest_value:
            raise LimitError(f"a value is larger than the limit of {self.largest_value:,} characters")
        if self.characters < 0:
            raise LimitError("the template builds more text than the limit for an input of this size")
        if self.steps < 0:
            raise LimitError("the template takes more steps than the limit for an input of this size")

    def _grow(self, context: dict[str, Any]) -> None:
        values, characters = _count(context)
        size = characters + 32 * values
        messages = len(context.get("messages") or ())
        # Real templates look through the whole chat again for each message.
        self.steps += 16 * characters + 1000 * values + 40 * messages**2
        self.characters += 32 * size
        self.largest_value += 8 * size


def _count(context: dict[str, Any]) -> tuple[int, int]:
    """The values in plain data, and the characters in its strings."""
    found: list[Any] = [context]
    characters = 0
    for value in found:
        if type(value) is str:
            characters += len(value)
        elif type(value) is dict:
            found += value.values()
            characters += sum(len(key) for key in value if type(key) is str)
        elif type(value) in (list, tuple):
            found += value
    return len(found), characters


class _Active(threading.local):
    render: Meter | dict[str, Any] | None = None  # its context, until it needs a Meter


active = _Active()


def meter() -> Meter:
    """The meter of the render that this thread is running."""
    render = active.render
    if isinstance(render, Meter):
        return render
    started = Meter(render)
    if render is not None:
        active.render = started
    return started


def allocate(characters: int, whole: int = 0) -> Literal[True]:
    """Accounts for a value of this size, or for this much added to a value whose size becomes `whole`."""
    budget = active.render
    if type(budget) is not Meter:
        budget = meter()
    budget.characters -= characters
    size = whole or characters
    if budget.characters < 0 or size > budget.largest_value:
        budget.enforce(size)
    return True


def spend(steps: int) -> Literal[True]:
    """Accounts for work."""
    budget = active.render
    if type(budget) is not Meter:
        budget = meter()
    budget.steps -= steps
    if budget.steps < 0:
        budget.enforce()
    return True


def refuel(fuel: int) -> int:
    """Charges the steps that compiled code has counted, and gives it new fuel."""
    spend(FUEL - fuel)
    return FUEL


def scan(characters: int) -> Literal[True]:
    """Accounts for reading through text."""
    return spend(1 + characters // CHARACTERS_PER_STEP)


def search_factor(needle_length: int) -> int:
    """How many times over a search for a text this long may read each character."""
    return 1 + min(needle_length, 128) // 8


def check_bits(bits: float) -> None:
    if bits > MAX_INTEGER_BITS:
        raise LimitError(f"an integer is larger than the limit of {MAX_INTEGER_BITS} bits")
