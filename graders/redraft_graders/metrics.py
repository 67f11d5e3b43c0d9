"""Metrics for ML tasks, each mapped so that a constant guess scores 0 and a perfect one 100.

Tests compare them with scikit-learn, whose import would block the event loop for a second.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from redraft_core.base.intervals import Interval, student_factor
from redraft_graders.metric_names import LOWEST_RANK, METRICS, Metric

Array = NDArray[Any]
Prediction = str | float | Mapping[str, float]
"""A label, a number, or the probability of each label."""


@dataclass(frozen=True)
class Measure:
    value: float
    """The metric itself."""
    rank: float
    """The score before it is floored, so that poor candidates can still be told apart."""
    standard_error: float
    """How much `rank` would vary over other samples of as many rows, in score points."""
    influence: Array = field(compare=False, repr=False)
    """How far each row pulls `value`. Its standard error is that of their mean."""

    @property
    def score(self) -> float:
        return max(0.0, self.rank)


class _Estimate(NamedTuple):
    value: float
    influence: Array
    chance: float
    """What the best constant guess would get on these rows."""


def measure(
    metric: Metric,
    answers: Mapping[str, str | float],
    predictions: Mapping[str, Prediction],
    positive: str | None = None,
) -> Measure:
    """F1 is that of the `positive` label, and without one the mean over the labels."""
    truth, guess = list(answers.values()), [predictions[row_id] for row_id in answers]
    kind = METRICS[metric]
    with np.errstate(all="ignore"):
        if kind.predicts == "numbers":
            found = _OF_NUMBERS[metric](np.array(truth, float), np.array(guess, float))
        else:
            found = _of_classes(metric, truth, guess, positive)
        error = float(found.influence.std()) / len(truth) ** 0.5
    value, span = float(found.value), float((0 if kind.is_loss else 1) - found.chance)
    if not math.isfinite(value):  # Huge predictions overflow.
        value = -LOWEST_RANK if kind.is_loss else LOWEST_RANK
    rank = max(LOWEST_RANK, round(100 * (value - float(found.chance)) / span, 9) + 0.0)
    error = 100 * error / abs(span) if math.isfinite(error) else -LOWEST_RANK
    return Measure(value, rank, error, found.influence)


def difference(one: Measure, other: Measure, clusters: Array) -> Interval:
    """The 95% interval of `one.value - other.value`, which were measured on the same rows.

    Rows with the same number in `clusters`, such as one patient's, are not independent.
    """
    gap, codes = one.value - other.value, np.unique(clusters, return_inverse=True)[1]
    with np.errstate(all="ignore"):
        sums = np.bincount(codes, one.influence - other.influence) / len(codes)
        squares, count = float((sums**2).sum()), len(sums)
    if count < 2 or not math.isfinite(squares):
        return -math.inf, math.inf
    half = student_factor(min(count - 1, 1000)) * math.sqrt(squares * count / (count - 1))
    return gap - half, gap + half


def _of_classes(
    metric: Metric, truth: list[Any], guess: list[Any], positive: str | None
) -> _Estimate:
    codes = {label: code for code, label in enumerate(sorted(set(truth)))}
    actual = np.array([codes[label] for label in truth])
    if METRICS[metric].predicts == "probabilities":
        table = np.array([[row[label] for label in codes] for row in guess], float)
        return _auc(actual, table) if metric == "auc" else _log_loss(actual, table)
    guessed = np.array([codes.setdefault(label, len(codes)) for label in guess])
    if metric == "f1":
        return _f1(actual, guessed, [codes[positive]] if positive else list(codes.values()))
    return (_accuracy if metric == "accuracy" else _balanced_accuracy)(actual, guessed)


def _mean(rows: Array, chance: float) -> _Estimate:
    return _Estimate(rows.mean(), rows - rows.mean(), chance)


def _shares(actual: Array) -> Array:
    return np.bincount(actual) / len(actual)


def _accuracy(actual: Array, guessed: Array) -> _Estimate:
    return _mean(1.0 * (actual == guessed), _shares(actual).max())


def _balanced_accuracy(actual: Array, guessed: Array) -> _Estimate:
    hits = actual == guessed
    recalls = np.bincount(actual, hits) / np.bincount(actual)
    influence = (hits - recalls[actual]) / _shares(actual)[actual] / len(recalls)
    return _Estimate(math.fsum(recalls) / len(recalls), influence, 1 / len(recalls))


def _f1(actual: Array, guessed: Array, labels: list[int]) -> _Estimate:
    value, influence, commonest = 0.0, np.zeros(len(actual)), 0.0
    for label in labels:
        has, said = 1.0 * (actual == label), 1.0 * (guessed == label)
        hits, either = 2 * has * said, has + said
        own = hits.sum() / either.sum()
        value, commonest = value + own, max(commonest, has.mean())
        influence += (hits - own * either) / either.mean()
    chance = 2 * commonest / (1 + commonest) / (1 if len(labels) == 1 else actual.max() + 1)
    return _Estimate(value / len(labels), influence / len(labels), chance)


def _auc(actual: Array, table: Array) -> _Estimate:
    """Each label against the rest, with DeLong's influence."""
    labels = range(table.shape[1]) if table.shape[1] > 2 else [1]
    value, influence = 0.0, np.zeros(len(actual))
    for label in labels:
        has, scores = actual == label, table[:, label]
        beats, is_beaten = _below(scores[has], scores[~has]), 1 - _below(scores[~has], scores[has])
        value += (own := beats.mean())
        influence[has] += (beats - own) / has.mean()
        influence[~has] += (is_beaten - own) / (1 - has.mean())
    return _Estimate(value / len(labels), influence / len(labels), 0.5)


def _below(scores: Array, others: Array) -> Array:
    """For each score, the share of `others` below it. A tie counts half."""
    others = np.sort(others)
    places = np.searchsorted(others, scores, "left") + np.searchsorted(others, scores, "right")
    return places / (2 * len(others))


def _log_loss(actual: Array, table: Array) -> _Estimate:
    least, shares = np.finfo(float).eps, _shares(actual)
    given = table[np.arange(len(actual)), actual].clip(least, 1 - least)
    return _mean(-np.log(given), -(shares * np.log(shares)).sum())


def _r2(actual: Array, guessed: Array) -> _Estimate:
    """The influence is that of a ratio of two means, by the delta method."""
    missed, spread = (actual - guessed) ** 2, (actual - actual.mean()) ** 2
    influence = (spread * missed.mean() / spread.mean() - missed) / spread.mean()
    return _Estimate(1 - missed.sum() / spread.sum(), influence, 0.0)


def _rmse(actual: Array, guessed: Array) -> _Estimate:
    missed = (actual - guessed) ** 2
    value = np.sqrt(missed.mean())
    return _Estimate(value, (missed - missed.mean()) / (2 * value or 1), actual.std())


def _mae(actual: Array, guessed: Array) -> _Estimate:
    return _mean(abs(actual - guessed), abs(actual - np.median(actual)).mean())


_OF_NUMBERS: dict[str, Callable[[Array, Array], _Estimate]] = {
    "r2": _r2,
    "rmse": _rmse,
    "mae": _mae,
}
