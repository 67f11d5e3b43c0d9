"""Gives each role of a run the source of its model, and each run its executor."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from redraft_core.base.errors import UsageError, require_extra
from redraft_core.chat.roles import AGENT, REVIEWER
from redraft_core.models.identity import Facts, facts_of
from redraft_core.models.origin import Origin
from redraft_core.models.roles import as_served
from redraft_core.models.settings import RULE_BASED, Endpoint, Role
from redraft_core.runner.batch import Batch
from redraft_core.runner.settings import BatchSettings
from redraft_core.runner.sources import ENDPOINTS, GivenModel, ModelSource, Use
from redraft_eval.live.view import shown
from redraft_tasks.family import TasksByTrack
from redraft_tasks.planning import RunPlan, plan_batch, unread_settings
from redraft_tasks.settings import RunSettings

# Serving and synthesis are imported where they are used, since most commands need neither.
if TYPE_CHECKING:
    from redraft.wiring.checkpoints import Checkpoints
    from redraft.wiring.own_server import OwnServer
    from redraft_serving.settings import ServeSettings

HIDDEN_LOGS = ".logs"
"""For the servers' logs, where a run needs its folder to be empty when it begins."""
SHOWS_LIVE_VIEW = ContextVar("shows_live_view", default=True)
"""The Python API shows only a progress bar, since the terminal is its caller's."""


@dataclass
class CommandWiring:
    """One command's. On leaving it, the servers that it has started are stopped."""

    logs: Path
    serving: "ServeSettings | None" = None
    """The command's own, from which the server of a role takes its engine."""
    _checkpoints: "Checkpoints | None" = field(default=None, init=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._checkpoints:
            await self._checkpoints.servers.aclose()

    @property
    def checkpoints(self) -> "Checkpoints":
        from redraft.wiring.checkpoints import Checkpoints

        self._checkpoints = self._checkpoints or Checkpoints(self.logs, self.serving)
        return self._checkpoints

    def teacher(self, own: "OwnServer", name: str | None, runs: Path) -> ModelSource | None:
        """None if it is an endpoint."""
        return self.checkpoints.of_teacher(own, name, runs) if own.checkpoint else None

    def source(self, role: Role, agent: ModelSource | None = None) -> ModelSource:
        if role.checkpoint:
            return self.checkpoints.of_role(role, agent)
        if agent and agent.starts_a_server and not (role.base_url or role.is_rule_based):
            return agent
        return _running_source(role)

    def batch(
        self,
        tasks: TasksByTrack,
        settings: RunSettings,
        folder: Path,
        agent: ModelSource | None = None,
        plan: RunPlan | None = None,
        is_derived: bool = False,
    ) -> Batch:
        if agent and agent.starts_a_server:
            settings = as_served(settings, *self.checkpoints.name_and_key(agent))
        elif settings.is_rule_based:
            _require_teachable(tasks, str(settings.model))
            settings = settings.model_copy(update={"base_url": None})
        families = (task.info.family for own in tasks.values() for task in own)
        unread = unread_settings(families, settings.model_dump())
        sources = {
            role: self.source(own, agent)
            for role, own in settings.roles.items()
            if f"roles.{role}" not in unread
        }
        sources[AGENT] = agent or _running_source(settings)
        if self._checkpoints:
            self._checkpoints.check_side_by_side(sources)
        location = plan and plan.location
        batch = plan_batch(
            tasks, settings, folder, sources, location=location, is_derived=is_derived
        )
        if SHOWS_LIVE_VIEW.get() and not is_derived:
            batch.view = shown
        if settings.ray and plan and not batch.player:
            require_extra("cluster", "Runs with --ray", "ray")
            from redraft.cluster.ray_executor import RayExecutor

            batch.executor = RayExecutor(plan)
        return batch


def check_can_serve(*roles: Role | None, serving: "ServeSettings | None" = None) -> None:
    """For checkpoints that only a late stage will need. It fetches their weights."""
    for role in filter(None, roles):
        if role.checkpoint:
            asyncio.run(CommandWiring(Path(), serving).source(role).check([_sole_use(role)]))


def checkpoint_facts(role: Role | None, serving: "ServeSettings | None" = None) -> Facts:
    """Its weights, and how they would be served. Nothing is known of an endpoint."""
    if not (role and role.checkpoint):
        return {}
    return facts_of(CommandWiring(Path(), serving).source(role).origin)


def _sole_use(role: Role) -> Use:
    return Use(REVIEWER, BatchSettings(roles={REVIEWER: role}))


@asynccontextmanager
async def endpoint_of(
    role: Role, logs: Path, serving: "ServeSettings | None" = None
) -> AsyncIterator[Endpoint]:
    """For a model that is asked outside a run. A checkpoint is served meanwhile."""
    if not role.checkpoint:
        yield role
        return
    async with CommandWiring(logs, serving) as wiring:
        source, use = wiring.source(role), _sole_use(role)
        await source.check([use])
        async with source.open(use) as connection:
            yield connection.endpoint or role


def _running_source(endpoint: Endpoint) -> ModelSource:
    """For a model that needs no server of ours."""
    if not endpoint.is_rule_based:
        return ENDPOINTS
    from redraft_synth.rollouts.teacher import LABEL, RuleBasedTeacher

    return GivenModel(RuleBasedTeacher(str(endpoint.model)), Origin(stand_in=LABEL))


def _require_teachable(tracks: TasksByTrack, model: str) -> None:
    from redraft_synth.rollouts.teacher import can_teach

    tasks = (task for own in tracks.values() for task in own)
    if unknown := [task.info.id for task in tasks if not can_teach(task, model)]:
        others = "ML tasks on tables, the built-in problems and " if model == RULE_BASED else ""
        raise UsageError(
            f"The {model} teacher knows only {others}the built-in tool environments, "
            f"and not {unknown[0]}. Give --model and --base-url."
        )
