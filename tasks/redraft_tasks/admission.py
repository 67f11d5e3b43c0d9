"""What admission asks of a family, and how a task is rejected."""

from collections.abc import Iterator
from contextlib import contextmanager

from redraft_core.base.errors import UsageError
from redraft_core.base.files import well_formed

SOLUTIONS = "solutions"
"""The folder of a task's `baseline` and `reference`, which no agent sees."""


class TaskRejected(Exception):
    """Why a task is rejected: a word to count by, and a sentence with the cause and the fix."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(well_formed(detail))
        self.reason = reason


@contextmanager
def unfit_if_malformed() -> Iterator[None]:
    """Input that cannot be read rejects its task, and does not stop the command."""
    try:
        yield
    except UsageError as error:
        raise TaskRejected("malformed", str(error)) from None
