"""Refuses to train on a run whose answers were graded too loosely."""

from pathlib import Path

from redraft_core.base.errors import UsageError
from redraft_core.store.run import Manifest
from redraft_tasks.families.research.scoring import is_loosely_matched
from redraft_tasks.training import TrainingRules


class ResearchTraining(TrainingRules):
    def check_run(self, run: Manifest, folder: Path) -> None:
        if is_loosely_matched(run):
            raise UsageError(
                f"{folder} was graded by a rule that has been corrected, and that took 25 km for "
                f"2.5 km. First run `redraft regrade {folder}`."
            )
