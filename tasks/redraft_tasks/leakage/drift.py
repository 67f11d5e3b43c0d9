"""Finds a label that drifts in time, so that a row's neighbours would give it away."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from redraft_tasks.leakage.similarity import (
    MOST_COLUMNS,
    MOST_KINDS,
    Array,
    Truth,
    as_numbers,
    beyond_chance,
    curve,
    neighbours,
    only,
)
from redraft_tasks.leakage.times import gaps_first, one_way, time_columns

FEWEST_TIMES, MOST_ROWS = 4, 5000
SORTED = 0.9


@dataclass(frozen=True)
class Timeline:
    column: str
    times: Array


def is_panel(subjects: Array | None) -> bool:
    """Whether subjects come again as a rule, and not just now and then."""
    return subjects is not None and subjects.max() < len(subjects) / 2


def find_drift(table: pd.DataFrame, truth: Truth, subjects: Array | None) -> Timeline | None:
    """In a panel, only what other subjects' rows give away counts."""
    found, subjects = [], subjects if is_panel(subjects) else None
    for name, times in time_columns(table):
        rows = np.flatnonzero(np.isfinite(times))
        if len(np.unique(times[rows])) < FEWEST_TIMES:
            continue
        drift = _drift(times[rows], truth.at(rows), None if subjects is None else subjects[rows])
        rows = rows[np.argsort(times[rows], kind="stable")]
        if not drift and subjects is None and not _is_sorted(truth, rows):
            rows = rows[:MOST_ROWS]
            drift = _drift_in_series(table.iloc[rows, :MOST_COLUMNS], times[rows], truth.at(rows))
        if drift:
            found.append((drift, Timeline(name, gaps_first(times))))
    return max(found, key=lambda each: each[0])[1] if found else None


def _drift(times: Array, truth: Truth, subjects: Array | None) -> float:
    pairs = neighbours(times)
    is_in_order = one_way(times) >= 0.8
    if _is_sorted(truth, np.append(pairs[0], pairs[1][-1])) and (truth.classes or not is_in_order):
        return 0  # The date follows from the label, which is a leak of another kind.
    if subjects is not None:
        pairs = only(pairs, subjects[pairs[0]] != subjects[pairs[1]])
    likeness = truth.likeness(pairs)
    if is_in_order and subjects is None:
        return likeness * beyond_chance(likeness, pairs, 0.1)
    # Unsorted, it may be a date of birth, whose steady effect is there to be learnt.
    rest = truth.less(curve(times)).likeness(pairs)
    return likeness * beyond_chance(min(likeness, rest), pairs, 0.15)


def _drift_in_series(table: pd.DataFrame, times: Array, truth: Truth) -> float:
    """A few series, such as shops, may each go their own way. The rows are in time order."""
    for name in table.columns:
        codes = table[name].factorize()[0]
        if not 0 < codes.max() < MOST_KINDS:
            continue
        rows = np.argsort(codes, kind="stable")
        pairs = only((rows[:-1], rows[1:]), np.diff(codes[rows]) == 0)
        if np.count_nonzero(times[pairs[0]] == times[pairs[1]]) > len(rows) / 10:
            continue  # A series has one row at a time.
        trends = np.hstack([curve(times) * (codes == n)[:, None] for n in range(codes.max() + 1)])
        if beyond_chance(likeness := truth.less(trends).likeness(pairs), pairs, 0.3):
            return likeness
    return 0


def drifts_by_row(features: pd.DataFrame, truth: Truth) -> bool:
    """Whether adjacent rows have like labels and features, and no sorting explains that."""
    count = len(features)
    if _is_sorted(truth, np.arange(count)):
        return False
    rows = np.arange(0, count, 1 + count // MOST_ROWS)[:-1]
    rows = np.unique(np.concatenate([rows, rows + 1]))
    pairs = only((np.arange(len(rows) - 1), np.arange(1, len(rows))), np.diff(rows) == 1)
    truth, features = truth.at(rows), features.iloc[rows]
    if not beyond_chance(truth.likeness(pairs), pairs, 0.5):
        return False
    columns = map(_as_places, (features[name] for name in features.columns[:MOST_COLUMNS]))
    can_locate = any(
        Truth(curve(numbers)[:, 1], 0).likeness(pairs) >= 0.7
        for numbers in columns
        if numbers is not None and len(np.unique(numbers)) > 10
    )
    rest, whole = truth.beyond(features), truth.beyond(features[[]])
    # Features that explain nearly all have mostly sorted the file. But trends do so by accident.
    least = 0.3 if rest.values.var() > 0.07 * whole.values.var() else 0.8
    return can_locate and beyond_chance(rest.likeness(pairs), pairs, least)


def _as_places(cells: "pd.Series[str]") -> Array | None:
    """Text that runs in order, as a time of day does, tells a row's place as a number would."""
    return cells.factorize()[0] if cells.is_monotonic_increasing else as_numbers(cells)


def _is_sorted(truth: Truth, rows: Array) -> bool:
    values = truth.values[rows]
    if truth.classes:
        common = np.argsort(-np.bincount(values), kind="stable")[:2]
        is_mixed = all(np.isin(common, half).all() for half in np.array_split(values, 2))
        return not is_mixed or int(np.count_nonzero(np.diff(values))) < 3 * truth.classes
    return one_way(values) >= SORTED
