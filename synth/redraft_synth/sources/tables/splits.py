"""Splits a user's rows 50/25/25, keeping related rows together and training rows earliest."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from redraft_core.base.console import counted, notify
from redraft_core.base.rows import InvalidTable
from redraft_synth.sources.tables.labels import FEWEST_IN_CLASS
from redraft_tasks.leakage.drift import drifts_by_row, find_drift, is_panel
from redraft_tasks.leakage.similarity import Array, Labels
from redraft_tasks.leakage.subjects import find_subjects, subject_codes
from redraft_tasks.leakage.times import read_times

Numbers = NDArray[np.int64]
NONE, ROWS = "none", "rows"


def find_groups(features: pd.DataFrame, subjects: Numbers | None) -> Numbers:
    """A number for each row, shared by its copies and by the rows of its subject."""
    groups, count = _copies(features), len(features)
    if subjects is None:
        return groups
    links = coo_array((np.ones(count), (groups, count + subjects)), shape=(2 * count, 2 * count))
    return np.asarray(connected_components(links, directed=False)[1][groups])


def _copies(features: pd.DataFrame) -> Numbers:
    rng, count = np.random.default_rng(0), len(features)
    same = shuffled = np.zeros(count, np.int64)
    for name in features:
        codes = features[name].factorize()[0]
        same = pd.factorize(same * count + codes)[0]
        shuffled = pd.factorize(shuffled * count + rng.permutation(codes))[0]
    repeats, by_chance = count - 1 - same.max(), count - 1 - shuffled.max()
    note = f"Note: found {counted(int(repeats), 'row')} with the features of another"
    # With a few coarse columns, different people have equal rows, which is no leak.
    if by_chance > max(repeats / 2, count / 10):
        notify(f"{note}, as by chance. They are split freely.")
        return np.arange(count)
    if repeats:
        notify(f"{note}. Copies stay in one split.")
    return same


def sample_rows(strata: Numbers, most: int | None, rng: np.random.Generator) -> Numbers:
    """Shuffled positions. A sample keeps each class's share, and enough of a rare one."""
    rows = rng.permutation(len(strata))
    classes = pd.Series(strata[rows]).groupby(strata[rows])
    place = (classes.cumcount() - FEWEST_IN_CLASS) / classes.transform("size")
    return rows[np.sort(np.argsort(place.to_numpy(), kind="stable")[:most])]


def split(strata: Numbers, groups: Numbers, rng: np.random.Generator) -> Numbers:
    """For each row 0 (train), 1 (validation) or 2 (test). A group counts as its rarest class."""
    rarity = np.argsort(np.argsort(np.bincount(strata), kind="stable"))[strata]
    table = pd.Series(rarity).groupby(groups).agg(["min", "size"])
    table = table.iloc[rng.permutation(len(table))]
    sizes = table["size"].groupby(table["min"])
    middle = (sizes.cumsum() - table["size"] / 2) / sizes.transform("sum")
    return np.searchsorted([0.5, 0.75], middle.reindex(groups).to_numpy())


def split_in_time(
    times: Array, groups: Numbers, by_group: bool, rng: np.random.Generator
) -> Numbers:
    """As `split`, with the training rows first. -1 for a row that fits no split.

    With `by_group`, scored rows are both later than the training rows and of other groups.
    """
    periods = _cut(pd.Series(times).value_counts().sort_index(), times)
    by_period = pd.Series(periods).groupby(groups)
    if not by_group:
        return np.where(periods == by_period.transform("min"), periods, -1)
    table = by_period.agg(["mean", "size"]).sample(frac=1, random_state=rng)
    parts = _cut(table.sort_values("mean", kind="stable")["size"], groups)
    return np.where((parts == 0) == (periods == 0), parts, -1)


def _cut(sizes: "pd.Series[int]", keys: Array) -> Numbers:
    middle = (sizes.cumsum() - sizes / 2) / sizes.sum()
    return np.searchsorted([0.5, 0.75], middle.reindex(keys).to_numpy())


@dataclass(frozen=True)
class SplitPlan:
    group: str | None
    subjects: Array | None
    time: str | None
    times: Array | None


def plan_split(
    whole: pd.DataFrame, features: pd.DataFrame, labels: Labels, group: str | None, time: str | None
) -> SplitPlan:
    """`whole` includes the dropped columns. A `group` or `time` that is not given is detected."""
    subjects = subject_codes(whole[group]) if group in whole else None
    dropped = whole.columns.difference(features.columns)
    if not group and (found := find_subjects(whole, labels, dropped)):
        group, subjects = ",".join(found.columns), found.codes
        notify(
            f"Note: rows with the same {found} seem to be of one subject, so they stay in one "
            "split (see --group)."
        )
    times = read_times(whole, time) if time and time in whole else None
    if time in whole and times is None:
        raise InvalidTable(f"{time!r} holds neither dates nor numbers. Choose another --time")
    if not time:
        if timeline := find_drift(whole, labels, subjects):
            time, times = timeline.column, timeline.times
        elif not is_panel(subjects) and drifts_by_row(features, labels):
            time = ROWS
        if time:
            cause = "from row to row" if times is None else f"with {time!r}"
            notify(
                f"Note: the target drifts {cause}, so the training rows come first (see --time)."
            )
    if time == ROWS and times is None:
        times = np.arange(len(whole))
    return SplitPlan(group, subjects, time, times)
