"""What `solve` needs from each kind of input, and what it gives back."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from redraft_core.store.outcomes import Feedback
from redraft_core.store.record import replay
from redraft_core.store.run import MANIFEST, Case, cases, read_manifest
from redraft_tasks.family import Family
from redraft_tasks.planning import RunPlan
from redraft_tasks.settings import RunSettings

TASK = ".task"
"""The folder, within a run, of the task that `solve` made for it."""


class Best(NamedTuple):
    """A candidate, usually the one whose feedback ranks highest."""

    case: Case
    round_number: int
    candidate: str
    feedback: Feedback


class Solution(NamedTuple):
    baseline: float | None
    best: float | None
    """In the user's own metric. Without a real gain, it is the baseline."""
    improved: bool
    files: Mapping[str, Path]
    facts: Mapping[str, Any]
    """Further keys for --json."""
    lines: Sequence[tuple[str, str]]
    """What is printed, each with a label."""
    refusal: str | None = None
    """What was asked for and could not be done. The command then ends with status 1."""


class Problem(Protocol):
    @property
    def family(self) -> Family[Any]: ...

    def describe(self) -> dict[str, Any]:
        """For --dry-run, and to find the command's unfinished run."""

    async def plan(self, run: Path, settings: RunSettings) -> RunPlan:
        """Makes the task under `run / TASK`, or checks the one that is there. It asks no model."""

    def keep(self, run: Path, best: Best) -> Path | None:
        """After Ctrl-C: saves the best so far, at once. None if it is no better than the start."""

    async def conclude(self, run: Path, best: Best | None, settings: RunSettings) -> Solution:
        """Writes the files that the user takes home, once the rounds are graded."""


def ranked(run: Path) -> list[Best]:
    """The valid candidates of all seeds, the best first. The run need not have ended."""
    found = [
        Best(case, number, ended.candidate or "", ended.feedback)
        for case in (cases(run, read_manifest(run)) if (run / MANIFEST).exists() else ())
        for number, ended in replay(case.folder)[0].measured().items()
        if ended.feedback.rank is not None
    ]
    return sorted(found, key=lambda best: -(best.feedback.rank or 0))


def best_of(run: Path) -> Best | None:
    return next(iter(ranked(run)), None)
