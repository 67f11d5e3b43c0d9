"""What admission asks of a family, and how a task is rejected."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from redraft_core.base.errors import InvalidSettings, UsageError
from redraft_core.base.files import well_formed
from redraft_core.sandbox.leases import NoDeviceLeft
from redraft_core.store.outcomes import Calibration, Verdict

SOLUTIONS = "solutions"
"""The folder of a task's `baseline` and `reference`, which no agent sees."""
MISSING_PACKAGE = "missing_package"
"""The reason of a rejection that is the machine's, and so is never taken as final."""
T = TypeVar("T")


class TaskRejected(Exception):
    """Why a task is rejected: a word to count by, and a sentence with the cause and the fix."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(well_formed(detail))
        self.reason = reason


def malformed(detail: str) -> TaskRejected:
    return TaskRejected("malformed", detail)


def unsupported(detail: str) -> TaskRejected:
    return TaskRejected("unsupported", detail)


def too_large(detail: str) -> TaskRejected:
    return TaskRejected("too_large", detail)


@contextmanager
def reject_if_malformed() -> Iterator[None]:
    """Input that cannot be read rejects its task, and does not stop the command."""
    try:
        yield
    except NoDeviceLeft:
        raise
    except InvalidSettings as error:
        raise malformed(error.for_models) from None
    except UsageError as error:
        raise malformed(str(error)) from None


class Probe(NamedTuple):
    """How a task's scorer scored a trial input, such as rubbish, which `subject` names."""

    subject: str
    seen: float
    """The score in the feedback."""
    grade: Verdict

    @property
    def highest(self) -> float:
        return max(self.seen, self.grade.score)


class AdmissionRules(Generic[T]):
    """A family's additions to the standard checks. Each method may raise TaskRejected.

    The standard checks score rubbish, the task's baseline and its reference solutions.
    """

    rubbish_hint = range_hint = ""
    """Advice for a scorer that rewards rubbish, and for one that gives over 100."""

    def check_files(self, folder: Path, files: Iterable[Path]) -> None:
        """Called before a user's task folder is copied."""

    async def calibrate(self, task: T, folder: Path) -> Calibration | None:
        """Returning a calibration admits the task without the standard checks."""
        return None

    def check_leaks(self, task: T, references: Sequence[Path], max_column_score: float) -> None:
        """Rejects a task that shows the agent its answers."""

    def is_exact(self, task: T) -> bool:
        """Whether each reference that runs must score 100."""
        return False

    async def try_corrupted(self, task: T, case_folder: Path) -> list[tuple[Probe, float]]:
        """Scores damaged copies of the output that the reference left in `case_folder`.

        Each comes with the share of the reference's score that it may earn.
        """
        return []
