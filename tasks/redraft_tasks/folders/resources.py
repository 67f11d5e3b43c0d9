"""Opens task folders, with what they share: a sandbox, warm workers and the C++ judge."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

from redraft_core.base.concurrency import for_each
from redraft_core.base.console import notify, progress
from redraft_core.base.files import read_text
from redraft_core.loop.task import Task
from redraft_core.sandbox.scratch import Scratch
from redraft_core.store.outcomes import Feedback, Verdict
from redraft_tasks.family import SCRIPTED, Family, S, Track
from redraft_tasks.folders.admitted import ADMISSION, read_admission
from redraft_tasks.folders.links import refuse_links_out
from redraft_tasks.registry import family_named, family_of
from redraft_tasks.selection import TrackSettings
from redraft_tasks.workspace.settings import CodingSettings

# Sandboxes and the judge are imported on first use, since many commands need neither.
if TYPE_CHECKING:
    from redraft_graders.cpp.judge import Judge, Judgement
    from redraft_tasks.workspace.workspace import WorkspaceResources

T = TypeVar("T")


class FolderFamily(Family[S]):
    """A family in which each task is a folder."""

    rank_name: ClassVar[str | None] = "score"
    suffixes: ClassVar[Sequence[str]] = ()
    """The file suffixes that `redraft grade` accepts for a candidate. If empty, any."""

    def wanted(self, folders: dict[str, Path], settings: S, home: Path) -> dict[str, Path]:
        """Which of the tasks in `home` a run may take, if --tasks names none."""
        return folders

    async def open_task(self, folder: Path, settings: S, resources: "TaskResources") -> Task:
        raise NotImplementedError

    async def open_tasks(
        self, folders: Sequence[Path], settings: S, resources: "TaskResources"
    ) -> Sequence[Task]:
        tasks: dict[Path, Task] = {}

        async def open_one(folder: Path) -> None:
            tasks[folder] = await resources.task(folder)
            advance()

        with progress("tasks opened", len(folders)) as advance:
            await for_each(folders, open_one, len(os.sched_getaffinity(0)))
        examined = (folder for folder in folders if (folder / ADMISSION).exists())
        if doubtful := [folder for folder in examined if not tasks[folder].info.calibration]:
            notify(
                f"Warning: admission rejected {len(doubtful)} of the tasks, or their files "
                f"changed. One is {doubtful[0]}. They are used all the same. `redraft synth tasks "
                "--from-tasks` checks them again."
            )
        return [tasks[folder] for folder in folders]

    @asynccontextmanager
    async def open(
        self, track: Track, settings: S, only_grades: bool
    ) -> AsyncIterator[Sequence[Task]]:
        async with TaskResources(settings, track.name) as resources:
            yield await self.open_tasks(track.folders, settings, resources)

    async def grade(self, folder: Path, candidate: Path, settings: S) -> "Verdict | Judgement":
        """For `redraft grade`."""
        async with TaskResources(settings) as resources:
            task, text = await resources.task(folder), read_text(candidate, max_mib=16)
            with Scratch() as scratch:
                feedback, verdict = await try_candidate(task, text, scratch)
        return verdict or Verdict("invalid_submission", 0.0, message=feedback.text)


async def try_candidate(
    task: Task, candidate: str, folder: Path
) -> tuple[Feedback, Verdict | None]:
    """One round without an agent, in an empty folder. An invalid candidate has no grade."""
    from redraft_tasks.workspace.probes import no_model

    episode = task.open(folder, no_model)
    try:
        feedback = await episode.feedback(1, candidate)
        return feedback, None if feedback.rank is None else await episode.grade(1, candidate)
    finally:
        await episode.close()


class TaskResources(AsyncExitStack):
    """What the tasks that it opens share. `settings` needs the groups of all their families."""

    def __init__(self, settings: TrackSettings, track: str = "") -> None:
        from redraft_core.sandbox.choice import make_sandbox

        super().__init__()
        self.settings, self.track = settings, track
        self.sandbox = make_sandbox(settings.backend, settings.image)
        self._shared: dict[Hashable, Any] = {}
        self._judge: Judge | None = None
        self._preparing = asyncio.Lock()
        self._installed: dict[Path | None, str] = {}

    def shared(self, make: Callable[..., T], *arguments: Hashable) -> T:
        """`make(*arguments)`, called only once. Its `close`, if it has one, is awaited on exit."""
        if (key := (make, arguments)) not in self._shared:
            self._shared[key] = make(*arguments)
            if close := getattr(self._shared[key], "close", None):
                self.push_async_callback(close)
        return cast(T, self._shared[key])

    @cached_property
    def workspaces(self) -> "WorkspaceResources":
        from redraft_tasks.workspace.workspace import WorkspaceResources

        assert isinstance(self.settings, CodingSettings)
        return WorkspaceResources(self.sandbox, self.settings)

    async def task(self, folder: Path) -> Task:
        """Opens a task of any family but competitions. Raises UsageError if it is unusable."""
        from redraft_tasks.workspace.probes import NEGLIGIBLE, ProbedTask

        refuse_links_out(folder)
        # The scripted family says best what a folder lacks that no family recognises.
        family = family_of(folder) or family_named(SCRIPTED)
        assert isinstance(family, FolderFamily)
        task = await family.open_task(folder, family.narrow(self.settings), self)
        if (admission := read_admission(folder)) and admission.task == task.info.checksum:
            task.info.calibration = admission.calibration
            if family.probes_scorer and admission.calibration:
                is_strict = admission.settings.get("max_garbage", 0) <= NEGLIGIBLE
                cast(ProbedTask, task).is_trusted |= is_strict
        return task

    async def judge(self) -> "Judge":
        from redraft_graders.cpp.judge import Judge

        async with self._preparing:
            if self._judge is None:
                await (judge := Judge(self.sandbox)).toolchain.prepare()
                self._judge = judge
        return self._judge

    async def packages(self, supplies: Path | None) -> str:
        from redraft_tasks.workspace.dependencies import installed_packages

        if supplies not in self._installed:
            self._installed[supplies] = await installed_packages(self.sandbox, supplies)
        return self._installed[supplies]
