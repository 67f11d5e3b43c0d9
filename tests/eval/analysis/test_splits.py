"""Estimates of smaller splits from a `parallel` run, and the advice that they give."""

import json
from itertools import combinations
from random import Random
from statistics import fmean

import pytest
from msgspec import structs

from in_process import redraft
from redraft_eval.analysis.advice import advise
from redraft_eval.analysis.arms import halves
from redraft_eval.analysis.splits import Chains, Split, estimate
from simulated_agents import Agent, result, selected, task
from simulated_runs import scripted_run


def bounds(cases, run, split):
    chains = [Chains(*case, run) for case in cases]
    return [fmean(each.values()) for each in estimate(chains, split)]


def one(played, run, split, *ending, feedback_is_grade=True):
    own = structs.replace(task(0), feedback_is_grade=feedback_is_grade)
    return bounds([(own, result(played, *ending))], Split(*run), Split(*split))


def every_choice(played, run, split):
    """The score of each smaller run, in which the longer chains come first."""
    chains = [played[chain :: run.width] for chain in range(run.width)]
    depth, more = divmod(split.rounds, split.width)
    for longer in combinations([n for n, own in enumerate(chains) if len(own) > depth], more):
        others = [n for n, own in enumerate(chains) if len(own) >= depth and n not in longer]
        for shorter in combinations(others, split.width - more):
            order = [chains[n] for n in longer + shorter]
            yield selected([order[n % split.width][n // split.width] for n in range(split.rounds)])


@pytest.mark.parametrize("run", [Split(12, 4), Split(8, 3), Split(13, 5), Split(3, 1)])
def test_the_estimate_is_the_mean_over_every_choice_of_chains_with_ties_and_invalid_ones(run):
    dice = Random(0)
    every = (Split(n, w) for n in range(1, run.rounds + 2) for w in range(1, n + 1))
    for split in filter(run.contains, every):
        for _ in range(5):
            ranks = [dice.choice([None, -1, 0, 2]) for _ in range(run.rounds)]
            played = [None if rank is None else (rank, dice.uniform(0, 100)) for rank in ranks]
            expected = fmean(every_choice(played, run, split))
            assert one(played, run, split) == pytest.approx([expected] * 2)
            assert one(played, run, run)[0] == result(played).score(run.rounds)


def test_missing_rounds_give_a_range():
    played = [(1, 10), (2, 20), (3, 30)]
    assert one(played, (6, 2), (3, 1), "accepted") == [30, 30]
    assert one(played[:2], (6, 2), (3, 1), "accepted") == [10, 100]
    assert one(played, (6, 2), (2, 1), "gone", "failed") == [30, 30]
    assert one(played, (6, 2), (4, 2), "gone", "failed") == [30, 100]
    assert one([*played[:2], None], (6, 2), (2, 1), "time_spent") == [10, 100]
    assert one([*played[:2], None, None], (6, 2), (3, 1), "context_overflow") == [15, 15]


def test_a_missing_round_may_have_won_on_feedback_with_a_worse_grade():
    hesitant_and_right, sure_and_wrong = (50, 100), (99, 0)
    played = [hesitant_and_right, sure_and_wrong]
    assert one(played, (4, 2), (2, 1), "accepted", feedback_is_grade=False) == [0, 100]
    cases = [(task(n), result(played, "accepted")) for n in range(40)]
    assert advise(cases, Split(4, 2), 2).flags is None


def test_early_acceptance_biases_no_figure():
    agent, dice, run = Agent(step=3, spread=15, accepts_at=60), Random(0), Split(8, 4)
    cases = agent.cases(dice, 3000, *run)
    for split in Split(1, 1), Split(2, 2), Split(2, 1):
        (low, high), truth = bounds(cases, run, split), agent.truth(dice, *split, 6000)
        assert low - 1.5 < truth < high + 1.5
        assert (low == high) == (split.rounds == split.width)


@pytest.mark.parametrize(
    ("agent", "flags"),
    [
        (Agent(step=5.6, spread=5), "--rounds 4 --strategy chain"),
        (Agent(spread=14), "--rounds 4 --strategy parallel --width 4"),
        (Agent(spread=10, is_feedback_useless=True), None),
    ],
)
def test_the_advice_is_right_for_agents_whose_truth_is_known(agent, flags):
    dice, run = Random(0), Split(16, 4)
    advised = [advise(agent.cases(dice, 100, *run), run, 4).flags for _ in range(10)]
    assert advised.count(flags) >= 9


def test_a_plain_chain_is_not_advised_on_what_chains_did_after_a_full_context():
    played = result([(1, 10), (1, 10), None, None, (2, 90), (2, 90)])
    restarted = structs.replace(played, tallies={"overflowed_branches": 2})
    advice = advise([(task(n), restarted) for n in range(40)], Split(6, 2), 3)
    assert advice.flags == "--rounds 3 --strategy parallel --width 1"


def test_a_split_is_picked_on_one_half_and_judged_on_the_other_alone():
    tasks = [task(n) for n in range(40)]
    picking, _ = halves(tasks)
    wide, deep = [(1, 0), (2, 80), (0, 0), (0, 0)], [(1, 0), (1, 0), (2, 60), (2, 60)]
    cases = [(each, result(wide if each.source in picking else deep)) for each in tasks]
    advice = advise(cases, Split(4, 2), 2)
    assert (advice.picked, advice.against, advice.held_out.points) == (2, 1, -60)
    assert advice.flags is None


async def test_the_command_advises_for_a_budget_and_says_what_the_run_cannot_tell():
    answers = ["1 10", "1 10", "1 10", "2 90", "2 90", "2 90"] * 12
    options = {"tasks": map(str, range(12)), "rounds": 6, "strategy": "parallel", "width": 3}
    run = await scripted_run("w", *answers, **options)
    out, _ = redraft("report", run)
    assert "for 2 rounds: use --rounds 2 --strategy chain (1 chain of 2 rounds against 2" in out
    assert "cannot tell what more than 3 chains or a chain of more than 2 rounds" in out
    (row,) = json.loads(redraft("report", run, "--advise-rounds", 4, "--json")[0])["results"]
    assert (row["strategy"], row["width"]) == ("parallel", 3)
    options = [(each["width"], each["tokens"]) for each in row["splits"]["advice"]["options"]]
    assert (options, row["splits"]["advice"]["flags"]) == ([(2, 60), (3, 60)], None)
    assert "contains no split of 7 rounds" in redraft("report", run, "--advise-rounds", 7)[0]
    chain = await scripted_run("c", *["1 1"] * 4)
    assert "--strategy parallel" in redraft("report", chain, "--advise-rounds", 2, status=2)[1]
