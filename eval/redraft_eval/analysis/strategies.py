"""Compares runs of one model that differ in their strategy, at equal rounds and equal tokens."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, pairwise
from statistics import fmean

from msgspec import Struct

from redraft_core.base.intervals import Interval
from redraft_eval.analysis.arms import Arm, spent_by
from redraft_eval.analysis.comparisons import (
    Difference,
    Kind,
    Tasks,
    paired,
    results_on,
    scores_on,
    shared_budget,
    shared_tasks,
)
from redraft_tasks.reports import mean_score


class Standing(Struct):
    label: str
    strategy: str
    width: int | None
    rounds: float
    """2.25 stands for a quarter of the cases with 3 rounds, and the others with 2."""
    tokens: float | None
    """The mean of a case."""
    score: float
    interval: Interval
    best: float
    """The score if the candidate with the best grade had been selected."""
    difference: Difference | None
    """From the first standing, which has none."""


class Ranking(Struct):
    standings: list[Standing]
    winner: str | None
    """The label of the run that is clearly above each of the others."""


class Contest(Struct):
    """All figures are on the tasks that every one of the runs has finished."""

    track: str
    model: str
    tasks: int
    sources: int
    equal_rounds: Ranking
    equal_tokens: Ranking | None


Gaps = dict[Arm, list[Difference]]


def contests(arms: Sequence[Arm]) -> tuple[dict[Arm, Contest], Gaps]:
    """Each contest by its first run, and each run's differences from the rivals before it."""
    found, gaps = {}, Gaps({arm: [] for arm in arms})
    for rivals in dict.fromkeys(arm.rivals for arm in arms if arm.rivals):
        tasks, first = shared_tasks(*rivals), rivals[0]
        rounds = dict.fromkeys(rivals, shared_budget(*rivals))
        if not (scored := scores_on(first, rounds[first], tasks)):
            continue
        by_rounds = _ranking("strategy", rounds, tasks, gaps)
        bought = _equal_tokens(rivals, tasks)
        by_tokens = _ranking("strategy_tokens", bought, tasks, gaps) if bought else None
        counts = len(scored), len({task.source for task in scored})
        track = first.own.track_name or first.track
        found[first] = Contest(track, first.model, *counts, by_rounds, by_tokens)
    return found, gaps


def _ranking(kind: Kind, rounds: Mapping[Arm, float], tasks: Tasks, gaps: Gaps) -> Ranking:
    """The intervals of one run's differences from all the others hold together.

    That keeps both errors to one in twenty: calling any run better or worse than the first one,
    and naming a winner that is not the best.
    """
    wins, from_first = dict.fromkeys(rounds, 0), dict[Arm, Difference]()
    for earlier, arm in combinations(rounds, 2):
        sides = (arm, rounds[arm]), (earlier, rounds[earlier])
        if gap := paired(kind, earlier.label, *sides, tasks=tasks, together=len(rounds) - 1):
            gaps[arm].append(gap)
            from_first.setdefault(arm, gap)
            wins[arm if gap.points > 0 else earlier] += gap.is_clear
    return Ranking(
        [_standing(arm, rounds[arm], tasks, from_first.get(arm)) for arm in rounds],
        next((arm.label for arm in rounds if wins[arm] == len(rounds) - 1), None),
    )


def _standing(arm: Arm, rounds: float, tasks: Tasks, gap: Difference | None) -> Standing:
    spent = [(_tokens(arm, n, tasks), share) for n, share in arm.mix(rounds).items()]
    tokens = sum(n * share for n, share in spent) if all(n for n, _ in spent) else None
    score, interval = mean_score(scores_on(arm, rounds, tasks))
    best = fmean(scores_on(arm, rounds, tasks, arm.best_scores).values())
    return Standing(arm.label, arm.strategy, arm.width, rounds, tokens, score, interval, best, gap)


def _tokens(arm: Arm, rounds: int, tasks: Tasks) -> float:
    """The mean of a case, or 0 if unknown. A failed case would make its run look cheap."""
    results = [result for result in results_on(arm, rounds, tasks) if not result.is_lost(rounds)]
    tokens = spent_by(results, rounds).tokens
    return tokens / len(results) if tokens else 0


def _equal_tokens(rivals: Sequence[Arm], tasks: Tasks) -> dict[Arm, float] | None:
    """The rounds that each run buys with the tokens of the run that spent least.

    Whole rounds would leave the dearer runs with less than the cheapest, by up to a round.
    """
    spent = {arm: {n: _tokens(arm, n, tasks) for n in arm.readable_budgets} for arm in rivals}
    allowance = min(own[arm.budget] for arm, own in spent.items())
    if not allowance:
        return None
    bought = {arm: max(_reaching(own, allowance), default=0) for arm, own in spent.items()}
    return bought if all(bought.values()) else None


def _reaching(spent: Mapping[int, float], allowance: float) -> Iterator[float]:
    """The budgets that spend no more than the allowance."""
    yield from (rounds for rounds, tokens in spent.items() if 0 < tokens <= allowance)
    for (fewer, less), (more, most) in pairwise(spent.items()):
        if 0 < less < allowance < most:
            yield fewer + (more - fewer) * (allowance - less) / (most - less)
