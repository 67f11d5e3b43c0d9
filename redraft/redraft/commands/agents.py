"""`eval` and `synth rollouts`: one loop, one record and one set of flags."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from redraft import arex
from redraft.agents import plan_batch, raise_for_failures, run_batches
from redraft.commands.report import show_report
from redraft.output import AsFlags, DryRun, Json, SavePath, output_folder, print_json
from redraft.planning import track_settings
from redraft.presets import merge
from redraft.teachers import for_rollouts, overrides, read_teachers
from redraft_core.config import read_yaml
from redraft_core.console import say
from redraft_core.errors import UsageError
from redraft_core.run import MANIFEST, Location, read_manifest
from redraft_core.settings import JUDGE, Endpoint, RunSettings, defining
from redraft_tasks.tracks import TRACKS, Track, by_kind, find_track, kind_of_track, open_track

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
"""By track."""


def evaluate(
    *tracks: Tracks,
    flags: Flags = None,
    role_flags: Roles = None,
    config: Config = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    _run({"": _plan(tracks, flags, role_flags, config, Endpoint())}, save_path, dry_run, json)


def rollouts(
    *tracks: Tracks,
    flags: Flags = None,
    role_flags: Roles = None,
    teachers: Annotated[
        Path | None, Parameter(help="A YAML file of several teachers' endpoints, by name.")
    ] = None,
    config: Config = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    plans = {}
    for teacher, endpoint in (read_teachers(teachers) if teachers else {"": Endpoint()}).items():
        plans[teacher] = {
            name: for_rollouts(settings, kind_of_track(name) == "research")
            for name, settings in _plan(tracks, flags, role_flags, config, endpoint).items()
        }
    _run(plans, save_path, dry_run, json)


def _plan(
    names: Sequence[str], flags: Flags, roles: Roles, config: Path | None, teacher: Endpoint
) -> Plan:
    if not names:
        raise UsageError(f"Name a track ({', '.join(TRACKS)}) or a folder of tasks.")
    given = merge(arex.from_flags(roles), flags.model_dump(exclude_unset=True) if flags else {})
    file, origin = read_yaml(config) if config else {}, config or "Settings"
    plan = {
        name: track_settings(name, given | overrides(teacher), file, origin)
        for typed in names
        for name in map(str, by_kind(arex.track_name(typed)))
    }
    if any(each.data_path for each in plan.values()) and len(plan.keys() & TRACKS.keys()) != 1:
        raise UsageError(f"--data-path is for exactly one of the tracks {', '.join(TRACKS)}.")
    return plan


def _run(plans: Mapping[str, Plan], save_path: Path | None, dry_run: bool, json: bool) -> None:
    """`plans` is by subfolder."""
    runs = [pair for plan in plans.values() for pair in plan.items()]
    if dry_run:
        shown = [{"track": name, **each.model_dump(mode="json")} for name, each in runs]
        print_json(shown if len(shown) > 1 else shown[0])
        return
    # Without the judge, so that a run that was regraded is still found.
    judging: Any = {"roles": {JUDGE}, "judge_prompt_file": True}
    command = [(n, defining(s.model_dump(exclude=judging)), s.data_path) for n, s in runs]
    with output_folder(save_path, command) as folder:
        asyncio.run(_run_cases(plans, folder))
        say(f"The run is in {folder}.")
        raise_for_failures(show_report([folder], folder, json))


async def _run_cases(plans: Mapping[str, Plan], folder: Path) -> None:
    """Each teacher and track makes a run of its own. All are checked before any runs."""
    async with AsyncExitStack() as stack:
        batches = []
        for teacher, plan in plans.items():
            home = folder / teacher
            tracks = {name: find_track(name, settings) for name, settings in plan.items()}
            if len({track.name for track in tracks.values()}) < len(tracks):
                raise UsageError("Two folders have one name, which names the track. Rename one.")
            for name, track in tracks.items():
                track, place = _place(track, home, len(plan) > 1)
                if taken := [p for p in {folder, home} - {place} if (p / MANIFEST).exists()]:
                    raise UsageError(
                        f"{taken[0]} holds the run of one teacher on one track. To extend it, name "
                        "only those, with FOLDER:KIND for a folder that has gained a kind of task. "
                        "Give the others another --save-path."
                    )
                tasks = await stack.enter_async_context(open_track(track, plan[name]))
                batches.append(plan_batch({track.name: tasks}, plan[name], place))
                batches[-1].location = Location(name, str(Path.cwd()))
        await run_batches(batches)


def _place(track: Track, home: Path, is_one_of_several: bool) -> tuple[Track, Path]:
    if is_one_of_several or (home / track.name / MANIFEST).exists():
        return track, home / track.name
    if (home / MANIFEST).exists():
        earlier = read_manifest(home).tasks[0].track
        if track.name == f"{earlier}-{track.kind}":  # Its folder has since gained another kind.
            return replace(track, name=earlier), home
    return track, home
