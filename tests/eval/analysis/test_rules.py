from pathlib import Path

import pytest

from redraft_core.base.files import checksum
from redraft_core.store.record import replay
from redraft_eval.analysis.arms import read_arms
from redraft_eval.analysis.replay import Replay
from redraft_eval.analysis.rules import Outcome, pick_rule
from simulated_runs import Drifter, scripted_run, simulated_run, summarise
from support import calls

PRICES = {"input_price": 100, "output_price": 400}


@pytest.mark.parametrize(
    "rule",
    [
        {"patience": 1},
        {"patience": 2, "min_gain": 6},
        {"max_tokens": 900},
        {"patience": 2, "max_cost": 0.2},
    ],
)
async def test_a_replayed_rule_scores_and_spends_what_a_run_with_its_flags_does(rule):
    (whole,) = read_arms([await simulated_run("whole", Drifter(looks=1), tasks=8, **PRICES)])
    replies = {}

    class Repeater:
        """Each case gets the replies that it got in the whole run."""

        async def answer(self, request):
            if len(request.messages) == 2:
                replies["left"] = iter(replay(next(cases).folder)[0].calls)
            return next(replies["left"])[1].reply

    cases = iter(whole.every_case)
    await simulated_run("stopped", Repeater(), tasks=8, **PRICES, **rule)
    full, stopped = (
        result.curve[-1] for result in summarise([Path("whole"), Path("stopped")]).results
    )
    outcome = Outcome(**Replay(whole, whole.finished()).outcome(rule))
    assert stopped.tokens < full.tokens
    assert outcome.lost == pytest.approx(full.score - stopped.score)
    assert outcome.saved["tokens"] == pytest.approx(1 - stopped.tokens / full.tokens)
    assert outcome.saved["cost"] == pytest.approx(1 - stopped.cost / full.cost)


async def test_a_rule_is_picked_without_the_held_out_half_and_judged_on_it():
    picking, _ = sorted("ab", key=checksum)
    flat, late = ["5 50"] * 4, ["1 10", "1 10", "1 10", "9 90"]
    answers = [*flat, *late] if picking == "a" else [*late, *flat]
    (arm,) = read_arms([await scripted_run("1", *answers, rounds=4)])
    stopping = pick_rule(arm)
    assert stopping.flags == "--max-tokens 15"
    assert (stopping.picked_on.lost, stopping.held_out.lost) == (0, 80)
    assert stopping.held_out.saved["tokens"] == 0.75


async def test_no_rule_is_offered_where_each_would_lose_too_much():
    rising = ["1 10", "2 30", "3 50"] * 2
    (arm,) = read_arms([await scripted_run("1", *rising, rounds=3)])
    assert "none saves anything" in pick_rule(arm).why_none
    assert pick_rule(arm, max_loss=20).flags == "--patience 1 --min-gain 1"
    finish = calls(("finish", {}))
    (lone,) = read_arms([await scripted_run("2", "1 1", finish, tasks="a")])
    assert "one source" in pick_rule(lone).why_none
    (invalid,) = read_arms([await scripted_run("3", *["bad"] * 4)])
    assert "no valid candidate" in pick_rule(invalid).why_none


@pytest.mark.parametrize(("tasks", "flags"), [(4, "--patience 1"), (200, "--max-tokens 30")])
async def test_a_cap_just_past_the_slowest_case_needs_many_tasks(tasks, flags):
    answers = ["bad", "5 50", "5 50", "5 50"] * tasks
    run = await scripted_run("1", *answers, tasks=map(str, range(tasks)), rounds=4)
    assert pick_rule(read_arms([run])[0]).flags == flags
