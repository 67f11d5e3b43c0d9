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
    parents: list[int | None]
    """The place of the round that each one follows. A tree's drafts follow none."""

    @classmethod
    def of(cls, result: Result, budget: int, is_tree: bool) -> "ScoreHistory":
        grades = [ended.grade.score if ended.grade else 0.0 for ended in result.rounds[:budget]]
        selected = [result.score(number) for number in range(1, len(grades) + 1)]
        parents = [
            (ended.parent - 1 if ended.parent else None) if is_tree else at - 1 if at else None
            for at, ended in enumerate(result.rounds[:budget])
        ]
        return cls(selected or [0.0], grades or [0.0], parents or [None])

    @property
    def steps(self) -> list[float]:
        return [after - before for before, after in pairwise(self.selected)]

    @property
    def regressions(self) -> list[bool]:
        """For each candidate that is worse than its parent, whether one after it made that up."""
        reached = self.grades.copy()
        for at, parent in reversed(list(enumerate(self.parents))):
            if parent is not None:
                reached[parent] = max(reached[parent], reached[at])
        return [
            reached[at] >= self.grades[parent]
            for at, parent in enumerate(self.parents)
            if parent is not None and self.grades[at] < self.grades[parent]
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
    histories = [ScoreHistory.of(result, arm.budget, arm.is_tree) for _, result in arm.finished()]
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
