"""95% intervals for a mean over tasks, and for a mean of paired differences.

Without NumPy and SciPy, whose import would cost a short run more than all its calls.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import product
from statistics import fmean

Interval = tuple[float, float]
_Clusters = list[tuple[float, float]]
"""Each cluster's size and sum."""
ENOUGH_SOURCES = 10
"""With fewer sources, an interval holds only for those sources, and not for new ones."""
_RARE_GAP = 25
"""In points, the least gap that is allowed for. The sample may have missed a rare crash."""


def mean_interval(scores: Sequence[float], sources: Sequence[str] | None = None) -> Interval:
    """Any task may score 0 or 100, even if none in the sample did."""
    least, most = min(0, *scores), max(100, *scores)
    low, high = _padded(_clusters(scores, sources), least, most)
    return max(least, low), min(most, high)


def difference_interval(
    gaps: Sequence[float], sources: Sequence[str] | None = None, together: int = 1
) -> Interval:
    """The widest gap that a cluster shows may also occur the other way round.

    The 95% holds for `together` such intervals at once, by Bonferroni's correction.
    """
    level = 1 - 0.05 / together
    return _gap_interval(_clusters(gaps, sources), max(100, *map(abs, gaps)), level)


def gap_span(interval: Interval) -> str:
    """A difference's interval as text. No end is rounded to 0, since its sign gives the verdict."""
    return " to ".join(f"{end:.1g}" if 0 < abs(end) < 0.05 else f"{end:z.1f}" for end in interval)


def over_outcomes(
    interval: Callable[[float, float], Interval], worst: float = 0, best: float = 100
) -> Interval:
    """What a difference may be, given its `interval` for the failed cases' score on each side.

    Each side gets both ends, since a better outcome can also widen an interval.
    """
    lows, highs = zip(*(interval(*ends) for ends in product((worst, best), repeat=2)), strict=True)
    return min(lows), max(highs)


def stratified(
    values: Sequence[float],
    sources: Sequence[str],
    strata: Sequence[str],
    weights: Mapping[str, float],
    are_gaps: bool = False,
) -> tuple[float, Interval]:
    """A weighted mean of the strata's means, for scores from 0 to 100 or their differences."""
    members = defaultdict(list)
    for value, stratum in zip(values, strata, strict=True):
        members[stratum].append(value)
    means = {stratum: fmean(own) for stratum, own in members.items()}
    centre = fmean(means.values(), [weights[stratum] for stratum in means])
    # The strata are fixed, so the spread between them is not sampling error, and is removed.
    # A small stratum would understate its own spread, so its values stay as they are.
    levelled = [
        value - (means[stratum] - centre) if len(members[stratum]) >= ENOUGH_SOURCES else value
        for value, stratum in zip(values, strata, strict=True)
    ]
    each = [weights[stratum] / len(members[stratum]) for stratum in strata]
    shift = centre - fmean(levelled, each)
    clusters = _clusters([value + shift for value in levelled], sources, each)
    if are_gaps:
        return centre, _gap_interval(clusters, 100)
    low, high = _padded(clusters, 0, 100)
    return centre, (max(0, low), min(100, high))


def mean_of(figures: Sequence[tuple[float, Interval]]) -> tuple[float, Interval]:
    """The plain mean of independent figures. On each side, their margins add as variances do."""
    centre = fmean(value for value, _ in figures)
    below = math.hypot(*(value - low for value, (low, _) in figures)) / len(figures)
    above = math.hypot(*(high - value for value, (_, high) in figures)) / len(figures)
    return centre, (centre - below, centre + above)


@lru_cache
def student_factor(freedom: float, level: float = 0.95) -> float:
    """Student's t for a two-sided `level`, by Newton's method on the angle atan(t / √freedom)."""
    scale = (
        2 / math.sqrt(math.pi) * math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2))
    )
    angle, step = 0.0, 1.0
    while step > 1e-9 * angle:  # The chance of a smaller angle is concave, so no step overshoots.
        sine, cosine = math.sin(angle), math.cos(angle)
        series, term, k = 0.0, 1.0, 0
        while term > 1e-17 * series:
            series, term, k = series + term, term * sine**2 * (freedom + 1 + k) / (3 + k), k + 2
        step = level / (scale * cosine ** (freedom - 1)) - sine * cosine * series
        angle += step
    return math.sqrt(freedom) * math.tan(angle)


def _gap_interval(clusters: _Clusters, most: float, level: float = 0.95) -> Interval:
    usual = fmean([size for size, _ in clusters])
    seen = max(abs(total) / max(size, usual) for size, total in clusters)
    widest = max(seen, _RARE_GAP) if seen else 100  # All ties may be of 0-or-100 scores.
    low, high = _padded(clusters, -widest, widest, level)
    return max(-most, low), min(most, high)


def _clusters(
    values: Sequence[float], sources: Sequence[str] | None, weights: Sequence[float] | None = None
) -> _Clusters:
    weighted = [(w, w * v) for w, v in zip(weights or [1] * len(values), values, strict=True)]
    if not sources or len(set(sources)) < ENOUGH_SOURCES:
        return weighted
    by_source: dict[str, tuple[float, float]] = {}
    for source, (weight, value) in zip(sources, weighted, strict=True):
        size, total = by_source.get(source, (0, 0))
        by_source[source] = size + weight, total + value
    return list(by_source.values())


def _padded(clusters: _Clusters, low: float, high: float, level: float = 0.95) -> Interval:
    """Student's interval over clusters, after adding one at `low` and one at `high`.

    The additions keep the coverage where values pile up, as Agresti and Coull's do for
    proportions: 24 zeros do not give an interval of no width.
    """
    usual = fmean([size for size, _ in clusters])
    clusters = [*clusters, (usual, usual * low), (usual, usual * high)]
    sizes, sums = zip(*clusters, strict=True)
    whole = math.fsum(sizes)
    centre = math.fsum(sums) / whole
    # Bell and McCaffrey's correction: a large cluster pulls the centre towards itself.
    squares = math.fsum((total - n * centre) ** 2 / (1 - n / whole) for n, total in clusters)
    freedom = max(1, (whole / math.hypot(*sizes)) ** 2 - 1)
    half = student_factor(freedom, level) * math.sqrt(squares) / whole
    return centre - half, centre + half
