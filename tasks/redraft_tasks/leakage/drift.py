"""Finds a label that drifts in time, so that a row's neighbours would give it away."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from redraft_tasks.leakage.similarity import (
    MOST_CATEGORIES,
    MOST_COLUMNS,
    Array,
    Labels,
    as_numbers,
    cubic_terms,
    is_significant,
    neighbours,
    pairs_where,
)
from redraft_tasks.leakage.times import fill_missing_times, monotonic_share, time_columns

FEWEST_TIMES, MOST_ROWS = 4, 5000
MOST_CATEGORY_CODES, MOST_BLOCKS_PER_CLASS = 10, 3
# Shares of the steps from row to row: that go one way, and that stay at the same time.
IN_ORDER, SORTED, MOST_TIES = 0.8, 0.9, 0.1
# The least similarity of neighbouring rows' labels that counts as drift, by how they were paired.
DRIFT_IN_ORDER, DRIFT_UNSORTED, DRIFT_IN_SERIES, DRIFT_BY_ROW = 0.1, 0.15, 0.3, 0.5
# The same for residuals, where the features leave over, or under, that share of the variance.
RESIDUAL_DRIFT, RESIDUAL_DRIFT_IF_EXPLAINED, LEAST_UNEXPLAINED = 0.3, 0.8, 0.07
LOCATING_FEATURE = 0.7
"""A feature that is so similar in adjacent rows tells a row's place."""


@dataclass(frozen=True)
class Timeline:
    column: str
    times: Array


def is_panel(subjects: Array | None) -> bool:
    """Whether subjects have more than two rows on average."""
    return subjects is not None and subjects.max() < len(subjects) / 2


def find_drift(table: pd.DataFrame, labels: Labels, subjects: Array | None) -> Timeline | None:
    """In a panel, only pairs of rows from different subjects are compared."""
    found, subjects = [], subjects if is_panel(subjects) else None
    for name, times in time_columns(table):
        rows = np.flatnonzero(np.isfinite(times))
        if len(np.unique(times[rows])) < FEWEST_TIMES:
            continue
        drift = _drift(times[rows], labels.at(rows), None if subjects is None else subjects[rows])
        rows = rows[np.argsort(times[rows], kind="stable")]
        if not drift and subjects is None and not _is_sorted(labels, rows):
            rows = rows[:MOST_ROWS]
            drift = _drift_in_series(table.iloc[rows, :MOST_COLUMNS], times[rows], labels.at(rows))
        if drift:
            found.append((drift, Timeline(name, fill_missing_times(times))))
    return max(found, key=lambda each: each[0])[1] if found else None


def _drift(times: Array, labels: Labels, subjects: Array | None) -> float:
    pairs = neighbours(times)
    is_in_order = monotonic_share(times) >= IN_ORDER
    rows_by_time = np.append(pairs[0], pairs[1][-1])
    if _is_sorted(labels, rows_by_time) and (labels.classes or not is_in_order):
        return 0  # The date follows from the label, which is a leak of another kind.
    if subjects is not None:
        pairs = pairs_where(pairs, subjects[pairs[0]] != subjects[pairs[1]])
    similarity = labels.similarity(pairs)
    if is_in_order and subjects is None:
        return similarity if is_significant(similarity, pairs, DRIFT_IN_ORDER) else 0
    # Unsorted, it may be a date of birth, whose steady effect is there to be learnt.
    rest = labels.residual_of_fit(cubic_terms(times)).similarity(pairs)
    return similarity if is_significant(min(similarity, rest), pairs, DRIFT_UNSORTED) else 0


def _drift_in_series(table: pd.DataFrame, times: Array, labels: Labels) -> float:
    """A few series, such as shops, may each drift differently. The rows are in time order."""
    for name in table.columns:
        codes = table[name].factorize()[0]
        if not 0 < codes.max() < MOST_CATEGORIES:
            continue
        rows = np.argsort(codes, kind="stable")
        pairs = pairs_where((rows[:-1], rows[1:]), np.diff(codes[rows]) == 0)
        if np.count_nonzero(times[pairs[0]] == times[pairs[1]]) / len(rows) > MOST_TIES:
            continue  # A series has one row at a time.
        trends = [cubic_terms(times) * (codes == n)[:, None] for n in range(codes.max() + 1)]
        similarity = labels.residual_of_fit(np.hstack(trends)).similarity(pairs)
        if is_significant(similarity, pairs, DRIFT_IN_SERIES):
            return similarity
    return 0


def drifts_by_row(features: pd.DataFrame, labels: Labels) -> bool:
    """Whether adjacent rows have like labels and features, and no sorting explains that."""
    count = len(features)
    if _is_sorted(labels, np.arange(count)):
        return False
    rows = np.arange(0, count, 1 + count // MOST_ROWS)[:-1]
    rows = np.unique(np.concatenate([rows, rows + 1]))
    pairs = pairs_where((np.arange(len(rows) - 1), np.arange(1, len(rows))), np.diff(rows) == 1)
    labels, features = labels.at(rows), features.iloc[rows]
    if not is_significant(labels.similarity(pairs), pairs, DRIFT_BY_ROW):
        return False
    columns = map(_as_places, (features[name] for name in features.columns[:MOST_COLUMNS]))
    can_locate = any(
        Labels(cubic_terms(numbers)[:, 1], 0).similarity(pairs) >= LOCATING_FEATURE
        for numbers in columns
        if numbers is not None and len(np.unique(numbers)) > MOST_CATEGORY_CODES
    )
    rest, whole = labels.residual(features), labels.residual(features[[]])
    # If the features explain nearly all, the file is probably sorted by them, so demand more.
    is_unexplained = rest.values.var() > LEAST_UNEXPLAINED * whole.values.var()
    least = RESIDUAL_DRIFT if is_unexplained else RESIDUAL_DRIFT_IF_EXPLAINED
    return can_locate and is_significant(rest.similarity(pairs), pairs, least)


def _as_places(cells: "pd.Series[str]") -> Array | None:
    """Text that runs in order, as a time of day does, tells a row's place as a number would."""
    return cells.factorize()[0] if cells.is_monotonic_increasing else as_numbers(cells)


def _is_sorted(labels: Labels, rows: Array) -> bool:
    values = labels.values[rows]
    if labels.classes:
        common = np.argsort(-np.bincount(values), kind="stable")[:2]
        is_mixed = all(np.isin(common, half).all() for half in np.array_split(values, 2))
        changes = int(np.count_nonzero(np.diff(values)))
        return not is_mixed or changes < MOST_BLOCKS_PER_CLASS * labels.classes
    return monotonic_share(values) >= SORTED
