from pathlib import Path

import pandas as pd
import pytest

from redraft_core.base.errors import UsageError
from redraft_core.runner.batch import Batch
from redraft_core.store.run import cases
from redraft_synth.admission.drafts import write_files
from redraft_synth.admission.making import make_tasks
from redraft_synth.rollouts.teacher import RuleBasedTeacher
from redraft_synth.sources.builtin import builtin_drafts
from redraft_synth.sources.settings import TaskSettings
from redraft_synth.sources.tables.builtin import TABLES
from redraft_synth.sources.tables.defects import GROUPS
from redraft_tasks.families.ml.folder import TaskFolder
from redraft_tasks.folders.resources import TaskResources
from redraft_tasks.settings import RunSettings
from redraft_tasks.tracks import find_track, open_track
from running import run_with

TASKS = Path("tasks")


def write(**settings):
    for draft in builtin_drafts(TaskSettings(**settings)):
        write_files(TASKS / draft.name, draft.files())
    return [TaskFolder(folder) for folder in find_track(TASKS, RunSettings()).folders]


def test_every_table_gives_a_task_that_a_constant_guess_does_not_solve():
    tasks = write(tables=list(TABLES), variants=1)
    assert {task.spec.source for task in tasks} == set(TABLES)
    for task in tasks:
        verdict = task.grade((task.path / "prepared/public/sample_submission.csv").read_text())
        assert (verdict.status, verdict.score) == ("ok", 0)


def test_ids_do_not_follow_the_labels():
    (task,) = write(tables="iris", variants=1)
    labels = pd.read_csv(task.path / "prepared/private/test.csv").target
    assert (labels != labels.shift()).sum() > 10


async def test_tasks_repeat_by_seed_and_are_never_overwritten():
    async with TaskResources(RunSettings()) as resources:

        async def make(**given):
            settings = TaskSettings(tables="wine", repeats=2, **given)
            return await make_tasks(builtin_drafts(settings), resources, settings, TASKS)

        first = await make(variants=1)
        decided_at = (TASKS / "000-wine/admission.json").stat().st_mtime_ns
        both = await make(variants=2)
        with pytest.raises(UsageError, match="another seed"):
            await make(variants=1, seed=1)
        with pytest.raises(UsageError, match="thresholds"):
            await make(variants=1, min_gap=99)
    assert first["000-wine"].task == both["000-wine"].task != both["001-wine"].task
    assert (TASKS / "000-wine/admission.json").stat().st_mtime_ns == decided_at
    assert sorted(path.name for path in TASKS.glob("[!.]*")) == ["000-wine", "001-wine"]


@pytest.mark.slow
async def test_the_teacher_mends_every_defect_from_the_feedback_alone():
    met = {defect for task in write(tables="wine", variants=10) for defect in task.spec.defects}
    assert met == {name for group in GROUPS for name in group}
    settings = RunSettings(rounds=3)
    async with open_track(find_track(TASKS, settings), settings) as tasks:
        batch = Batch({"tasks": tasks}, settings, Path("run"))
        await run_with(batch, {"agent": RuleBasedTeacher()})
    results = [case.stored_result() for case in cases(batch.folder, batch.manifest)]
    assert min(result.score(3) for result in results) > 60
    assert sum(result.score(1) == 0 for result in results) >= 5


def test_firms_stay_in_one_split_and_their_names_stay_out():
    firms, _ = TABLES["grunfeld"].load()
    (task,) = write(tables="grunfeld", variants=1, levels="easy")
    train, test = (pd.read_csv(task.path / f"prepared/public/{n}.csv") for n in ("train", "test"))
    assert "firm" not in train
    known, scored = (set(part.merge(firms).firm) for part in (train, test))
    assert len(known | scored) == 11
    assert known.isdisjoint(scored)
