from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, r2_score

from redraft_core.base.files import read_text
from redraft_core.base.rows import InvalidTable
from redraft_graders.metrics import measure
from redraft_graders.predictions import check_ids, read_column


@pytest.mark.parametrize(
    "saved",
    [
        b"id,y\n1,2.5\n2,-3\n",
        b"\xef\xbb\xbfid,y\r\n1,2.5\r\n2,-3\r\n,\r\n\r\n",
        "id\ty\n1\t2.5\n2\t\N{MINUS SIGN}3\n".encode("utf-16"),
        b"sep=;\nid;y\n1;2,5\n2;-3",
        b'My results\n\n"ID", Y \n"1", 2.5 \n2.0,-3e0\n',
        b",y,id\n0,-3,2\n1,2.5,1\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, tmp_path):
    (path := tmp_path / "answers.csv").write_bytes(saved)
    assert read_column(read_text(path), "id", "y", numeric=True) == {"1": 2.5, "2": -3}


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("", "no header line has the columns 'id' and 'y'"),
        ("id,y,y\n1,2,3", "'y' appears twice"),
        ("id,y\n1,2,5", "line 2 has 3 cells"),
        ("id,y\n1,2\n2", "line 3 has 1 cells"),
        ("id,y\n1,2\n1,3", "line 3 repeats the id '1'"),
        ("id,y\n1,", "line 2 has no value"),
        ("id,y\n1,nan", "line 2 has 'nan'"),
        ("id;y\n1;1,234", "decimals or thousands"),
    ],
)
def test_a_faulty_table_gets_its_line_named(text, told):
    with pytest.raises(InvalidTable, match=told):
        read_column(text, "id", "y", numeric=True)


def test_ids_must_match():
    with pytest.raises(InvalidTable, match="such as id 2"):
        check_ids({"1"}, {"1", "2"})
    with pytest.raises(InvalidTable, match="'3' is not in"):
        check_ids({"1", "3"}, {"1"})


@given(st.text('0123456789,;."\n\t-e\0'))
def test_any_text_gives_numbers_or_a_message(text):
    with suppress(InvalidTable):
        values = read_column(f"id,y\n{text}", "id", "y", numeric=True).values()
        assert all(abs(value) < float("inf") for value in values)


@pytest.mark.parametrize(
    ("metric", "truth", "guess", "value", "score"),
    [
        ("balanced_accuracy", "aaab", "aaaa", 0.5, 0),
        ("balanced_accuracy", "aabbcc", "aabacx", 2 / 3, 50),
        ("balanced_accuracy", "ab", "ba", 0, 0),
        ("r2", [1, 2, 3], [1, 2, 4], 0.5, 50),
        ("r2", [1, 2, 3], [3, 2, 1], -3, 0),
        ("r2", [1, 2, 3], [1e308, 2, 3], -1e12, 0),
    ],
)
def test_a_constant_guess_scores_0_and_a_perfect_one_100(metric, truth, guess, value, score):
    measured = measure(metric, dict(enumerate(truth)), dict(enumerate(guess)))
    assert (measured.value, measured.score) == pytest.approx((value, score))


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), max_size=30), st.floats(0.01, 1e6))
def test_both_metrics_equal_scikit_learns(pairs, scale):
    truth, guess = np.array([(0, 1), (1, 1), *pairs]).T
    for metric, official, unit in (
        ("balanced_accuracy", balanced_accuracy_score, 1),
        ("r2", r2_score, scale),
    ):
        ours = measure(metric, dict(enumerate(truth * unit)), dict(enumerate(guess * unit)))
        assert ours.value == pytest.approx(official(truth * unit, guess * unit), abs=1e-12)


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.sampled_from(",;\t|")
)
def test_numbers_are_read_back(numbers, delimiter):
    lines = (f"{n}{delimiter}{number!r}\n" for n, number in enumerate(numbers))
    read = read_column(f"id{delimiter}y\n{''.join(lines)}", "id", "y", numeric=True)
    assert list(read.values()) == numbers


@pytest.mark.parametrize("metric", ["balanced_accuracy", "r2"])
def test_the_standard_error_agrees_with_a_bootstrap(metric):
    rng = np.random.default_rng(0)
    if metric == "r2":
        truth = rng.normal(size=200)
        guess = truth + rng.normal(0, 0.7, 200)
    else:
        truth = rng.choice(3, 200, p=[0.6, 0.25, 0.15])
        guess = np.where(rng.random(200) < 0.6, truth, rng.choice(3, 200))

    def measured(rows):
        return measure(metric, dict(enumerate(truth[rows])), dict(enumerate(guess[rows])))

    spread = np.std([measured(rng.choice(200, 200)).rank for _ in range(400)])
    assert measured(np.arange(200)).standard_error == pytest.approx(spread, rel=0.1)


def test_huge_predictions_have_a_finite_standard_error():
    assert measure("r2", {"a": 1, "b": 2}, {"a": 1e308, "b": 2}).standard_error == 1e12
