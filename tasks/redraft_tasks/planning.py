"""Turns tracks and settings into the batches that the runner takes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from redraft_core.base.errors import UsageError
from redraft_core.loop.settings import Control
from redraft_core.loop.task import Task
from redraft_core.models.settings import Role
from redraft_core.runner.batch import Batch
from redraft_core.runner.sources import ModelSource
from redraft_core.settings.base import Settings
from redraft_core.store.run import MANIFEST, Location, read_manifest
from redraft_tasks.family import TasksByTrack, Track
from redraft_tasks.registry import FAMILIES, family_named
from redraft_tasks.settings import RunSettings
from redraft_tasks.tracks import find_track, open_track


@dataclass(frozen=True)
class RunPlan:
    """What makes one run of a model: its tracks, and the settings for them."""

    name: str
    """Its subfolder among that model's runs."""
    tracks: Sequence[Track]
    settings: RunSettings
    location: Location | None = None
    controls: Sequence[Control] = ()
    """Each adds a control run for every model that is evaluated."""
    serving: Settings | None = None
    """How a checkpoint is served for these tracks, if not as for the others."""

    async def open(self, stack: AsyncExitStack) -> TasksByTrack:
        opened: dict[str, Sequence[Task]] = {}
        for track in self.tracks:
            tasks = await stack.enter_async_context(open_track(track, self.settings))
            family = track.family
            opened |= family.by_condition(track.name, tasks, family.narrow(self.settings))
        return opened


class Wiring(Protocol):
    """Chooses the source of each role's model, and where cases are played."""

    def source(self, role: Role, agent: ModelSource | None = None) -> ModelSource: ...

    def batch(
        self,
        tasks: TasksByTrack,
        settings: RunSettings,
        folder: Path,
        agent: ModelSource | None = None,
        plan: RunPlan | None = None,
        is_derived: bool = False,
    ) -> Batch:
        """Without `agent`, the settings name its endpoint. Without `plan`, Ray is not used."""


def plan_batch(
    tasks: TasksByTrack,
    settings: RunSettings,
    folder: Path,
    sources: Mapping[str, ModelSource],
    **options: Any,
) -> Batch:
    """A batch that is played and compared as its tasks' families say."""
    names = {task.info.family for own in tasks.values() for task in own}
    for name in names:
        family_named(name).check_strategy(settings)
    stored = read_manifest(folder).settings if (folder / MANIFEST).exists() else {}
    if (settings := settings.with_faults_of(stored)).fault_mode == "retry":
        tasks = {
            track: [family_named(task.info.family).with_passing_faults(task) for task in own]
            for track, own in tasks.items()
        }
    player = next(filter(None, (family_named(name).player() for name in names)), None)
    unread = unread_settings(names, settings.model_dump())
    return Batch(tasks, settings, folder, sources, player=player, unread=unread, **options)


def unread_settings(families: Iterable[str], stored: Mapping[str, Any]) -> set[str]:
    """What cannot change the results of a run with tasks of these families and these settings.

    A role is given as `roles.NAME`. A family that is not registered may read anything.
    """
    if not (names := set(families)) <= FAMILIES.keys():
        return set()
    each = (
        {key for key in RunSettings.model_fields if not family.reads(key)} | family.unused(stored)
        for family in map(family_named, names)
    )
    return set.intersection(*each)


def track_plans(settings: Mapping[str, RunSettings], runs: Path | None = None) -> list[RunPlan]:
    """One plan for each key of `settings`, which is a track's name or a folder."""
    tracks = {name: find_track(name, own, runs) for name, own in settings.items()}
    refuse_equal_names(tracks.values())
    return [
        RunPlan(track.name, [track], settings[name], Location(name, str(Path.cwd())))
        for name, track in tracks.items()
    ]


def refuse_equal_names(tracks: Iterable[Track]) -> None:
    for name, count in Counter(track.name for track in tracks).items():
        if count > 1:
            raise UsageError(
                f"Two folders have one name, {name}, which names the track. Rename one."
            )


async def one_batch_each(
    plans: Sequence[RunPlan],
    folder: Path,
    subfolder: str,
    wiring: Wiring,
    stack: AsyncExitStack,
    agent: ModelSource | None = None,
) -> list[Batch]:
    """One model's runs. A lone track's run is the model's folder itself."""
    batches, home = [], folder / subfolder
    for plan in plans:
        track, place = _place(plan.tracks[0], home, len(plans) > 1)
        if taken := [p for p in {folder, home} - {place} if (p / MANIFEST).exists()]:
            raise UsageError(
                f"{taken[0]} holds the run of one teacher on one track. To extend it, name "
                "only those, with FOLDER:KIND for a folder that has gained a kind of task. "
                "Give the others another --save-path."
            )
        plan = replace(plan, tracks=[track])
        batches.append(wiring.batch(await plan.open(stack), plan.settings, place, agent, plan))
    return batches


def _place(track: Track, home: Path, is_one_of_several: bool) -> tuple[Track, Path]:
    if is_one_of_several or (home / track.name / MANIFEST).exists():
        return track, home / track.name
    if (home / MANIFEST).exists():
        earlier = read_manifest(home).tasks[0].track
        # The tasks' folder has since gained another kind of task, which changed the track's name.
        if track.name == f"{earlier}-{track.family.name}":
            return replace(track, name=earlier), home
    return track, home
