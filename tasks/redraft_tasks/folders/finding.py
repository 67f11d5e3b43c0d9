"""Finds the tasks in a folder."""

from pathlib import Path
from typing import Any

from redraft_core.base.errors import UsageError
from redraft_core.base.files import SPEC
from redraft_graders.cpp.problem import CONFIG, natural_order
from redraft_tasks.family import Track, TrackSpec
from redraft_tasks.folders.resources import FolderFamily
from redraft_tasks.registry import family_of
from redraft_tasks.selection import TrackSettings


def task_folders(path: Path) -> dict[Path, FolderFamily[Any]]:
    """The folder itself if it is a task, else the tasks one level below, with their families."""
    found = {each: family_of(each) for each in ([path] if family_of(path) else path.glob("[!.]*"))}
    return {each: family for each, family in found.items() if isinstance(family, FolderFamily)}


def folder_track(
    path: Path, settings: TrackSettings, only: str = "", spec: TrackSpec | None = None
) -> Track:
    """`only` names the family to take, if the folder has several."""
    inner = {each: own for each, own in task_folders(path).items() if only in ("", own.name)}
    kinds = {family.name for family in inner.values()}
    if spec and kinds - {spec.family}:
        raise UsageError(
            f"{path} holds a task of the kind '{min(kinds - {spec.family})}', and {spec.name} "
            f"takes only '{spec.family}'. Name another folder with --data-path."
        )
    if not kinds:
        if only:
            raise UsageError(f"{path} holds no task of the kind '{only}'.")
        marks = (mark for file in (SPEC, CONFIG) for mark in path.glob(f"*/*/{file}"))
        deeper = sorted({mark.parents[1] for mark in marks})
        raise UsageError(
            f"{path} holds no task: no {SPEC} or {CONFIG} is in it or one level below."
            + (f" Did you mean {deeper[0]}?" if deeper else "")
            + (_how_to_get(spec) if spec else "")
        )
    if len(kinds) > 1:
        raise UsageError(f"{path} holds tasks of several kinds. Name one, as {path}:{min(kinds)}.")
    name = spec.name if spec else path.resolve().name + (f"-{only}" if only else "")
    family = next(iter(inner.values()))
    by_name = {folder.name: folder for folder in ([path.resolve()] if path in inner else inner)}
    if path not in inner and not settings.tasks:
        by_name = family.wanted(by_name, family.narrow(settings), path)
    chosen = settings.choose(name, sorted(by_name, key=natural_order))
    return Track(name, family, [by_name[each] for each in chosen], spec=spec)


def _how_to_get(spec: TrackSpec) -> str:
    first = f"Run `redraft download {spec.name}`" if spec.fetched else "Put the tasks there"
    return f" {first}, or name the track's folder with --data-path."
