"""Finds what gives a task's label away: its split, or a single column."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from redraft_core.base.errors import UsageError
from redraft_core.base.rows import canonical
from redraft_tasks.families.ml.folder import PUBLIC, SPLITS, Spec, TaskFolder
from redraft_tasks.leakage.drift import find_drift
from redraft_tasks.leakage.likeness import MOST_CLASSES, Array, Truth
from redraft_tasks.leakage.near_copies import copies_classes, copies_numbers
from redraft_tasks.leakage.subjects import find_subjects

MOST_ROWS = 20_000
LEAST_COVERED, MOST_SHARED = 0.7, 0.1
LEAST_FILLED, MANY_ROWS = 0.25, 100
CHANCE = 1e-7
"""Small, because every column is tried against every class."""
_GAPS = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-", "unknown", "missing", "inf", "-999"}
_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def find_leak(task: TaskFolder, most: float) -> str | None:
    """The cause and the fix. `most` is the score at which one column alone is a leak."""
    spec, numeric = task.spec, task.spec.metric == "r2"
    table, places, known = _labelled_rows(task)
    labels = table.pop(spec.target).to_numpy()
    if found_in_split := _leaking_split(spec, table.drop(columns=spec.id_column), labels, known):
        return found_in_split
    if found := _leaking_column(table, labels, known, numeric, most):
        name, sentence = found
        if name == spec.id_column:
            return f"{sentence} Shuffle the rows, then number them anew."
        return (
            f"{sentence} Leave it out with --drop {name!r}. If it is known before the label is, "
            "pass --max-column-score 101."
        )
    if _score(places, True, _as_numbers(labels, numeric), known, numeric) >= most:
        return "The order of the rows gives the label away. Shuffle them."
    return None


def find_leak_in_file(path: Path, target: str, most: float) -> str | None:
    """For a scripted task, of which only the training table is known."""
    try:
        table = _sample(path)
        labels = table.pop(target).map(canonical)
    except (OSError, ValueError, KeyError):
        raise UsageError(
            f"{path} must be a CSV file with commas and a column {target!r}."
        ) from None
    numbers = pd.to_numeric(labels, errors="coerce").astype(float)
    numeric = np.isfinite(numbers).mean() > 0.9 and numbers.nunique() > 10
    kept = np.asarray(np.isfinite(numbers) if numeric else labels != "")
    known = np.random.default_rng(0).random(kept.sum()) < 0.5
    if not known.any():
        raise UsageError(f"{path} has too few rows with a {target!r}.")
    found = _leaking_column(table[kept], labels[kept].to_numpy(), known, numeric, most)
    if not found:
        return None
    if find_subjects(table.loc[kept, [found[0]]], Truth.of(labels[kept], numeric)):
        return f"{found[1]} Keep the rows of each of its values in one split, and then remove it."
    return f"{found[1]} Remove it from the data."


def _leaking_split(spec: Spec, table: pd.DataFrame, labels: Array, known: Array) -> str | None:
    """For a task that does not say how it was split, such as one that somebody wrote."""
    truth = Truth.of(pd.Series(labels), spec.metric == "r2")
    subjects = None if spec.group else find_subjects(table, truth)
    if subjects and np.isin(subjects.codes[~known], subjects.codes[known]).mean() > MOST_SHARED:
        return (
            f"Training and scored rows share subjects, going by {subjects}. Keep "
            f"each in one split, as --group {subjects.columns[0]!r} does. If that is meant, pass "
            "--group none, or write `group: none` in task.yaml."
        )
    timeline = None if spec.time else find_drift(table, truth, subjects.codes if subjects else None)
    if timeline and (timeline.times[~known] < timeline.times[known].max()).mean() > MOST_SHARED:
        return (
            f"The label drifts with {timeline.column!r}, and scored rows lie among the training "
            f"rows. Put the training rows first, as --time {timeline.column!r} does. If that is "
            "meant, pass --time none, or write `time: none` in task.yaml."
        )
    return None


def _as_numbers(labels: Array, numeric: bool) -> Array:
    return pd.to_numeric(labels, errors="coerce") if numeric else pd.factorize(labels)[0]


def _leaking_column(
    table: pd.DataFrame, labels: Array, known: Array, numeric: bool, most: float
) -> tuple[str, str] | None:
    truth = _as_numbers(labels, numeric)
    for name, cells in zip(table.columns, table.to_numpy().T, strict=True):
        said = f"The column {name!r} gives the label away"
        codes, spellings = pd.factorize(cells)
        texts = [text.strip().lower() for text in spellings]
        filled = np.array([text not in _GAPS for text in texts])[codes]
        for values, ordered in _readings(texts):
            values = np.where(filled, values[codes], np.nan)
            if (score := _score(values, ordered, truth, known, numeric)) >= most:
                return name, f"{said}: alone it scores {score:.0f}."
            if (numeric or score > 50) and _is_near_copy(
                values, ordered, truth, known, numeric, most
            ):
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
    return (
        is_coarse
        and 1 < len(distinct) <= MOST_CLASSES
        and copies_classes(values, ordered, classes, known)
    )


def _is_enough(rows: Array) -> bool:
    """To judge a column by. A few rows may fit the label by chance."""
    return bool(rows.mean() >= (LEAST_FILLED if rows.sum() >= MANY_ROWS else LEAST_COVERED))


def _labelled_rows(task: TaskFolder) -> tuple[pd.DataFrame, Array, Array]:
    """The rows as text, how far down its file each is, and which of them are for training."""
    id_column, target = task.spec.id_column, task.spec.target
    train, test = (_sample(task.path / PUBLIC / name) for name in ("train.csv", "test.csv"))
    answers = {row: label for split in SPLITS for row, label in task.answers[split].items()}
    scored = test[id_column].map(lambda row: str(answers[canonical(row)])).rename(target)
    table = pd.concat([train, pd.concat([test, scored], axis=1)], ignore_index=True)
    table[target] = [canonical(label).lower() for label in table[target]]
    places = np.concatenate([(np.arange(len(part)) + 0.5) / len(part) for part in (train, test)])
    kept = (table[target] != "").to_numpy()
    if task.spec.metric == "r2":
        kept = np.isfinite(pd.to_numeric(table[target], errors="coerce").to_numpy(float))
    return table[kept], places[kept], (np.arange(len(table)) < len(train))[kept]


def _sample(path: Path) -> pd.DataFrame:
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
        yield np.array(["nan" if text in _GAPS else text for text in texts], float), True
    except ValueError:
        yield np.arange(len(texts)), False
        yield np.array([_number_in(text) for text in texts]), True
        yield pd.factorize(np.array([re.sub(r"\d+", "", text) for text in texts], object))[0], False


def _number_in(text: str) -> float:
    if _DATE.match(text):
        return float(re.sub(r"\D", "", text)[:14].ljust(14, "0"))
    found = _NUMBER.search(re.sub(r"[$€£]|,(?=\d{3}[,.])", "", text))
    return float(found[0].replace(",", ".")) if found else np.nan


def _score(values: Array, ordered: bool, truth: Array, known: Array, numeric: bool) -> float:
    """Training rows predict the scored rows and the reverse. Rows with a gap are not judged."""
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
            line[asked] = y.mean() + (values[asked] - x.mean()) * (centred @ y) / (
                centred @ centred
            )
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
    """A row of the class that has a column's filled cells to itself, or all but a few."""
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
