import asyncio
import json
from contextlib import contextmanager
from pathlib import Path

import pytest

from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.intervals import mean_interval
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Reply, Request, Usage
from redraft_core.models.origin import Origin
from redraft_core.models.settings import Role
from redraft_core.store.outcomes import JUDGE_ERROR, Verdict
from redraft_core.store.run import find_runs
from redraft_eval.analysis.arms import read_arms
from redraft_eval.analysis.repricing import NewPrices
from redraft_eval.analysis.summary import report_of
from redraft_eval.show import sentences, tables
from simulated_runs import Drifter, scripted_run, simulated_run
from support import NumberTask, calls, write_files


class Slow(Drifter):
    async def answer(self, request):
        await asyncio.sleep(0.02)
        return await super().answer(request)


async def run(name, *answers, weights=None, trained_on=(), **settings):
    await scripted_run(name, *answers, origin=Origin(weights, None, trained_on), **settings)


@contextmanager
def stored(folder):
    """Yields a run's manifest, to be edited."""
    manifest = json.loads((folder / "run.json").read_text())
    yield manifest
    (folder / "run.json").write_text(json.dumps(manifest))


def report(**prices):
    return report_of(read_arms(find_runs([Path("runs")]), NewPrices(**prices)))


async def test_the_curve_the_valid_share_and_the_paired_controls():
    await run("1", "bad", "1 60", "2 80", "1 100")
    await run("2", "bad", "bad", "1 40", "2 20", control="restart")
    await run("3", "bad", "bad", "bad", "bad", control="blind", temperature=1)
    main = report().results[0]
    assert [(p.rounds, p.score, p.tokens) for p in main.curve] == [(1, 40, 30), (2, 70, 60)]
    assert (main.score, main.valid_share, main.cases) == (70, 0.75, 2)
    assert [(d.kind, d.against, d.points) for d in main.differences] == [
        ("rounds", "round 1", 30),
        ("control", "restart", 60),
        ("equal_tokens", "restart", 60),
    ]
    assert main.warnings == ["not compared with runs/3, as temperature is unset here and 1.0 there"]


def reflection():
    """The answers, by subject."""
    found = sentences.findings(report().results)["Is it reflection, or only more samples?"]
    return {finding.subject: finding for finding in found}


def unknown():
    return [subject for subject, finding in reflection().items() if finding.answer == "unknown"]


@pytest.mark.parametrize(
    ("ours", "theirs", "independent", "said", "short", "rounds"),
    [
        ("3", "2", False, "3 here and 2 there", "2", "3"),
        ("2", "1,3", False, "2 here and 3 there", "1", "1,3"),
        ("1,3", "2", True, "3 here and 2 there", "2", "1,2,3"),
    ],
)
async def test_a_control_of_another_budget_is_compared_once_extended_as_advised(
    ours, theirs, independent, said, short, rounds
):
    async def play(name, rounds):
        own = {"control": "restart" if name == "2" else None, "independent_budgets": independent}
        await run(name, *["1 50"] * 12, rounds=rounds, **own)

    def controls():
        return [gap.rounds for gap in report().results[0].differences if gap.kind == "control"]

    await play("1", ours)
    await play("2", theirs)
    step = f"To compare them, extend runs/{short} with --rounds {rounds}"
    expected = f"not compared with runs/2, as budget is {said}. {step}"
    assert (report().results[0].warnings, controls()) == ([expected], [])
    await play(short, rounds)
    assert controls() == [3]


async def test_a_control_that_differs_in_more_than_its_budget_is_not_to_be_extended():
    await run("1", *["1 50"] * 6, rounds=3, extra_body={"a": 'it\'s, now "b"'})
    await run("2", *["1 50"] * 4, control="restart", extra_body={"a": "x, now y"})
    assert report().results[0].warnings == [
        "not compared with runs/2, as extra_body.a is 'it\\'s, now \"b\"' here and 'x, now y' "
        "there; budget is 3 here and 2 there"
    ]


async def test_pooled_runs_of_two_machines_are_not_said_to_have_moved():
    for name in "ab":
        await run(name, "1 50", tasks=name, rounds=1)
    with stored(Path("runs/b")) as manifest:
        manifest["machine"]["cores"] += 1
        manifest["commit"] = "another"
    assert report().results[0].warnings == [
        "its pooled runs had different hardware; see the run.json of each",
        "its pooled runs had different versions of Redraft; see the run.json of each",
    ]


