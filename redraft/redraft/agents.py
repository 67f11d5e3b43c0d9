"""Opens a run's tasks, and runs its cases."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from redraft.connections import connect_batch
from redraft_core.base.console import notify
from redraft_core.base.errors import Failure, UsageError, require_extra
from redraft_core.base.files import refuse_changes
from redraft_core.costs.spending import SpendingMeter
from redraft_core.loop.settings import Control
from redraft_core.loop.task import Task
from redraft_core.models.origin import Origin
from redraft_core.models.settings import RULE_BASED
from redraft_core.runner.batch import Batch
from redraft_core.store.dataset import CARD
from redraft_core.store.run import Location
from redraft_serving.settings import ServeSettings
from redraft_tasks.families.tools.conditions import by_condition
from redraft_tasks.family import HARNESS
from redraft_tasks.settings import RunSettings
from redraft_tasks.tracks import Track, find_track, open_track

Opened = Mapping[str, Sequence[Task]]
"""Tasks, by track."""


class _OpenWorkload(dict[str, Sequence[Task]]):
    """Tasks that another process could open as well."""

    work: "RunPlan"


@dataclass(frozen=True)
class RunPlan:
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
        opened = _OpenWorkload()
        opened.work = self
        for track in self.tracks:
            tasks = await stack.enter_async_context(open_track(track, self.settings))
            is_tools = track.kind == "tools"
            opened |= (
                by_condition(track.name, tasks, self.settings) if is_tools else {track.name: tasks}
            )
        return opened


def track_workloads(plan: Mapping[str, RunSettings], runs: Path | None = None) -> list[RunPlan]:
    """One for each track's name or folder."""
    tracks = {name: find_track(name, settings, runs) for name, settings in plan.items()}
    refuse_equal_names(tracks.values())
    return [
        RunPlan(track.name, [track], plan[name], Location(name, str(Path.cwd())))
        for name, track in tracks.items()
    ]


def refuse_equal_names(tracks: Iterable[Track]) -> None:
    for name, count in Counter(track.name for track in tracks).items():
        if count > 1:
            raise UsageError(
                f"Two folders have one name, {name}, which names the track. Rename one."
            )


def plan_batch(
    tracks: Opened,
    settings: RunSettings,
    folder: Path,
    origin: Origin | None = None,
    location: Location | None = None,
    derived: bool = False,
) -> Batch:
    if settings.is_rule_based:
        from redraft_synth import teacher

        every = (task for tasks in tracks.values() for task in tasks)
        if odd := [task.id for task in every if not teacher.can_teach(task, str(settings.model))]:
            others = "ML tasks on tables, the built-in problems and " * (
                settings.model == RULE_BASED
            )
            raise UsageError(
                f"The {settings.model} teacher knows only {others}the built-in tool environments, "
                f"and not {odd[0]}. Give --model and --base-url."
            )
        settings = settings.model_copy(update={"base_url": None})
        origin = Origin(stand_in=teacher.LABEL)
    is_foreign = any(task.family == HARNESS for own in tracks.values() for task in own)
    batch: Batch
    if settings.ray and isinstance(tracks, _OpenWorkload) and not is_foreign:
        require_extra("cluster", "Runs with --ray", "ray")
        from redraft.cluster.ray_executor import RayBatch

        batch = spread = RayBatch(tracks, settings, folder, origin, derived)
        spread.work = tracks.work
    elif is_foreign:
        from redraft_tasks.families.harness.batch import HarnessBatch

        batch = HarnessBatch(tracks, settings, folder, origin, derived)
    else:
        batch = Batch(tracks, settings, folder, origin, derived)
    batch.location = location
    return batch


def purse_for(batches: Sequence[Batch]) -> SpendingMeter:
    meter = SpendingMeter(batches[0].settings.spending_cap)
    for batch in batches:
        meter.count(batch.folder, batch.settings)
    return meter


async def run_batches(batches: Sequence[Batch], meter: SpendingMeter | None = None) -> None:
    """Run what is unfinished, in order and under one cap. A finished run asks no model."""
    meter = meter or purse_for(batches)
    for batch in batches:
        if not batch.unfinished():
            await batch.run({}, meter)
            continue
        meter.stop_if_empty()
        async with connect_batch(batch) as models:
            await batch.run(models, meter)
    if meter.spent:
        notify(f"{meter}.")


async def run_twice(
    batches: Sequence[Batch],
    most_lost: float,
    meter: SpendingMeter | None = None,
    run: Callable[[Sequence[Batch], SpendingMeter | None], Awaitable[None]] = run_batches,
) -> None:
    """For work that goes on from here. A case that always fails must not block it for good."""
    await run(batches, meter)
    if any(batch.failed() for batch in batches):
        notify("Trying the failed rollouts again.")
        await run(batches, meter)
    lost, total = sum(len(b.failed()) for b in batches), sum(batch.size for batch in batches)
    said = f"{lost} of {total} rollouts failed twice"
    if lost > 1 and lost / total > most_lost:
        fix = "The same command retries them. To go on without them, raise max_lost_share."
        raise Failure("cases", f"{said}. {fix}")
    if lost:
        notify(f"Warning: {said}, and are left out.")


async def require_played(batches: Sequence[Batch], dataset: Path) -> None:
    """Once a dataset is made, its failed cases stay as they are, and no others may be added."""
    for batch in batches:
        await batch.rebuild_results()
    if any(set(batch.unfinished()) - batch.failed() for batch in batches):
        refuse_changes(dataset, ["it was made from fewer rollouts"], f"its {CARD}")


def raise_for_failures(failed: int) -> None:
    if failed:
        raise Failure("cases", f"{failed} did not finish. The same command retries them.")
