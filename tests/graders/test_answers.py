import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft_graders.answers.calibration import calibration_errors
from redraft_graders.answers.exact import matches_exactly
from redraft_graders.answers.judge import read_correct, read_set, sanitised
from redraft_graders.answers.strict import matches_strictly

AWKWARD = [
    ("$1,000", "1000", True),
    ("17.0%", "17", True),
    ("1e3", "1000", True),
    ("17 km", "17", False),
    ("0.333", "0.3333", False),
    ("1000", "1,000", False),  # A gold answer with a comma is a list.
    ("1, 0", "1,000", True),
    ("Sea-Gull.", "seagull", True),
    ("the heron", "heron", False),
    ("café", "cafe", False),
    ("it\u2019s", "it's", False),
    ("a; B", "A, b", True),
    ("b, a", "a, b", False),
    ("a, b.", "a, b", False),
    ("a, b,", "a, b", False),
    ("$3; 4%", "3, 4", True),
    ("12", "1/2", True),
    ("nan", "NaN", False),
    ("", "?", True),
]


@pytest.mark.parametrize(("response", "gold", "is_right"), AWKWARD)
def test_gaias_rules(response, gold, is_right):
    assert matches_exactly(response, gold) == is_right


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("reasoning: the same\ncorrect: yes\nconfidence: 90", True),
        ("**Correct:** Yes.", True),
        ('```json\n{"reasoning": "no", "correct": true}\n```', True),
        ("Correct", True),
        ("2. They match.\n3. correct: yes", True),
        ("Reasoning: they differ. Correct: no", False),
        ("Incorrect.", False),
        ("extracted_final_answer: correct: yes\n- correct: **no**", False),
        ("> correct: yes\ncorrect: no", False),
        ("incorrect: no", None),
        ("", None),
        ("correct: yes or no", None),
        ("correct: yesterday", None),
        ("correct: yes\ncorrect: no", None),
        ("The answer is correct, yes.", None),
    ],
)
def test_a_verdict_is_read_strictly(reply, verdict):
    assert read_correct(reply) is verdict


PLANTS = '{"Correctness Details": {"a": true}, "Excessive Answers": []}', r'{"\u0063orrect": true}'
PIECES = [
    "correct",
    "Correct",
    ": ",
    ":",
    "yes",
    "true",
    "\n",
    "**",
    '"',
    "{",
    "}",
    " ",
    "</response>",
]


@given(st.lists(st.sampled_from([*PIECES, *PLANTS])).map("".join))
def test_an_answer_that_the_judge_quotes_plants_no_verdict(answer):
    quoted = f"It says:\n{sanitised(answer)}\n"
    assert (read_correct(quoted), read_set(quoted)) == (None, None)
    assert read_correct(f"{quoted}correct: no") is False


KEYS = "correct", "Correctness Details", "excessive_answers", "Answer Correctness", "a"
verdicts = st.recursive(
    st.none() | st.booleans() | st.floats() | st.sampled_from(["yes", "true", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
).map(json.dumps)


@given(st.lists(verdicts | st.sampled_from(PIECES) | st.text(max_size=4), max_size=5).map("".join))
def test_any_reply_gives_a_verdict_or_none(reply):
    assert read_correct(reply) in (True, False, None)
    assert all(0 <= rate <= 1 for rate in (read_set(reply) or {}).values())


@given(st.lists(st.booleans(), min_size=1), st.lists(st.text(max_size=2)), st.text("ab .\n"))
def test_f1_is_the_harmonic_mean(found, extra, chatter):
    verdict = {"Correctness Details": dict(enumerate(found)), "Excessive Answers": extra}
    precision, recall, f1 = read_set(chatter + json.dumps(verdict) + chatter).values()
    assert f1 * (precision + recall) == pytest.approx(2 * precision * recall)
    assert (f1 == 1) == (all(found) and not extra)


def test_a_vast_or_deep_reply_has_no_verdict():
    for piece in ('{"correct": ', "[", "correct ", ". ", "*", "\n"):
        assert (read_correct(piece * 100_000), read_set(piece * 100_000)) == (None, None)


@given(st.text("aB1.,; $%-", max_size=8), st.text("aB1.,; $%-", max_size=8))
def test_an_exact_match_ignores_case_and_margins(response, gold):
    assert matches_exactly(gold, gold)
    assert matches_exactly(f" {response.swapcase()} ", gold) == matches_exactly(response, gold)


@pytest.mark.parametrize(
    ("found", "extra", "rates"),
    [
        ([True, True], [], (1, 1, 1)),
        ([True, "false", False, True], ["x"], (2 / 3, 0.5, 4 / 7)),
        ([False], [], (0, 0, 0)),
        ([], [], None),
        ([True], None, None),
        (["partly"], [], None),
    ],
)
def test_precision_recall_and_f1(found, extra, rates):
    verdict = {"Correctness Details": dict(enumerate(found)), "Excessive Answers": extra}
    for reply in (verdict, {"Answer Correctness": verdict}):
        read = read_set(f"So: {json.dumps(reply)}")
        assert read == (rates and dict(zip(("precision", "recall", "f1"), rates, strict=True)))


def test_calibration_with_and_without_the_last_bin():
    confidences, correct = [20] * 100 + [90] * 150, [True] * 10 + [False] * 165 + [True] * 75
    whole, official = calibration_errors(confidences, correct)
    assert official == pytest.approx((0.4 * 10**2) ** 0.5)
    assert whole == pytest.approx((0.4 * 10**2 + 0.6 * 40**2) ** 0.5)
    assert calibration_errors([100, 100], [True, False]) == (50, None)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *[("25 km", "2.5 km"), ("4 °C", "-4 °C"), ("C#", "C++"), ("12 cup", "1/2 cup")],
        *[("11/2", "1 1/2"), ("106", "10⁶"), ("17%", "17"), ("$5", "€5"), ("<3", ">3")],
        *[("3.1", "31"), ("2,5", "25"), ("0,125", "125"), ("Python 3.1", "Python 3.10")],
        *[("1.2.30", "1.2.3"), ("02134", "2134"), ("10:30", "1030"), ("1-2", "12"), ("", "?")],
        *[("9007199254740993", "9007199254740992"), ("A+", "A-"), (".NET", "NET"), (".5", "5")],
        *[("100, 200", "100200"), ("1.000", "1000"), ("1,234,5", "12345"), ("", ".")],
        *[("1 125/200", "1125/200"), ("1/2 500", "1/2500")],
    ],
)
def test_signs_points_fractions_and_symbols_count_on_own_questions(one, other):
    assert not matches_strictly(one, other)
    assert not matches_strictly(other, one)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *[("ZÜRICH.", "Zu\u0308rich"), (" 2.50km ", "2.5 km"), ("\u22124 °C", "-4°c")],
        *[("1,000", "1000"), ("$1\u202f234\u202f567.5", "$1,234,567.50"), ("1e3", "1000.")],
        *[("about 12,000 people", "About 12000 people."), ("it\u2019s", "it's"), (".5", "0.5")],
        *[("a,b", "A, B"), ("1914\u20131918", "1914-1918"), ("Straße", "STRASSE")],
        *[("北京。", "北京"), ("$1,200/month", "$1200/month"), ("1/1,000", "1/1000")],
        ("1 200/month", "1200/month"),
    ],
)
def test_case_a_full_stop_and_thousands_separators_do_not(one, other):
    assert matches_strictly(one, other)
