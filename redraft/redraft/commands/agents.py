"""`eval` and `synth rollouts`: one loop, one record and one set of flags."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from redraft import arex
from redraft.agents import plan_batch, raise_for_failures, run_batch, with_default_teacher
from redraft.commands.report import show_report
from redraft.output import AsFlags, DryRun, Json, SavePath, output_folder, print_json
from redraft.planning import track_settings
from redraft.presets import merge
from redraft_core.config import read_yaml
from redraft_core.console import say
from redraft_core.errors import UsageError
from redraft_core.run import MANIFEST, Location
from redraft_core.settings import JUDGE, RunSettings, defining
from redraft_tasks.tracks import TRACKS, find_track, open_track

Tracks = Annotated[
    str,
    Parameter(
        help="Tracks from `redraft list`, or folders that each hold a task or tasks. Most "
        "have other defaults than those below: see --dry-run."
    ),
]
Flags = Annotated[RunSettings | None, AsFlags]
Config = Annotated[
    Path | None, Parameter(help="A YAML file of these settings, which flags override.")
]


Roles = Annotated[arex.RoleFlags | None, AsFlags]
Plan = dict[str, RunSettings]


def evaluate(
    *tracks: Tracks,
    flags: Flags = None,
    role_flags: Roles = None,
    config: Config = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    _run(_plan(tracks, flags, role_flags, config), save_path, dry_run, json)


def rollouts(
    *tracks: Tracks,
    flags: Flags = None,
    role_flags: Roles = None,
    config: Config = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    plan = _plan(tracks, flags, role_flags, config)
    _run(
        {name: with_default_teacher(each) for name, each in plan.items()}, save_path, dry_run, json
    )


def _plan(
    names: Sequence[str], flags: RunSettings | None, roles: Roles, config: Path | None
) -> Plan:
    if not names:
        raise UsageError(f"Name a track ({', '.join(TRACKS)}) or a folder of tasks.")
    given = merge(arex.from_flags(roles), flags.model_dump(exclude_unset=True) if flags else {})
    file, origin = read_yaml(config) if config else {}, config or "Settings"
    plan = {name: track_settings(name, given, file, origin) for name in map(arex.track_name, names)}
    if any(each.data_path for each in plan.values()) and len(plan.keys() & TRACKS.keys()) != 1:
        raise UsageError(f"--data-path is for exactly one of the tracks {', '.join(TRACKS)}.")
    return plan


def _run(plan: Plan, save_path: Path | None, dry_run: bool, json: bool) -> None:
    if dry_run:
        shown = [{"track": name, **each.model_dump(mode="json")} for name, each in plan.items()]
        print_json(shown if len(shown) > 1 else shown[0])
        return
    # Without the judge, so that a run that was regraded is still found.
    judging: Any = {"roles": {JUDGE}, "judge_prompt_file": True}
    command = {n: (defining(s.model_dump(exclude=judging)), s.data_path) for n, s in plan.items()}
    with output_folder(save_path, command) as folder:
        asyncio.run(_run_cases(plan, folder))
        say(f"The run is in {folder}.")
        raise_for_failures(show_report([folder], folder, json))


async def _run_cases(plan: Plan, folder: Path) -> None:
    """Several tracks make a run each, as their defaults differ. All are checked before any runs."""
    tracks = {name: find_track(name, settings) for name, settings in plan.items()}
    if len({track.name for track in tracks.values()}) < len(tracks):
        raise UsageError("Two of the folders have one name, which names the track. Rename one.")
    if len(plan) > 1 and (folder / MANIFEST).exists():
        raise UsageError(f"{folder} holds the run of one track. Use another --save-path.")
    async with AsyncExitStack() as stack:
        batches = []
        for name, track in tracks.items():
            tasks = await stack.enter_async_context(open_track(track, plan[name]))
            is_one_of_several = len(plan) > 1 or (folder / track.name / MANIFEST).exists()
            place = folder / track.name if is_one_of_several else folder
            batch = plan_batch({track.name: tasks}, plan[name], place)
            batch.location = Location(name, str(Path.cwd()))
            batches.append(batch)
        for batch in batches:
            await run_batch(batch)
