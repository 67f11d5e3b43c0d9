"""Reports on runs of the real loop that differ in their strategy."""

import csv
import random
from pathlib import Path

import pytest
from msgspec import structs

from in_process import redraft
from redraft_core.base.errors import Failure
from redraft_core.base.intervals import difference_interval
from redraft_core.chat.replies import ContextOverflow, Usage
from redraft_eval.analysis.arms import read_arms
from redraft_eval.analysis.replay import Replay
from redraft_eval.show import sentences, tables
from simulated_runs import scripted_run, summarise
from support import submit

WIDE = {"strategy": "parallel", "width": 2}
TASKS = [f"t{n}" for n in range(12)]


def costing(answer, tokens):
    return structs.replace(submit(answer), usage=Usage(tokens - 1, 1))


async def test_strategies_are_labelled_and_their_shards_pool_only_with_their_own():
    runs = [
        await scripted_run(name, *["1 50"] * 2, tasks=name, **settings)
        for name, settings in zip("abcd", [{}, WIDE, WIDE, WIDE | {"width": 1}], strict=True)
    ]
    assert [(r.label, r.strategy, r.width, r.cases) for r in summarise(runs).results] == [
        ("m, chain", "chain", None, 1),
        ("m, parallel width 2", "parallel", 2, 2),
        ("m, parallel width 1", "parallel", 1, 1),
    ]
    alone = summarise(runs[:1])
    assert (alone.results[0].label, alone.results[0].splits, alone.strategies) == ("m", None, [])


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [((10, 10, 15, 25), (2, 60, 1.2, 32, 20)), ((40, 40, 45, 5), (1.25, 30, 2, 40, 50))],
)
async def test_at_equal_tokens_the_dearer_run_is_cut_whichever_it_is(tokens, expected):
    replies = list(map(costing, ["1 20", "2 60", "2 30", "3 40"], tokens))
    chain, wide = replies[:2], replies[2:]
    runs = [await scripted_run("w", *wide * 2, **WIDE), await scripted_run("c", *chain * 2)]
    (contest,) = summarise(runs).strategies
    assert [(s.label, s.score) for s in contest.equal_rounds.standings] == [
        ("m, chain", 60),
        ("m, parallel width 2", 40),
    ]
    first, second = contest.equal_tokens.standings
    assert (first.rounds, first.score, second.rounds, second.score, first.tokens) == pytest.approx(
        expected
    )
    assert second.tokens == pytest.approx(first.tokens)
    assert second.difference.points == pytest.approx(second.score - first.score)


async def test_a_winner_must_beat_every_other_run_with_intervals_that_hold_together():
    async def run(name, grade, **settings):
        return await scripted_run(name, *[f"1 {grade}"] * 24, tasks=TASKS, **settings)

    chain, wide = await run("c", 20), await run("w", 60, **WIDE)
    assert summarise([chain, wide]).strategies[0].equal_rounds.winner == "m, parallel width 2"
    report = summarise([chain, wide, await run("a", 61, strategy="adaptive")])
    ranking = report.strategies[0].equal_rounds
    (low, high), plain = ranking.standings[1].difference.interval, difference_interval([40] * 12)
    assert ranking.winner is None
    assert 0 < low < plain[0] < plain[1] < high
    found = sentences.findings(report.results)
    assert "Is it better?" not in found
    assert "higher than chain: parallel width 2, adaptive" in str(found["Which strategy pays?"][0])


@pytest.mark.parametrize(
    ("grade", "verdict", "interval"),
    [(43.16, "lower", "-11.7 to -0.02"), (43.2, "no clear difference", "-11.7 to 0.01")],
)
async def test_an_interval_that_ends_near_zero_shows_on_which_side(grade, verdict, interval):
    chain = await scripted_run("c", *["1 50"] * 24, tasks=TASKS)
    wide = await scripted_run("w", *[f"1 {grade}"] * 24, tasks=TASKS, **WIDE)
    other = await scripted_run("n", *[f"1 {grade}"] * 24, tasks=TASKS, model="n")
    ranking, _ = tables.of_strategies(summarise([chain, wide]).results)
    assert ranking.rows[1][-1] == interval
    results = summarise([chain, other]).results
    (found,) = sentences.findings(results)["Is it better?"]
    assert f"{verdict} (95%: {interval};" in str(found)
    (table,) = (each for each in tables.of_track(results) if each.title == "Paired differences")
    assert [row[2:5:2] for row in table.rows if row[1] == "m"] == [[verdict, interval]]


