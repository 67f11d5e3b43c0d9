"""95% intervals for a mean over tasks, and for a mean of paired differences."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

Interval = tuple[float, float]
Array = np.ndarray[Any, Any]
ENOUGH_SOURCES = 10
"""Fewer say too little of other sources, so an interval then holds for them alone."""
_RARE_GAP = 25
"""In points. Without it, a small steady gain passes for clear when a rare crash goes unseen."""


def mean_interval(scores: Sequence[float], sources: Sequence[str] | None = None) -> Interval:
    """Any task may score 0 or 100, even if none in the sample did."""
    least, most = min(0, *scores), max(100, *scores)
    low, high = _padded(*_clusters(scores, sources), least, most)
    return max(least, low), min(most, high)


def difference_interval(gaps: Sequence[float], sources: Sequence[str] | None = None) -> Interval:
    """The widest gap that a cluster shows may also occur the other way round."""
    sizes, sums = _clusters(gaps, sources)
    seen = (abs(sums) / np.maximum(sizes, sizes.mean())).max()
    widest = max(seen, _RARE_GAP) if seen else 100  # With no gap, it may be right against wrong.
    low, high = _padded(sizes, sums, -widest, widest)
    most = max(100, *map(abs, gaps))
    return max(-most, low), min(most, high)


def _clusters(values: Sequence[float], sources: Sequence[str] | None) -> tuple[Array, Array]:
    """Their sizes and their sums."""
    clusters = np.arange(len(values))
    if sources and len(set(sources)) >= ENOUGH_SOURCES:
        clusters = np.unique(sources, return_inverse=True)[1]
    return np.bincount(clusters).astype(float), np.bincount(clusters, values)


def _padded(sizes: Array, sums: Array, low: float, high: float) -> Interval:
    """Student's interval over clusters, after adding one at `low` and one at `high`.

    The additions keep the coverage where values pile up, as Agresti and Coull's do for
    proportions: 24 zeros do not give an interval of no width.
    """
    usual = sizes.mean()
    sizes, sums = np.append(sizes, [usual, usual]), np.append(sums, [usual * low, usual * high])
    shares, centre = sizes / sizes.sum(), sums.sum() / sizes.sum()
    # Bell and McCaffrey's correction: a large cluster pulls the centre towards itself.
    error = np.sqrt(((sums - sizes * centre) ** 2 / (1 - shares)).sum()) / sizes.sum()
    half = stdtrit(max(1, 1 / (shares**2).sum() - 1), 0.975) * error
    return float(centre - half), float(centre + half)
