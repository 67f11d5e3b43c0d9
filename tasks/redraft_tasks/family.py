"""The words by which records know the families of tasks. Reports need no more of their code."""

from dataclasses import dataclass
from typing import Any, Final, Literal

from redraft_core.runner.cases import Player
from redraft_tasks.admission import AdmissionRules
from redraft_tasks.training import TrainingRules

Kind = Literal["table", "problem", "scripted", "tools", "competition", "research", "harness"]
TABLE: Final = "table"
PROBLEM: Final = "problem"
SCRIPTED: Final = "scripted"
TOOLS: Final = "tools"
COMPETITION: Final = "competition"
RESEARCH: Final = "research"
HARNESS: Final = "harness"

FAULT_TALLY, USER_TALLY = "fault_", "user_"
"""What a tool task's tallies of injected faults and of simulated users begin with."""
RULE_BASED_USER = "rule-based stand-in"

FLOOR, SPREAD, SCORER_FAULT = "floor", "spread", "scorer_fault"
"""Details of a grade, on a task that skipped admission: the grade of rubbish, how far the scorer
moves by chance, and a sentence if its scores mean nothing."""


@dataclass(frozen=True)
class Family:
    """What is particular to one kind of task. It must be cheap to import."""

    name: str
    """As `run.json` stores it."""

    @property
    def admission(self) -> AdmissionRules[Any]:
        return AdmissionRules()

    @property
    def training(self) -> TrainingRules | None:
        """None if its runs are never trained on."""
        return TrainingRules()

    def player(self) -> Player | None:
        """What plays a run's cases in place of the loop."""
        return None