def test_five_equal_strategies_are_seldom_told_apart():
    dice, errors = random.Random(0), 0
    for _ in range(300):
        first, *others = ([dice.gauss(50, 20) for _ in range(60)] for _ in range(5))
        gaps = ([a - b for a, b in zip(other, first, strict=True)] for other in others)
        errors += any(not a <= 0 <= b for a, b in (difference_interval(g, None, 4) for g in gaps))
    assert errors <= 15


async def test_a_failed_case_makes_no_winner_and_does_not_make_its_run_look_cheap():
    down = [Failure("endpoint", "gone"), "1 50", "1 50"] * 6
    chain = await scripted_run("c", *down, tasks=TASKS)
    wide = await scripted_run("w", *["1 50"] * 24, tasks=TASKS, **WIDE)
    (contest,) = summarise([chain, wide]).strategies
    assert (contest.equal_rounds.winner, contest.equal_tokens.winner) == (None, None)
    assert [each.rounds for each in contest.equal_tokens.standings] == [2, 2]


async def test_other_settings_or_another_model_make_no_contest_and_are_named():
    chain = await scripted_run("c", *["1 50"] * 4)
    hot = await scripted_run("h", *["1 50"] * 4, temperature=1, **WIDE)
    report = summarise([chain, hot])
    assert report.strategies == []
    said = "strategy is 'parallel width 2' here and 'chain' there"
    assert said in report.results[1].warnings[0]
    others = [
        await scripted_run(name, *["1 50"] * 4, model="n", **settings)
        for name, settings in (("nc", {}), ("nw", WIDE))
    ]
    last = summarise([chain, *others]).results[-1]
    assert {d.against for d in last.differences} == {"round 1", "n, chain"}


async def test_restarts_are_the_control_of_any_strategy_and_a_blind_run_of_its_own():
    settings = [{}, WIDE, {"control": "restart"}, WIDE | {"control": "blind"}]
    runs = [await scripted_run(str(n), *["1 50"] * 4, **each) for n, each in enumerate(settings)]
    chain, wide, *_ = summarise(runs).results
    controls = [[d.against for d in r.differences if d.kind == "control"] for r in (chain, wide)]
    assert (controls, chain.warnings) == ([["restart"], ["restart", "blind"]], [])
    (said,) = summarise([runs[0], runs[3]]).results[0].warnings
    assert said.endswith("strategy is 'chain' here and 'parallel width 2' there")


async def test_a_tree_regresses_only_against_a_parent_and_its_sheet_names_it():
    rounds = "5 80", "1 10", "4 40", "2 90", "6 50", ContextOverflow("full")
    run = await scripted_run("w", *rounds, tasks="a", rounds=6, **WIDE)
    (result,) = summarise([run]).results
    assert (result.gains.regressions, result.gains.recoveries) == (2, 0)
    assert [(p.score, p.best) for p in result.curve[2:5]] == [(80, 80), (80, 90), (50, 90)]
    assert "1 round ran out of context" in result.warnings[0]
    assert "beside the best" in tables.for_terminal([result])[1].title
    redraft("report", run)
    rows = list(csv.DictReader(Path(run, "trees.csv").read_text().splitlines()))
    assert [row["parent"] for row in rows] == ["", "", "1", "2", "3", "4"]
    assert [row["round"] for row in rows if row["selected"] == "True"] == ["5"]


@pytest.mark.parametrize("settings", [WIDE, {"strategy": "greedy"}, {"strategy": "adaptive"}])
async def test_a_rule_replayed_on_a_tree_does_what_a_run_with_it_does(settings):
    rounds = "1 10", "3 30", "2 20", "2 25", "9 90"
    options = {"tasks": "a", "rounds": 5, **settings}
    whole = await scripted_run("whole", *rounds, **options)
    stopped = await scripted_run("stopped", *rounds, patience=2, **options)
    (arm,), (point,) = read_arms([whole]), summarise([stopped]).results[0].curve[-1:]
    outcome = Replay(arm, arm.finished()).outcome({"patience": 2})
    assert outcome["lost"] == 90 - point.score == 60
    assert outcome["saved"]["tokens"] == pytest.approx(1 - point.tokens / 75)
