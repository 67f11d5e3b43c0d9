"""Replays stopping rules over a run: one is picked on half the sources and tried on the others."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise, product
from statistics import fmean

import numpy as np
from msgspec import Struct

from redraft_core.files import checksum
from redraft_core.intervals import Array, Interval, difference_interval
from redraft_core.run import Case, Result
from redraft_core.spent import Spent
from redraft_core.stopping import CAPS, as_flags, stalled_after
from redraft_eval.arms import Arm

MAX_LOSS = 1.0
MEASURES = ("tokens", "cost", "time")
"""In the order of `CAPS`."""
_PATIENCES = (1, 2, 3, 4, 6, 8, 12, 16)
Rule = dict[str, float]


class Outcome(Struct):
    sources: int
    cases: int
    saved: dict[str, float]
    """The share, from 0 to 1, of each measure that is known."""
    lost: float
    """In points. Negative where stopping would have raised the score."""
    interval: Interval


class Stopping(Struct, kw_only=True):
    flags: str | None = None
    why_none: str | None = None
    measure: str | None = None
    """What the rule was picked to save."""
    max_loss: float
    picked_on: Outcome | None = None
    held_out: Outcome | None = None


class Replay:
    """Cases as arrays, by case and round."""

    def __init__(self, arm: Arm, cases: Sequence[tuple[Case, Result]]) -> None:
        self.tasks, self.budget = [case.task for case, _ in cases], arm.budget
        results, rounds = [result for _, result in cases], range(1, arm.budget + 1)
        self.ranks = [[ended.rank for ended in result.rounds[: arm.budget]] for result in results]
        self.scores = np.array([[result.score(n) for n in rounds] for result in results])
        idle = [Spent()] * arm.budget
        spent = [[*map(arm.tariff.measures, (r.spent + idle)[: arm.budget])] for r in results]
        totals = np.array(spent, dtype=float).cumsum(axis=1)  # None becomes NaN.
        self.spent = {name: totals[:, :, n] for n, name in enumerate(MEASURES)}
        seeds = Counter(self.tasks)
        self._task_count = len(seeds)
        self._weights = np.array([1 / seeds[task] / len(seeds) for task in self.tasks])
        self._stalls: dict[tuple[int, float], Array] = {}

    def knows(self, measure: str) -> bool:
        return bool(self.spent[measure][:, -1].sum() > 0)

    def stops(self, rule: Rule, sooner: int = 0) -> Array:
        """The last round that each case would have had, with caps so many rounds `sooner`."""
        stops = np.full(len(self.tasks), self.budget)
        if "patience" in rule:
            key = int(rule["patience"]), rule.get("min_gain", 0)
            if key not in self._stalls:
                stalls = [stalled_after(ranks, *key) or self.budget for ranks in self.ranks]
                self._stalls[key] = np.array(stalls)
            stops = self._stalls[key]
        for cap, measure in zip(CAPS, MEASURES, strict=True):
            if cap in rule:
                capped = (self.spent[measure] < rule[cap]).sum(axis=1) + 1
                stops = np.minimum(stops, np.maximum(1, capped - sooner))
        return stops

    def saved(self, stops: Array, measure: str) -> float:
        spent = self.spent[measure]
        return float(1 - _at(spent, stops).sum() / np.ascontiguousarray(spent[:, -1]).sum())

    def lost(self, stops: Array) -> float:
        return float(self._losses(stops) @ self._weights)

    def risk(self, rule: Rule) -> float:
        """The loss with one task more, as the best of many rules looks safer than it is.

        That task loses what the worst would under caps a round sooner, since a cap just past the
        slowest case seen cuts off a slower one.
        """
        tasks, worst = self._task_count, self._losses(self.stops(rule, sooner=1)).max()
        return float(tasks * self.lost(self.stops(rule)) + max(0, worst)) / (tasks + 1)

    def outcome(self, rule: Rule) -> Outcome:
        stops, by_task = self.stops(rule), defaultdict(list)
        for task, loss in zip(self.tasks, self._losses(stops), strict=True):
            by_task[task].append(loss)
        sources = [task.source for task in by_task]
        return Outcome(
            sources=len(set(sources)),
            cases=len(self.tasks),
            saved={name: self.saved(stops, name) for name in MEASURES if self.knows(name)},
            lost=self.lost(stops),
            interval=difference_interval([*map(fmean, by_task.values())], sources),
        )

    def _losses(self, stops: Array) -> Array:
        losses: Array = self.scores[:, -1] - _at(self.scores, stops)
        return losses


def pick_rule(arm: Arm, max_loss: float = MAX_LOSS) -> Stopping | None:
    cases = arm.finished()
    if arm.control or arm.budget == 1 or not cases:
        return None
    if own := arm.settings.stopping:
        return Stopping(max_loss=max_loss, why_none=f"it already stopped by {as_flags(own)}")
    if not arm.grades():
        return Stopping(max_loss=max_loss, why_none="it has no valid candidate")
    sources = sorted({case.task.source for case, _ in cases}, key=checksum)
    if len(sources) < 2:
        return Stopping(max_loss=max_loss, why_none="one source leaves none to try a rule on")
    picking, held_out = (
        Replay(arm, [pair for pair in cases if pair[0].task.source in half])
        for half in (set(sources[::2]), set(sources[1::2]))
    )
    known = (m for m in ("cost", "tokens", "time") if picking.knows(m) and held_out.knows(m))
    if not (measure := next(known, None)):
        return None

    def merit(rule: Rule) -> tuple[float, float, int]:
        saved, risk = picking.saved(picking.stops(rule), measure), round(picking.risk(rule), 9)
        return round(saved, 9) * (risk <= max_loss), -risk, -len(rule)

    rule = max(_candidates(picking, measure), key=merit)
    if not merit(rule)[0]:
        why_none = f"none saves anything at a risk of at most {max_loss:g} (--max-loss)"
        return Stopping(max_loss=max_loss, why_none=why_none)
    return Stopping(
        flags=as_flags(rule),
        measure=measure,
        max_loss=max_loss,
        picked_on=picking.outcome(rule),
        held_out=held_out.outcome(rule),
    )


def _candidates(replay: Replay, measure: str) -> list[Rule]:
    """Their thresholds come from the picking half alone. Of equals, the first is taken."""
    bests = (accumulate((r for r in ranks if r is not None), max) for ranks in replay.ranks)
    rises = [new - old for best in bests for old, new in pairwise(best) if 0 < new - old < 1e100]
    patiences = [n for n in reversed(_PATIENCES) if n < replay.budget]
    gains = [{}, *({"min_gain": gain} for gain in _thresholds(rises, 4))]
    stalls = [{"patience": n, **gain} for n in patiences for gain in gains]
    cap = CAPS[MEASURES.index(measure)]
    caps = [{cap: most} for most in reversed(_thresholds(replay.spent[measure].ravel(), 20))]
    return [stall | most for most, stall in product([{}, *caps], [{}, *stalls])]


def _thresholds(values: Sequence[float] | Array, parts: int) -> list[float]:
    """Quantiles, with few enough digits to be typed."""
    if not len(values):
        return []
    quantiles = np.quantile(values, np.arange(1, parts) / parts, method="nearest")
    return sorted({float(f"{quantile:.3g}") for quantile in quantiles} - {0})


def _at(by_round: Array, stops: Array) -> Array:
    picked: Array = by_round[np.arange(len(stops)), stops - 1]
    return picked
