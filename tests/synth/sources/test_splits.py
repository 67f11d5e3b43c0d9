"""Subjects stay in one split, and training rows come first where the label drifts."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from in_process import redraft
from redraft_core.base.errors import UsageError
from redraft_synth.admission.drafts import write_files
from redraft_synth.sources.tables.options import TableOptions
from redraft_synth.sources.tables.tasks import table_drafts
from redraft_tasks.families.ml.admission import find_leak
from redraft_tasks.families.ml.folder import TaskFolder
from redraft_tasks.families.scripted.admission import find_leak_in_file

RNG = np.random.default_rng(0)
WHO, STEP = np.arange(60).repeat(10), np.arange(600)
SCORED = "validation", "test"
SHUFFLED = RNG.permutation(600)
NOISE = pd.Series(RNG.normal(size=600).round(9))
"""Differs in each row, so a row can be traced by it."""
DAYS = pd.Series(pd.date_range("2020-01-01", periods=600))
MONTHS = pd.Series(pd.date_range("1972-01-01", periods=600, freq="MS"))
WALK = RNG.normal(size=600).cumsum() + RNG.normal(0, 2, 600)
BODY = {"age": RNG.integers(20, 80, 60)[WHO], "height": RNG.integers(150, 200, 60)[WHO]}
SICK, LEVEL = RNG.choice(["no", "yes"], 60)[WHO], RNG.normal(size=60)[WHO]


def made(columns, y, order=STEP, **options):
    pd.DataFrame({**columns, "noise": NOISE, "y": y}).iloc[order].to_csv("t.csv", index=False)
    return table_drafts(Path("t.csv"), TableOptions(target="y", **options), 1, 0)[0].files()


def splits_of(files):
    """0, 1 or 2 for each row as it was made, and NaN if it is in no split."""

    def read(name):
        return pd.read_csv(io.StringIO(files[f"prepared/{name}.csv"]), index_col=0)

    scored = read("public/test")
    parts = [read("public/train"), *(scored.loc[read(f"private/{s}").index] for s in SCORED)]
    return NOISE.map({noise: n for n, part in enumerate(parts) for noise in part.noise.round(9)})


def plan_of(files):
    spec = yaml.safe_load(files["task.yaml"])
    return spec.get("group"), spec.get("time")


def leak_in(files):
    write_files(Path("task"), files)
    return find_leak(TaskFolder(Path("task")), 98)


@pytest.mark.parametrize("order", [STEP, SHUFFLED], ids=["sorted", "shuffled"])
@pytest.mark.parametrize(
    ("columns", "y", "options"),
    [
        ({"patient_id": WHO, **BODY}, SICK, {}),
        ({"patient_id": WHO, **BODY}, SICK, {"drop": "patient_id"}),
        ({"PatientID": WHO}, NOISE.abs() + STEP % 7, {}),
        ({"k": WHO, **BODY}, SICK, {"drop": "k"}),
        ({"k": WHO}, SICK, {}),
        ({"k": [f"Ann {chr(65 + n)}." for n in WHO]}, LEVEL + RNG.normal(0, 0.7, 600), {}),
        ({"k": WHO, **BODY}, np.where(WHO < 30, "no", "yes"), {"drop": "k"}),
        ({"visit_id": STEP // 2, "owner_id": WHO}, SICK, {}),
        (BODY, SICK, {}),
        (BODY, LEVEL + RNG.normal(0, 0.3, 600), {}),
        ({"weight": RNG.normal(70, 9, 60)[WHO]}, SICK, {}),
    ],
)
def test_a_subject_stays_in_one_split(columns, y, options, order):
    files = made(columns, y, order, **options)
    splits = splits_of(files)
    assert splits.notna().all()
    assert splits.groupby(WHO).nunique().max() == 1
    assert leak_in(files) is None


def test_a_subject_is_found_below_what_changes_in_its_rows():
    files = made({"chick": WHO, "age": STEP % 10}, 3 * (STEP % 10) + 2 * LEVEL + NOISE)
    assert plan_of(files) == ("chick", None)


@pytest.mark.parametrize(
    "columns",
    [
        *(
            {"at": DAYS.dt.strftime(form)}
            for form in (
                *("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%b %d, %Y", "%Y%m%d", "%d%b%Y"),
                *("%a, %d %b %Y 08:00:00 GMT", "%Y-%m-%dT08:00:00+02:00", "%Y年%m月%d日"),
                *("%d.%m.%y", "%Y.%m.%d", "%G-W%V", "%A, %B %d, %Y"),
            )
        ),
        *({"at": MONTHS.dt.strftime(form)} for form in ("%Y-%m", "%m/%Y", "%B %Y", "%YM%m")),
        {"at": MONTHS.dt.to_period("Q")},
        {"Year": MONTHS.dt.year},
        {"year": DAYS.dt.year, "month": DAYS.dt.month_name(), "day": DAYS.dt.day},
        {"timestamp": 1_600_000_000 + 3600 * STEP},
        {"week": STEP},
        {"date": 44_000 + STEP},
    ],
    ids=lambda columns: str(pd.DataFrame(columns).iloc[0, 0]),
)
def test_training_rows_come_first_however_time_is_spelled(columns):
    splits = splits_of(made(columns, WALK, SHUFFLED))
    assert splits.is_monotonic_increasing
    assert 250 < (splits == 0).sum() < 350


@pytest.mark.parametrize(
    ("columns", "y", "order", "options", "time"),
    [
        ({"day": DAYS}, WALK, STEP, {}, "day"),
        ({"day": DAYS}, WALK, STEP[::-1], {}, "day"),
        ({"day": DAYS}, STEP / 100 + NOISE, STEP, {}, "day"),
        ({"day": DAYS}, np.sin(STEP / 9) + NOISE / 3 > 0, STEP, {}, "day"),
        ({"day": DAYS.dt.strftime("%d/%m/%Y")}, WALK, SHUFFLED, {"drop": "day"}, "day"),
        ({"k": STEP}, WALK, STEP, {}, "rows"),
        ({"at": [f"{n // 60:02}:{n % 60:02}" for n in STEP]}, WALK, STEP, {}, "rows"),
        ({"rate": RNG.normal(size=600).cumsum()}, WALK, STEP, {}, "rows"),
        ({"k": STEP}, NOISE, SHUFFLED, {"time": "K"}, "k"),
        ({}, NOISE, STEP, {"time": "rows"}, "rows"),
    ],
)
def test_a_drifting_label_is_split_in_time(columns, y, order, options, time):
    files = made(columns, y, order, **options)
    assert plan_of(files) == (None, time)
    assert splits_of(files).is_monotonic_increasing
    assert "come later" in files["prepared/public/description.md"]


def test_rows_without_a_date_hide_no_drift_and_are_never_scored():
    splits, is_dated = splits_of(made({"day": DAYS.where(STEP % 5 > 0)}, WALK)), STEP % 5 > 0
    assert splits[is_dated].is_monotonic_increasing
    assert (splits[~is_dated] == 0).all()


@pytest.mark.parametrize("order", [STEP, SHUFFLED], ids=["sorted", "shuffled"])
def test_a_few_series_that_each_drift_alone_are_split_in_time(order):
    columns = {"day": DAYS[STEP // 5].to_numpy(), "shop": [*"abcde"] * 120}
    walks = np.random.default_rng(1).normal(size=(120, 5)).cumsum(0)
    files = made(columns, (walks - walks.mean(0)).ravel(), order)
    assert plan_of(files) == (None, "day")
    assert splits_of(files).is_monotonic_increasing
    assert plan_of(made(columns, STEP % 5 + 2 * NOISE, order)) == (None, None)


def test_subjects_that_drift_together_are_kept_apart_in_both_ways(capsys):
    shop, week = STEP % 20, STEP // 20
    sales = 2 * RNG.normal(size=20)[shop] + 2 * RNG.normal(size=30)[week]
    splits = splits_of(made({"shop_id": shop, "day": DAYS[week].to_numpy()}, sales))
    assert splits.groupby(shop).nunique().max() == 1
    assert week[splits == 0].max() < week[splits > 0].min()
    assert "left out 300 rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("columns", "y", "order"),
    [
        ({"day": DAYS}, NOISE + RNG.normal(size=600), STEP),
        ({"index_of": 1600 + 300 * RNG.random(600)}, NOISE + RNG.normal(size=600), STEP),
        ({"born": DAYS}, STEP / 200 + NOISE.abs(), SHUFFLED),
        ({"dose": STEP // 20}, np.log1p(STEP // 20) + NOISE / 2, STEP),
        ({"size": WALK + RNG.normal(0, 4, 600)}, WALK, WALK.argsort()),
        ({"region": [*"abcdef"] * 100}, STEP % 6 + NOISE, (STEP % 6).argsort()),
        ({"size": STEP // 200 + RNG.normal(0, 0.3, 600)}, STEP // 200, STEP),
    ],
)
def test_sorted_rows_categories_and_steady_effects_are_split_freely(columns, y, order):
    files = made(columns, y, order)
    assert (plan_of(files), leak_in(files)) == ((None, None), None)


@pytest.mark.parametrize(
    ("columns", "y", "flag"),
    [({"patient_id": WHO}, LEVEL + NOISE, "group"), ({"day": DAYS}, WALK, "time")],
)
def test_admission_refuses_a_random_split_unless_it_is_meant(columns, y, flag):
    files = made(columns, y, group="none", time="none")
    assert leak_in(files) is None
    unsaid = files["task.yaml"].replace("group: none\ntime: none\n", "")
    assert f"--{flag} {next(iter(columns))!r}" in leak_in(files | {"task.yaml": unsaid})


def test_a_scripted_task_is_not_told_just_to_remove_its_subjects():
    made({"patient_id": WHO}, SICK)
    assert "in one split" in find_leak_in_file(Path("t.csv"), "y", 98)


@pytest.mark.parametrize(
    ("time", "told"), [("k", "neither dates nor"), ("y", "is the target"), ("dya", "no column")]
)
def test_a_time_that_orders_nothing_is_refused(time, told):
    with pytest.raises(UsageError, match=told):
        made({"k": SICK}, WALK, time=time)


def test_patients_whose_labels_are_chance_give_no_task():
    made({"patient_id": WHO, **BODY}, SICK)
    command = "synth", "tasks", "--from-table", "t.csv", "--target", "y", "--drop", "patient_id"
    out, err = redraft(*command, "--save-path", "tasks", status=1)
    assert "no_headroom" in out
    assert "the same 'patient_id'" in err
