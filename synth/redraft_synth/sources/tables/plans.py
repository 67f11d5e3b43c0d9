"""Decides what a user's table is split by, and says so."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from redraft_core.base.console import notify
from redraft_core.base.rows import InvalidTable
from redraft_tasks.leakage.drift import drifts_by_row, find_drift, is_panel
from redraft_tasks.leakage.likeness import Array, Truth
from redraft_tasks.leakage.subjects import find_subjects, subject_codes
from redraft_tasks.leakage.times import read_times

NONE, ROWS = "none", "rows"


@dataclass(frozen=True)
class Plan:
    group: str | None
    subjects: Array | None
    time: str | None
    times: Array | None


def plan_split(
    whole: pd.DataFrame, features: pd.DataFrame, truth: Truth, group: str | None, time: str | None
) -> Plan:
    """`whole` has the dropped columns too. What `group` and `time` leave open is looked for."""
    subjects = subject_codes(whole[group]) if group in whole else None
    if not group and (
        found := find_subjects(whole, truth, whole.columns.difference(features.columns))
    ):
        group, subjects = ",".join(found.columns), found.codes
        notify(
            f"Note: rows with the same {found} seem to be of one subject, so they stay in one "
            "split (see --group)."
        )
    times = read_times(whole, time) if time and time in whole else None
    if time in whole and times is None:
        raise InvalidTable(f"{time!r} holds neither dates nor numbers. Choose another --time")
    if not time:
        if timeline := find_drift(whole, truth, subjects):
            time, times = timeline.column, timeline.times
        elif not is_panel(subjects) and drifts_by_row(features, truth):
            time = ROWS
        if time:
            cause = "from row to row" if times is None else f"with {time!r}"
            notify(
                f"Note: the target drifts {cause}, so the training rows come first (see --time)."
            )
    if time == ROWS and times is None:
        times = np.arange(len(whole))
    return Plan(group, subjects, time, times)
