"""Splits a user's rows 50/25/25, so that no row is scored on what training saw."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from redraft_core.console import counted, say
from redraft_synth.tables.labels import FEWEST_IN_CLASS

Numbers = NDArray[np.int64]


def find_groups(features: pd.DataFrame, column: "pd.Series[str] | None") -> Numbers:
    """A number for each row, shared by its copies and by rows with its value in `column`."""
    groups, count = _copies(features), len(features)
    if column is None:
        return groups
    values = column.factorize()[0]
    links = coo_array((np.ones(count), (groups, count + values)), shape=(2 * count, 2 * count))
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
    # With a few coarse columns, different people have the same row, and that is what is learnt.
    if by_chance > max(repeats / 2, count / 10):
        say(f"{note}, as by chance. They are split freely.")
        return np.arange(count)
    if repeats:
        say(f"{note}. Copies stay in one split.")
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
