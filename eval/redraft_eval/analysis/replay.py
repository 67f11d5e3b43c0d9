"""What a stopping rule would have saved and lost on a run's cases."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise, product
from statistics import fmean
from typing import Any

import numpy as np

from redraft_core.base.intervals import difference_interval
from redraft_core.loop.stopping import CAPS, stalled_after
from redraft_core.store.run import Case, Result
from redraft_core.store.spent import Spent
from redraft_eval.analysis.arms import Arm

_PATIENCES = (1, 2, 3, 4, 6, 8, 12, 16)
Rule = dict[str, float]
Array = np.ndarray[Any, Any]


class Replay:
    """Scores and spending as arrays, indexed by case and round."""

    def __init__(self, arm: Arm, cases: Sequence[tuple[Case, Result]]) -> None:
        self.tasks, self.budget = [case.task for case, _ in cases], arm.budget
        results, rounds = [result for _, result in cases], range(1, arm.budget + 1)
        self.ranks = [[ended.rank for ended in result.rounds[: arm.budget]] for result in results]
        self.scores = np.array([[result.score(n) for n in rounds] for result in results])
        idle = [Spent()] * arm.budget
        spent = [[*map(arm.run_prices.measures, (r.spent + idle)[: arm.budget])] for r in results]
        totals = np.array(spent, dtype=float).cumsum(axis=1)  # None becomes NaN.
        self.spent = {cap.removeprefix("max_"): totals[:, :, n] for n, cap in enumerate(CAPS)}
        seeds = Counter(self.tasks)
        self._task_count = len(seeds)
        self._weights = np.array([1 / seeds[task] / len(seeds) for task in self.tasks])
        self._stalls: dict[tuple[int, float], Array] = {}

    def has_measured(self, measure: str) -> bool:
        return bool(self.spent[measure][:, -1].sum() > 0)

    def stops(self, rule: Rule, sooner: int = 0) -> Array:
        """The last round that each case would have had. Caps act `sooner` rounds early."""
        stops = np.full(len(self.tasks), self.budget)
        if "patience" in rule:
            key = int(rule["patience"]), rule.get("min_gain", 0)
            if key not in self._stalls:
                stalls = [stalled_after(ranks, *key) or self.budget for ranks in self.ranks]
                self._stalls[key] = np.array(stalls)
            stops = self._stalls[key]
        for cap, spent in zip(CAPS, self.spent.values(), strict=True):
            if cap in rule:
                capped = (spent < rule[cap]).sum(axis=1) + 1
                stops = np.minimum(stops, np.maximum(1, capped - sooner))
        return stops

    def saved(self, stops: Array, measure: str) -> float:
        spent = self.spent[measure]
        return float(1 - _at(spent, stops).sum() / np.ascontiguousarray(spent[:, -1]).sum())

    def lost(self, stops: Array) -> float:
        return float(self._losses(stops) @ self._weights)

    def risk(self, rule: Rule) -> float:
        """The mean loss with one pessimistic task added, since the best of many rules is lucky.

        The added task loses as much as the worst case would if caps acted a round earlier, since
        a cap just beyond the slowest case seen would cut off a slower one.
        """
        tasks, worst = self._task_count, self._losses(self.stops(rule, sooner=1)).max()
        return float(tasks * self.lost(self.stops(rule)) + max(0, worst)) / (tasks + 1)

    def outcome(self, rule: Rule) -> dict[str, Any]:
        stops, by_task = self.stops(rule), defaultdict(list)
        for task, loss in zip(self.tasks, self._losses(stops), strict=True):
            by_task[task].append(loss)
        sources = [task.source for task in by_task]
        return {
            "sources": len(set(sources)),
            "cases": len(self.tasks),
            "saved": {
                name: self.saved(stops, name) for name in self.spent if self.has_measured(name)
            },
            "lost": self.lost(stops),
            "interval": difference_interval([*map(fmean, by_task.values())], sources),
        }

    def best_rule(self, measure: str, max_loss: float) -> Rule | None:
        def merit(rule: Rule) -> tuple[float, float, int]:
            saved, risk = self.saved(self.stops(rule), measure), round(self.risk(rule), 9)
            return round(saved, 9) if risk <= max_loss else 0, -risk, -len(rule)

        rule = max(_candidates(self, measure), key=merit)
        return rule if merit(rule)[0] else None

    def _losses(self, stops: Array) -> Array:
        return np.asarray(self.scores[:, -1] - _at(self.scores, stops))


def _candidates(replay: Replay, measure: str) -> list[Rule]:
    """The rules to try, with thresholds from these cases alone. On a tie, the first wins."""
    bests = (accumulate((r for r in ranks if r is not None), max) for ranks in replay.ranks)
    rises = [new - old for best in bests for old, new in pairwise(best) if 0 < new - old < 1e100]
    patiences = [n for n in reversed(_PATIENCES) if n < replay.budget]
    gains = [{}, *({"min_gain": gain} for gain in _thresholds(rises, 4))]
    stalls = [{"patience": n, **gain} for n in patiences for gain in gains]
    cap = f"max_{measure}"
    caps = [{cap: most} for most in reversed(_thresholds(replay.spent[measure].ravel(), 20))]
    return [stall | most for most, stall in product([{}, *caps], [{}, *stalls])]


def _thresholds(values: Sequence[float] | Array, parts: int) -> list[float]:
    """Quantiles, with few enough digits to be typed."""
    if not len(values):
        return []
    quantiles = np.quantile(values, np.arange(1, parts) / parts, method="nearest")
    return sorted({float(f"{quantile:.3g}") for quantile in quantiles} - {0})


def _at(by_round: Array, stops: Array) -> Array:
    """Each case's value in the round where it stops."""
    return np.asarray(by_round[np.arange(len(stops)), stops - 1])
