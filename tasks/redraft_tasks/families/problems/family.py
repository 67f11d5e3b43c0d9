"""C++ problems that a judge scores on test cases."""

from pathlib import Path
from typing import TYPE_CHECKING

from redraft_core.base.console import notify
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import read_text
from redraft_core.loop.task import Task
from redraft_core.store.run import TaskEntry
from redraft_graders.cpp.problem import Problem, is_problem
from redraft_tasks.admission import AdmissionRules
from redraft_tasks.families.problems.frontier import FRONTIER_CS, revision_of
from redraft_tasks.family import PROBLEM
from redraft_tasks.folders.resources import FolderFamily, TaskResources
from redraft_tasks.reports import FamilyReport, RunView
from redraft_tasks.training import TrainingRules
from redraft_tasks.workspace.settings import CodingSettings

if TYPE_CHECKING:
    from redraft_graders.cpp.judge import Judgement
    from redraft_tasks.families.problems.task import ProblemTask


class ProblemAdmission(AdmissionRules["ProblemTask"]):
    def is_exact(self, task: "ProblemTask") -> bool:
        return task.problem.spec.exact


class Problems(FolderFamily[CodingSettings]):
    suffixes = (".cpp", ".cc", ".cxx", ".c++")
    probes_scorer = True
    training = TrainingRules(brief_shows_start=True, invalid_is_worthless=True)
    admission = ProblemAdmission()

    def recognises(self, folder: Path) -> bool:
        return is_problem(folder)

    def source_of(self, folder: Path) -> str:
        return Problem(folder).spec.source

    def text_of(self, folder: Path) -> str:
        return Problem(folder).statement

    def benchmark_of(self, task: TaskEntry) -> str | None:
        return FRONTIER_CS if task.revision else None

    async def open_task(
        self, folder: Path, settings: CodingSettings, resources: TaskResources
    ) -> Task:
        from redraft_tasks.families.problems.task import ProblemTask

        problem, judge = Problem(folder), await resources.judge()
        try:
            await judge.checker(problem)
        except Failure as failure:
            raise UsageError(failure.detail) if failure.party == "judge" else failure from None
        revision = resources.shared(revision_of, folder.absolute().parent)
        is_benchmark = resources.track == FRONTIER_CS or revision is not None
        return ProblemTask(problem, judge, resources.workspaces, revision, is_benchmark)

    async def grade(self, folder: Path, candidate: Path, settings: CodingSettings) -> "Judgement":
        problem, source = Problem(folder), read_text(candidate, max_mib=16)
        async with TaskResources(settings) as resources:
            resources.sandbox.check_hides(folder)
            judgement = await (await resources.judge()).judge(problem, source)
        if (judgement := judgement.scored_on(problem.for_grade)).was_busy:
            notify(
                "Warning: the machine was busy, so a solution that watches the clock got less done."
            )
        return judgement

    def report(self, run: RunView) -> FamilyReport:
        from redraft_tasks.families.problems.report import report

        return report(run)


FAMILY = Problems(PROBLEM, CodingSettings)
