"""The tasks that `redraft solve` makes of a folder.

No folder is recognised as one, since such a task names files of this machine to show.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from redraft_core.loop.task import Task
from redraft_tasks.family import Family, Track
from redraft_tasks.workspace.settings import CodingSettings


class Repositories(Family[CodingSettings]):
    wants_baseline = False
    measures_again = True

    @asynccontextmanager
    async def open(
        self, track: Track, settings: CodingSettings, only_grades: bool
    ) -> AsyncIterator[Sequence[Task]]:
        from redraft_tasks.families.repository.measuring import open_measurer
        from redraft_tasks.families.repository.stored import read_task
        from redraft_tasks.families.repository.task import RepositoryTask

        (folder,) = track.folders
        spec, snapshot, start = read_task(folder)
        async with open_measurer(folder, spec, snapshot, settings) as measurer:
            yield [RepositoryTask(track.name, measurer, start)]


FAMILY = Repositories("repository", CodingSettings)
