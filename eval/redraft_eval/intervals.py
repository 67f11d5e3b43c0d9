"""95% intervals for a mean over tasks."""

import math
import statistics
from collections.abc import Sequence

from scipy.special import stdtrit

Interval = tuple[float, float]


def mean_interval(values: Sequence[float], low: float = 0, high: float = 100) -> Interval:
    """Student's interval, after adding one observation at each end of the scale.

    Scores pile up at the ends. The additions keep the coverage there, as Agresti and Coull's do
    for proportions: 24 zeros do not give an interval of no width.
    """
    low, high = min(low, *values), max(high, *values)
    padded = [*values, low, high]
    error = statistics.stdev(padded) / math.sqrt(len(padded))
    centre, half = statistics.fmean(padded), float(stdtrit(len(padded) - 1, 0.975)) * error
    return max(low, centre - half), min(high, centre + half)