@pytest.mark.parametrize("tasks", ["a", "ab"])
async def test_a_gain_over_restarts_leaves_the_worth_of_feedback_unknown(tasks):
    rising = ["1 10", "2 50"] * 2
    await run("1", *rising, tasks=tasks)
    await run("2", *["1 10"] * 4, tasks=tasks, control="restart")
    assert unknown() == ["m against blind"]
    assert "--control blind" in reflection()["m against blind"].evidence
    await run("3", *rising, tasks=tasks, control="blind")
    assert (unknown(), reflection()["m against blind"].answer[:4]) == ([], "+0.0")


async def test_blind_is_asked_of_each_strategy_that_allows_it_and_restart_once():
    for strategy in "chain", "parallel", "greedy":
        await run(strategy, *["1 10", "2 50"] * 2, strategy=strategy)
    assert unknown() == [
        "m, chain against blind",
        "m, parallel width 2 against blind",
        "The strategies of m against restart",
    ]


async def test_restarts_are_not_asked_for_at_a_temperature_that_refuses_them():
    await run("1", *["1 10", "2 50"] * 2, temperature=0)
    assert "needs a temperature above 0" in reflection()["m against restart"].evidence


@pytest.mark.parametrize("control", ["blind", "restart"])
async def test_the_agent_of_a_control_is_not_said_to_see_its_score(control):
    task = NumberTask("a")
    task.info.feedback_is_grade = True
    await run("1", "1 10", "2 50", tasks=[task])
    await run("2", "1 10", "2 50", tasks=[task], control=control)
    assert [result.warnings for result in report().results] == [
        ["the agent sees the graded score on 1 task, so its best submission counts"],
        ["the graded score selects the submission on 1 task, so the best one counts"],
    ]


async def test_an_extension_that_is_cut_short_or_fails_keeps_the_earlier_scores():
    await run("1", "1 20", "1 40", rounds=1)
    with pytest.raises(OSError, match="full"):
        await run("1", "2 90", OSError("full"))
    (result,) = report().results
    assert [(p.rounds, p.score) for p in result.curve] == [(1, 30)]
    assert "that of 2 is unfinished" in result.warnings[0]
    await run("1", Failure("endpoint", "gone"))
    (result,) = report().results
    assert ([p.score for p in result.curve], result.failed) == ([30, 45], 1)


async def test_training_sources_and_unusable_replies_are_pointed_out():
    prose = Reply(Message("assistant", "<tool_call>submit</tool_call>"))
    await run("1", prose, "1 50", "1 50", rounds=1, trained_on=("A", "c"))
    (result,) = report().results
    assert result.warnings == ["not held out: it was trained on tasks from a"]
    assert result.replies_malformed == 1


async def test_two_checkpoints_under_one_name_are_kept_apart():
    await run("1", *["1 50"] * 4, weights="old")
    await run("2", *["1 70"] * 4, weights="new")
    await run("3", *["1 10"] * 4, weights="new", control="blind")
    old, new, _ = report().results
    assert [(r.label, len(r.differences)) for r in (old, new)] == [
        ("m (runs/1)", 1),
        ("m (runs/2)", 3),
    ]


async def test_a_failed_case_stays_in_the_denominator():
    await run("1", "1 80", "1 80", "1 80", Failure("endpoint", "gone"))
    (result,) = report().results
    assert (result.cases, result.failed, [p.score for p in result.curve]) == (2, 1, [80, 40])


async def test_seeds_are_not_counted_as_tasks_and_listed_budgets_are_kept():
    await run("1", "99 20", "99 40", "99 60", "99 80", seeds=2, rounds="1,4")
    (result,) = report().results
    assert (result.cases, result.score, result.interval) == (4, 50, mean_interval([30, 70]))
    assert [point.rounds for point in result.curve] == [1, 4]


async def test_runs_are_paired_on_equal_tasks_and_what_else_differs_is_named():
    write_files(Path("skills"), {"a/SKILL.md": "---\nname: a\ndescription: b\n---\nc"})
    await run("1", "1 10", "1 20", "1 30", "1 40", tasks="abcd", model="base", rounds=1)
    tasks = [NumberTask("a"), NumberTask("b"), NumberTask("c", checksum="other")]
    others = {"skills": "skills", "network": True, "roles": {"judge": {"model": "j"}}}
    await run("2", "1 15", "2 99", "1 35", "2 99", "1 0", "2 99", tasks=tasks, **others)
    tuned = report().results[1]
    gap = tuned.differences[-1]
    assert (gap.against, gap.points, gap.tasks, gap.rounds, gap.is_clear) == (
        "base",
        10,
        2,
        1,
        False,
    )
    said = "\n".join(tuned.warnings)
    assert "data: 1 task with other contents left out; 1 task of only one run left out" in said
    assert all(f"as base was, in its {topic}:" in said for topic in ("judge", "tools", "skills"))
    assert "at 1 round, as their budgets are 2 and 1" in said
    assert "With 3 sources, an interval holds for those sources only." in sentences.method([tuned])


