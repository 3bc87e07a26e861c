"""The text that a loop over plain messages may write without counting, as its size is bounded beforehand."""

from collections.abc import Mapping, Sequence
from typing import Any

from chatplate.engine.compiler.values import Row, Value


class Unmetered:
    """What is left to one template. Both are well inside what the budgets grow by for a message."""

    def __init__(self, constants: Mapping[str, Any]) -> None:
        self._constants = constants
        self.copies = 16  # of a message's own text
        self.characters = 1024  # of the template's, for each message

    def admits(self, turn: Row | None, values: Sequence[Value]) -> bool:
        """Takes these values from what is left, if they are all text and there is room."""
        if turn is None or any(value.kind is not str for value in values):
            return False
        copies, characters = self.copies, self.characters
        for value in values:
            if value.code in turn.keys.values():
                copies -= 1
            elif value.code in self._constants:
                characters -= len(self._constants[value.code])
            elif not value.is_paid:
                return False
        if copies < 0 or characters < 0:
            return False
        self.copies, self.characters = copies, characters
        return True
