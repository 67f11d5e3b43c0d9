"""Turns a user's table into examples to learn from, and says what it leaves out."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from redraft_core.base.console import counted, notify
from redraft_core.base.errors import UsageError, suggest
from redraft_core.base.rows import InvalidTable, excerpt
from redraft_synth.sources.tables.labels import (
    FEWEST_IN_CLASS,
    as_classes,
    check_numbers,
    is_regression,
    positive_label,
)
from redraft_synth.sources.tables.options import FEWEST_ROWS, TableOptions
from redraft_synth.sources.tables.reading import Cells, key, read_cells
from redraft_synth.sources.tables.spelling import MISSING, respell
from redraft_synth.sources.tables.splits import (
    NONE,
    ROWS,
    Numbers,
    SplitPlan,
    find_groups,
    plan_split,
)
from redraft_tasks.leakage.similarity import Labels

_TOTAL = r"(?i)(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|average|mean)(?: ?[:(].*)?"


@dataclass(frozen=True)
class Examples:
    features: pd.DataFrame
    labels: "pd.Series[str]"
    classes: tuple[str, ...]
    """Empty for a regression."""
    groups: Numbers
    """Rows with the same number stay in one split."""
    plan: SplitPlan
    positive: str | None


def read_examples(path: Path, options: TableOptions) -> Examples:
    with faults_of(path):
        return examples_of(read_cells(path, options.target, options.sheet), options)


@contextmanager
def faults_of(path: Path) -> Iterator[None]:
    try:
        yield
    except InvalidTable as invalid:
        message = str(invalid)
        raise UsageError(f"{path}: {message}{'' if message[-1] in '.?' else '.'}") from None


def is_unlabelled(labels: "pd.Series[str]") -> "pd.Series[bool]":
    return labels.isin(["", "?", *MISSING])


def examples_of(cells: Cells, options: TableOptions) -> Examples:
    frame = cells.frame
    target = _column(frame, options.target or "", "--target")
    group = options.group and _column(frame, options.group, "--group", NONE)
    time = options.time and _column(frame, options.time, "--time", NONE, ROWS)
    dropped = {_column(frame, name, "--drop") for name in options.drop}
    if target in (group, time, *dropped):
        raise InvalidTable(f"{target!r} is the target. Take it out of --drop, --group and --time")
    unlabelled = is_unlabelled(frame[target])
    if unlabelled.any():
        first = frame[target][unlabelled]
        notify(
            f"Note: left out {counted(len(first), 'row')} without a target, "
            f"such as {first.iloc[0]!r} in {cells.place(first.index[0])}."
        )
    cells = replace(cells, frame=frame[~unlabelled])
    _check_count(len(cells.frame))
    _refuse_named_totals(cells)
    needed = cells.frame.drop(columns=[*dropped - {group, time}])
    frame = respell(replace(cells, frame=needed), options)
    _refuse_sums(frame, cells)
    labels, classes = _labels(frame[target], cells, options)
    frame = frame.loc[labels.index]
    features = _without_ids(frame.drop(columns=[target, *dropped], errors="ignore"), group)
    if not any(features[name].nunique() > 1 for name in features):
        raise InvalidTable(f"no column besides {target!r} varies. Add one to predict from")
    fewest_rows = FEWEST_IN_CLASS * len(classes)
    if options.max_rows and options.max_rows < fewest_rows:
        raise InvalidTable(f"{len(classes)} classes need --max-rows {fewest_rows} or more")
    # A dropped column can still tell a row's subject or time.
    whole = cells.frame.loc[labels.index].drop(columns=target)
    whole = pd.DataFrame({name: frame.get(name, whole[name]) for name in whole.columns})
    plan = plan_split(whole, features, Labels.of(labels, not classes), group, time)
    groups = find_groups(features, plan.subjects)
    positive = positive_label(labels, options.positive) if options.metric == "f1" else None
    return Examples(features, labels.rename(target.lower()), classes, groups, plan, positive)


def _column(frame: pd.DataFrame, name: str, flag: str, *words: str) -> str:
    for column in (*frame.columns, *words):
        if key(column) == key(name):
            return column
    raise InvalidTable(f"there is no column {name!r} for {flag}. {suggest(name, frame.columns)}")


def _check_count(rows: int) -> None:
    if rows < FEWEST_ROWS:
        raise InvalidTable(
            f"it has {counted(rows, 'usable row')}. A task needs {FEWEST_ROWS}. Add rows"
        )


def _labels(
    labels: "pd.Series[str]", cells: Cells, options: TableOptions
) -> tuple["pd.Series[str]", tuple[str, ...]]:
    chosen = options.chosen_objective
    objective = chosen or ("regression" if is_regression(labels) else "classification")
    if objective == "regression":
        check_numbers(labels, cells, options.metric)
    else:
        labels = as_classes(labels)
    _check_count(len(labels))
    if (count := labels.nunique()) < 2:
        raise InvalidTable(
            f"{labels.name!r} is {excerpt(labels.iloc[0])} in every row. Choose another --target"
        )
    if not chosen:
        notify(
            f"Note: {labels.name!r} has {count} values, so this is a {objective} (see --objective)."
        )
    return labels, () if objective == "regression" else tuple(sorted(labels.unique()))


def _without_ids(features: pd.DataFrame, group: str | None) -> pd.DataFrame:
    """Tasks number their rows anew, because a table's own numbers often follow its labels."""
    for name in features.columns:
        if key(name) not in ("id", "index") or name == group:
            continue
        ids = features[name] if features[name].is_unique else features.drop_duplicates()[name]
        counts_rows = key(name) == "id" or ids.str.isdigit().all()
        if ids.is_unique and counts_rows:
            notify(f"Note: left out {name!r}, as each task numbers its rows anew.")
            features = features.drop(columns=name)
    return features


def _refuse_named_totals(cells: Cells) -> None:
    for name in cells.frame.columns:
        column = cells.frame[name]
        found = column[column.str.fullmatch(_TOTAL)]
        # A word that many rows have is a category, such as "average".
        ends = found.index.isin(column.index[[0, -3, -2, -1]]) & ~found.duplicated(keep=False)
        if not (found := found[ends | found.str.match("(?i)sub")]).empty:
            raise InvalidTable(
                f"{cells.place(found.index[0])} has {excerpt(found.iloc[0])}, so it seems to sum "
                "up other rows. Remove it, or reword that cell"
            )


def _refuse_sums(frame: pd.DataFrame, cells: Cells) -> None:
    """One row of totals would outweigh all others in R2."""
    for name in frame.columns:
        last, before = pd.to_numeric(frame[name].iloc[[-1, -2]], errors="coerce")
        if not abs(last) > abs(before):
            continue
        above = pd.to_numeric(frame[name].iloc[:-1], errors="coerce")
        stands_out = abs(last) > 3 * above.abs().max()
        if stands_out and np.isclose(last, above.sum(), rtol=1e-4, atol=0):
            raise InvalidTable(
                f"{cells.place(frame.index[-1])} has {excerpt(frame[name].iloc[-1])} under "
                f"{name!r}, the total of the rows above. Remove that row"
            )
