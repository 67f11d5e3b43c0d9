"""Turns a track's name, or a folder, into tasks, and keeps what they need open."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from redraft_core.base.errors import UsageError, suggest
from redraft_core.loop.task import Task
from redraft_core.models.origin import split_of
from redraft_core.store.run import TaskEntry
from redraft_tasks.family import Family, Track
from redraft_tasks.folders.finding import folder_track, task_folders
from redraft_tasks.registry import FAMILIES, TRACKS, family_named, spec_named
from redraft_tasks.settings import RunSettings


def benchmark_of(task: TaskEntry) -> str | None:
    """The benchmark that a task is from, even if the run named its folder and not the track."""
    family = family_named(task.family)
    spec = spec_named(family.without_condition(task.track))
    return family.benchmark_of(task) or (spec.name if spec and spec.is_benchmark else None)


def by_kind(name: str | Path) -> list[str | Path]:
    """A folder with tasks of several families is a track for each, named FOLDER:KIND."""
    families = () if spec_named(name) else task_folders(Path(name)).values()
    kinds = sorted({family.name for family in families})
    return [f"{name}:{kind}" for kind in kinds] if len(kinds) > 1 else [name]


def family_of_track(name: str) -> Family[Any]:
    """For a named track, this needs none of its data."""
    spec = spec_named(name)
    return family_named(spec.family) if spec else find_track(name, RunSettings()).family


def takes_noise(name: str) -> bool:
    spec = spec_named(name)
    return spec.takes_noise if spec else family_of_track(name).reads("noise")


def find_track(name: str | Path, settings: RunSettings, runs: Path | None = None) -> Track:
    """A track by its name, or the task in a folder, or the tasks in its subfolders.

    `runs` is where its runs go. Those that have begun there stay on their own data.
    """
    if spec := spec_named(name):
        data = settings.data_path or settings.data_root / name
        return spec.load(data, family_named(spec.family).narrow(settings), runs)
    folder, _, kind = str(name).rpartition(":")
    has_kind = kind in FAMILIES and not Path(name).exists()
    path, only = (Path(folder), kind) if has_kind else (Path(name), "")
    if path.is_file():
        raise UsageError(
            f"{name} is a file. Name a track or a folder of tasks. For a file of questions, name "
            f"the track `questions`, and add --data-path {name}."
        )
    if not path.is_dir():
        raise UsageError(
            f"There is no folder {name}, and no such track. {suggest(str(name), TRACKS)}"
        )
    return folder_track(path, settings, only)


def has_split(name: str | Path, split: str) -> bool:
    """Whether that folder has tool tasks in the split."""
    track = find_track(name, RunSettings())
    folders = track.folders if track.family.reads("split") else ()
    return any(split_of(track.family.source_of(folder)) == split for folder in folders)


def open_track(
    track: Track, settings: RunSettings, only_grades: bool = False
) -> AbstractAsyncContextManager[Sequence[Task]]:
    """Raises, at once or on entering, if any of its tasks cannot be worked on."""
    family, has_noise = track.family, settings.noise or settings.user_noise
    if (settings.skill_library or has_noise) and not family.reads("noise"):
        raise UsageError(
            f"Noise and skill libraries are for tool tasks, and {track.name} holds another kind. "
            "Leave out --noise, --user-noise and a library in --skills."
        )
    if settings.experience and not family.reads("experience"):
        raise UsageError(
            f"--experience is for tool tasks, and {track.name} holds another kind. Leave it out."
        )
    for key, message in family.refuses.items():
        if getattr(settings, key):
            raise UsageError(message)
    return family.open(track, family.narrow(settings), only_grades)
