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
MOST_COLUMNS, MOST_CATEGORIES, MOST_CLASSES = 30, 30, 200
STANDARD_ERRORS = 4
"""The bar for significance. It is high, because every column of a table is tested."""
_MEASURE = r"[$€£]?\s*(-?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)\s*[^\d\s]{0,5}"


@dataclass(frozen=True)
class Labels:
    values: Array
    """Class codes, or for a regression ranks, which an outlier cannot dominate."""
    classes: int
    """0 for a regression."""

    @classmethod
    def of(cls, labels: "pd.Series[Any]", numeric: bool) -> Self:
        if numeric:
            return cls(pd.to_numeric(labels).rank().to_numpy(), 0)
        codes, classes = labels.factorize(sort=True)
        return cls(codes, len(classes))

    def at(self, rows: Array) -> "Labels":
        return Labels(self.values[rows], self.classes)

    def similarity(self, pairs: Pairs) -> float:
        """1 if each pair's rows have the same label, and 0 if they agree only by chance."""
        first, second = (self.values[rows] for rows in pairs)
        both = np.concatenate([first, second])
        if not len(both) or not np.ptp(both):
            return 0
        if self.classes:
            return float(1 - np.mean(first != second) / (1 - chance_of_equal(both)))
        return float(1 - np.mean((first - second) ** 2) / (2 * both.var()))

    def residual_of_fit(self, terms: Array) -> "Labels":
        """Classes are first reduced to whether a row is in the commonest one."""
        values = self.values
        goal = (values == np.bincount(values).argmax() if self.classes else values).astype(float)
        fit = np.linalg.lstsq(terms.T @ terms, terms.T @ goal)[0]
        return Labels((goal - terms @ fit).round(4), 0)

    def residual(self, features: pd.DataFrame) -> "Labels":
        """What is left of the labels after an additive fit to the features."""
        terms = [np.ones((len(features), 1))]
        for name in features.columns[:MOST_COLUMNS]:
            codes, numbers = features[name].factorize()[0], as_numbers(features[name])
            if numbers is not None and codes.max() >= 10:
                terms.append(cubic_terms(numbers))
            elif codes.max() < MOST_CATEGORIES:
                terms.append(np.eye(codes.max() + 1)[codes])
        return self.residual_of_fit(np.hstack(terms)[:, : len(features) // 3])


def cubic_terms(numbers: Array) -> Array:
    """The terms of a cubic in the ranks."""
    return np.vander(pd.Series(numbers).rank(pct=True).fillna(0.5) - 0.5, 4, increasing=True)


def is_significant(similarity: float, pairs: Pairs, least: float) -> bool:
    return bool(similarity >= max(least, STANDARD_ERRORS / np.sqrt(len(pairs[0]) or 1)))


def chance_of_equal(codes: Array) -> float:
    return float(np.sum((np.bincount(codes) / len(codes)) ** 2))


def neighbours(keys: Array) -> Pairs:
    """Adjacent rows in the order of `keys`. Ties are shuffled, since a file may be sorted."""
    rows = np.random.default_rng(0).permutation(len(keys))
    rows = rows[np.argsort(keys[rows], kind="stable")]
    return rows[:-1], rows[1:]


def pairs_where(pairs: Pairs, kept: Array) -> Pairs:
    return pairs[0][kept], pairs[1][kept]


def as_numbers(cells: "pd.Series[str]") -> Array | None:
    """Without units, and with NaN for blanks. None for a column that is mostly text."""
    codes, texts = cells.factorize()[0], cells.drop_duplicates()
    if texts.head(50).str.fullmatch(_MEASURE).any():
        texts = texts.str.replace(f"^{_MEASURE}$", r"\1", regex=True).str.replace(",", ".")
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(float)[codes]
    is_number = np.isfinite(numbers)
    is_mostly_numbers = 2 * is_number.sum() > (cells != "").sum()
    return np.where(is_number, numbers, np.nan) if is_mostly_numbers else None


def words_in(name: str) -> list[str]:
    """`PatientID` and `patient_id` both give patient and id."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
