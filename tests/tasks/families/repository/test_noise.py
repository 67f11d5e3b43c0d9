import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft_tasks.families.repository.measuring import values_in
from redraft_tasks.families.repository.noise import Comparison
from redraft_tasks.families.repository.stored import Spec

FASTER = Spec(folder="", run="", metric="seconds", is_lower_better=True)
HIGHER = Spec(folder="", run="", metric="score", is_lower_better=False)
TIMINGS = {
    "normal": lambda draw: draw.gauss(1, 0.05),
    "heavy tail": lambda draw: 1 + draw.paretovariate(2) / 50,
    "two speeds": lambda draw: draw.choice([1, 2]) + draw.random() / 100,
    "rounded": lambda draw: round(draw.gauss(1, 0.004), 2),
}


def gains(timing, factor, repeats, trials):
    draw = random.Random(0)

    def runs(scale):
        return [scale * timing(draw) for _ in range(repeats)]

    return sum(Comparison(runs(1), runs(factor)).is_gain(FASTER) for _ in range(trials))


@pytest.mark.parametrize("repeats", [4, 8])
@pytest.mark.parametrize("timing", TIMINGS)
def test_a_change_of_nothing_is_rarely_a_gain(timing, repeats):
    assert gains(TIMINGS[timing], 1, repeats, 400) <= 14


def test_a_gain_of_three_times_the_noise_is_found():
    assert gains(TIMINGS["normal"], 0.85, 8, 100) >= 95


@given(st.sampled_from([FASTER, HIGHER]), *[st.integers(-50, 50)] * 3)
def test_points_rank_as_the_metric_does(spec, start, one, other):
    assert spec.points(start, start) == 0
    assert (spec.points(start, one) > spec.points(start, other)) == (spec.gain(other, one) > 0)


def test_only_whole_lines_give_the_metric():
    lines = "t: 1", "t=2e-3\r", "\x1b[1m  t : -.5\x1b[0m", "best t: 4", "t: 5 ms", "t: 1,5", "tt: 7"
    assert values_in("\n".join(lines), "t") == [1, 0.002, -0.5]
