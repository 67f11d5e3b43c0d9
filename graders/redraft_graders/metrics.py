"""Metrics for ML tasks, each mapped so that a constant guess scores 0 and a perfect one 100."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Metric = Literal["balanced_accuracy", "r2"]
LOWEST_RANK = -1e12


@dataclass(frozen=True)
class Measure:
    value: float
    """The metric itself."""
    rank: float
    """The score before it is floored, so that poor candidates can still be told apart."""

    @property
    def score(self) -> float:
        return max(0.0, self.rank)


def measure(
    metric: Metric, answers: Mapping[str, str | float], predictions: Mapping[str, str | float]
) -> Measure:
    from sklearn.metrics import balanced_accuracy_score, r2_score  # A second to import.

    truth, guess = list(answers.values()), [predictions[row_id] for row_id in answers]
    with warnings.catch_warnings(action="ignore"):
        if metric == "r2":
            value, chance = float(r2_score(truth, guess)), 0.0
        else:
            value, chance = float(balanced_accuracy_score(truth, guess)), 1 / len(set(truth))
    if not math.isfinite(value):  # Huge predictions overflow.
        value = LOWEST_RANK
    return Measure(value, max(LOWEST_RANK, round(100 * (value - chance) / (1 - chance), 9)))
