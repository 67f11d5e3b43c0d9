"""The settings of the tracks that a user names, from flags, the environment and a file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from redraft.settings.environment import resolve
from redraft.wiring import arex
from redraft_core.base.errors import UsageError
from redraft_core.models.settings import NO_ENDPOINT
from redraft_core.settings.presets import merge
from redraft_core.settings.yaml_files import read_yaml
from redraft_tasks.families.harness.catalogue import HARNESSES
from redraft_tasks.families.harness.settings import refuse_unfit, refuse_unused_roles
from redraft_tasks.families.tools.conditions import without_tool_settings
from redraft_tasks.settings import RunSettings
from redraft_tasks.track_defaults import over_track_defaults
from redraft_tasks.tracks import TRACKS, by_kind, kind_of_track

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


def track_settings(
    name: str,
    flags: Mapping[str, Any],
    file: Mapping[str, Any],
    origin: object,
    is_evaluation: bool = True,
) -> RunSettings:
    file = merge(file, arex.from_environment())
    # A role's checkpoint replaces the endpoint that the file or the environment gives it.
    roles = {role: NO_ENDPOINT for role, own in flags.get("roles", {}).items() if _is_served(own)}
    flags = merge({"roles": roles}, flags) if roles else flags
    return over_track_defaults(
        name, resolve(RunSettings, flags, file, origin), origin, is_evaluation
    )


def _is_served(role: object) -> bool:
    return isinstance(role, dict) and bool(role.get("checkpoint"))
