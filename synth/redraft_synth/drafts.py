"""A task that has yet to be admitted."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

Files = Mapping[str, str | bytes]
"""A task folder's contents, by relative path."""
SOLUTIONS = "solutions"
"""The folder of a task's `baseline` and `reference`, which no agent sees."""


class Unfit(Exception):
    """Why a task is rejected: a word to count by, and a sentence with the cause and the fix."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


@dataclass(frozen=True)
class Draft:
    name: str
    """Its folder's."""
    files: Callable[[], Files]
    """The same each time. Raises Unfit."""
