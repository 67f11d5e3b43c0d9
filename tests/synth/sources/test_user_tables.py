import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import yaml

from redraft_core.base.errors import UsageError
from redraft_core.base.files import write_whole
from redraft_core.sandbox.choice import make_sandbox
from redraft_synth.sources.tables.options import TableOptions
from redraft_synth.sources.tables.tasks import builtin_table_files, table_drafts
from redraft_tasks.admission import TaskRejected
from redraft_tasks.families.ml.folder import TaskFolder
from redraft_tasks.families.ml.runner import Runner

CSV, XLSX, PARQUET = Path("churn.csv"), Path("churn.xlsx"), Path("churn.parquet")


def customers(n=80, **columns):
    rng = np.random.default_rng(0)
    table = {
        "row": range(n),
        "city": rng.choice(["Köln", "York, UK", "NA"], n),
        "zip": rng.choice(["007", "101"], n),
        "spend": rng.normal(0, 2000, n),
        "ratio": rng.uniform(1, 9, n).round(3),
        "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
        "member": rng.random(n) < 0.5,
        "left": np.repeat(["no", "yes"], n // 2),
    }
    return pd.DataFrame(table | {name: np.resize(cells, n) for name, cells in columns.items()})


def files_of(table, target="left", **options):
    if isinstance(table, pd.DataFrame):
        table = table.to_csv(index=False)
    if isinstance(table, str):
        CSV.write_text(table)
        table = CSV
    return table_drafts(table, TableOptions(target=target, **options), 1, 0)[0].files()


def spec_of(files):
    return yaml.safe_load(files["task.yaml"])


def rows_of(files):
    def read(name):
        text = io.StringIO(files[f"prepared/{name}.csv"])
        return pd.read_csv(text, dtype=str, na_filter=False, index_col=0)

    parts = [read("public/train").assign(split="train")]
    for split in "validation", "test":
        parts.append(
            read("public/test").join(read(f"private/{split}").assign(split=split), how="inner")
        )
    return pd.concat(parts).sort_values("row", key=pd.to_numeric)


def written(files, folder="task"):
    for name, text in files.items():
        write_whole(Path(folder, name), text.encode())
    return TaskFolder(Path(folder))


@pytest.mark.parametrize(
    "save",
    [
        lambda t: t.to_csv(CSV),
        lambda t: t.to_csv(CSV, sep=";", decimal=",", date_format="%d.%m.%Y", encoding="cp1252"),
        lambda t: t.to_csv(CSV, sep="\t", encoding="utf-16", lineterminator="\r\n"),
        lambda t: t.rename(columns={"left": " LEFT"}).to_csv(
            CSV, index=False, encoding="utf-8-sig"
        ),
        lambda t: t.to_csv(CSV, date_format="%m/%d/%Y"),
        lambda t: CSV.write_text('Left\n"All of 2020\n\n' + t.to_csv().replace("\n", ",,\n\n")),
        lambda t: t.to_excel(XLSX, startrow=2, startcol=1),
        lambda t: t.astype({"left": "category"}).set_axis(t.index**2).to_parquet(PARQUET),
    ],
)
def test_a_table_gives_the_same_task_however_it_was_saved(save):
    save(customers())
    saved = files_of(next(Path().glob("churn.*")))
    assert saved == files_of(customers())


@pytest.mark.parametrize(
    ("cells", "options", "read"),
    [
        (["007", "10"], {}, ["007", "10"]),
        (["1.50", "?", "N/A", "-0", "1E3"], {}, ["1.5", "?", "", "0", "1000"]),
        (["$1,234.50", "($3)", "-$0.5"], {}, ["1234.5", "-3", "-0.5"]),
        (["$1", "€2"], {}, ["$1", "€2"]),
        (["1.234,5", "1.234", "12,5 %", "1 000"], {}, ["1234.5", "1234", "0.125", "1000"]),
        (["1,234"], {"decimal": "comma"}, ["1.234"]),
        (["1,234"], {"decimal": "point"}, ["1234"]),
        (["12345678901234567891", "\uff11\uff12"], {}, ["12345678901234567891", "12"]),
        (["TRUE", "false", ""], {}, ["True", "False", ""]),
        (["01/02/2024"], {"dates": "day-first"}, ["2024-02-01"]),
        (["Feb 1, 2024 1:30 PM", "?"], {}, ["2024-02-01 13:30:00", "?"]),
    ],
)
def test_cells_get_one_spelling_and_dirt_stays(cells, options, read):
    assert list(rows_of(files_of(customers(x=cells), **options)).x[: len(read)]) == read


FEW = customers()[["row", "left"]]
PLAIN = FEW.to_csv(index=False)


@pytest.mark.parametrize(
    ("table", "options", "told"),
    [
        (PLAIN, {"target": "lefts"}, "Did you mean 'left'"),
        (PLAIN, {"target": None}, "--target. Known: left, row"),
        (PLAIN, {"drop": "rows"}, "no column 'rows' for --drop"),
        (PLAIN, {"drop": "row"}, "no column besides 'left' varies"),
        (PLAIN, {"objective": "regression"}, "line 2 has 'no' under 'left'"),
        (PLAIN + "1,no,2\n", {}, "line 82 has '2' beyond"),
        (PLAIN + "Source: us\n", {}, "line 82 has 1 cell,"),
        (PLAIN + '"1,no\n2,no\n', {}, "line 82 is not valid CSV"),
        (PLAIN + "Total,40\n", {}, "line 82 has 'Total'"),
        (PLAIN + "3160,no\n", {}, "line 82 has '3160' under 'row', the total"),
        (FEW.assign(x="1,234"), {}, "line 2 has '1,234' under 'x'.*--decimal"),
        (FEW.assign(x="1.234").to_csv(sep=";"), {}, "line 2 has '1.234'.*--decimal"),
        (FEW.assign(x="01/02/2024"), {}, "line 2 has '01/02/2024'.*--dates"),
        (FEW.assign(Row=1), {}, "columns 1 and 3 are both 'Row'"),
        (FEW.assign(**{"": 1, "x": 2}), {}, "column 3 has no name"),
        (FEW[:30], {}, "30 usable rows.*needs 40"),
        (FEW[:43], {}, "'yes'. That leaves one class"),
        (FEW[:40], {}, "'no' in every row"),
        (FEW.assign(left=[f"name {n}" for n in range(80)]), {}, "80 different values"),
        ("", {}, "empty"),
        ('{"left": 1}', {}, "not CSV"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_doubtful_table_gets_its_cause_named(table, options, told):
    with pytest.raises(UsageError, match=told):
        files_of(table, **options)


@pytest.mark.parametrize(
    ("start", "size", "told"),
    [
        (b"\xd0\xcf\x11\xe0", 99, ".xls"),
        (b"PK\x03\x04", 99, "not a whole xlsx"),
        (b"PAR1", 99, "damaged"),
        (b"a,left", 2**30, "256 MiB"),
    ],
)
def test_an_unreadable_file_is_refused(start, size, told):
    with CSV.open("wb") as file:
        file.write(start)
        file.truncate(size)
    with pytest.raises(UsageError, match=told):
        files_of(CSV)


def test_a_workbook_needs_one_sheet_and_stored_values():
    with pd.ExcelWriter(XLSX) as writer:
        for name in "Old", "New":
            FEW.to_excel(writer, sheet_name=name, index=False)
    book = openpyxl.load_workbook(XLSX)
    book["Old"]["A3"] = "=A2+1"
    book.save(XLSX)
    with pytest.raises(UsageError, match=r"'Old' and 'New'.*--sheet"):
        files_of(XLSX)
    with pytest.raises(UsageError, match="formula in A3"):
        files_of(XLSX, sheet="old")
    assert files_of(XLSX, sheet="new") == files_of(FEW)


def test_text_in_a_workbook_may_have_decimal_commas_beside_stored_numbers():
    FEW.assign(stored=1.234, text=["1.234", "2,5"] * 40).to_excel(XLSX)
    rows = rows_of(files_of(XLSX))
    assert (set(rows.stored), set(rows.text)) == ({"1.234"}, {"1234", "2.5"})


def test_labels_are_merged_and_those_that_cannot_be_scored_are_left_out(capsys):
    table = customers()
    table.loc[:4, "left"] = ["", "NA", " No", "NO", "maybe"]
    files = files_of(table, description="Not a Regression.")
    assert rows_of(files).left.value_counts().to_dict() == {"yes": 40, "no": 37}
    assert "Regression" not in written(files).description
    said = capsys.readouterr().err
    assert all(note in said for note in ("2 rows without", "one class", "'maybe'", "classif"))


@pytest.mark.parametrize(
    ("labels", "objective", "classes"),
    [
        ([1.0, 2.0, 3.0], None, ["1", "2", "3"]),
        ([True, False], None, ["False", "True"]),
        (["1e3", "2b4"], None, ["1e3", "2b4"]),
        ([1, 2, 3], "regression", []),
        ([0.5, 1.5, 2.5], None, []),
        (range(20), None, []),
    ],
)
def test_the_target_decides_the_objective(labels, objective, classes):
    task = written(files_of(customers(left=labels), objective=objective))
    assert list(task.spec.classes) == classes
    assert ("Regression" in task.description) == (not classes)


def test_rows_are_shuffled_numbered_anew_and_split_by_class():
    rows = rows_of(files_of(customers(id=range(80))))
    assert "id" not in rows
    assert abs(np.corrcoef(rows.index.astype(int), range(80))[0, 1]) < 0.3
    assert pd.crosstab(rows.left, rows.split).to_numpy().tolist() == [[10, 20, 10]] * 2


def test_copies_and_groups_stay_in_one_split():
    rows = rows_of(files_of(pd.concat([customers()] * 3)))
    assert rows.groupby("row").split.nunique().max() == 1
    files = files_of(customers(ID=range(20)), group="id")
    assert rows_of(files).groupby("ID").split.nunique().max() == 1
    assert written(files).spec.id_column == "row_id"
    with pytest.raises(TaskRejected, match="--group"):
        files_of(customers(), group="zip")


def test_rows_that_repeat_by_chance_are_split_freely():
    rows = rows_of(files_of(FEW.assign(row=[0, 1] * 40)))
    assert rows.groupby("row").split.nunique().min() == 3


def test_variants_sample_other_rows_and_keep_rare_classes():
    customers(400, left=["no"] * 49 + ["yes"]).to_csv(CSV)
    drafts = table_drafts(CSV, TableOptions(target="left", max_rows=100), 2, 0)
    assert [draft.name for draft in drafts] == ["000-churn", "001-churn"]
    first, second = (rows_of(draft.files()) for draft in drafts)
    assert first.left.value_counts().to_dict() == {"no": 92, "yes": 8}
    assert set(first.row) != set(second.row)


@pytest.mark.slow
async def test_the_reference_learns_what_the_baseline_does_not():
    rng = np.random.default_rng(1)
    a, b, shop = rng.normal(size=600), rng.normal(size=600), rng.integers(60, size=600)
    table = customers(600, a=a, b=b, shop=[f"shop {n}" for n in shop])
    notes = rng.choice(["very good", "very bad"], 600)
    made = [
        files_of(table.assign(left=a * b > 0)),
        files_of(table.assign(left=3 * a - b)),
        files_of(table.assign(left=np.where(shop % 2, "007", "None")), group="none"),
        files_of(table.assign(left=table.joined.dt.year)),
        files_of(table.assign(left=notes, note=[f"{n} is {x}" for n, x in enumerate(notes)])),
        builtin_table_files("wine", 0, 0),
    ]
    table.assign(left=np.where(a + b > 0, "up", "down")).to_csv(CSV)
    drafts = table_drafts(CSV, TableOptions(target="left", defects=True), 10, 0)
    made += [draft.files() for draft in drafts]
    assert len({name for files in made[-10:] for name in spec_of(files)["defects"]}) == 10
    async with Runner(make_sandbox("bubblewrap")) as runner:

        async def graded(number, solution):
            task, code = (
                written(made[number], str(number)),
                made[number][f"solutions/{solution}.py"],
            )
            verdict = task.grade((await runner.attempt(task, code)).submission)
            assert verdict.status == "ok"
            return verdict.score

        assert [await graded(number, "baseline") for number in (0, 1)] == [0, 0]
        for number in range(len(made)):
            assert await graded(number, "reference") > 60, number
