"""Tasks that bring their own scoring script."""

from pathlib import Path
from typing import Any

from redraft_core.base.files import SPEC
from redraft_core.loop.task import Task
from redraft_tasks.admission import AdmissionRules
from redraft_tasks.family import SCRIPTED
from redraft_tasks.folders.resources import FolderFamily, TaskResources
from redraft_tasks.training import TrainingRules
from redraft_tasks.workspace.settings import CodingSettings


class Scripted(FolderFamily[CodingSettings]):
    linked_folder = "data"  # It may lie on another disk.
    probes_scorer = True

    @property
    def admission(self) -> AdmissionRules[Any]:
        from redraft_tasks.families.scripted.admission import ScriptedAdmission

        return ScriptedAdmission()

    @property
    def training(self) -> TrainingRules:
        from redraft_tasks.families.scripted.training import ScriptedTraining

        return ScriptedTraining(brief_shows_start=True)

    def recognises(self, folder: Path) -> bool:
        return (folder / SPEC).exists()

    def source_of(self, folder: Path) -> str:
        from redraft_tasks.families.scripted.folder import ScriptedFolder

        return ScriptedFolder(folder).spec.source

    def text_of(self, folder: Path) -> str:
        from redraft_tasks.families.scripted.folder import ScriptedFolder

        return ScriptedFolder(folder).description

    async def open_task(
        self, folder: Path, settings: CodingSettings, resources: TaskResources
    ) -> Task:
        from redraft_tasks.families.scripted.folder import ScriptedFolder
        from redraft_tasks.families.scripted.task import ScriptedTask
        from redraft_tasks.families.scripted.timed import TimedTask

        scripted, workspaces = ScriptedFolder(folder), resources.workspaces
        for part in scripted.parts.values():
            await workspaces.check_can_read(part)
        kind = TimedTask if scripted.spec.serve else ScriptedTask
        return kind(scripted, workspaces, await resources.packages(workspaces.supplies))


FAMILY = Scripted(SCRIPTED, CodingSettings)
