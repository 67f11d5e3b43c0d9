"""Finds rows that belong to one subject, such as a patient, and so must stay in one split."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from redraft_tasks.leakage.drift import is_panel
from redraft_tasks.leakage.similarity import (
    Array,
    Labels,
    Pairs,
    as_numbers,
    chance_of_equal,
    is_significant,
    neighbours,
    pairs_where,
    words_in,
)
from redraft_tasks.leakage.times import is_about_time

MOST_COLUMNS, MOST_PAIRS, MOST_SEEDS, MOST_IN_FINGERPRINT = 200, 5000, 5, 5
# Numbers of subjects.
FEWEST_IF_NAMED, FEWEST_REPEATED, FEWEST_PER_CLASS, MANY = 4, 8, 3, 15
# Shares of all rows.
LARGEST_IF_NAMED, LARGEST_SUBJECT, LEAST_REPEATED, LEAST_PAIRED = 0.5, 0.25, 0.2, 0.25
MOST_DISTINCT = 0.6
# Shares of all subjects. A block is a stretch of adjacent rows of one subject.
MOST_BLOCKS, LEAST_OF_ONE_SIZE = 1.1, 0.8
# Multiples of what chance would give.
MOST_SKEW, LEAST_RECURRENCE = 3, 3
# Similarities within a subject, of its labels or of another column.
WEAK, FAIR, MODERATE, STRONG, VERY_STRONG, CONSTANT = 0.1, 0.3, 0.5, 0.8, 0.9, 0.95
NEARLY_BEST = 0.2
# Gains in similarity over neighbouring subjects, by the other evidence that there is.
GAIN_IF_MANY, GAIN_OF_FINGERPRINT, GAIN_IF_FEW, GAIN_ALONE = 0.25, 0.4, 0.5, 0.6
_SUBJECTS = {"id", "subject", "subj", "patient", "participant", "person", "user", "customer"}
_NUMBERED = {"id", "uuid", "no", "nr", "number"}
_MISSING = "", "?", "-", "NA", "N/A"


@dataclass(frozen=True)
class Subjects:
    columns: tuple[str, ...]
    codes: Array
    """A number for each row, shared by the rows of one subject."""

    def __str__(self) -> str:
        return " and ".join(map(repr, self.columns))


def subject_codes(cells: "pd.Series[str]") -> Array:
    """Rows without a value have nothing in common."""
    codes = cells.mask(cells.isin(_MISSING)).factorize()[0]
    return pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))[0]


def find_subjects(
    table: pd.DataFrame, labels: Labels, dropped: Collection[str] = ()
) -> Subjects | None:
    """By a column of ids, or else by columns that are constant for each, such as height."""
    names = [name for n, name in enumerate(table.columns) if n < MOST_COLUMNS or _name_score(name)]
    codes = {name: subject_codes(table[name]) for name in names}
    search = _Search(table, labels, {n: c for n, c in codes.items() if 0 < c.max() < len(c) - 1})
    found = [
        Subjects((name,), each)
        for name, each in search.codes.items()
        if not is_about_time(name) and search.names_subjects(name, name in dropped)
    ]
    if not (found := found or list(search.fingerprints())):
        return None
    # Of groupings that explain the labels about equally, take the coarsest.
    similarity = [labels.similarity(_pairs_within(each.codes)) for each in found]
    least = max(similarity) - NEARLY_BEST
    close = [each for each, own in zip(found, similarity, strict=True) if own >= least]
    return min(close, key=lambda each: (not _name_score(each.columns[0]), each.codes.max()))


def _name_score(name: str) -> int:
    """2 for a name such as patient_id, 1 for any other id, and otherwise 0."""
    words = words_in(name)
    stem = "".join(word for word in words if word not in _NUMBERED).removesuffix("id")
    if stem in _SUBJECTS or (not stem and "id" in words):
        return 2
    return int(len(words) > 1 and bool({"id", "uuid"} & {words[0], words[-1]}))


def _is_even(codes: Array) -> bool:
    """Whether most rows share their value, and no value dominates as a default would."""
    count = codes.max() + 1
    return bool(count < MOST_DISTINCT * len(codes) and chance_of_equal(codes) < MOST_SKEW / count)


def _pairs_within(codes: Array) -> Pairs:
    pairs = neighbours(codes)
    return pairs_where(pairs, codes[pairs[0]] == codes[pairs[1]])


def _pairs_across(codes: Array, order: Array) -> Pairs:
    """Each row of a group of two or more, with a row of the next group in `order`."""
    rows = np.lexsort((codes, order))
    starts = np.flatnonzero(np.diff(codes[rows], prepend=-1))
    sizes = np.diff(starts, append=len(rows))
    own = np.repeat(np.arange(len(starts)), sizes)
    other = np.where(own + 1 < len(starts), own + 1, own - 1)
    partners = rows[starts[other] + np.random.default_rng(0).integers(sizes[other])]
    return pairs_where((rows, partners), sizes[own] > 1)


def _gain(labels: Labels, codes: Array, cells: "pd.Series[str]") -> float:
    """How much more alike the labels are for equal values than for neighbouring ones."""
    within, numbers = labels.similarity(_pairs_within(codes)), as_numbers(cells)
    if numbers is None:
        return within
    return within - max(0, labels.similarity(_pairs_across(codes, numbers)))


@dataclass(frozen=True)
class _Search:
    table: pd.DataFrame
    labels: Labels
    codes: dict[str, Array]
    """Of the columns that vary and repeat."""

    def names_subjects(self, name: str, is_dropped: bool) -> bool:
        codes, name_score = self.codes[name], _name_score(name)
        sizes = np.bincount(codes)
        is_spread = sizes.max() <= LARGEST_IF_NAMED * len(codes)
        if name_score == 2 and len(sizes) >= FEWEST_IF_NAMED and is_spread:
            return True
        if not self._can_split(codes):
            return False
        pairs = _pairs_within(codes)
        within = self.labels.similarity(pairs)
        in_blocks = is_panel(codes) and np.count_nonzero(np.diff(codes)) < MOST_BLOCKS * len(sizes)
        is_regular = in_blocks or np.bincount(sizes)[2:].max() >= LEAST_OF_ONE_SIZE * len(sizes)
        is_many = len(sizes) >= MANY
        if is_significant(within, pairs, WEAK):
            if name_score or (is_dropped and is_regular and is_many):
                return True
            gain = _gain(self.labels, codes, self.table[name])
            constant = sum(share > CONSTANT for share in self._constancy(pairs).values()) - 1
            has_own_facts = constant >= 2 and (is_panel(codes) or within > VERY_STRONG)
            is_like_an_id = is_regular or has_own_facts
            # A few values are more often categories, such as regions, and so need more evidence.
            is_clear = gain >= GAIN_IF_FEW and within > VERY_STRONG
            if is_like_an_id and (gain >= GAIN_IF_MANY if is_many else is_clear):
                return True
            if is_many and _is_even(codes) and gain >= GAIN_ALONE and within >= STRONG:
                return True
        return bool(name_score or (in_blocks and is_many)) and self._shows_in_residual(codes, name)

    def _shows_in_residual(self, codes: Array, name: str) -> bool:
        """A column that varies within a subject, such as age, may hide what its rows share."""
        rows = np.flatnonzero(codes < max(MANY, MOST_PAIRS * codes.max() / len(codes)))
        changing = [n for n, share in self._constancy(_pairs_within(codes)).items() if share < WEAK]
        part = self.table.iloc[rows]
        rest = self.labels.at(rows).residual(part[changing])
        pairs = _pairs_within(codes[rows])
        gain = _gain(rest, codes[rows], part[name])
        return is_significant(gain, pairs, GAIN_IF_MANY)

    def fingerprints(self) -> Iterator[Subjects]:
        """Sets of columns whose values recur together far more often than by chance."""
        for seed in sorted(self.codes, key=lambda name: -self.codes[name].max())[:MOST_SEEDS]:
            columns, codes = [seed], self.codes[seed]
            while len(columns) < MOST_IN_FINGERPRINT:
                if len((pairs := _pairs_within(codes))[0]) < LEAST_PAIRED * len(codes):
                    break
                others = self._constancy(pairs)
                best = max(others.keys() - columns, key=lambda n: (others[n], n), default=None)
                if best is None or others[best] < FAIR:
                    break
                columns.append(best)
                codes = pd.factorize(codes * len(codes) + self.codes[best])[0]
            pairs = _pairs_within(codes)
            usual_size = len(codes) * chance_of_equal(codes)
            by_chance = len(codes) * np.prod([chance_of_equal(self.codes[n]) for n in columns])
            if (
                len(columns) > 1
                and usual_size - 1 > LEAST_RECURRENCE * by_chance
                and codes.max() >= MANY
                and _is_even(codes)
                and self._can_split(codes)
                and is_significant(within := self.labels.similarity(pairs), pairs, MODERATE)
                and within - self._similarity_nearby(codes, columns) >= GAIN_OF_FINGERPRINT
            ):
                yield Subjects(tuple(columns), codes)

    def _similarity_nearby(self, codes: Array, columns: list[str]) -> float:
        """How alike the labels are where one of the columns differs a little."""
        read = {name: as_numbers(self.table[name]) for name in columns}
        keys = [self.codes[name] if each is None else each for name, each in read.items()]
        orders = (
            np.lexsort((keys[n], *keys[:n], *keys[n + 1 :])).argsort() for n in range(len(keys))
        )
        return max(0, *(self.labels.similarity(_pairs_across(codes, order)) for order in orders))

    def _can_split(self, codes: Array) -> bool:
        sizes = np.bincount(codes)
        repeated = sizes[sizes > 1]
        return bool(
            len(repeated) >= FEWEST_REPEATED
            and len(sizes) >= FEWEST_PER_CLASS * self.labels.classes
            and repeated.sum() / len(codes) >= LEAST_REPEATED
            and sizes.max() <= LARGEST_SUBJECT * len(codes)
        )

    def _constancy(self, pairs: Pairs) -> dict[str, float]:
        """For each column, 1 if paired rows always agree in it, and 0 if only by chance."""
        first, second = (rows[:: 1 + len(rows) // MOST_PAIRS] for rows in pairs)
        return {
            name: Labels(codes, codes.max() + 1).similarity((first, second))
            for name, codes in self.codes.items()
        }
