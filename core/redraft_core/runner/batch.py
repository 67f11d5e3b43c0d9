"""The cases of one run, with the sources of their models and the place where they are played."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence, Set
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import KW_ONLY, InitVar, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from redraft_core.base.files import checksum, refuse_changes, write_json
from redraft_core.chat.roles import AGENT
from redraft_core.costs.prices import RunPrices
from redraft_core.loop.prompts import PROMPTS
from redraft_core.loop.task import Task
from redraft_core.models.identity import WEIGHTS, changes, facts_of
from redraft_core.models.replicas import one_case
from redraft_core.runner.cases import (
    ModelsFor,
    Player,
    open_case,
    play_and_grade,
    store_best,
    store_result,
)
from redraft_core.runner.executors import Executor, InProcess
from redraft_core.runner.resuming import plan_manifest
from redraft_core.runner.settings import BatchSettings
from redraft_core.runner.sources import ENDPOINTS, Connection, ModelSource, Use
from redraft_core.store.record import replay
from redraft_core.store.run import MANIFEST, Case, Location, Manifest, Result, TaskEntry, cases
from redraft_core.store.skills import read_skills
from redraft_core.strategies.choice import play


def entry_of(track: str, task: Task, prompts: str = "") -> TaskEntry:
    shared = (name for name in TaskEntry.__struct_fields__ if name != "track")
    facts: dict[str, Any] = {name: getattr(task.info, name) for name in shared}
    facts.update(track=track, prompts=prompts)
    return TaskEntry(**facts)


@dataclass(eq=False)
class Batch:
    """Creating one writes nothing, and raises UsageError if it contradicts the stored run."""

    tracks: InitVar[Mapping[str, Sequence[Task]]]
    settings: BatchSettings
    folder: Path
    sources: Mapping[str, ModelSource] = field(default_factory=dict)
    """By role. If empty, each role has the endpoint in its settings."""
    _: KW_ONLY
    executor: Executor = field(default_factory=InProcess)
    player: Player | None = None
    location: Location | None = None
    unread: Set[str] = frozenset()
    """The settings that none of the tasks read. They may change when the run resumes."""
    is_derived: bool = False
    """The tasks follow from other runs, and so may be dropped when those grow."""
    view: Callable[[Path], AbstractContextManager[None]] | None = None
    """Shows the run while its cases are played, in place of a progress bar."""

    def __post_init__(self, tracks: Mapping[str, Sequence[Task]]) -> None:
        self.sources = self.sources or dict.fromkeys(self.settings.endpoints, ENDPOINTS)
        self.origin = self.sources[AGENT].origin
        self._recorded = self.settings
        self.skills = read_skills(self.settings.skill_folder)
        self.tasks: dict[TaskEntry, Task] = {}
        for track, tasks in tracks.items():
            for task in tasks:
                prompts = checksum([PROMPTS.checksum, task.info.prompts, self.skills])
                self.tasks[entry_of(track, task, prompts)] = task
        self.size = len(self.tasks) * self.settings.cases_per_task
        self.manifest = self.plan()

    @property
    def starts_a_server(self) -> bool:
        return any(source.starts_a_server for source in self.sources.values())

    @property
    def prices(self) -> RunPrices:
        return self.settings.run_prices(self.size, self.manifest.origin.serving)

    @property
    def branches_at_once(self) -> int:
        """Of each case. With several tasks, it is the cases that wait side by side."""
        return max(1, self.settings.concurrency // self.size) if len(self.tasks) == 1 else 1

    def unfinished(self) -> list[Case]:
        return [
            case
            for case in cases(self.folder, self.manifest)
            if (result := case.result()) is None or result.status == "failed"
        ]

    def failed(self) -> set[Case]:
        return {case for case in self.unfinished() if case.result()}

    def use_of(self, role: str) -> Use:
        task = min(self.tasks.values(), key=lambda task: task.rules.is_single_turn)
        return Use(role, self.settings, task, bool(self.player))

    def plan(self) -> Manifest:
        """The manifest of a new run, or of the stored one as it would go on."""
        manifest = plan_manifest(
            self.folder, self._recorded, list(self.tasks), self.origin, self.unread, self.is_derived
        )
        grader = next(iter(self.tasks.values())).info.grader
        if (self.folder / MANIFEST).exists() and grader != manifest.grader:
            what = "the judge's prompt changed" if manifest.grader else "its scoring was corrected"
            note = f"After `redraft regrade {self.folder}`, it resumes."
            refuse_changes(self.folder, [what], note=note)
        for role, own in self.settings.roles.items():
            source = self.sources.get(role)
            if own.checkpoint and source and (facts := facts_of(source.origin)):
                refuse_changes(self.folder, changes(manifest.served, {role: facts}))
                manifest.served.setdefault(role, {}).update(facts)
        manifest.location, manifest.grader = self.location, grader
        manifest.is_private = any(task.info.is_private for task in self.tasks.values())
        return manifest

    def save(self) -> None:
        write_json(self.folder / MANIFEST, self.manifest)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[dict[str, Connection]]:
        """By role. Endpoints come first, so that their mistakes show before a server starts."""
        async with AsyncExitStack() as stack:
            connections = {
                role: await stack.enter_async_context(self.sources[role].open(self.use_of(role)))
                for role in sorted(self.sources, key=lambda r: self.sources[r].starts_a_server)
            }
            self._record_agents_server(connections)
            yield connections

    async def run_case(self, case: Case, models_for: ModelsFor) -> Result:
        with one_case():
            task = self.tasks[case.task]
            loop = open_case(case, task, models_for, self.settings, self.prices, self.skills)
            player = self.player or partial(play, at_once=self.branches_at_once)
            try:
                result = await play_and_grade(case, loop, player)
            finally:
                if not self.player:  # A harness hands in its verdict, which is no candidate.
                    store_best(case, loop)
        store_result(case, result)
        return result

    async def rebuild_results(self) -> None:
        """Makes lost or damaged results again from the records, where grading needs no model."""
        for case in self.unfinished():
            if not case.latest_result():
                state = replay(case.folder)[0]
                if state.ending and state.budget == case.budget:
                    await self.run_case(case, lambda *_: {})

    def _record_agents_server(self, connections: Mapping[str, Connection]) -> None:
        """The run records what the agent's server says of itself, and where it listens."""
        agent = connections[AGENT]
        self.origin = agent.origin or self.origin
        address = agent.endpoint and agent.endpoint.base_url
        is_there = {
            r: c.endpoint and c.endpoint.base_url == address for r, c in connections.items()
        }
        for role, connection in connections.items():
            if connection.server and is_there[role] and self.origin and self.origin.weights:
                connection.server.facts[WEIGHTS] = self.origin.weights
        if self.sources[AGENT].starts_a_server:
            moved = {"base_url": address}
            roles = {
                role: own.model_copy(
                    update=moved if is_there.get(role) and not own.checkpoint else {}
                )
                for role, own in self.settings.roles.items()
            }
            self._recorded = self.settings.model_copy(update=moved | {"roles": roles})
