"""`eval` and `synth rollouts`: one loop, one record and one set of flags."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from redraft.agents import plan_batch, raise_for_failures, run_batch, with_default_teacher
from redraft.commands.report import show_report
from redraft.output import AsFlags, DryRun, Json, SavePath, output_folder, print_json
from redraft.presets import resolve
from redraft_core.config import read_yaml
from redraft_core.console import say
from redraft_core.errors import UsageError
from redraft_core.settings import RunSettings, defining
from redraft_tasks.folders import find_tasks, open_tracks

Tracks = Annotated[Path, Parameter(help="Folders that each hold a task, or tasks.")]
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
    _run(tracks, _settings(flags, config), save_path, dry_run, json)


def rollouts(
    *tracks: Tracks,
    flags: Flags = None,
    config: Config = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    _run(tracks, with_default_teacher(_settings(flags, config)), save_path, dry_run, json)


def _settings(flags: RunSettings | None, config: Path | None) -> RunSettings:
    return resolve(RunSettings, flags, read_yaml(config) if config else {}, config or "Settings")


def _run(
    tracks: Sequence[Path], settings: RunSettings, save_path: Path | None, dry_run: bool, json: bool
) -> None:
    if not tracks:
        raise UsageError("Name a folder of tasks. `redraft synth tasks --builtin` makes one.")
    if dry_run:
        found = {str(track): len(find_tasks(track)) for track in tracks}
        print_json({"tracks": found, **settings.model_dump(mode="json")})
        return
    with output_folder(save_path, tracks, defining(settings.model_dump())) as folder:
        asyncio.run(_run_cases(tracks, settings, folder))
        say(f"The run is in {folder}.")
        raise_for_failures(show_report([folder], folder, json))


async def _run_cases(paths: Sequence[Path], settings: RunSettings, folder: Path) -> None:
    async with open_tracks(paths, settings.backend) as tracks:
        await run_batch(plan_batch(tracks, settings, folder))
