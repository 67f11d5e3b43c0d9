"""Kaggle competitions, as MLE-bench prepares and grades them."""

from collections.abc import Sequence
from pathlib import Path

from redraft_core.base.errors import UsageError
from redraft_core.base.files import SPEC
from redraft_core.loop.task import Task
from redraft_core.store.outcomes import Verdict
from redraft_core.store.run import TaskEntry
from redraft_tasks.families.competitions.lite import LITE, MLE_LITE
from redraft_tasks.family import COMPETITION
from redraft_tasks.folders.resources import FolderFamily, TaskResources
from redraft_tasks.reports import FamilyReport, RunView
from redraft_tasks.training import TrainingRules
from redraft_tasks.workspace.settings import CodingSettings


class Competitions(FolderFamily[CodingSettings]):
    suffixes = (".csv",)
    rank_name = None
    training = TrainingRules(ranks_are_points=False)

    def recognises(self, folder: Path) -> bool:
        is_prepared = (folder / "prepared").exists() and not (folder / SPEC).exists()
        return is_prepared and folder.resolve().name in LITE

    def benchmark_of(self, task: TaskEntry) -> str:
        return MLE_LITE

    async def open_tasks(
        self, folders: Sequence[Path], settings: CodingSettings, resources: TaskResources
    ) -> Sequence[Task]:
        from redraft_graders.mle.official import Mlebench
        from redraft_tasks.families.competitions.task import CompetitionTask

        workspaces = resources.workspaces
        if settings.actions != "tools":
            raise UsageError(
                "MLE-bench needs a shell, which --actions reply does not give. Use --actions tools."
            )
        official = Mlebench(folders[0].parent)
        found = await official.prepared([folder.name for folder in folders])
        for competition in found:
            await workspaces.check_can_read(Path(competition.public))
        return [CompetitionTask(competition, official, workspaces) for competition in found]

    async def grade(self, folder: Path, candidate: Path, settings: CodingSettings) -> Verdict:
        from redraft_graders.mle.official import Mlebench

        official = Mlebench(folder.absolute().parent)
        (competition,) = await official.prepared([folder.resolve().name])
        return await official.grade(competition, candidate)

    def report(self, run: RunView) -> FamilyReport:
        from redraft_tasks.families.competitions.report import report

        return report(run)


FAMILY = Competitions(COMPETITION, CodingSettings)
