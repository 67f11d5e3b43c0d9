"""Connects a run's settings to models, and runs its cases."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from redraft_core.batch import Batch
from redraft_core.calls import offered_tools
from redraft_core.client import ChatClient
from redraft_core.console import say
from redraft_core.errors import Failure, UsageError
from redraft_core.messages import Tool
from redraft_core.protocols import Model, Origin, Task
from redraft_core.run import Location
from redraft_core.settings import AGENT, RULE_BASED, Control, Endpoint, RunSettings
from redraft_core.spending import Purse
from redraft_serving.settings import ServeSettings
from redraft_synth import teacher
from redraft_tasks.tracks import Track, find_track, open_track

Opened = Mapping[str, Sequence[Task]]
"""Tasks, by track."""


@dataclass(frozen=True)
class Workload:
    """What makes one run of a model: its tracks, and the settings for them."""

    name: str
    """Its subfolder among that model's runs."""
    tracks: Sequence[Track]
    settings: RunSettings
    location: Location | None = None
    controls: Sequence[Control] = ()
    """Each makes a further run of a model under study."""
    serving: ServeSettings | None = None
    """In place of the command's own, where Redraft starts the server."""

    async def open(self, stack: AsyncExitStack) -> Opened:
        return {
            track.name: await stack.enter_async_context(open_track(track, self.settings))
            for track in self.tracks
        }


def track_workloads(plan: Mapping[str, RunSettings]) -> list[Workload]:
    """One for each track's name or folder."""
    tracks = {name: find_track(name, settings) for name, settings in plan.items()}
    refuse_equal_names(tracks.values())
    return [
        Workload(track.name, [track], plan[name], Location(name, str(Path.cwd())))
        for name, track in tracks.items()
    ]


def refuse_equal_names(tracks: Iterable[Track]) -> None:
    for name, count in Counter(track.name for track in tracks).items():
        if count > 1:
            raise UsageError(
                f"Two folders have one name, {name}, which names the track. Rename one."
            )


def is_rule_based(endpoint: Endpoint) -> bool:
    return endpoint.model == RULE_BASED


def plan_batch(
    tracks: Opened,
    settings: RunSettings,
    folder: Path,
    origin: Origin | None = None,
    location: Location | None = None,
) -> Batch:
    if is_rule_based(settings):
        if odd := [t.id for tasks in tracks.values() for t in tasks if not teacher.can_teach(t)]:
            raise UsageError(
                "The rule-based teacher knows only ML tasks on tables and the built-in problems, "
                f"and not {odd[0]}. Give --model and --base-url."
            )
        settings = settings.model_copy(update={"base_url": None})
        origin = Origin(stand_in=teacher.LABEL)
    batch = Batch(tracks, settings, folder, origin)
    batch.location = location
    return batch


@asynccontextmanager
async def connect(
    settings: RunSettings, tools: Sequence[Tool] = ()
) -> AsyncIterator[dict[str, Model]]:
    """Each role's model. Every endpoint has answered one request with its fields."""
    models: dict[str, Model] = {}
    async with AsyncExitStack() as stack:
        for role, endpoint in settings.endpoints.items():
            if is_rule_based(endpoint):
                models[role] = teacher.RuleBasedTeacher()
                continue
            models[role] = client = await stack.enter_async_context(ChatClient(endpoint))
            await client.check(tools if role == AGENT else ())
        yield models


def purse_for(batches: Sequence[Batch]) -> Purse:
    purse = Purse(batches[0].settings.spending_cap)
    for batch in batches:
        purse.count(batch.folder, batch.settings)
    return purse


async def run_batches(batches: Sequence[Batch], purse: Purse | None = None) -> None:
    """Run what is unfinished, in order and under one cap. A finished run asks no model."""
    purse = purse or purse_for(batches)
    for batch in batches:
        if not batch.unfinished():
            await batch.run({}, purse)
            continue
        purse.stop_if_empty()
        tools = list(offered_tools(next(iter(batch.tasks.values())), batch.settings).values())
        async with connect(batch.settings, tools) as models:
            if batch.origin is None and isinstance(agent := models[AGENT], ChatClient):
                batch.origin = await agent.origin()
            await batch.run(models, purse)
    if purse.spent:
        say(f"{purse}.")


def raise_for_failures(failed: int) -> None:
    if failed:
        raise Failure("cases", f"{failed} did not finish. The same command retries them.")
