from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from redraft_core.base.errors import UsageError
from redraft_core.base.files import write_whole
from redraft_synth.sources.tables.builtin import TABLES
from redraft_synth.sources.tables.options import TableOptions
from redraft_synth.sources.tables.tasks import builtin_table_files, table_drafts
from redraft_tasks.families.ml.admission import find_leak
from redraft_tasks.families.ml.folder import TaskFolder
from redraft_tasks.families.scripted.admission import find_leak_in_file

RNG = np.random.default_rng(0)
NOISE, SOME = RNG.normal(size=300), RNG.random(300)
PRICE = pd.Series(RNG.lognormal(3, 1.5, 300).round(2))
KIND = pd.Series(np.repeat(["a", "b", "c"], 100))
HIDDEN = pd.Series(np.random.default_rng(1).normal(size=300))
COIN, RARE, GRADE = HIDDEN > 0, HIDDEN > 1.3, pd.Series(np.arange(300) % 12)
NUMBERED = KIND.map({"a": 7, "b": 1, "c": 4})


def written(files):
    for name, text in files.items():
        write_whole(Path("task", name), text.encode())
    return TaskFolder(Path("task"))


def task_with(labels, column, **options):
    pd.DataFrame({"noise": NOISE[: len(labels)], "x": column, "y": labels}).to_csv("t.csv")
    (draft,) = table_drafts(Path("t.csv"), TableOptions(target="y", **options), 1, 0)
    return written(draft.files())


@pytest.mark.parametrize(
    ("labels", "column"),
    [
        (KIND, KIND),
        (KIND, NUMBERED),
        (KIND, NUMBERED + SOME),
        (KIND, KIND.mask(SOME < 0.1)),
        (KIND, KIND.mask(SOME < 0.5)),
        (PRICE, PRICE.mask(SOME < 0.5)),
        (KIND, KIND + "-" + KIND.index.astype(str)),
        (KIND, [f"C{n:04}" for n in range(300)]),
        (PRICE, PRICE),
        (PRICE, 5 - 2 * PRICE + NOISE),
        (PRICE, np.log(PRICE)),
        (PRICE, PRICE.rank()),
        (PRICE, PRICE.map("{:,.2f} EUR".format)),
        (PRICE, PRICE.astype(str).mask(SOME < 0.1, "?")),
        (PRICE, pd.Timestamp("2020-01-01") + pd.to_timedelta(PRICE.rank() * 5, "D")),
    ],
)
def test_a_column_that_gives_the_label_away_is_named(labels, column):
    assert "--drop 'x'." in find_leak(task_with(labels, column), 98)


def changed(column, share):
    return column.mask(share > SOME, RNG.permutation(column))


@pytest.mark.parametrize(
    ("labels", "column"),
    [
        (COIN, COIN ^ (COIN.index % 50 == 0)),
        (COIN, (COIN ^ (COIN.index % 17 == 0)).map({True: "open", False: "shut"})),
        (COIN, (COIN ^ (COIN.index % 25 == 0)) * 5 + np.arange(300) % 3),
        (COIN[:100], (COIN ^ (COIN.index % 50 == 0))[:100]),
        (COIN, PRICE.where(COIN ^ (COIN.index % 25 == 0))),
        (RARE, RARE ^ (RARE.index % 30 == 0)),
        (KIND, changed(NUMBERED, 0.05)),
        (KIND, changed(NUMBERED, 0.05) + RNG.random(300)),
        (KIND, changed(KIND, 0.05).mask(SOME > 0.9)),
        (PRICE, changed(PRICE, 0.05)),
        (PRICE, PRICE.mask(SOME < 0.03, 0)),
        (PRICE, PRICE.mask(SOME < 0.02, PRICE * 1000)),
        (PRICE, changed(-np.log(PRICE), 0.05)),
        (PRICE, changed(PRICE * (1 + NOISE / 50), 0.05).map("{:.2f} EUR".format)),
        (GRADE, changed(GRADE, 0.05).map(dict(enumerate("qwertzuiopas")))),
    ],
)
def test_a_copy_with_a_few_rows_changed_is_named(labels, column):
    assert "--drop 'x'." in find_leak(task_with(labels, column), 98)


def test_a_column_that_only_one_class_fills_in_is_named():
    task = task_with(KIND, [f"user{n}" if 100 <= n < 130 else "N/A" for n in range(300)])
    assert "filled in for 30 rows of the class 'b', and 0 of the others" in find_leak(task, 98)


@pytest.mark.parametrize(
    ("labels", "column"),
    [
        (KIND, [f"name {n}" for n in RNG.permutation(300)]),
        (PRICE, RNG.permutation(300)),
        (KIND, NUMBERED + 2 * SOME * NOISE),
        (PRICE, PRICE * (1 + NOISE / 2)),
        (COIN, HIDDEN + RNG.normal(0, 0.15, 300)),
        (PRICE, np.log(PRICE) + RNG.normal(0, 0.3, 300)),
        (KIND, KIND.where(KIND.index < 3)),
        (KIND, pd.Series(NOISE).where(SOME < 0.1)),
    ],
)
def test_names_good_predictors_and_chance_are_no_leaks(labels, column):
    assert find_leak(task_with(labels, column), 98) is None


def test_what_holds_within_a_group_is_no_leak_across_groups():
    patients = RNG.permutation(30).repeat(10)
    assert find_leak(task_with(KIND, patients, group="none"), 98)
    assert find_leak(task_with(KIND, patients, group="x"), 98) is None


def test_rows_in_the_order_of_their_labels_are_a_leak():
    task = task_with(KIND, SOME)
    train, test = (task.path / "prepared/public" / name for name in ("train.csv", "test.csv"))
    labels = task.answers["validation"] | task.answers["test"]
    pd.read_csv(train).sort_values("y").to_csv(train, index=False)
    rows = pd.read_csv(test).sort_values("id", key=lambda ids: ids.astype(str).map(labels))
    rows.to_csv(test, index=False)
    assert "order of the rows" in find_leak(task, 98)


def test_a_long_file_is_sampled_from_end_to_end_and_an_empty_one_is_refused(monkeypatch):
    monkeypatch.setattr("redraft_tasks.leakage.columns.MOST_ROWS", 90)
    table = pd.DataFrame({"noise": NOISE, "x": NUMBERED, "y": KIND})
    table.to_csv("t.csv", index=False)
    assert "'x' gives the label away" in find_leak_in_file(Path("t.csv"), "y", 98)
    table[:0].to_csv("t.csv", index=False)
    with pytest.raises(UsageError, match="too few rows"):
        find_leak_in_file(Path("t.csv"), "y", 98)


@pytest.mark.parametrize("table", TABLES)
def test_no_built_in_table_leaks(table):
    assert find_leak(written(builtin_table_files(table, 0, 0)), 98) is None


@pytest.mark.parametrize("variant", range(12))
def test_iris_passes_with_any_defect(variant):
    assert find_leak(written(builtin_table_files("iris", variant, 0)), 98) is None
