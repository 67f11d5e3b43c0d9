import asyncio
import math
from pathlib import Path

import pytest

from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import claim
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Reply, Request
from redraft_core.loop.task import RoundRules
from redraft_core.models.origin import Origin
from redraft_core.runner.batch import Batch
from redraft_core.runner.run import run_all
from redraft_core.store.outcomes import Verdict
from redraft_core.store.record import replay
from redraft_core.store.run import cases, read_manifest
from redraft_tasks.settings import RunSettings
from running import given
from support import NumberTask, Script, submit

RUN = Path("run")


async def run(agent, tasks=None, origin=None, **settings):
    by_id = {task.info.id: task for task in tasks or [NumberTask("a"), NumberTask("b")]}
    chosen = RunSettings(**{"model": "m", "rounds": 2, "n": 1, "concurrency": 1, **settings})
    batch = Batch(
        {"numbers": [by_id[n] for n in chosen.choose("", list(by_id))]},
        chosen,
        RUN,
        given({"agent": agent}, origin),
    )
    await run_all([batch])
    return len(batch.failed())


def results():
    return [case.stored_result() for case in cases(RUN, read_manifest(RUN))]


async def test_the_score_is_the_selected_grade_not_the_best_grade():
    await run(Script(submit("1 90"), submit("2 40")))
    (result,) = results()
    assert [result.score(1), result.score(2)] == [90, 40]
    assert [spent.tokens for spent in result.spent] == [15, 15]


@pytest.mark.parametrize("method", ["grade", "grade_start"])
@pytest.mark.parametrize("score", [250, -1, math.nan, math.inf, True, "50", None])
async def test_a_score_off_the_scale_stops_the_run_and_is_never_stored(method, score):
    async def wrong(*_):
        return Verdict("ok", score)

    setattr(task := NumberTask("a"), method, wrong)
    with pytest.raises(UsageError, match=f"Task a gave the score {score!r}, .* from 0 to 100"):
        await run(Script(submit("1 50")), [task], rounds=1)
    assert not list(RUN.rglob("result.json"))
    await run(Script(), [NumberTask("a")], rounds=1)
    assert results()[0].score(1) == 50


async def test_a_score_may_miss_its_bound_by_a_rounding_error():
    await run(Script(submit("1 100.00000000000003")), rounds=1)
    assert results()[0].score(1) == pytest.approx(100)


async def test_a_case_leaves_its_selected_candidate_as_a_file():
    task, folder = NumberTask("a"), RUN / "cases/numbers/a/seed-0"
    task.rules = RoundRules(suffix=".patch")
    await run(Script(submit("bad")), [task], rounds=1)
    assert not list(folder.glob("best.*"))
    await run(Script(submit("2 40 é\r\n \n"), submit("1 90")), [task], rounds=3)
    assert (folder / "best.patch").read_bytes() == "2 40 é\r\n \n".encode()
    await run(Script(submit("3 10"), Failure("endpoint", "gone")), [task], rounds=5)
    assert (folder / "best.patch").read_bytes() == b"3 10"


async def test_a_failure_counts_as_zero_and_resuming_retries_that_step_alone():
    model = Script(submit("1 50"), Failure("endpoint", "gone"), submit("1 60"), submit("2 70"))
    assert await run(model, n=2) == 1
    assert [(r.status, r.score(2)) for r in results()] == [("failed", 0), ("done", 70)]
    assert await run(Script(submit("0 80")), n=2) == 0
    assert [(r.status, r.score(2)) for r in results()] == [("done", 50), ("done", 70)]


async def test_more_rounds_tasks_and_seeds_extend_a_run_and_pay_for_nothing_twice():
    task = NumberTask("a")
    tasks = [task, NumberTask("b")]
    await run(Script(submit("1 10")), tasks, rounds=1)
    model = Script(*[submit("2 20")] * 7)
    await run(model, tasks, n=2, seeds=2, base_url="http://127.0.0.1:1/v1")
    assert model.replies == []
    assert task.log.count("grade") == 4
    assert [r.score(1) for r in results()] == [10, 20, 20, 20]
    manifest = read_manifest(RUN)
    assert manifest.earlier_budgets == [1]
    assert "base_url was None, now 'http://127.0.0.1:1/v1'" in manifest.changes[0].what


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model": "other"}, "model was 'm', now 'other'"),
        ({"temperature": 0.5}, "temperature was None"),
        ({"extra_body": {"top_k": 5}}, "extra_body"),
        ({"control": "blind"}, "control was None"),
        ({"actions": "reply"}, "actions"),
        ({"backend": "none"}, "backend"),
        ({"roles": {"reviewer": {"model": "r"}}}, "roles.reviewer"),
        ({"origin": Origin("retrained")}, "weights changed"),
        ({"rounds": 1}, "rounds was 2 and can only grow"),
        ({"start_index": 1}, "numbers/a is no longer included"),
        ({"tasks": [NumberTask("a", checksum="new")]}, "data of task numbers/a changed"),
    ],
)
async def test_a_changed_experiment_is_refused_by_name(change, named):
    await run(Script(submit("1 1"), submit("1 1")))
    before = (RUN / "run.json").read_bytes()
    with pytest.raises(UsageError, match=named):
        await run(Script(), **change)
    assert (RUN / "run.json").read_bytes() == before


