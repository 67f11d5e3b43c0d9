from pathlib import Path

import pandas as pd
import pytest

from redraft_core.batch import Batch
from redraft_core.errors import UsageError
from redraft_core.run import cases
from redraft_core.settings import RunSettings
from redraft_synth.settings import TaskSettings
from redraft_synth.tables.builtin import TABLES
from redraft_synth.tables.defects import GROUPS
from redraft_synth.tables.tasks import make_tasks
from redraft_tasks.ml.folder import TaskFolder
from redraft_tasks.ml.teacher import RuleBasedTeacher
from redraft_tasks.tracks import find_track, open_track

TASKS = Path("tasks")


def find_tasks(path):
    return [TaskFolder(folder) for folder in find_track(path, RunSettings()).folders]


def test_every_table_gives_a_task_that_a_constant_guess_does_not_solve():
    make_tasks(TaskSettings(variants=1), TASKS)
    tasks = find_tasks(TASKS)
    assert {task.spec.source for task in tasks} == set(TABLES)
    for task in tasks:
        verdict = task.grade((task.path / "prepared/public/sample_submission.csv").read_text())
        assert (verdict.status, verdict.score) == ("ok", 0)


def test_ids_do_not_follow_the_labels():
    (task,) = make_tasks(TaskSettings(tables="iris", variants=1), TASKS)
    labels = pd.read_csv(task / "prepared/private/test.csv").target
    assert (labels != labels.shift()).sum() > 10


def test_tasks_repeat_by_seed_and_are_never_overwritten():
    make_tasks(TaskSettings(tables="wine", variants=1), TASKS)
    first = find_tasks(TASKS)[0].checksum
    make_tasks(TaskSettings(tables="wine", variants=2), TASKS)
    with pytest.raises(UsageError, match="another seed"):
        make_tasks(TaskSettings(tables="wine", seed=1), TASKS)
    one, two = (task.checksum for task in find_tasks(TASKS))
    assert first == one != two


async def test_the_teacher_mends_every_defect_from_the_feedback_alone():
    make_tasks(TaskSettings(tables="wine", variants=10), TASKS)
    met = {defect for task in find_tasks(TASKS) for defect in task.spec.defects}
    assert met == {name for group in GROUPS for name in group}
    settings = RunSettings(rounds=3)
    async with open_track(find_track(TASKS, settings), settings) as tasks:
        batch = Batch({"tasks": tasks}, settings, Path("run"))
        await batch.run({"agent": RuleBasedTeacher()})
    results = [case.stored_result() for case in cases(batch.folder, batch.manifest)]
    assert min(result.score(3) for result in results) > 60
    assert sum(result.score(1) == 0 for result in results) >= 5
