"""`eval` and `synth rollouts`: one loop, one record and one set of flags."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from redraft.agents import plan_batch, raise_for_failures, run_batch, with_default_teacher
from redraft.commands.report import show_report
from redraft.output import AsFlags, DryRun, Json, SavePath, output_folder, print_json
from redraft.presets import resolve, track_defaults
from redraft_core.config import read_yaml
from redraft_core.console import say
from redraft_core.errors import UsageError
from redraft_core.run import MANIFEST
from redraft_core.settings import RunSettings, defining
from redraft_tasks.tracks import TRACKS, Track, find_track, open_track

Tracks = Annotated[
    str,
    Parameter(
        help="Tracks from `redraft list`, or folders that each hold a task or tasks. Coding tasks "
        "have larger defaults than those below: see --dry-run."
    ),
]
Flags = Annotated[RunSettings | None, AsFlags]
Config = Annotated[
    Path | None, Parameter(help="A YAML file of these settings, which flags override.")
]


def evaluate(
    *tracks: Tracks,
    flags: Flags = None,
    config: Config = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    _run(_plan(tracks, flags, config), save_path, dry_run, json)


def rollouts(
    *tracks: Tracks,
    flags: Flags = None,
    config: Config = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    plan = [(track, with_default_teacher(each)) for track, each in _plan(tracks, flags, config)]
    _run(plan, save_path, dry_run, json)


def _plan(
    names: Sequence[str], flags: RunSettings | None, config: Path | None
) -> list[tuple[Track, RunSettings]]:
    if not names:
        raise UsageError(f"Name a track ({', '.join(TRACKS)}) or a folder of tasks.")
    file, origin = read_yaml(config) if config else {}, config or "Settings"
    given = resolve(RunSettings, flags, file, origin)
    if given.data_path and sum(name in TRACKS for name in names) != 1:
        raise UsageError(f"--data-path is for exactly one of the tracks {', '.join(TRACKS)}.")
    tracks = [find_track(name, given) for name in names]
    if len({track.name for track in tracks}) < len(tracks):
        raise UsageError("Two of the folders have one name, which names the track. Rename one.")
    return [(t, resolve(RunSettings, flags, track_defaults(t.kind, file), origin)) for t in tracks]


def _run(
    plan: Sequence[tuple[Track, RunSettings]], save_path: Path | None, dry_run: bool, json: bool
) -> None:
    if dry_run:
        for track, settings in plan:
            print_json(
                {"tracks": {track.name: len(track.folders)}, **settings.model_dump(mode="json")}
            )
        return
    command = [(track, defining(settings.model_dump())) for track, settings in plan]
    with output_folder(save_path, command) as folder:
        asyncio.run(_run_cases(plan, folder))
        say(f"The run is in {folder}.")
        raise_for_failures(show_report([folder], folder, json))


async def _run_cases(plan: Sequence[tuple[Track, RunSettings]], folder: Path) -> None:
    """Several tracks make a run each, as their defaults differ. All are checked before any runs."""
    async with AsyncExitStack() as stack:
        batches = []
        for track, settings in plan:
            tasks = await stack.enter_async_context(open_track(track, settings))
            place = folder / track.name if len(plan) > 1 else folder
            batches.append(plan_batch({track.name: tasks}, settings, place))
        if len(plan) > 1 and (folder / MANIFEST).exists():
            raise UsageError(f"{folder} holds the run of one track. Use another --save-path.")
        for batch in batches:
            await run_batch(batch)
