"""Simulated agents whose best split is known, and the results of their `parallel` runs.

A task's level is 45 ± 15. Each chain takes an approach, which is better or worse for all its
rounds. Each candidate's grade varies by 5 more, its feedback errs by 5, and 15% are invalid.
How much an agent gains from depth or width differs by task, from nothing to twice the mean.
"""

from dataclasses import dataclass

from redraft_core.store.outcomes import Verdict
from redraft_core.store.run import Result, RoundResult, TaskEntry
from redraft_core.store.spent import Spent


@dataclass(frozen=True)
class Agent:
    step: float = 0
    """What each round adds to the one before it in its chain."""
    spread: float = 0
    """The standard deviation of the approaches."""
    is_feedback_useless: bool = False
    """Then it says nothing of the grade, and no split is better than another."""
    accepts_at: float = float("inf")

    def play(self, dice, rounds, width):
        """Each round's rank and grade, or None."""
        level, share = dice.gauss(45, 15), dice.uniform(0, 2)
        approaches = [dice.gauss(0, share * self.spread) for _ in range(width)]
        played = []
        for number in range(rounds):
            depth, chain = divmod(number, width)
            quality = level + approaches[chain] + share * self.step * depth + dice.gauss(0, 5)
            grade = min(100, max(0, quality))
            rank = dice.gauss(level if self.is_feedback_useless else grade, 5)
            played.append(None if dice.random() < 0.15 else (rank, grade))
            if played[-1] and rank >= self.accepts_at:
                break
        return played

    def cases(self, dice, tasks, rounds, width):
        plays = (self.play(dice, rounds, width) for _ in range(tasks))
        return [(task(n), result(each, self._ending(each))) for n, each in enumerate(plays)]

    def truth(self, dice, rounds, width, tasks):
        """The mean score of real runs of that split. It shares no code with the estimate."""
        return sum(selected(self.play(dice, rounds, width)) for _ in range(tasks)) / tasks

    def _ending(self, played):
        return "accepted" if played[-1] and played[-1][0] >= self.accepts_at else "rounds_spent"


def selected(played):
    return max(filter(None, played), key=lambda each: each[0], default=(0, 0))[1]


def task(number):
    return TaskEntry("t", str(number), str(number), "", "", "", None, None, None, True)


def result(played, ending="rounds_spent", status="done"):
    rounds, best = [], None
    for number, each in enumerate(played, 1):
        if each and (not best or each[0] > played[best - 1][0]):
            best = number
        rounds.append(RoundResult(each and each[0], each and Verdict("ok", each[1]), best))
    return Result(
        status=status,
        ending=ending,
        budget=len(played),
        settled_budget=0,
        rounds=rounds,
        replies_cut_off=0,
        replies_malformed=0,
        tallies={},
        grading=0,
        seconds=0,
        spent=[Spent()] * len(played),
        judging=Spent(),
    )
