from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

from redraft_core.batch import Batch
from redraft_core.errors import Failure
from redraft_core.messages import Message
from redraft_core.protocols import Origin, Reply
from redraft_core.run import find_runs
from redraft_core.settings import RunSettings
from redraft_eval.intervals import mean_interval
from redraft_eval.plot import plot_curves
from redraft_eval.summary import summarise
from redraft_eval.table import print_report
from support import NumberTask, Script, submit


async def run(name, *answers, weights=None, trained_on=(), **settings):
    replies = [submit(answer) if isinstance(answer, str) else answer for answer in answers]
    chosen = RunSettings(**{"model": "m", "rounds": 2, "concurrency": 1, **settings})
    tracks = {"numbers": [NumberTask("a"), NumberTask("b")]}
    batch = Batch(tracks, chosen, Path("runs", name), Origin(weights, None, trained_on))
    await batch.run({"agent": Script(*replies)})


def report():
    return summarise(find_runs([Path("runs")]))


async def test_the_curve_the_valid_share_and_the_paired_controls():
    await run("1", "bad", "1 60", "2 80", "1 100")
    await run("2", "bad", "bad", "1 40", "2 20", control="restart")
    await run("3", "bad", "bad", "bad", "bad", control="blind", temperature=1)
    main = report().results[0]
    assert [(p.rounds, p.score, p.tokens) for p in main.curve] == [(1, 40, 30), (2, 70, 60)]
    assert (main.score, main.valid_share, main.cases) == (70, 0.75, 2)
    assert [(d.against, d.points) for d in main.differences] == [("round 1", 30), ("restart", 60)]
    assert main.warnings == ["not compared with runs/3, where temperature was None, now 1.0"]


async def test_an_extension_that_is_cut_short_or_fails_keeps_the_earlier_scores():
    await run("1", "1 20", "1 40", rounds=1)
    with pytest.raises(OSError, match="full"):
        await run("1", "2 90", OSError("full"))
    (result,) = report().results
    assert [(p.rounds, p.score) for p in result.curve] == [(1, 30)]
    assert "extension to 2 is unfinished" in result.warnings[0]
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
        ("m (runs/2)", 2),
    ]


async def test_a_failed_case_stays_in_the_denominator():
    await run("1", "1 80", "1 80", "1 80", Failure("endpoint", "gone"))
    (result,) = report().results
    assert (result.cases, result.failed, [p.score for p in result.curve]) == (2, 1, [40, 40])


async def test_seeds_are_not_counted_as_tasks_and_listed_budgets_are_kept():
    await run("1", "99 20", "99 40", "99 60", "99 80", seeds=2, rounds="1,4")
    (result,) = report().results
    assert (result.cases, result.score, result.interval) == (4, 50, mean_interval([30, 70]))
    assert [point.rounds for point in result.curve] == [1, 4]


async def test_a_run_in_progress_is_reported_as_such_and_names_stay_text(capsys):
    with pytest.raises(OSError, match="full"):
        await run("1", "1 10", "1 10", OSError("full"), model="[red]$x_$\x1b[2J")
    print_report(report())
    printed = capsys.readouterr().out
    assert "[red]$x_$?[2J: 1 cases are unfinished" in printed
    png, svg = plot_curves(report(), Path())
    assert png.read_bytes().startswith(b"\x89PNG")
    assert "Round budget" in svg.read_text()


@pytest.mark.parametrize("tasks", [8, 24, 103])
@pytest.mark.parametrize(
    ("solved", "low", "high"), [(0.05, 100, 100), (0.5, 100, 100), (0.8, 40, 90)]
)
def test_intervals_cover_the_truth(tasks, solved, low, high):
    rng = np.random.default_rng(0)
    trials = (rng.random((3000, tasks)) < solved) * rng.uniform(low, high, (3000, tasks))
    intervals = [mean_interval(trial.tolist()) for trial in trials]
    assert fmean(a <= solved * (low + high) / 2 <= b for a, b in intervals) >= 0.93
