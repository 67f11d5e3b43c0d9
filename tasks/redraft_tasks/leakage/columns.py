"""Finds a single column that gives the label away."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from redraft_tasks.leakage.near_copies import copies_classes, copies_numbers
from redraft_tasks.leakage.similarity import MOST_CLASSES, Array

MOST_ROWS = 20_000
LEAST_COVERED = 0.7
LEAST_FILLED, MANY_ROWS = 0.25, 100
CHANCE = 1e-7
"""Small, because every column is tried against every class."""
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-", "unknown", "missing", "inf", "-999"}
_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def label_numbers(labels: Array, numeric: bool) -> Array:
    return pd.to_numeric(labels, errors="coerce") if numeric else pd.factorize(labels)[0]


def leaking_column(
    table: pd.DataFrame, labels: Array, known: Array, numeric: bool, most: float
) -> tuple[str, str] | None:
    """Its name and a sentence. `known` marks the training rows, and `most` is a leak's score."""
    truth = label_numbers(labels, numeric)
    for name, cells in zip(table.columns, table.to_numpy().T, strict=True):
        said = f"The column {name!r} gives the label away"
        codes, spellings = pd.factorize(cells)
        texts = [text.strip().lower() for text in spellings]
        filled = np.array([text not in _MISSING for text in texts])[codes]
        for values, ordered in _readings(texts):
            values = np.where(filled, values[codes], np.nan)
            if (score := column_score(values, ordered, truth, known, numeric)) >= most:
                return name, f"{said}: alone it scores {score:.0f}."
            may_be_copy = numeric or score > 50
            if may_be_copy and _is_near_copy(values, ordered, truth, known, numeric, most):
                return name, f"{said}: in nearly all rows it is a copy or a recoding of it."
        if not numeric and (row := _marked_class(filled, truth, known, most)) is not None:
            return name, (
                f"{said}: it is filled in for {filled[truth == truth[row]].sum()} rows of the "
                f"class {labels[row]!r}, and {filled[truth != truth[row]].sum()} of the others."
            )
    return None


def _is_near_copy(
    values: Array, ordered: bool, truth: Array, known: Array, numeric: bool, most: float
) -> bool:
    if not _is_enough(usable := np.isfinite(values)):
        return False
    values, truth, known = values[usable], truth[usable], known[usable]
    if numeric and ordered and copies_numbers(values, truth, most):
        return True
    classes, distinct = pd.factorize(truth)
    is_coarse = not numeric or len(distinct) <= len(truth) / 10
    has_classes = is_coarse and 1 < len(distinct) <= MOST_CLASSES
    return has_classes and copies_classes(values, ordered, classes, known)


def _is_enough(rows: Array) -> bool:
    """Whether there are enough rows to judge a column by. A few may fit by chance."""
    return bool(rows.mean() >= (LEAST_FILLED if rows.sum() >= MANY_ROWS else LEAST_COVERED))


def read_sample(path: Path) -> pd.DataFrame:
    """Rows spread evenly over the file, which may be larger than the memory."""

    def parts() -> Iterator[pd.DataFrame]:
        with pd.read_csv(
            path, dtype=object, na_filter=False, index_col=False, chunksize=MOST_ROWS
        ) as reader:
            yield from reader

    step = 1 + sum(map(len, parts())) // MOST_ROWS
    return pd.concat(part[part.index % step == 0] for part in parts())


def _readings(texts: list[str]) -> Iterator[tuple[Array, bool]]:
    """Each way to turn the texts into numbers, and whether the order of those means anything."""
    try:
        yield np.array(["nan" if text in _MISSING else text for text in texts], float), True
    except ValueError:
        yield np.arange(len(texts)), False
        yield np.array([_number_in(text) for text in texts]), True
        yield pd.factorize(np.array([re.sub(r"\d+", "", text) for text in texts], object))[0], False


def _number_in(text: str) -> float:
    if _DATE.match(text):
        return float(re.sub(r"\D", "", text)[:14].ljust(14, "0"))
    found = _NUMBER.search(re.sub(r"[$€£]|,(?=\d{3}[,.])", "", text))
    return float(found[0].replace(",", ".")) if found else np.nan


def column_score(values: Array, ordered: bool, truth: Array, known: Array, numeric: bool) -> float:
    """Training rows predict the scored rows and the reverse. Blank rows are not judged."""
    usable = np.isfinite(values)
    guess, line = np.full((2, len(truth)), np.nan)
    for side in known, ~known:
        seen, asked = side & usable, ~side & usable
        if not seen.any() or not np.ptp(values[seen]):
            return 0
        x, y = values[seen], truth[seen]
        guess[asked] = _look_up(x, y, values[asked], ordered, numeric)
        if numeric and ordered:
            centred = x - x.mean()
            rise = (values[asked] - x.mean()) * (centred @ y)
            line[asked] = y.mean() + rise / (centred @ centred)
    covered = ~np.isnan(guess)
    if not _is_enough(covered) or covered.sum() < LEAST_COVERED * usable.sum():
        return 0
    actual, guess = truth[covered], guess[covered]
    if numeric:
        # A look-up cannot go beyond the labels that it saw, so one extreme row would hide a leak.
        bounds = np.quantile(actual, [0.02, 0.98])
        return max(_r2(actual.clip(*bounds), guess.clip(*bounds)), _r2(actual, line[covered]))
    sizes = np.bincount(actual, minlength=truth.max() + 1)
    recalls = np.bincount(actual, guess == actual, len(sizes)) / sizes.clip(1)
    return round(float(100 * (recalls.sum() - 1) / max(1, len(sizes) - 1)), 9)


def _look_up(x: Array, y: Array, asked: Array, ordered: bool, numeric: bool) -> Array:
    """The usual label of each asked value, or of its neighbours if values have an order."""
    keys, codes = np.unique(x, return_inverse=True)
    if numeric:
        usual = np.bincount(codes, y) / np.bincount(codes)
    else:
        votes = np.zeros((len(keys), y.max() + 1))
        np.add.at(votes, (codes, y), 1 / np.bincount(y)[y])
        usual = votes.argmax(1)
    if numeric and ordered:
        return np.asarray(np.interp(asked, keys, usual))
    nearest = np.searchsorted(keys[1:] / 2 + keys[:-1] / 2, asked)
    return np.where(ordered | (keys[nearest] == asked), usual[nearest], np.nan)


def _r2(actual: Array, guess: Array) -> float:
    if not actual.var() or np.isnan(guess).any():
        return 0
    return round(float(100 * (1 - np.mean((actual - guess) ** 2) / actual.var())), 9)


def _marked_class(filled: Array, truth: Array, known: Array, most: float) -> int | None:
    """If a column is filled in for nearly one class alone, a row of that class."""
    sizes, counts = np.bincount(truth), np.bincount(truth, filled)
    label = int((counts / sizes).argmax())
    size, count, total = sizes[label], counts[label], counts.sum()
    elsewhere = (total - count) / max(1, len(truth) - size)
    own = 100 * (1 - elsewhere / (count / size)) if count else 0
    if own < most and not (own > 50 and copies_classes(filled, False, 1 * (truth == label), known)):
        return None
    from scipy.stats import hypergeom  # It takes a second, and is seldom needed.

    is_chance = hypergeom.sf(count - 1, len(truth), size, total) > CHANCE
    return None if is_chance else int((truth == label).argmax())
