"""Picks a split of a budget on half of a `parallel` run's sources, and tries it on the others."""

from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct

from redraft_core.base.console import counted
from redraft_core.base.intervals import Interval, over_outcomes
from redraft_eval.analysis.arms import Arm, halves
from redraft_eval.analysis.splits import Bounds, Cases, Chains, Split, estimate, tokens
from redraft_tasks.reports import mean_difference, mean_score


class Estimate(Struct):
    rounds: int
    width: int
    score: float | None
    """None where cases lack rounds or grades that it needs."""
    bounds: Interval
    """The score if those had turned out as badly, and as well, as they could."""
    interval: Interval
    tokens: float | None
    """The mean of a case."""


class Trial(Struct):
    """The picked split less the one that it is set against, on the sources it was not picked on."""

    sources: int
    tasks: int
    points: float | None
    interval: Interval
    """Covers every way in which missing rounds could have ended."""


class Advice(Struct, kw_only=True):
    rounds: int
    flags: str | None = None
    """Only if the held-out sources show that the picked split is better."""
    why_none: str | None = None
    """Why nothing could be picked."""
    options: list[Estimate] = []
    """On all sources, each split of the budget that the run contains."""
    picked: int | None = None
    against: int | None = None
    """Both are widths. The narrowest split is set against the widest, and any other against it."""
    held_out: Trial | None = None


class Splits(Struct):
    estimates: list[Estimate]
    """Of each split into chains of equal length that the run contains."""
    advice: Advice


def splits(arm: Arm, rounds: int | None = None) -> Splits | None:
    cases = [(case.task, result) for case, result in arm.stored if case.task.is_scored]
    if arm.strategy != "parallel" or arm.control or not (cases and arm.width):
        return None
    run = Split(arm.budget, min(arm.width, arm.budget))
    even = [
        Split(width * depth, width)
        for width, deepest in enumerate(run.depths, 1)
        for depth in range(1, deepest + 1)
    ]
    chains = [Chains(*case, run) for case in cases]
    estimates = [_estimate(chains, split) for split in even]
    return Splits(estimates, advise(cases, run, rounds or run.depths[0]))


def advise(cases: Cases, run: Split, rounds: int) -> Advice:
    every = (Split(rounds, width) for width in range(1, min(rounds, run.width) + 1))
    options = [split for split in every if run.contains(split)]
    chains = [Chains(*case, run) for case in cases]
    estimates = [_estimate(chains, split) for split in options]
    picking, held_out = (
        [case for case in chains if case.task.source in half]
        for half in halves(task for task, _ in cases)
    )
    if len(options) < 2:
        found = "only one split" if options else "no split"
        why_none = f"the run contains {found} of {counted(rounds, 'round')}"
        return Advice(rounds=rounds, options=estimates, why_none=why_none)
    if not held_out:
        why_none = "one source leaves none to try a split on"
        return Advice(rounds=rounds, options=estimates, why_none=why_none)
    picked = max(options, key=lambda split: round(sum(_means(estimate(picking, split))), 9))
    against = options[-1] if picked == options[0] else options[0]
    trial = _trial([estimate(held_out, split) for split in (picked, against)])
    # A plain chain ends at a full context, where those of the estimate started afresh.
    has_restarted = any(result.tallies.get("overflowed_branches") for _, result in cases)
    strategy = f"parallel --width {picked.width}" if picked.width > 1 or has_restarted else "chain"
    return Advice(
        rounds=rounds,
        flags=f"--rounds {rounds} --strategy {strategy}" if trial.interval[0] > 0 else None,
        options=estimates,
        picked=picked.width,
        against=against.width,
        held_out=trial,
    )


def _means(bounds: Bounds) -> Interval:
    return fmean(bounds.low.values()), fmean(bounds.high.values())


def _estimate(cases: Sequence[Chains], split: Split) -> Estimate:
    bounds = estimate(cases, split)
    low, high = _means(bounds)
    interval = mean_score(bounds.low)[1][0], mean_score(bounds.high)[1][1]
    score = low if low == high else None
    return Estimate(*split, score, (low, high), interval, tokens(cases, split))


def _trial(sides: Sequence[Bounds]) -> Trial:
    ours, theirs = sides

    def difference(our_end: float, their_end: float) -> tuple[float, Interval]:
        one, other = ours[int(our_end)], theirs[int(their_end)]
        return mean_difference({task: one[task] - other[task] for task in one})

    points = difference(0, 0)[0] if all(side.low == side.high for side in sides) else None
    interval = over_outcomes(lambda *ends: difference(*ends)[1], 0, 1)
    return Trial(len({task.source for task in ours.low}), len(ours.low), points, interval)
