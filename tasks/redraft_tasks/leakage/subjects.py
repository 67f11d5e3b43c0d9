"""Finds rows that belong to one subject, such as a patient, and so must stay in one split."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from redraft_tasks.leakage.drift import is_panel
from redraft_tasks.leakage.similarity import (
    Array,
    Pairs,
    Truth,
    as_numbers,
    beyond_chance,
    chance_of_equal,
    neighbours,
    only,
    words_in,
)
from redraft_tasks.leakage.times import is_about_time

FEWEST_NAMED, FEWEST, MANY = 4, 8, 15
MOST_COLUMNS, MOST_PAIRS, SEEDS = 200, 5000, 5
_SUBJECTS = {"id", "subject", "subj", "patient", "participant", "person", "user", "customer"}
_NUMBERED = {"id", "uuid", "no", "nr", "number"}
_GAPS = "", "?", "-", "NA", "N/A"


@dataclass(frozen=True)
class Subjects:
    columns: tuple[str, ...]
    codes: Array
    """A number for each row, shared by the rows of one subject."""

    def __str__(self) -> str:
        return " and ".join(map(repr, self.columns))


def subject_codes(cells: "pd.Series[str]") -> Array:
    """Rows without a value have nothing in common."""
    codes = cells.mask(cells.isin(_GAPS)).factorize()[0]
    return pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))[0]


def find_subjects(
    table: pd.DataFrame, truth: Truth, dropped: Collection[str] = ()
) -> Subjects | None:
    """By a column that names them, or else by columns that are fixed for each, such as height."""
    names = [name for n, name in enumerate(table.columns) if n < MOST_COLUMNS or _naming(name)]
    codes = {name: subject_codes(table[name]) for name in names}
    search = _Search(table, truth, {n: c for n, c in codes.items() if 0 < c.max() < len(c) - 1})
    found = [
        Subjects((name,), each)
        for name, each in search.codes.items()
        if not is_about_time(name) and search.names_subjects(name, name in dropped)
    ]
    if not (found := found or list(search.fingerprints())):
        return None
    # A patient holds visits, so of those that explain the label about as well the widest wins.
    likeness = [truth.likeness(_mates(each.codes)) for each in found]
    close = [each for each, own in zip(found, likeness, strict=True) if own >= max(likeness) - 0.2]
    return min(close, key=lambda each: (not _naming(each.columns[0]), each.codes.max()))


def _naming(name: str) -> int:
    """2 if the name says that it is of subjects, and 1 if it only numbers something."""
    words = words_in(name)
    stem = "".join(word for word in words if word not in _NUMBERED).removesuffix("id")
    if stem in _SUBJECTS or (not stem and "id" in words):
        return 2
    return int(len(words) > 1 and bool({"id", "uuid"} & {words[0], words[-1]}))


def _is_even(codes: Array) -> bool:
    """Whether most rows have a mate, and no value is far commoner than others, as a default is."""
    count = codes.max() + 1
    return bool(count < 0.6 * len(codes) and chance_of_equal(codes) < 3 / count)


def _mates(codes: Array) -> Pairs:
    pairs = neighbours(codes)
    return only(pairs, codes[pairs[0]] == codes[pairs[1]])


def _next_door(codes: Array, order: Array) -> Pairs:
    """Each row that has a mate, with a row of the group that comes next in `order`."""
    rows = np.lexsort((codes, order))
    starts = np.flatnonzero(np.diff(codes[rows], prepend=-1))
    sizes = np.diff(starts, append=len(rows))
    own = np.repeat(np.arange(len(starts)), sizes)
    other = np.where(own + 1 < len(starts), own + 1, own - 1)
    mates = rows[starts[other] + np.random.default_rng(0).integers(sizes[other])]
    return only((rows, mates), sizes[own] > 1)


def _gain(truth: Truth, codes: Array, cells: "pd.Series[str]") -> float:
    """What the very same value says about the label, beyond what a near one says."""
    within, numbers = truth.likeness(_mates(codes)), as_numbers(cells)
    if numbers is None:
        return within
    return within - max(0, truth.likeness(_next_door(codes, numbers)))


@dataclass(frozen=True)
class _Search:
    table: pd.DataFrame
    truth: Truth
    codes: dict[str, Array]
    """Of the columns that vary and repeat."""

    def names_subjects(self, name: str, is_dropped: bool) -> bool:
        codes, naming = self.codes[name], _naming(name)
        sizes = np.bincount(codes)
        if naming == 2 and len(sizes) >= FEWEST_NAMED and sizes.max() <= len(codes) / 2:
            return True
        if not self._can_split(codes):
            return False
        mates = _mates(codes)
        within = self.truth.likeness(mates)
        in_blocks = is_panel(codes) and np.count_nonzero(np.diff(codes)) < 1.1 * len(sizes)
        is_planned = in_blocks or np.bincount(sizes)[2:].max() >= 0.8 * len(sizes)
        is_many = len(sizes) >= MANY
        if beyond_chance(within, mates, 0.1):
            if naming or (is_dropped and is_planned and is_many):
                return True
            gain = _gain(self.truth, codes, self.table[name])
            fixed = sum(share > 0.95 for share in self._fixedness(mates).values()) - 1
            is_like_an_id = is_planned or (fixed >= 2 and (is_panel(codes) or within > 0.9))
            # A few values are more often kinds, such as regions, and so need more evidence.
            if is_like_an_id and (gain >= 0.25 if is_many else gain >= 0.5 and within > 0.9):
                return True
            if is_many and _is_even(codes) and gain >= 0.6 and within >= 0.8:
                return True
        return bool(naming or (in_blocks and is_many)) and self._is_hidden(codes, name)

    def _is_hidden(self, codes: Array, name: str) -> bool:
        """What changes within a subject, such as a chick's age, may drown what its rows share."""
        rows = np.flatnonzero(codes < max(MANY, MOST_PAIRS * codes.max() / len(codes)))
        changing = [n for n, share in self._fixedness(_mates(codes)).items() if share < 0.1]
        part = self.table.iloc[rows]
        rest = self.truth.at(rows).beyond(part[changing])
        mates = _mates(codes[rows])
        gain = _gain(rest, codes[rows], part[name])
        return beyond_chance(gain, mates, 0.25)

    def fingerprints(self) -> Iterator[Subjects]:
        """Columns whose values come again together, far more often than chance would have it."""
        for seed in sorted(self.codes, key=lambda name: -self.codes[name].max())[:SEEDS]:
            columns, codes = [seed], self.codes[seed]
            while len(columns) < SEEDS and len(_mates(codes)[0]) >= len(codes) / 4:
                others = self._fixedness(_mates(codes))
                best = max(others.keys() - columns, key=lambda n: (others[n], n), default=None)
                if best is None or others[best] < 0.3:
                    break
                columns.append(best)
                codes = pd.factorize(codes * len(codes) + self.codes[best])[0]
            mates = _mates(codes)
            usual_size = len(codes) * chance_of_equal(codes)
            by_chance = len(codes) * np.prod([chance_of_equal(self.codes[n]) for n in columns])
            if (
                len(columns) > 1
                and usual_size - 1 > 3 * by_chance
                and codes.max() >= MANY
                and _is_even(codes)
                and self._can_split(codes)
                and beyond_chance(self.truth.likeness(mates), mates, 0.5)
                and self.truth.likeness(mates) - self._nearby(codes, columns) >= 0.4
            ):
                yield Subjects(tuple(columns), codes)

    def _nearby(self, codes: Array, columns: list[str]) -> float:
        """How alike the labels are where one of the columns differs a little."""
        read = {name: as_numbers(self.table[name]) for name in columns}
        keys = [self.codes[name] if each is None else each for name, each in read.items()]
        orders = (
            np.lexsort((keys[n], *keys[:n], *keys[n + 1 :])).argsort() for n in range(len(keys))
        )
        return max(0, *(self.truth.likeness(_next_door(codes, order)) for order in orders))

    def _can_split(self, codes: Array) -> bool:
        sizes = np.bincount(codes)
        repeated = sizes[sizes > 1]
        is_enough = len(repeated) >= FEWEST and len(sizes) >= 3 * self.truth.classes
        return bool(
            is_enough and repeated.sum() >= len(codes) / 5 and sizes.max() <= len(codes) / 4
        )

    def _fixedness(self, mates: Pairs) -> dict[str, float]:
        """For each column 1 if mates always agree in it, and 0 if they do by chance."""
        first, second = (rows[:: 1 + len(rows) // MOST_PAIRS] for rows in mates)
        return {
            name: Truth(codes, codes.max() + 1).likeness((first, second))
            for name, codes in self.codes.items()
        }
