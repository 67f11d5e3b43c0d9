import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as official

from redraft_core.base.rows import InvalidTable
from redraft_graders.metric_names import METRICS, metric_named
from redraft_graders.metrics import difference, measure
from redraft_graders.predictions import read_probabilities


def measured(metric, truth, guess, positive=None):
    rows = [dict(enumerate(row)) for row in guess] if np.ndim(guess) == 2 else guess
    return measure(metric, dict(enumerate(truth)), dict(enumerate(rows)), positive)


def sample(metric, rng, rows=200, classes=3):
    """Answers, and a function that makes predictions of equal quality."""
    if METRICS[metric].predicts == "numbers":
        truth = rng.normal(size=rows)
        return truth, lambda: truth + rng.normal(0, 0.7, rows)
    shares = np.arange(classes, 0, -1) / sum(range(classes + 1))
    truth = np.r_[:classes, rng.choice(classes, rows - classes, p=shares)]

    def guess():
        weights = np.eye(classes)[truth] + rng.integers(1, 4, (rows, classes))  # With ties.
        chances = weights / weights.sum(1, keepdims=True)
        return chances if METRICS[metric].predicts == "probabilities" else chances.argmax(1)

    return truth, guess


@settings(max_examples=15, deadline=None)
@given(st.integers(0, 2**32), st.integers(2, 4), st.integers(6, 60))
def test_each_metric_equals_scikit_learns(seed, classes, rows):
    def auc(truth, table):
        return official.roc_auc_score(
            truth, table if classes > 2 else table[:, 1], multi_class="ovr"
        )

    for metric, positive, theirs in (
        ("accuracy", None, official.accuracy_score),
        ("f1", None, lambda *pair: official.f1_score(*pair, average="macro")),
        ("f1", 1, lambda *pair: official.f1_score(*pair, labels=[1], average="macro")),
        ("auc", None, auc),
        ("log_loss", None, official.log_loss),
        ("rmse", None, official.root_mean_squared_error),
        ("mae", None, official.mean_absolute_error),
    ):
        truth, guess = sample(metric, np.random.default_rng(seed), rows, classes)
        made = guess()
        assert measured(metric, truth, made, positive).value == pytest.approx(theirs(truth, made))


def test_a_certain_mistake_costs_what_it_does_in_scikit_learn():
    truth, table = [0, 1, 1], np.array([[0.0, 1.0], [0.0, 1.0], [0.5, 0.5]])
    assert measured("log_loss", truth, table).value == pytest.approx(
        official.log_loss(truth, table)
    )


@pytest.mark.parametrize(("metric", "positive"), [*((name, None) for name in METRICS), ("f1", 2)])
def test_the_best_constant_scores_0_and_the_truth_100(metric, positive):
    truth, _ = sample(metric, np.random.default_rng(0))
    constants, perfect = [0, 1, 2, truth.mean(), np.median(truth)], truth
    if METRICS[metric].predicts == "probabilities":
        constants, perfect = [np.bincount(truth) / len(truth), [1 / 3] * 3], np.eye(3)[truth]
    scores = [measured(metric, truth, [each] * len(truth), positive).rank for each in constants]
    assert max(scores) == pytest.approx(0, abs=1e-6)
    assert measured(metric, truth, perfect, positive).rank == pytest.approx(100)


@pytest.mark.parametrize("metric", METRICS)
def test_the_interval_of_a_difference_agrees_with_a_bootstrap(metric):
    rng = np.random.default_rng(0)
    truth, guess = sample(metric, rng)
    pair = guess(), guess()

    def gap(rows):
        one, other = (measured(metric, truth[rows], each[rows]).value for each in pair)
        return one - other

    spread = np.std([gap(rng.choice(200, 200)) for _ in range(200)])
    low, high = difference(*(measured(metric, truth, each) for each in pair), np.arange(200))
    assert (low + high) / 2 == pytest.approx(gap(np.arange(200)))
    assert (high - low) / 2 == pytest.approx(1.97 * spread, rel=0.15)


def test_copies_of_a_row_do_not_narrow_the_interval():
    truth, guess = sample("mae", np.random.default_rng(0), 30)
    pair = guess(), guess()

    def interval(rows):
        return difference(*(measured("mae", truth[rows], each[rows]) for each in pair), rows)

    assert interval(np.arange(30).repeat(9)) == pytest.approx(interval(np.arange(30)))


@pytest.mark.slow
@pytest.mark.parametrize("rows", [10, 25, 100])
@pytest.mark.parametrize("metric", METRICS)
def test_an_equal_model_is_seldom_called_better(metric, rows):
    rng, gains = np.random.default_rng(0), 0
    for _ in range(1000):
        truth, guess = sample(metric, rng, rows, classes=2)
        pair = [measured(metric, truth, guess()) for _ in range(2)]
        gains += difference(*pair, np.arange(rows))[0] > 0
    assert gains <= (50 if rows > 10 else 60)


def test_the_usual_spellings():
    typed = "R²", "R^2", "r2_score", "ROC-AUC", "roc_auc", "F1", "f1-score", "log loss", "LogLoss"
    assert [*map(metric_named, typed)] == [
        *["r2"] * 3,
        *["auc"] * 2,
        *["f1"] * 2,
        *["log_loss"] * 2,
    ]
    with pytest.raises(ValueError, match="no metric 'mse'"):
        metric_named("mse")


@pytest.mark.parametrize("row", ["1,0.9,0.9", "1,1.5,-0.5", "1,nan,1", "1,,1"])
def test_what_are_no_probabilities_is_refused(row):
    with pytest.raises(InvalidTable, match="line 2"):
        read_probabilities(f"id,y_a,y_b\n{row}\n", "id", "y", ["a", "b"])
