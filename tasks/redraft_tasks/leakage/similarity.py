"""Measures how alike the labels of chosen pairs of rows are."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[Any]
Pairs = tuple[Array, Array]
"""The positions of each pair's first and second row."""
MOST_COLUMNS, MOST_KINDS = 30, 30
STANDARD_ERRORS = 4
"""Many, because every column of a table is tried."""
_MEASURE = r"[$€£]?\s*(-?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)\s*[^\d\s]{0,5}"


@dataclass(frozen=True)
class Truth:
    values: Array
    """Codes of classes, or ranks, so that no extreme row decides."""
    classes: int
    """0 for a regression."""

    @classmethod
    def of(cls, labels: "pd.Series[Any]", numeric: bool) -> Self:
        if numeric:
            return cls(pd.to_numeric(labels).rank().to_numpy(), 0)
        codes, classes = labels.factorize(sort=True)
        return cls(codes, len(classes))

    def at(self, rows: Array) -> "Truth":
        return Truth(self.values[rows], self.classes)

    def likeness(self, pairs: Pairs) -> float:
        """1 if each pair has one label, and 0 if its rows are as alike as any two."""
        first, second = (self.values[rows] for rows in pairs)
        both = np.concatenate([first, second])
        if not len(both) or not np.ptp(both):
            return 0
        if self.classes:
            return float(1 - np.mean(first != second) / (1 - chance_of_equal(both)))
        return float(1 - np.mean((first - second) ** 2) / (2 * both.var()))

    def less(self, terms: Array) -> "Truth":
        """What a linear fit leaves of the label, or of being in the commonest class."""
        values = self.values
        goal = (values == np.bincount(values).argmax() if self.classes else values).astype(float)
        fit = np.linalg.lstsq(terms.T @ terms, terms.T @ goal)[0]
        return Truth((goal - terms @ fit).round(4), 0)

    def beyond(self, features: pd.DataFrame) -> "Truth":
        """What the features leave of the label, if each has a simple effect."""
        terms = [np.ones((len(features), 1))]
        for name in features.columns[:MOST_COLUMNS]:
            codes, numbers = features[name].factorize()[0], as_numbers(features[name])
            if numbers is not None and codes.max() >= 10:
                terms.append(curve(numbers))
            elif codes.max() < MOST_KINDS:
                terms.append(np.eye(codes.max() + 1)[codes])
        return self.less(np.hstack(terms)[:, : len(features) // 3])


def curve(numbers: Array) -> Array:
    """The terms of a cubic in the ranks."""
    return np.vander(pd.Series(numbers).rank(pct=True).fillna(0.5) - 0.5, 4, increasing=True)


def beyond_chance(likeness: float, pairs: Pairs, least: float) -> bool:
    return bool(likeness >= max(least, STANDARD_ERRORS / np.sqrt(len(pairs[0]) or 1)))


def chance_of_equal(codes: Array) -> float:
    return float(np.sum((np.bincount(codes) / len(codes)) ** 2))


def neighbours(keys: Array) -> Pairs:
    """Rows that follow each other by their keys. Chance breaks ties, as a file may be sorted."""
    rows = np.random.default_rng(0).permutation(len(keys))
    rows = rows[np.argsort(keys[rows], kind="stable")]
    return rows[:-1], rows[1:]


def only(pairs: Pairs, kept: Array) -> Pairs:
    return pairs[0][kept], pairs[1][kept]


def as_numbers(cells: "pd.Series[str]") -> Array | None:
    """Without units, and with NaN for gaps. None for a column that is mostly text."""
    codes, texts = cells.factorize()[0], cells.drop_duplicates()
    if texts.head(50).str.fullmatch(_MEASURE).any():
        texts = texts.str.replace(f"^{_MEASURE}$", r"\1", regex=True).str.replace(",", ".")
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(float)[codes]
    is_number = np.isfinite(numbers)
    return (
        np.where(is_number, numbers, np.nan) if 2 * is_number.sum() > (cells != "").sum() else None
    )


def words_in(name: str) -> list[str]:
    """`PatientID` and `patient_id` both give patient and id."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


MOST_CLASSES = 200
