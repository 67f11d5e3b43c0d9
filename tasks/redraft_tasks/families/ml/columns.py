"""Describes a task's public tables for its brief, with the types that a candidate gets."""

import re
from typing import Any

import pandas as pd

from redraft_tasks.families.ml.folder import DESCRIPTION, PUBLIC, START, TaskFolder

MOST_COLUMNS, MOST_LABELS, MOST_EXAMPLES, LONGEST_VALUE = 100, 30, 4, 40
_USUAL_FILES = DESCRIPTION, START, "train.csv", "test.csv", "sample_submission.csv"


def describe_data(task: TaskFolder) -> dict[str, Any]:
    spec = task.spec
    train, test = (
        pd.read_csv(task.path / PUBLIC / name, index_col=False, low_memory=False)
        for name in ("train.csv", "test.csv")
    )
    target, names = train.pop(spec.target), [name for name in train if name != spec.id_column]
    both = pd.concat([train[names[:MOST_COLUMNS]], test[names[:MOST_COLUMNS]]])
    labels: list[str] = []
    if not spec.is_numeric:  # pandas would read a label such as None as a missing value.
        only_empty: dict[str, Any] = {"keep_default_na": False, "na_values": [""], "dtype": str}
        path = task.path / PUBLIC / "train.csv"
        target = pd.read_csv(path, usecols=[spec.target], **only_empty)[spec.target]
        # Not the task's own classes, which may come from the private answers.
        labels = [*(spec.classes or sorted(set(target.dropna().str.strip())))]
    return {
        "train_rows": len(train),
        "test_rows": len(test),
        "columns": [f"{name!r}: {_summary(both[name])}" for name in both],
        "unlisted": len(names[MOST_COLUMNS:]),
        "target": "the labels" + _missing(target) if labels else f"numbers from {_summary(target)}",
        "labels": _listed(labels),
        "other_files": [f.name for f in task.public_files() if f.name not in _USUAL_FILES],
    }


def _summary(column: "pd.Series[Any]") -> str:
    known = column.dropna()
    if known.empty:
        return "empty" + _missing(column)
    if pd.api.types.is_any_real_numeric_dtype(column):
        return f"{_number(known.min())} to {_number(known.max())}{_missing(column)}"
    if pd.api.types.infer_dtype(known) == "boolean":
        return "booleans" + _missing(column)
    examples = ", ".join(map(_quoted, known.value_counts().index[:MOST_EXAMPLES]))
    return f"text such as {examples}{_missing(column)}"


def _number(value: float) -> str:
    """Large numbers are shown whole: dates and codes would all look alike in four digits."""
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def _listed(labels: list[str]) -> str:
    are_numbers = all(re.fullmatch(r"0|-?[1-9]\d*", label) for label in labels)
    shown = ", ".join(label if are_numbers else repr(label) for label in labels[:MOST_LABELS])
    return shown + (" and y_train's other labels" if len(labels) > MOST_LABELS else "")


def _missing(column: "pd.Series[Any]") -> str:
    return f", with {count} missing" if (count := column.isna().sum()) else ""


def _quoted(value: object) -> str:
    text = str(value)
    return repr(text[:LONGEST_VALUE] + "..." if len(text) > LONGEST_VALUE else text)
