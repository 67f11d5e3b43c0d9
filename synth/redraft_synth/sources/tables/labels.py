"""Turns a target column into labels that can be scored."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from redraft_core.base.console import counted, notify
from redraft_core.base.errors import suggest
from redraft_core.base.rows import InvalidTable, canonical, excerpt
from redraft_synth.sources.tables.reading import Cells, key, tidy
from redraft_tasks.leakage.similarity import MOST_CLASSES

if TYPE_CHECKING:
    Texts = pd.Series[str]

FEWEST_IN_CLASS = 8
"""This gives the validation and test splits two rows each."""
MOST_NUMBERED_CLASSES = 10
_NO_AND_YES = ("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("n", "y")


def is_regression(labels: "Texts") -> bool:
    distinct = labels.drop_duplicates()
    numbers = pd.to_numeric(distinct, errors="coerce").dropna()
    if len(numbers) <= max(2, len(distinct) / 2) or distinct.str.fullmatch(r"0\d+").any():
        return False
    return len(numbers) > MOST_NUMBERED_CLASSES or bool((numbers % 1 != 0).any())


def check_numbers(labels: "Texts", cells: Cells, metric: str | None) -> None:
    odd = labels[~np.isfinite(pd.to_numeric(labels, errors="coerce").to_numpy(float))]
    if not odd.empty:
        fix = "choose another --metric" if metric else "pass --objective classification"
        raise InvalidTable(
            f"{cells.place(odd.index[0])} has {excerpt(odd.iloc[0])} under {labels.name!r}, which "
            f"is not a plain number. Correct or empty it, or {fix}"
        )


def positive_label(labels: "Texts", given: str | None) -> str | None:
    """The label whose F1 counts. None for the mean over more than two."""
    by_key = {key(label): label for label in map(str, labels.value_counts().index)}
    if given and key(canonical(given)) not in by_key:
        raise InvalidTable(
            f"there is no label {given!r} for --positive. {suggest(given, by_key.values())}"
        )
    if given or len(by_key) > 2:
        return by_key[key(canonical(given))] if given else None
    yes = next((yes for no, yes in _NO_AND_YES if by_key.keys() == {no, yes}), [*by_key][-1])
    notify(f"Note: F1 is that of the label {by_key[yes]!r} (see --positive).")
    return by_key[yes]


def as_classes(labels: "Texts") -> "Texts":
    """In one spelling each, and without the rows of classes too rare to score."""
    usual: dict[str, str] = {}
    spelling = {}
    for label in map(str, labels.value_counts().index):
        plain = canonical(tidy(label))
        spelling[label] = usual.setdefault(key(plain), plain)
    if merged := [label for label in spelling if spelling[label] != tidy(label)]:
        notify(f"Note: {merged[0]!r} and {spelling[merged[0]]!r} count as one class.")
    labels = labels.map(spelling).astype("str")
    sizes = labels.value_counts()
    rare = sizes[sizes < FEWEST_IN_CLASS]
    if len(sizes) > MOST_CLASSES or rare.sum() > len(labels) / 2:
        raise InvalidTable(
            f"{labels.name!r} has {len(sizes)} different values in {len(labels)} rows, such as "
            f"{excerpt(labels.iloc[0])}. A task may have at most {MOST_CLASSES} classes, each of "
            f"{FEWEST_IN_CLASS} rows or more. Choose another --target, or make it plain numbers "
            "for a regression"
        )
    if rare.empty:
        return labels
    names = ", ".join(map(excerpt, rare.index[:5])) + (", ..." if len(rare) > 5 else "")
    cause = f"classes with under {FEWEST_IN_CLASS} rows cannot be scored: {names}"
    if len(sizes) - len(rare) < 2:
        raise InvalidTable(f"{cause}. That leaves one class. Add rows")
    notify(f"Note: left out {counted(int(rare.sum()), 'row')}, as {cause}.")
    return labels[~labels.isin(rare.index)]
