"""Defects that tables have in the wild, injected into clean ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

DAMAGED_SHARE = 0.08
COMMON = "blanks", "categories", "missing_labels"
"""The textbook defects, for the medium level."""


@dataclass
class Sample:
    """The rows of one task. `labels` are those of the training rows alone."""

    features: pd.DataFrame
    labels: "pd.Series[Any]"
    rng: np.random.Generator

    def __post_init__(self) -> None:
        # Text defects take one half of the columns and bad values the other, so none hides another.
        columns = list(self.rng.permutation(self.features.columns))
        half = (len(columns) + 1) // 2
        self.text_columns, self.value_columns = columns[:half], columns[half:]

    def some_rows(self, share: float, among: "pd.Index[Any]") -> "pd.Index[Any]":
        return among[self.rng.choice(len(among), max(2, int(share * len(among))), replace=False)]

    def overwrite(self, columns: Sequence[str], value: object) -> None:
        for column in columns:
            damaged = self.features.index.isin(self.some_rows(DAMAGED_SHARE, self.features.index))
            self.features[column] = np.where(damaged, value, self.features[column].astype(object))  # type: ignore[call-overload]

    def spell(self, columns: Sequence[str], spelling: Callable[[str], str]) -> None:
        for column in columns:
            self.features[column] = self.features[column].map(
                lambda number: spelling(str(round(float(number), 6))), na_action="ignore"
            )

    def pick(self, *options: str) -> str:
        return options[self.rng.integers(len(options))]


def _units(sample: Sample) -> None:
    pattern = sample.pick("{} kg", "{} cm", "{}%", "${}", "{} min")
    sample.spell(sample.text_columns, pattern.format)


def _categories(sample: Sample) -> None:
    words = np.array(sample.pick("low medium high", "small average large").split())
    for column in sample.text_columns:
        thirds = (sample.features[column].rank(pct=True) * 3).clip(upper=2).dropna().astype(int)
        sample.features[column] = pd.Series(words[thirds], thirds.index)


def _dates(sample: Sample) -> None:
    days = sample.rng.integers(3650, size=len(sample.features))
    sample.features["recorded"] = (np.datetime64("2012-01-01") + days).astype(str)


def _missing_labels(sample: Sample) -> None:
    rows = sample.some_rows(DAMAGED_SHARE, sample.labels.index)
    sample.labels = sample.labels.mask(sample.labels.index.isin(rows))


def _label_case(sample: Sample) -> None:
    rows = sample.labels.index.isin(sample.some_rows(0.45, sample.labels.index))
    sample.labels = sample.labels.mask(rows, sample.labels.str.upper())


# In the order in which they are applied. A task has at most one defect of a group.
GROUPS: tuple[dict[str, Callable[[Sample], None]], ...] = (
    {
        "blanks": lambda s: s.overwrite(s.value_columns, np.nan),
        "infinities": lambda s: s.overwrite(s.value_columns, np.inf),
        "sentinels": lambda s: s.overwrite(s.value_columns, -999),
    },
    {
        "markers": lambda s: s.overwrite(s.text_columns, s.pick("?", "unknown", "-", "missing")),
        "decimal_commas": lambda s: s.spell(
            list(s.features.columns), lambda text: text.replace(".", ",")
        ),
        "units": _units,
        "categories": _categories,
        "dates": _dates,
    },
    {"missing_labels": _missing_labels, "label_case": _label_case},
)


def choose(turn: int, has_classes: bool, rng: np.random.Generator) -> list[str]:
    """One defect in rotation, so that a few tasks cover them all, and half the time a second."""
    group_of = {name: n for n, group in enumerate(GROUPS) for name in group}
    if not has_classes:
        del group_of["label_case"]
    first = list(group_of)[turn % len(group_of)]
    others = [name for name in group_of if group_of[name] != group_of[first]]
    chosen = {first, others[rng.integers(len(others))]} if rng.random() < 0.5 else {first}
    return [name for name in group_of if name in chosen]


def inject(sample: Sample, names: Sequence[str]) -> None:
    for group in GROUPS:
        for name in group.keys() & names:
            group[name](sample)
