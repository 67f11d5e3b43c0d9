"""Turns the tracks that a user names into runs, each with its own settings and folder."""

from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from redraft.agents import track_workloads
from redraft.teaching import Teaching
from redraft.track_defaults import track_settings
from redraft.wiring import arex
from redraft.wiring.own_server import OwnServer
from redraft_core.base.errors import UsageError
from redraft_core.settings.presets import merge
from redraft_core.settings.yaml_files import read_yaml
from redraft_core.store.run import MANIFEST, read_manifest
from redraft_tasks.families.harness.catalogue import HARNESSES
from redraft_tasks.families.harness.settings import refuse_unfit, refuse_unused_roles
from redraft_tasks.families.tools.conditions import without_tool_settings
from redraft_tasks.settings import RunSettings
from redraft_tasks.tracks import TRACKS, Track, by_kind, kind_of_track

Plan = dict[str, RunSettings]
"""By track."""


def plan_tracks(
    names: Sequence[str], given: Mapping[str, Any], config: Path | None, is_evaluation: bool = True
) -> Plan:
    if not names:
        raise UsageError(f"Name a track ({', '.join(TRACKS)}) or a folder of tasks.")
    file, origin = read_yaml(config) if config else {}, config or "Settings"
    # Beside other tracks, such settings are for those alone.
    if is_evaluation and HARNESSES.keys() >= set(names):
        refuse_unfit(names[0], merge(file, given), origin)
        refuse_unused_roles(names, given.get("roles", ()))
    plan = {
        name: track_settings(name, given, file, origin, is_evaluation)
        for typed in names
        for name in map(str, by_kind(arex.track_name(typed)))
    }
    kinds = {name: kind_of_track(name) for name in plan}
    if "tools" in kinds.values():  # Beside other kinds, noise is for the tool tasks alone.
        plan |= {n: without_tool_settings(plan[n]) for n, k in kinds.items() if k != "tools"}
    if (
        any(each.data_path for each in plan.values())
        and len(plan.keys() & TRACKS.keys() - HARNESSES.keys()) != 1
    ):
        raise UsageError(f"--data-path is for exactly one of the tracks {', '.join(TRACKS)}.")
    return plan


async def run_plans(
    plans: Mapping[str, Plan], folder: Path, teachers: Mapping[str, OwnServer] | None = None
) -> list[Path]:
    """`plans` is by teacher. Each teacher and track makes a run. All are checked first."""
    teaching = Teaching(folder / ".logs")  # Hidden, since a run begins only in an empty folder.
    async with AsyncExitStack() as stack:
        batches = []
        for teacher, plan in plans.items():
            home = folder / teacher
            for work in track_workloads(plan, folder):
                track, place = _place(work.tracks[0], home, len(plan) > 1)
                if taken := [p for p in {folder, home} - {place} if (p / MANIFEST).exists()]:
                    raise UsageError(
                        f"{taken[0]} holds the run of one teacher on one track. To extend it, name "
                        "only those, with FOLDER:KIND for a folder that has gained a kind of task. "
                        "Give the others another --save-path."
                    )
                tasks = await replace(work, tracks=[track]).open(stack)
                server = (teachers or {}).get(teacher) or OwnServer()
                batches.append(teaching.plan(work, tasks, place, server))
        await teaching.run(batches)
    return [batch.folder for batch in batches]


def _place(track: Track, home: Path, is_one_of_several: bool) -> tuple[Track, Path]:
    if is_one_of_several or (home / track.name / MANIFEST).exists():
        return track, home / track.name
    if (home / MANIFEST).exists():
        earlier = read_manifest(home).tasks[0].track
        if track.name == f"{earlier}-{track.kind}":  # Its folder has since gained another kind.
            return replace(track, name=earlier), home
    return track, home
