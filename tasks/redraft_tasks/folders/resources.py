"""Opens task folders, with what they share: a sandbox, warm workers and the C++ judge."""

import asyncio
from contextlib import AsyncExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import SPEC
from redraft_core.base.provenance import commit_of
from redraft_core.loop.task import Task
from redraft_core.store.outcomes import Feedback, Verdict
from redraft_graders.cpp.problem import Problem, is_problem
from redraft_tasks.families.competitions.lite import LITE
from redraft_tasks.family import Kind
from redraft_tasks.folders.admitted import read_admission
from redraft_tasks.folders.links import refuse_links_out
from redraft_tasks.settings import RunSettings

# Each family is imported when it is first used, since a command needs few of them.
if TYPE_CHECKING:
    from redraft_graders.cpp.judge import Judge
    from redraft_tasks.families.ml.runner import Runner
    from redraft_tasks.families.tools.environments.workers import EnvironmentWorkers
    from redraft_tasks.families.tools.mcp.sessions import Launcher
    from redraft_tasks.workspace.workspace import WorkspaceResources


def kind_of(folder: Path) -> Kind | None:
    has_spec = (folder / SPEC).exists()
    if (folder / "prepared").exists():
        return "competition" if folder.resolve().name in LITE and not has_spec else "table"
    if is_problem(folder):
        return "problem"
    if not has_spec:
        return None
    return "tools" if (folder / "tools.json").exists() else "scripted"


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


class TaskResources:
    def __init__(self, settings: RunSettings, is_benchmark: bool = False) -> None:
        from redraft_core.sandbox.choice import make_sandbox

        self.settings, self.sandbox = settings, make_sandbox(settings.backend, settings.image)
        self._is_benchmark = is_benchmark
        self._started = AsyncExitStack()
        self._judge: Judge | None = None
        self._launchers: dict[str, Launcher] = {}
        self._preparing = asyncio.Lock()
        self._installed: dict[Path | None, str] = {}
        self._revisions: dict[Path, str | None] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._started.aclose()

    @cached_property
    def bench(self) -> "WorkspaceResources":
        from redraft_tasks.workspace.workspace import WorkspaceResources

        return WorkspaceResources(self.sandbox, self.settings)

    @cached_property
    def hosts(self) -> "EnvironmentWorkers":
        from redraft_tasks.families.tools.environments.workers import EnvironmentWorkers

        self._started.push_async_callback((hosts := EnvironmentWorkers(self.sandbox)).close)
        return hosts

    @cached_property
    def _runner(self) -> "Runner":
        from redraft_tasks.families.ml.runner import Runner

        return self._started.push_async_exit(Runner(self.sandbox))

    async def task(self, folder: Path) -> Task:
        """Any but a competition. Raises UsageError if it cannot be worked on."""
        from redraft_tasks.workspace.probes import NEGLIGIBLE, ProbedTask

        refuse_links_out(folder, kind_of)
        openers = {"table": self._table, "problem": self._problem, "tools": self._tools}
        task = await openers.get(str(kind_of(folder)), self._scripted)(folder)
        if (admission := read_admission(folder)) and admission.task == task.info.checksum:
            task.info.calibration = admission.calibration
            if isinstance(task, ProbedTask) and task.info.calibration:
                task.is_trusted |= admission.settings.get("max_garbage", 0) <= NEGLIGIBLE
        return task

    async def judge(self) -> "Judge":
        from redraft_graders.cpp.judge import Judge

        async with self._preparing:
            if self._judge is None:
                await (judge := Judge(self.sandbox)).toolchain.prepare()
                self._judge = judge
        return self._judge

    def launcher(self, name: str) -> "Launcher":
        from redraft_tasks.families.tools.mcp.servers import read_servers

        if name not in self._launchers:
            if not (found := read_servers(self.settings.mcp).get(name)):
                raise UsageError(
                    f"The tasks of {name} need its MCP server. Name the server's file with --mcp."
                )
            from redraft_tasks.families.tools.mcp.sessions import Launcher

            self._launchers[name] = Launcher(*found)
        return self._launchers[name]

    async def _packages(self, supplies: Path | None) -> str:
        from redraft_tasks.workspace.dependencies import installed_packages

        if supplies not in self._installed:
            self._installed[supplies] = await installed_packages(self.sandbox, supplies)
        return self._installed[supplies]

    async def _tools(self, path: Path) -> Task:
        from redraft_tasks.families.tools.environments.base import PythonEnvironment
        from redraft_tasks.families.tools.folder import ToolFolder
        from redraft_tasks.families.tools.task import ToolTask

        folder, image = ToolFolder(path), self.sandbox.image
        if not folder.spec.mcp:
            return ToolTask(folder, partial(PythonEnvironment, folder, self.hosts), image)
        launcher = self.launcher(folder.spec.source)
        from redraft_tasks.families.tools.mcp.environment import McpEnvironment

        return ToolTask(folder, partial(McpEnvironment, folder, self.hosts, launcher), image)

    async def _table(self, folder: Path) -> Task:
        from redraft_tasks.families.ml.folder import TaskFolder
        from redraft_tasks.families.ml.task import MLTask

        return MLTask(TaskFolder(folder), self._runner, self.settings, await self._packages(None))

    async def _problem(self, folder: Path) -> Task:
        from redraft_tasks.families.problems import frontier
        from redraft_tasks.families.problems.task import ProblemTask

        problem, judge = Problem(folder), await self.judge()
        try:
            await judge.checker(problem)
        except Failure as failure:
            raise UsageError(failure.detail) if failure.party == "judge" else failure from None
        home = folder.absolute().parent
        if home not in self._revisions:
            is_checkout = home.match(str(frontier.PROBLEMS))
            self._revisions[home] = (
                (commit_of(home.parents[1]) or "unknown") if is_checkout else None
            )
        revision = self._revisions[home]
        is_benchmark = self._is_benchmark or revision is not None
        return ProblemTask(problem, judge, self.bench, revision, is_benchmark)

    async def _scripted(self, folder: Path) -> Task:
        from redraft_tasks.families.scripted.folder import ScriptedFolder
        from redraft_tasks.families.scripted.task import ScriptedTask

        scripted = ScriptedFolder(folder)
        for part in scripted.parts.values():
            await self.bench.check_can_read(part)
        return ScriptedTask(scripted, self.bench, await self._packages(self.bench.supplies))
