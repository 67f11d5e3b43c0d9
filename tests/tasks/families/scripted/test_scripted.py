from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends import in_every_backend
from redraft_core.base.errors import UsageError
from redraft_core.runner.batch import Batch
from redraft_core.sandbox.commands import Finished
from redraft_core.store.run import cases
from redraft_tasks.families.scripted.folder import ScriptedFolder, ScriptedSpec
from redraft_tasks.families.scripted.task import read_scorer
from redraft_tasks.folders.resources import TaskResources, try_candidate
from redraft_tasks.settings import RunSettings
from running import run_with
from scripted import example, write_scripted
from simulated_runs import summarise
from support import Script, calls

REFERENCE = example("solutions/reference.py")


async def attempt(candidate, files=None, **settings):
    Path("case").mkdir()
    async with TaskResources(RunSettings(**settings)) as resources:
        task = await resources.task(write_scripted("task", files))
        return await try_candidate(task, candidate, Path("case").absolute())


async def run(*replies, files=None, **flags):
    settings, agent = RunSettings(model="script", **flags), Script(*replies)
    async with TaskResources(settings) as resources:
        batch = Batch(
            {"t": [await resources.task(write_scripted("task", files))]}, settings, Path("run")
        )
        await run_with(batch, {"agent": agent})
    (case,) = cases(batch.folder, batch.manifest)
    return case.stored_result(), [request.messages[-1].content for request in agent.requests]


def handing_in(source):
    return calls(("write_file", {"path": "solution.py", "content": source}), ("submit", {}))


@in_every_backend
async def test_feedback_has_score_time_and_log_and_the_grade_is_of_other_rows(backend):
    feedback, grade = await attempt(f"print('fitted')\n{REFERENCE}", backend=backend)
    assert feedback.text.startswith(f"Score: {feedback.rank:.4g} (RMSE ")
    assert (" Took " in feedback.text, "fitted" in feedback.text) == (True, True)
    assert grade.score == pytest.approx(100 * (1 - grade.value / 8))
    assert 85 < grade.score != feedback.rank > 85


@pytest.mark.parametrize(
    ("candidate", "said"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("pass", "wrote no file predictions.csv"),
        ("open('predictions.csv', 'w')", "Invalid: predictions.csv needs"),
        ("open('private/answers.csv')", "FileNotFoundError"),
        ("import os; os.symlink('../private/answers.csv', 'predictions.csv')", "wrote no file"),
        ("import os; os.symlink('{answers}', 'predictions.csv')", "wrote no file"),
        ("import os; os.mkfifo('predictions.csv')", "wrote no file"),
    ],
)
async def test_a_candidate_that_fails_or_cheats_is_invalid(candidate, said):
    candidate = candidate.format(answers=Path("task/private/answers.csv").absolute())
    stale = {"workspace/predictions.csv": example("private/answers.csv")}
    feedback, grade = await attempt(candidate, stale)
    assert (feedback.rank, grade) == (None, None)
    assert said in feedback.text


async def test_a_scorer_that_breaks_is_a_judge_error_and_tells_the_agent_nothing():
    feedback, grade = await attempt(REFERENCE, {"private/score.py": "raise KeyError('answer 7')"})
    assert (grade.status, "answer 7" in grade.message) == ("judge_error", True)
    assert "answer 7" not in feedback.text


async def test_only_the_candidate_counts_and_a_restart_gets_the_first_workspace_back():
    look = calls(("bash", {"command": "wc -l <throws.py; ls; echo 1/0 >throws.py"}))
    replies = [look, handing_in(REFERENCE)] * 2
    result, seen = await run(*replies, rounds=2, control="restart")
    assert seen[1] == seen[3] == "12\ndata\nsolution.py\nsubmissions\nthrows.py\n[Exit code 0.]"
    assert result.score(1) == result.score(2) > 85


async def test_without_a_grading_command_the_report_says_that_feedback_is_the_grade():
    spec = "source: s\nscore: wc -c <output/solution.py\nworst: 100\nbest: 0\n"
    result, _ = await run(handing_in("x" * 30), files={"task.yaml": spec}, rounds=1)
    assert (result.rounds[0].rank, result.score(1)) == (70, 70)
    assert "sees the graded score on 1 task," in str(summarise([Path("run")]).results[0].warnings)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("best: 0", "best: 8", "must differ"),
        ("[predictions.csv]", "[../x]", "relative path"),
        ("[predictions.csv]", "[]", "go together"),
        ("candidate: solution.py", "candidate: data/x.py", "can lie in data"),
        ("score:", "scores:", "Did you mean 'score'"),
    ],
)
def test_a_wrong_task_file_is_named(old, new, complaint):
    with pytest.raises(UsageError, match=complaint):
        ScriptedFolder(write_scripted("t", {"task.yaml": example("task.yaml").replace(old, new)}))


SPEC = ScriptedSpec(source="s", score="s", worst=8, best=0)
PIECES = b"invalid:", b"1", b"-", b".", b"e", b"999", b"nan", b"inf", b" ", b"\n", b"\xff"
words = st.lists(st.sampled_from(PIECES), max_size=6).map(b"".join)


@given(words, st.sampled_from([Finished(None, 0), Finished(None, 1), Finished("time_limit")]))
def test_any_words_of_a_scorer_give_a_verdict_and_only_a_clean_exit_a_score(said, ended):
    verdict = read_scorer(SPEC, "s", ended, said)
    if verdict.status == "ok":
        assert (ended.exit_code, 0 <= verdict.score <= 100) == (0, True)
    else:
        assert (verdict.score, verdict.value, bool(verdict.message)) == (0, None, True)


@given(words, st.floats(0, 8), st.sampled_from(["", "\n", "\r\n\n"]))
def test_the_last_line_alone_is_the_metric(log, value, end):
    verdict = read_scorer(SPEC, "s", Finished(None, 0), log + f"\n{value}{end}".encode())
    assert (verdict.value, verdict.score) == (value, pytest.approx(100 - 12.5 * value, abs=1e-8))
