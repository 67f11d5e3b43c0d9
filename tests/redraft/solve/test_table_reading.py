import numpy as np
import pandas as pd
import pytest

from redraft.solve.tables.reading import read_new_rows, read_table
from redraft_core.base.errors import UsageError
from redraft_synth.sources.tables.options import TableOptions

OPTIONS = TableOptions(target="sold", group="none", time="none")
HEADER = "Order ID;price;day;code"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("table") / "sales.csv"
    rows = (
        f"{n:04};{rng.integers(9)},5;{n % 28 + 1:02}/03/2024;{('1.10', 'A', 'B2')[n % 3]};"
        f"{rng.choice(['TRUE', 'TRUE', 'true', 'FALSE'])}"
        for n in range(60)
    )
    path.write_text("\n".join([f"{HEADER};Sold", *rows]))
    return read_table(path, OPTIONS)


@pytest.fixture
def read(table, tmp_path):
    def new_rows(*lines):
        (tmp_path / "new.csv").write_text("\n".join(lines))
        return read_new_rows(tmp_path / "new.csv", table, OPTIONS)

    return new_rows


def test_ids_are_not_learnt_from_and_labels_keep_their_spelling(table):
    assert list(table.examples.features) == ["price", "day", "code"]
    assert (table.target, table.spellings) == ("Sold", {"False": "FALSE", "True": "TRUE"})


def test_the_table_settles_what_a_few_new_rows_leave_open(read):
    new = read(HEADER, "007;1,234;01/02/2024;A")
    assert new.features.to_numpy().tolist() == [["1.234", "2024-02-01", "A"]]
    assert new.identifying.to_dict("list") == {"Order ID": ["007"]}


def test_columns_may_be_reordered_added_and_saved_otherwise(read):
    new = read(",CODE,sold,note,day,Price", "9,1.10,,x,2024-05-06,2.50", "3,1.10,TRUE,y,N/A,")
    assert new.features.to_numpy().tolist() == [["2.5", "2024-05-06", "1.10"], ["", "", "1.10"]]
    assert new.identifying.to_dict("list") == {"": ["9", "3"], "note": ["x", "y"]}


def test_dates_may_be_spelled_unlike_the_tables(read):
    assert read(HEADER, "1;2;30 Apr 2024;A").features["day"].tolist() == ["2024-04-30"]


def test_a_category_that_the_table_lacks_is_pointed_out(read, capsys):
    read(HEADER, "1;2;30/04/2024;a")
    assert "1 new row, such as 'a'" in capsys.readouterr().err


def test_rows_without_an_id_keep_all_their_columns(read):
    new = read("price;day;code", "1,5;30/01/2024;A", "1,5;30/01/2024;A")
    assert new.identifying.to_numpy().tolist() == [["1,5", "30/01/2024", "A"]] * 2


def test_a_workbook(table, tmp_path):
    frame = pd.DataFrame(
        {"id": ["01"], "price": [1.234], "day": pd.Timestamp(2024, 2, 1), "code": "B"}
    )
    frame.to_excel(tmp_path / "new.xlsx", index=False)
    new = read_new_rows(tmp_path / "new.xlsx", table, OPTIONS)
    assert new.identifying.join(new.features).iloc[0].tolist() == ["01", "1.234", "2024-02-01", "B"]


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        (("prize;day;code", "1;30/01/2024;A"), "lacks 'price'.*--drop 'price'.*mean 'prize'"),
        (("a;b", "1;2"), "there is no column 'price'"),
        ((HEADER,), "no rows"),
        ((HEADER, "1;2;30/01/2024;A", "2;ask;30/01/2024;A"), "line 3 has 'ask' under 'price'"),
        ((HEADER, "1;2;tomorrow;A"), "line 2 has 'tomorrow' under 'day'"),
        (("price,day,code", "2,01/02/2024,A"), "line 2 .* --dates"),
    ],
)
def test_new_rows_that_do_not_fit_are_refused(read, lines, said):
    with pytest.raises(UsageError, match=f"new.csv: .*{said}"):
        read(*lines)