async def test_a_restart_is_also_met_at_its_own_cost():
    look = calls(("look", {"at": "it"}))
    await run("1", "1 30", "2 50", look, "3 90", "99 0", rounds=3)  # The control lacks task b.
    await run("2", "1 30", "2 40", "1 10", tasks="a", rounds=3, control="restart")
    gaps = [(gap.kind, gap.rounds, gap.points) for gap in report().results[0].differences]
    assert gaps[1:] == [("control", 3, 50), ("equal_tokens", 2, 10)]


async def test_an_outage_in_a_control_is_named_beside_the_gain():
    tasks, lost = "abcdefgh", Failure("endpoint", "gone")
    await run("1", *["1 90"] * 8, tasks=tasks, rounds=1)
    await run("2", "1 90", *[lost] * 7, tasks=tasks, rounds=1, control="blind")
    finding = sentences.findings(report().results)["Is it reflection, or only more samples?"][0]
    assert finding.answer == "+78.8, no clear difference"
    assert "7 failed cases counted as 0" in finding.evidence


@pytest.mark.parametrize(("score", "is_clear"), [(90, True), (13, False)])
@pytest.mark.parametrize("failing", ["ours", "theirs", "grader"])
async def test_a_difference_is_clear_only_however_a_failure_would_end(failing, score, is_clear):
    class Broken(NumberTask):
        async def grade(self, round_number, candidate):
            return Verdict(JUDGE_ERROR, 10)

    names, lost = [f"t{n}" for n in range(40)], Failure("endpoint", "gone")
    tasks = [Broken(names[0]), *names[1:]] if failing == "grader" else names
    await run("1", lost if failing == "theirs" else "1 10", *["1 10"] * 39, tasks=tasks, rounds=1)
    ours = [f"1 {score}"] * 40
    await run("2", lost if failing == "ours" else ours[0], *ours[1:], tasks=names, rounds=1)
    (gap,) = report().results[1].differences
    assert (gap.interval[0] > 0, gap.is_clear) == (True, is_clear)


async def test_wording_sets_runs_apart_only_through_their_prompts():
    reworded = NumberTask("a")
    reworded.info.prompts = "other"
    await run("1", "1 10", tasks="a", rounds=1)
    await run("2", "1 10", tasks="a", rounds=1, wording="short", model="n")
    await run("3", "1 10", tasks="a", rounds=1, wording="short", control="blind")
    await run("4", "1 10", tasks=[reworded], rounds=1, control="restart")
    await run("5", "1 10", tasks=[reworded], rounds=1, model="o")
    first, short, *_, unlike = report().results
    assert ([gap.against for gap in first.differences], short.warnings) == (["blind"], [])
    assert all("the prompts" in result.warnings[0] for result in (first, unlike))


async def test_models_that_share_a_name_never_share_a_row():
    for name, grade, track in ("1", 10, "x"), ("2", 90, "x"), ("3", 80, "y"):
        await run(name, f"1 {grade}", tasks="a", track=track, rounds=1)
    rows = [[cell.partition("\n")[0] for cell in row] for row in tables.overview(report()).rows]
    assert rows == [
        ["m (runs/1)", "10.0", "-"],
        ["m (runs/2)", "90.0", "-"],
        ["m (runs/3)", "-", "80.0"],
    ]


async def test_new_prices_join_the_stored_ones_and_gpus_pass_over_a_hosted_model():
    await run("1", "1 1", tasks="a", rounds=1, input_price=3, cached_price=1, output_price=9)
    await run("2", "1 1", tasks="a", rounds=1, model="own")
    hosted, own = report(input_price=2, output_price=9).results
    assert hosted.spending.prices == {"input_price": 2, "cached_price": 1, "output_price": 9}
    hosted, own = report(gpu_hour_price=4, gpu_count=2).results
    assert (list(hosted.spending.costs), list(own.spending.costs)) == (["agent"], ["agent", "gpus"])
    with pytest.raises(UsageError, match="'jugde'"):
        report(roles={"jugde": {"input_price": 1, "output_price": 1}})


