"""Simulations with known truth. `pytest -s` prints their figures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import stdtrit

from redraft_core.base.intervals import (
    difference_interval,
    mean_interval,
    stratified,
    student_factor,
)

TRIALS = 1500
SIZES = [22, 103, 1266]


def solved(rate):
    return lambda rng, ease, lift=0: 100.0 * (ease + rng.normal(0, 0.2, ease.shape) < rate + lift)


def graded(rng, ease, lift=0):
    return np.clip(20 + 60 * ease + 100 * lift + rng.normal(0, 8, ease.shape), 0, 100)


def crashing(rng, ease, lift=0):
    return graded(rng, ease, lift) * (rng.random(ease.shape) > 0.1)


KINDS = {
    "rarely solved": solved(0.0),
    "half solved": solved(0.5),
    "mostly solved": solved(0.88),
    "graded": graded,
    "graded, with crashes": crashing,
}


def sources_of(cases, is_clustered):
    """Clustered: a sixth as many sources, but at least 11, the largest about 4 times the usual."""
    if not is_clustered:
        return np.arange(cases)
    count = max(11, cases // 6)
    shares = 1 / np.arange(2, count + 2) ** 0.5
    more = np.random.default_rng(0).choice(count, cases - count, p=shares / shares.sum())
    return np.concatenate([np.arange(count), more])


def simulate(draw, cases, is_clustered, interval):
    """Coverage, and the mean width over that of an interval which knows the true spread."""
    rng, sources = np.random.default_rng(1), sources_of(cases, is_clustered)
    truth = draw(rng, rng.random(2_000_000)).mean()
    trials = draw(rng, rng.random((TRIALS, sources.max() + 1))[:, sources])
    names = sources.tolist()
    low, high = np.array([interval(trial.tolist(), names) for trial in trials]).T
    figures = np.mean((low <= truth) & (truth <= high)), np.mean(high - low)
    coverage, width = figures[0], figures[1] / (2 * 1.96 * trials.mean(axis=1).std())
    print(f"coverage {coverage:.3f}, width {width:.2f}, leaves out 0 {np.mean(low * high > 0):.3f}")
    return coverage, width, np.mean(low * high > 0)


def widest(cases, is_clustered):
    count = len(set(sources_of(cases, is_clustered)))
    return 1.15 if count > 100 else 2  # Few sources leave room for a rare gap; see below.


def each_setting(test):
    sizes = [*SIZES[:2], pytest.param(SIZES[2], marks=pytest.mark.slow)]
    for name, values in ("kind", KINDS), ("cases", sizes), ("is_clustered", [False, True]):
        test = pytest.mark.parametrize(name, list(values))(test)
    return test


@each_setting
def test_a_scores_interval_covers_the_truth_and_is_not_needlessly_wide(kind, cases, is_clustered):
    coverage, width, _ = simulate(KINDS[kind], cases, is_clustered, mean_interval)
    assert coverage >= 0.92
    assert width <= widest(cases, is_clustered)


@each_setting
def test_a_differences_interval_does_too(kind, cases, is_clustered):
    def gaps(rng, ease):  # The lift depends on the source.
        return KINDS[kind](rng, ease, 0.1 * (1 - ease)) - KINDS[kind](rng, ease)

    coverage, width, _ = simulate(gaps, cases, is_clustered, difference_interval)
    assert coverage >= 0.92
    assert width <= widest(cases, is_clustered)


@each_setting
def test_equal_models_are_told_apart_at_most_one_time_in_twenty(kind, cases, is_clustered):
    def gaps(rng, ease):  # Each is the better on half the sources.
        luck = 0.2 * (ease * 1000 % 1 - 0.5)
        return KINDS[kind](rng, ease, luck) - KINDS[kind](rng, ease, -luck)

    *_, claims = simulate(gaps, cases, is_clustered, difference_interval)
    assert claims <= 0.05 + 2.5 * (0.05 * 0.95 / TRIALS) ** 0.5


@pytest.mark.parametrize("cases", SIZES[:2])
@pytest.mark.parametrize("is_clustered", [False, True])
@pytest.mark.parametrize(("usual", "share", "rare"), [(2.6, 0.05, -49.4), (0, 0.04, 40)])
def test_a_rare_large_gap_is_allowed_for(cases, is_clustered, usual, share, rare):
    def gaps(rng, ease):
        return np.where(ease < share, rare, usual) + rng.normal(0, 0.5, ease.shape)

    coverage, *_ = simulate(gaps, cases, is_clustered, difference_interval)
    assert coverage >= 0.92


def test_variants_of_a_source_count_as_one_once_there_are_ten_sources():
    scores, names = [0, 100] * 5, list("abcdefghij")
    assert mean_interval(scores * 6, names * 6) == pytest.approx(mean_interval(scores))
    assert mean_interval(scores[:9] * 6, names[:9] * 6) == mean_interval(scores[:9] * 6)


def test_a_small_steady_gain_needs_more_tasks_and_no_gap_at_all_proves_no_equality():
    assert difference_interval([2, 2.5] * 11)[0] < 0 < difference_interval([2, 2.5] * 22)[0]
    assert difference_interval([0] * 22) == pytest.approx((-12.5, 12.5), abs=0.1)
    assert difference_interval([5])[0] < 0


def test_a_weighted_mean_of_strata_is_covered_and_not_widened_by_their_spread():
    random, sizes = np.random.default_rng(0), {"a": 16, "b": 100, "c": 400}
    chances, weights = {"a": 0.9, "b": 0.1, "c": 0.95}, {"a": 1, "b": 5, "c": 4}
    strata = [name for name, size in sizes.items() for _ in range(size)]
    sources, truth = list(map(str, range(len(strata)))), 9 + 5 + 38
    found = [
        stratified(
            100.0 * random.binomial(1, [*map(chances.get, strata)]), sources, strata, weights
        )
        for _ in range(400)
    ]
    assert np.mean([low <= truth <= high for _, (low, high) in found]) > 0.93
    spread = np.std([centre for centre, _ in found])
    assert np.mean([high - low for _, (low, high) in found]) < 1.2 * 2 * 1.96 * spread


@given(st.floats(1, 30) | st.floats(1, 1e6))
def test_students_factor_equals_scipys(freedom):
    assert student_factor(freedom) == pytest.approx(stdtrit(freedom, 0.975), rel=1e-8)
