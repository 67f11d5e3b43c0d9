from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coding import predictions, write_competition
from redraft_core.base.errors import UsageError
from redraft_core.base.rows import InvalidTable
from redraft_graders.mle.official import Mlebench
from redraft_graders.mle.submission import read_rows, tidy

NAME = "leaf-classification"
CLEAN = predictions(0.5)


async def grade(text):
    write_competition("data", NAME)
    Path("mine.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    official = Mlebench(Path("data"))
    return await official.grade((await official.prepared([NAME]))[0], Path("mine.csv"))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n") + "\r\n,,\r\n \r\n",
        "b,id,a\n0.5,r3,3.5\n0.5,r0,0.5\n0.5,r2,2.5\n0.5,r1,1.5",
    ],
)
async def test_a_file_scores_the_same_however_it_was_saved(mlebench, text):
    verdict = await grade(text)
    assert (verdict.score, verdict.value, verdict.details["medal"]) == (100, 0.5, "silver")


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("", "the file is empty"),
        (CLEAN.replace(",", ";"), "the header 'id;a;b' has no column 'id'"),
        (CLEAN.replace("id,a,b", "id,a,a"), "the column 'a' appears twice"),
        (CLEAN.replace("r1,1.5", "r1,1,5"), "line 3 has 4 cells, the header 3"),
        (CLEAN.replace("r2,2.5,0.5\n", ""), "1 of the sample's rows are missing, such as id 'r2'"),
        (CLEAN + "r0,1,1\n", "line 6 has the id 'r0', which is unknown or repeated"),
        ("id,a\nr0,0\nr1,0\nr2,0\nr3,0", "it lacks the sample's column 'b'"),
        (CLEAN.replace("r1,1.5", "r1,"), "line 3 has no value for 'a'"),
        (CLEAN.replace("r1,1.5", "r1,nan"), "line 3 has no value for 'a'"),
        (CLEAN.replace("1.5", "high"), "could not convert string to float: 'high'"),
        (CLEAN.replace("1.5", "inf"), "not a finite number"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
async def test_a_broken_file_gets_a_message_that_names_the_place(mlebench, text, told):
    verdict = await grade(text)
    assert (verdict.status, verdict.score) == ("invalid_submission", 0)
    assert told in verdict.message


@given(st.lists(st.text('ab ,"\n', max_size=3), min_size=1, max_size=6), st.randoms())
def test_values_are_never_changed(values, random):
    def write(name, rows):
        quoted = (",".join('"{}"'.format(cell.replace('"', '""')) for cell in row) for row in rows)
        Path(name).write_text("\n".join(quoted))
        return Path(name)

    rows = [[str(n), value] for n, value in enumerate(values)]
    sample = write("sample.csv", [["id", "after"], *rows])
    random.shuffle(rows)
    shuffled = write("mine.csv", [["after", "id"], *([value, f"{n}.0"] for n, value in rows)])
    tidy(shuffled, sample, Path("out.csv"))
    assert [row for _, row in read_rows(Path("out.csv"))] == [row for _, row in read_rows(sample)]


@given(st.lists(st.sampled_from([b"id", b"a", b"1", b"2", b",", b"\n", b'"', b"\0", b"\xff"])))
def test_any_file_is_refused_or_gets_the_samples_rows(pieces):
    Path("sample.csv").write_text("id,a\n1,0\n2,0\n")
    Path("mine.csv").write_bytes(b"id,a\n2,1\n1," + b"".join(pieces))
    with suppress(InvalidTable):
        tidy(Path("mine.csv"), Path("sample.csv"), Path("out.csv"))
        assert [row[0] for _, row in read_rows(Path("out.csv"))] == ["id", "1", "2"]


async def test_each_fault_of_the_installation_is_named(mlebench, monkeypatch):
    with pytest.raises(UsageError, match=f"Not prepared in .*: {NAME}"):
        await Mlebench(Path("data")).prepared([NAME])
    monkeypatch.setenv("STAND_IN_HAS_NO_LFS", "1")
    with pytest.raises(UsageError, match="git lfs pull"):
        await grade(CLEAN)
    monkeypatch.setenv("MLE_BENCH", ".")
    with pytest.raises(UsageError, match="No module named 'mlebench'"):
        await grade(CLEAN)
    monkeypatch.delenv("MLE_BENCH")
    with pytest.raises(UsageError, match="Set MLE_BENCH"):
        await grade(CLEAN)