async def test_an_added_independent_budget_is_shown_once_all_its_cases_have_ended():
    await run("1", "1 20", "1 40", rounds=1, independent_budgets=True)
    with pytest.raises(OSError, match="full"):
        await run("1", "1 90", "2 90", OSError("full"), independent_budgets=True)
    (result,) = report().results
    assert (result.score, result.cases, result.unfinished) == (30, 2, 1)
    assert result.warnings == ["shown at a budget of 1, as that of 2 is unfinished"]


async def test_gains_add_up_to_the_score_and_count_setbacks():
    first = "1 20", "bad", "3 50", "4 40", "2 70"
    await run("1", *first, "1 60", "99 80", rounds=5)
    (result,) = report().results
    gains = result.gains
    assert (gains.first, gains.productive_rounds, gains.gain_per_productive_round) == (40, 1, 25)
    assert (gains.selector_loss, gains.last, result.score) == (5, 60, 60)
    assert (gains.regressions, gains.recoveries, gains.selection_gap) == (2, 2, 15)
    assert [point.active for point in result.curve] == [2, 2, 1, 1, 1]


async def test_roles_are_priced_apart_and_the_judge_stays_off_the_curve():
    class Judged(NumberTask):
        async def grade(self, round_number, candidate):
            await self.ask("judge", Request([Message("user", candidate)]))
            return await super().grade(round_number, candidate)

        def searches(self):
            return 3

    said = Reply(Message("assistant", "fine"), Usage(1000, 100, cached=500))
    task, judge = Judged(reviewed=True), {"judge": {"model": "j"}}
    await run("1", "1 10", said, said, tasks=[task], rounds=1, roles=judge, search="serper")
    (result,) = report().results
    assert (result.curve[0].tokens, result.curve[0].cost) == (1115, None)
    assert list(result.spending.usage) == ["agent", "reviewer", "judge"]
    prices = {"input_price": 1e6, "cached_price": 0, "output_price": 2e6, "search_price": 7}
    (result,) = report(**prices).results
    assert result.spending.costs == {"agent": 20, "reviewer": 700, "searches": 21, "judge": None}
    assert result.curve[0].cost == 741
    assert result.spending.unpriced == ["--roles.judge.input-price and --roles.judge.output-price"]
    (result,) = report(roles={"judge": {"input_price": 1e3, "output_price": 0}}).results
    assert result.spending.costs["judge"] == 1
    (result,) = report(**prices, roles={"reviewer": {"output_price": 0}}).results
    assert (result.spending.costs["agent"], result.spending.costs["reviewer"]) == (20, 500)
    with pytest.raises(UsageError, match="Give both --input-price and --output-price"):
        report(input_price=1)


async def test_independent_budgets_make_one_curve_from_their_own_cases():
    lost = Failure("endpoint", "gone")
    await run("1", "1 40", "1 10", "2 30", lost, "1 0", "2 50", independent_budgets=True)
    (result,) = report().results
    assert [(p.score, p.tokens, p.cases) for p in result.curve] == [(20, 15, 2), (40, 60, 2)]
    assert result.warnings == ["1 failed case of smaller budgets counted as 0 there"]
    assert sentences.curve_kind([result]) == "Each budget was run on its own."


async def test_the_six_tracks_stand_beside_figures_that_are_marked_as_published():
    await run("1", "1 100", "1 0", track="gaia", rounds=1, weights="w")
    await run("2", "1 30", "1 50", track="frontier-cs", rounds=1, weights="w", hours=2)
    await run("3", "1 0", Failure("endpoint", "gone"), track="gaia", rounds=1, model="base")
    table = tables.overview(report())
    tracks = ["mle-lite", "frontier-cs", "browsecomp", "hle", "gaia", "deepsearchqa"]
    assert table.header == ["model", *tracks]
    assert [[cell.partition("\n")[0] for cell in row] for row in table.rows] == [
        ["m", "-", "40.0", "-", "-", "50.0", "-"],
        ["base", "-", "-", "-", "-", "0.0", "-"],
        ["AREX-2, 27B", "81.8", "70.7", "84.0", "52.6", "92.2", "93.8"],
    ]
    assert ("published" in table.rows[2][0], "1 failed" in table.rows[1][5]) == (True, True)
    assert "Here: 2 of 103, 1 seed, 1 round, exact match" in "\n".join(table.notes)


