"""A checker's words, without a compiler. test_judge.py has the official judge's oddities."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft_graders.cpp.meter import Metered
from redraft_graders.cpp.readings import REJECTING_EXITS, SCORING_EXITS, read_checker

PIECES = (
    "Ratio: ",
    "RatioUnbounded: ",
    "Ratio:",
    "0",
    "1",
    "9" * 400,
    ".",
    "e",
    "-",
    " ",
    "nan",
    "٣",
)
words = st.lists(st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=3)).map(b"".join)
ratios = st.floats(0, 1e6).map("{:f}".format)


@given(words, words, st.integers(-15, 9), st.sampled_from(["", "", "time_limit"]), st.booleans())
def test_any_words_give_finite_ratios_and_only_a_scoring_exit_gives_any(
    out, err, code, limit, quotes
):
    status, _, *both = read_checker(Metered(limit, code, stdout=out, stderr=err), quotes)
    assert all(0 <= 100 * ratio < math.inf for ratio in both)
    if limit or code not in SCORING_EXITS:
        assert both == [0, 0]
        assert (status == "wrong_answer") == (not limit and code in REJECTING_EXITS)


@given(st.text("ab ,.\n"), ratios, ratios, st.sampled_from(SCORING_EXITS))
def test_ratios_that_are_printed_with_percent_f_are_read_back(text, ratio, unbounded, code):
    said = f"{text}Ratio: {ratio}, RatioUnbounded: {unbounded}{text}".encode()
    status, _, *both = read_checker(Metered("", code, stderr=said))
    assert both == pytest.approx([float(ratio), float(unbounded)], abs=0)
    assert status == {0: "wrong_answer", 1: "accepted"}.get(float(ratio), "partial")


@given(words, ratios)
def test_what_an_interactor_quotes_never_raises_its_ratio(quoted, own):
    said = quoted + f" Ratio: {own} RatioUnbounded: {own}".encode()
    _, _, *both = read_checker(Metered("", 7, stderr=said), may_quote=True)
    assert max(both) <= float(own)
