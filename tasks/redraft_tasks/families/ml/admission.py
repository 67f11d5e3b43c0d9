"""Rejects a table whose label is given away by its split, a column or the order of its rows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from redraft_core.base.rows import canonical
from redraft_tasks.admission import AdmissionRules, TaskRejected
from redraft_tasks.families.ml.folder import PUBLIC, SPLITS, Spec, TaskFolder
from redraft_tasks.families.ml.task import MLTask
from redraft_tasks.leakage.columns import column_score, label_numbers, leaking_column, read_sample
from redraft_tasks.leakage.drift import find_drift
from redraft_tasks.leakage.similarity import Array, Labels
from redraft_tasks.leakage.subjects import find_subjects

MOST_SHARED = 0.1
"""The share of scored rows that may have a subject or a period in common with training rows."""


class TableAdmission(AdmissionRules[MLTask]):
    def check_leaks(
        self, task: MLTask, references: Sequence[Path], max_column_score: float
    ) -> None:
        if max_column_score <= 100 and (leak := find_leak(task.folder, max_column_score)):
            raise TaskRejected("leaking_column", leak)


def find_leak(task: TaskFolder, most: float) -> str | None:
    """The cause and the fix. `most` is the score at which one column alone is a leak."""
    spec, numeric = task.spec, task.spec.is_numeric
    table, places, known = labelled_rows(task)
    labels = table.pop(spec.target).to_numpy()
    if found_in_split := _leaking_split(spec, table.drop(columns=spec.id_column), labels, known):
        return found_in_split
    if found := leaking_column(table, labels, known, numeric, most):
        name, sentence = found
        if name == spec.id_column:
            return f"{sentence} Shuffle the rows, then number them anew."
        return (
            f"{sentence} Leave it out with --drop {name!r}. If it is known before the label is, "
            "pass --max-column-score 101."
        )
    if column_score(places, True, label_numbers(labels, numeric), known, numeric) >= most:
        return "The order of the rows gives the label away. Shuffle them."
    return None


def _leaking_split(spec: Spec, table: pd.DataFrame, labels: Array, known: Array) -> str | None:
    """For a task that does not say how it was split, such as one that somebody wrote."""
    encoded = Labels.of(pd.Series(labels), spec.is_numeric)
    subjects = None if spec.group else find_subjects(table, encoded)
    if subjects and np.isin(subjects.codes[~known], subjects.codes[known]).mean() > MOST_SHARED:
        return (
            f"Training and scored rows share subjects, going by {subjects}. Keep "
            f"each in one split, as --group {subjects.columns[0]!r} does. If that is meant, pass "
            "--group none, or write `group: none` in task.yaml."
        )
    codes = subjects.codes if subjects else None
    timeline = None if spec.time else find_drift(table, encoded, codes)
    if timeline and (timeline.times[~known] < timeline.times[known].max()).mean() > MOST_SHARED:
        return (
            f"The label drifts with {timeline.column!r}, and scored rows lie among the training "
            f"rows. Put the training rows first, as --time {timeline.column!r} does. If that is "
            "meant, pass --time none, or write `time: none` in task.yaml."
        )
    return None


def labelled_rows(task: TaskFolder) -> tuple[pd.DataFrame, Array, Array]:
    """The rows as text, how far down its file each is, and which of them are for training."""
    id_column, target = task.spec.id_column, task.spec.target
    train, test = (read_sample(task.path / PUBLIC / name) for name in ("train.csv", "test.csv"))
    answers = {row: label for split in SPLITS for row, label in task.answers[split].items()}
    scored = test[id_column].map(lambda row: str(answers[canonical(row)])).rename(target)
    table = pd.concat([train, pd.concat([test, scored], axis=1)], ignore_index=True)
    table[target] = [canonical(label).lower() for label in table[target]]
    places = np.concatenate([(np.arange(len(part)) + 0.5) / len(part) for part in (train, test)])
    kept = (table[target] != "").to_numpy()
    if task.spec.is_numeric:
        kept = np.isfinite(pd.to_numeric(table[target], errors="coerce").to_numpy(float))
    return table[kept], places[kept], (np.arange(len(table)) < len(train))[kept]
