"""95% intervals for a mean over tasks, and for a mean of paired differences.

NumPy and SciPy are imported where they are used, as they would double the time of a short command.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

    Array = np.ndarray[Any, Any]

Interval = tuple[float, float]
ENOUGH_SOURCES = 10
"""Fewer say too little of other sources, so an interval then holds for them alone."""
_RARE_GAP = 25
"""In points. Without it, a small steady gain passes for clear when a rare crash goes unseen."""


def mean_interval(scores: Sequence[float], sources: Sequence[str] | None = None) -> Interval:
    """Any task may score 0 or 100, even if none in the sample did."""
    least, most = min(0, *scores), max(100, *scores)
    if len(scores) == 1:  # As below: between the two that are added, it narrows nothing.
        return least, most
    low, high = _padded(*_clusters(scores, sources), least, most)
    return max(least, low), min(most, high)


def difference_interval(gaps: Sequence[float], sources: Sequence[str] | None = None) -> Interval:
    """The widest gap that a cluster shows may also occur the other way round."""
    return _of_gaps(*_clusters(gaps, sources), max(100, *map(abs, gaps)))


def stratified(
    values: Sequence[float],
    sources: Sequence[str],
    strata: Sequence[str],
    weights: Mapping[str, float],
    are_gaps: bool = False,
) -> tuple[float, Interval]:
    """A weighted mean of the strata's means, for scores from 0 to 100 or their differences."""
    import numpy as np

    names, own, counts = np.unique(strata, return_inverse=True, return_counts=True)
    means, shares = np.bincount(own, values) / counts, np.array([weights[n] for n in names])
    centre = float(np.average(means, weights=shares))
    # The strata are fixed, so the spread between them is no chance. Small ones hide their own
    # spread too, and so keep it.
    levelled = np.asarray(values) - np.where(counts >= ENOUGH_SOURCES, means - centre, 0)[own]
    each = (shares / counts)[own]
    levelled += centre - np.average(levelled, weights=each)
    sizes, sums = _clusters(list(levelled), sources, each)
    if are_gaps:
        return centre, _of_gaps(sizes, sums, 100)
    low, high = _padded(sizes, sums, 0, 100)
    return centre, (max(0, low), min(100, high))


def _of_gaps(sizes: "Array", sums: "Array", most: float) -> Interval:
    seen = (abs(sums) / sizes.clip(min=sizes.mean())).max()
    widest = max(seen, _RARE_GAP) if seen else 100  # With no gap, it may be right against wrong.
    low, high = _padded(sizes, sums, -widest, widest)
    return max(-most, low), min(most, high)


def _clusters(
    values: Sequence[float], sources: Sequence[str] | None, weights: "Array | None" = None
) -> tuple["Array", "Array"]:
    """Their sizes and their sums."""
    import numpy as np

    clusters = np.arange(len(values))
    if sources and len(set(sources)) >= ENOUGH_SOURCES:
        clusters = np.unique(sources, return_inverse=True)[1]
    weights = np.ones(len(values)) if weights is None else weights
    return np.bincount(clusters, weights), np.bincount(clusters, weights * values)


def _padded(sizes: "Array", sums: "Array", low: float, high: float) -> Interval:
    """Student's interval over clusters, after adding one at `low` and one at `high`.

    The additions keep the coverage where values pile up, as Agresti and Coull's do for
    proportions: 24 zeros do not give an interval of no width.
    """
    import numpy as np
    from scipy.special import stdtrit

    usual = sizes.mean()
    sizes, sums = np.append(sizes, [usual, usual]), np.append(sums, [usual * low, usual * high])
    shares, centre = sizes / sizes.sum(), sums.sum() / sizes.sum()
    # Bell and McCaffrey's correction: a large cluster pulls the centre towards itself.
    error = np.sqrt(((sums - sizes * centre) ** 2 / (1 - shares)).sum()) / sizes.sum()
    half = stdtrit(max(1, 1 / (shares**2).sum() - 1), 0.975) * error
    return float(centre - half), float(centre + half)
