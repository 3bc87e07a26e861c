"""Budgets."""


def allocate(characters: int) -> None:
    """Account for a value of this size, before building it. Raises LimitError."""


def spend(steps: int) -> None:
    """Account for work, at about 30 ns a step. Raises LimitError."""
