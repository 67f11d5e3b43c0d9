"""Metrics for ML tasks, each mapped so that a constant guess scores 0 and a perfect one 100."""

import math
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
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
    standard_error: float
    """How much `rank` would vary over other samples of as many rows, in score points."""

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
            error = _r2_error(truth, guess)
        else:
            value, chance = float(balanced_accuracy_score(truth, guess)), 1 / len(set(truth))
            error = _balanced_accuracy_error(truth, guess)
    if not math.isfinite(value):  # Huge predictions overflow.
        value = LOWEST_RANK
    rank = max(LOWEST_RANK, round(100 * (value - chance) / (1 - chance), 9))
    return Measure(
        value, rank, 100 * error / (1 - chance) if math.isfinite(error) else -LOWEST_RANK
    )


def _balanced_accuracy_error(truth: Sequence[str | float], guess: Sequence[str | float]) -> float:
    """Each class's recall is a binomial share."""
    sizes = Counter(truth)
    hits = Counter(label for label, guessed in zip(truth, guess, strict=True) if label == guessed)
    variance = sum(hits[label] * (size - hits[label]) / size**3 for label, size in sizes.items())
    return math.sqrt(variance) / len(sizes)


def _r2_error(truth: Sequence[str | float], guess: Sequence[str | float]) -> float:
    """The delta method, for a ratio of two means."""
    import numpy as np

    actual = np.array(truth, float)
    missed, spread = (actual - np.array(guess, float)) ** 2, (actual - actual.mean()) ** 2
    influence = (missed - spread * missed.mean() / spread.mean()) / spread.mean()
    return float(influence.std()) / math.sqrt(len(actual))