async def test_a_shuffled_sample_grows_to_all_tasks_but_not_to_another_sample():
    tasks = [NumberTask(name) for name in "abcd"]
    await run(Script(submit("1 1")), tasks, rounds=1, shuffle=True)
    with pytest.raises(UsageError, match="no longer included"):
        await run(Script(), tasks, rounds=1)
    assert await run(Script(*[submit("1 1")] * 3), tasks, rounds=1, n=None) == 0


async def test_a_judges_reply_is_never_replayed_for_another_round():
    class Judged(NumberTask):
        async def grade(self, round_number, candidate):
            reply = await self.ask("judge", Request([Message("user", candidate)]))
            return Verdict("ok", float(reply.message.content))

    right, wrong = (Reply(Message("assistant", score)) for score in ("100", "0"))
    await run(Script(submit("1"), submit("2"), right, Failure("endpoint", "gone")), [Judged()])
    await run(Script(wrong), [Judged()])
    assert [ended.grade.score for ended in results()[0].rounds] == [100, 0]


async def test_rounds_graded_before_any_failure_count_and_are_not_graded_again():
    class Judged(NumberTask):
        async def grade(self, round_number, candidate):
            reply = await self.ask("judge", Request([Message("user", candidate)]))
            return Verdict("ok", float(reply.message.content))

    def curve():
        return [None if (r := results()[0]).is_lost(n) else r.score(n) for n in (1, 2, 3)]

    said = [Reply(Message("assistant", score)) for score in ("40", "80", "90")]
    failures = Failure("sandbox", "gone"), Failure("judge", "gone")
    await run(
        Script(submit("1"), submit("2"), failures[0], said[0], failures[1]), [Judged()], rounds=3
    )
    assert (curve(), results()[0].ending) == ([40, None, None], "sandbox: gone")
    state = replay(next(RUN.rglob("seed-0")))[0]
    assert state.seconds == state.round_ends[-1]  # The judge's time is not the agent's.
    await run(Script(submit("3"), said[1], failures[1]), [Judged()], rounds=3)
    assert curve() == [40, 80, None]
    await run(Script(said[2]), [Judged()], rounds=3)
    assert curve() == [40, 80, 90]


async def test_a_first_release_run_is_told_of_corrected_prompts_and_of_the_short_wording():
    task = NumberTask()
    task.info.family = "table"
    await run(Script(submit("1 1")), [task], rounds=1)
    task.info.prompts = "corrected"
    with pytest.raises(UsageError, match=r"prompts.* anew\.$"):
        await run(Script(), [task], rounds=1)
    stored = RUN / "run.json"
    stored.write_text(stored.read_text().replace('"wording": null,', ""))
    with pytest.raises(UsageError, match=r"corrected its prompts.*CHANGELOG.*--wording short"):
        await run(Script(), [task], rounds=1)
    task.info.prompts = NumberTask().info.prompts
    assert await run(Script(submit("1 1")), [task], wording="short") == 0


async def test_cases_run_side_by_side():
    barrier = asyncio.Barrier(4)

    class Gathering:
        async def answer(self, request):
            await asyncio.wait_for(barrier.wait(), 30)
            return submit("1 5")

    await run(Gathering(), seeds=8, concurrency=4)
    assert [result.score(2) for result in results()] == [5] * 8


async def test_a_folder_in_use_or_holding_other_files_is_refused():
    with claim(RUN), pytest.raises(UsageError, match="Another command"):
        await run(Script())
    (RUN / "thesis.tex").touch()
    with pytest.raises(UsageError, match="holds other files"):
        await run(Script())


def test_a_newer_format_is_refused():
    RUN.mkdir()
    (RUN / "run.json").write_text('{"format": 3}')
    with pytest.raises(UsageError, match="needs a newer Redraft"):
        read_manifest(RUN)
