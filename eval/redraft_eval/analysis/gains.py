"""Splits a gain into that of a productive round (reflection) and their number (endurance)."""

from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from msgspec import Struct

from redraft_core.store.run import Result
from redraft_eval.analysis.arms import Arm


@dataclass(frozen=True)
class ScoreHistory:
    """One case's scores, round by round."""

    selected: list[float]
    """The score after each round."""
    grades: list[float]
    """Of each round's own candidate, and 0 without a valid one."""

    @classmethod
    def of(cls, result: Result, budget: int) -> "ScoreHistory":
        grades = [ended.grade.score if ended.grade else 0.0 for ended in result.rounds[:budget]]
        selected = [result.score(number) for number in range(1, len(grades) + 1)]
        return cls(selected or [0.0], grades or [0.0])

    @property
    def steps(self) -> list[float]:
        return [after - before for before, after in pairwise(self.selected)]

    @property
    def regressions(self) -> list[bool]:
        """For each candidate that is worse than the one before, whether a later one made it up."""
        return [
            max(self.grades[at:]) >= before
            for at, (before, after) in enumerate(pairwise(self.grades), 1)
            if after < before
        ]

    @property
    def selection_gap(self) -> float:
        return max(self.grades) - self.selected[-1]


class Gains(Struct):
    """Means over the cases that did not fail.

    last = first + productive_rounds * gain_per_productive_round - selector_loss
    """

    cases: int
    first: float
    productive_rounds: float
    gain_per_productive_round: float | None
    selector_loss: float
    """The points lost in rounds where a candidate with a lower grade was selected."""
    last: float
    regressions: int
    recoveries: int
    selection_gap: float
    """The best candidate's grade less the selected one's."""


def gains(arm: Arm) -> Gains | None:
    histories = [ScoreHistory.of(result, arm.budget) for _, result in arm.finished()]
    if not histories:
        return None
    steps = [step for history in histories for step in history.steps]
    rises = [step for step in steps if step > 0]
    regressions = [recovered for history in histories for recovered in history.regressions]
    return Gains(
        cases=len(histories),
        first=fmean(history.selected[0] for history in histories),
        productive_rounds=len(rises) / len(histories),
        gain_per_productive_round=fmean(rises) if rises else None,
        selector_loss=sum(-step for step in steps if step < 0) / len(histories),
        last=fmean(history.selected[-1] for history in histories),
        regressions=len(regressions),
        recoveries=sum(regressions),
        selection_gap=fmean(history.selection_gap for history in histories),
    )


class Start(Struct):
    """Means over the tasks that have starting code."""

    tasks: int
    score: float
    """The grade of that code, and 0 where it is no valid candidate."""
    last: float
    """The score of the same tasks at the largest budget."""


def start(arm: Arm) -> Start | None:
    last = arm.scores(arm.budget)
    first = {task: r.start.score for task in last for r in arm.by_task[task] if r.start}
    if not first:
        return None
    return Start(len(first), fmean(first.values()), fmean(last[task] for task in first))
