"""Describes a task's public tables for its brief, with the types that a candidate gets."""

from typing import Any

import pandas as pd

from redraft_tasks.ml.folder import DESCRIPTION, PUBLIC, TaskFolder

MOST_COLUMNS, MOST_EXAMPLES, LONGEST_VALUE = 100, 4, 40
_USUAL_FILES = DESCRIPTION, "train.csv", "test.csv", "sample_submission.csv"


def describe_data(task: TaskFolder) -> dict[str, Any]:
    spec = task.spec
    train, test = (
        pd.read_csv(task.path / PUBLIC / name, index_col=False, low_memory=False)
        for name in ("train.csv", "test.csv")
    )
    target, names = train.pop(spec.target), [name for name in train if name != spec.id_column]
    both = pd.concat([train[names[:MOST_COLUMNS]], test[names[:MOST_COLUMNS]]])
    labels = [] if spec.metric == "r2" else spec.classes or sorted(task.classes)
    if labels:  # pandas would take a label such as None for a gap.
        only_empty: dict[str, Any] = {"keep_default_na": False, "na_values": [""]}
        path = task.path / PUBLIC / "train.csv"
        target = pd.read_csv(path, usecols=[spec.target], **only_empty)[spec.target]
    return {
        "train_rows": len(train),
        "test_rows": len(test),
        "columns": [f"{name!r}: {_summary(both[name])}" for name in both],
        "unlisted": len(names[MOST_COLUMNS:]),
        "target": "the labels" + _gaps(target) if labels else f"numbers from {_summary(target)}",
        "labels": ", ".join(map(repr, labels)),
        "other_files": [f.name for f in task.public_files() if f.name not in _USUAL_FILES],
    }


def _summary(column: "pd.Series[Any]") -> str:
    known = column.dropna()
    if pd.api.types.is_any_real_numeric_dtype(column) and len(known):
        return f"{known.min():.4g} to {known.max():.4g}{_gaps(column)}"
    examples = ", ".join(map(_quoted, known.value_counts().index[:MOST_EXAMPLES]))
    kind = (
        "booleans" if pd.api.types.infer_dtype(known) == "boolean" else f"text such as {examples}"
    )
    return (kind if len(known) else "empty") + _gaps(column)


def _gaps(column: "pd.Series[Any]") -> str:
    return f", with {count} missing" if (count := column.isna().sum()) else ""


def _quoted(value: object) -> str:
    text = str(value)
    return repr(text[:LONGEST_VALUE] + "..." * (len(text) > LONGEST_VALUE))