async def test_gpu_time_is_shared_by_the_concurrency_that_each_round_had():
    hourly = {"gpu_hour_price": 3600, "gpu_count": 1, "tasks": 4}
    await simulated_run("runs/1", Slow(), rounds=1, concurrency=4, **hourly)
    await simulated_run("runs/1", Slow(), rounds=2, concurrency=1, **hourly)
    first, second = report().results[0].curve
    assert first.cost == pytest.approx(first.seconds / 4)
    assert second.cost - first.cost == pytest.approx(second.seconds - first.seconds)


async def test_independent_budgets_meet_another_run_at_one_that_was_run():
    await simulated_run("runs/1", Drifter(), tasks=2, rounds="1,2,4", independent_budgets=True)
    await simulated_run("runs/2", Drifter(), tasks=2, rounds=3, model="other")
    (finding,) = sentences.findings(report().results)["Is it better?"]
    assert finding.subject == "other* at 2 rounds against m"


async def test_a_cost_cap_under_changed_prices_is_pointed_out():
    for price in 1, 2:
        await run("1", "1 1", tasks="a", rounds=1, max_cost=1, input_price=price, output_price=1)
    assert "prices changed" in report().results[0].warnings[0]


@pytest.mark.parametrize("score", [0, 33.3, 50, 100, -20, 250])
def test_one_task_leaves_the_whole_scale_open(score):
    assert mean_interval([score]) == (min(0, score), max(100, score))


async def test_a_stand_ins_headline_figure_is_starred():
    stand_in = {"origin": Origin(stand_in="simulated agent"), "roles": {"judge": {"model": "j"}}}
    folder = await scripted_run("1", "1 100", "1 0", track="browsecomp", rounds=1, **stand_in)
    with stored(folder) as manifest:
        for task in manifest["tasks"]:
            task["family"] = "research"
    assert sentences.headlines(report().results) == ["m*: accuracy 50.0."]


async def test_a_run_of_an_unknown_family_is_reported_with_every_key():
    with stored(await scripted_run("1", "1 20", "1 40", rounds=1)) as manifest:
        for task in manifest["tasks"]:
            task["family"] = "from-a-later-release"
    (result,) = report().as_dict()["results"]
    own = [
        result[key] for key in ("frontier", "medals", "research", "tools", "official", "answers")
    ]
    assert (result["score"], own) == (30, [None] * 6)


async def judged_by_checkpoint(name, own_weights, judge_folder, **judge):
    folder = await scripted_run(
        name, "1 50", tasks="a", rounds=1, model=name, origin=Origin(own_weights)
    )
    with stored(folder) as manifest:
        role = Role(checkpoint=judge_folder).model_dump(mode="json")
        manifest["settings"]["roles"]["judge"] = role
        manifest["served"]["judge"] = {"quantization": "none", "engine": "transformers", **judge}


async def test_a_role_that_a_stand_in_played_is_pointed_out():
    await judged_by_checkpoint("1", "a", "tiny", weights="j", stand_in="random model")
    (warning,) = report().results[0].warnings
    assert warning == "its judge is a stand-in, so the scores mean little: random model"


@pytest.mark.parametrize(
    ("first", "second", "differ"),
    [
        (("here", "j"), ("there", "j"), False),
        (("last", "j"), ("last", "k"), True),
        (("here", "a"), ("here", "a"), False),
        (("here", "a"), ("there", "b"), False),
        (("1", "j"), ("2", "k"), True),
    ],
    ids=["moved", "same folder name", "the first agent", "each agent", "named as the agents"],
)
async def test_judges_that_are_checkpoints_are_told_apart_by_their_weights(first, second, differ):
    for name, agent, (folder, judge) in ("1", "a", first), ("2", "b", second):
        await judged_by_checkpoint(name, agent, folder, weights=judge)
    expected = "not run as 1 was, in its judge: roles.judge.weights is 'k' here and 'j' there"
    assert report().results[1].warnings == [expected] * differ


@pytest.mark.parametrize(("folder", "weights", "is_agent"), [("u", "a", True), ("m", "u", False)])
async def test_a_checkpoint_that_plays_the_user_is_known_by_its_weights(folder, weights, is_agent):
    await run("1", "1 100", tasks=["retail_1"], track="tau2", rounds=1, weights="a")
    with stored(Path("runs/1")) as manifest:
        manifest["tasks"][0]["family"] = "harness"
        manifest["settings"]["roles"]["user"] = Role(checkpoint=folder).model_dump(mode="json")
        manifest["served"]["user"] = {"weights": weights}
    assert ("also played the user" in str(report().results[0].warnings)) == is_agent
