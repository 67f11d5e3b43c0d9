"""Tells a copy of the label with a few rows changed from an honest, strong feature.

An honest feature errs where classes meet, or a little in every row. A copy is exact in most rows,
and its errors lie anywhere.
"""

import numpy as np
import pandas as pd

from redraft_tasks.leakage.similarity import Array

MOST_CHANGED, NEIGHBOURS, FEWEST_ERRORS = 0.07, 15, 3


def copies_classes(values: Array, ordered: bool, truth: Array, known: Array) -> bool:
    if known.all() or not known.any():
        return False
    guess, certainty = np.full(len(truth), -1), np.zeros(len(truth))
    for side in known, ~known:
        counts = _counts_near(values[side], truth[side], values[~side], ordered)
        votes, rows = counts / np.bincount(truth[side]).clip(1), counts.sum(1)
        guess[~side] = np.where(votes.any(1), votes.argmax(1), -1)
        certainty[~side] = votes.max(1) / votes.sum(1).clip(1e-300) * rows / (rows + 0.5)
    right = guess == truth
    recall = pd.Series(right).groupby(truth).mean().mean()
    if right.mean() < 1 - MOST_CHANGED or recall < 1 - 1.5 * MOST_CHANGED:
        return False
    if len(np.unique(values)) == len(np.unique(truth)) == 2:
        # A binary column has no boundary to err at, so a single error will do.
        return not right.all()
    confused = np.unique(np.sort([truth[~right], guess[~right]], 0), axis=1, return_counts=True)[1]
    if truth.max() > 1 and right.mean() < 0.975 and confused.max() >= 0.7 * confused.sum():
        return False  # Two of the classes meet, as in a measurement that was cut into levels.
    return bool((~right).sum() >= FEWEST_ERRORS and np.median(certainty[~right]) >= 0.85)


def _counts_near(seen: Array, labels: Array, asked: Array, ordered: bool) -> Array:
    """For each asked value, how many rows of each class have it, or one near to it."""
    order, sizes = np.argsort(seen, kind="stable"), np.bincount(labels)
    running = np.zeros((len(seen) + 1, len(sizes)))
    running[np.arange(1, len(seen) + 1), labels[order]] = 1
    running = running.cumsum(0)
    low, high = (np.searchsorted(seen[order], asked, side) for side in ("left", "right"))
    reach = ordered * ((min(NEIGHBOURS, sizes[sizes > 0].min()) - high + low) // 2).clip(0)
    reach = np.where(ordered & (low == high), reach.clip(1), reach)
    return np.asarray(running[(high + reach).clip(max=len(seen))] - running[(low - reach).clip(0)])


def copies_numbers(values: Array, truth: Array, most: float) -> bool:
    """Whether it rises or falls with the label, once its worst rows are set aside."""
    x, y = (pd.Series(each).rank() for each in (values, truth))
    if x.nunique() < 2 or y.nunique() < 2 or abs(whole := x.corr(y)) < 0.5:
        return False
    misses = (np.sign(whole) * (x - x.mean()) - (y - y.mean())).abs()
    kept = misses.rank(method="first", pct=True) <= 1 - MOST_CHANGED
    if y[kept].value_counts(normalize=True).iloc[0] > 0.9 or x[kept].nunique() < 2:
        return False
    left, before = 1 - x[kept].rank().corr(y[kept].rank()) ** 2, 1 - whole**2
    return bool(100 * (1 - left) >= most and (left < 0.001 or before > 5 * left))
