"""The settings of the tracks that a user names, from flags, the environment and a file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from redraft.settings.environment import resolve
from redraft.wiring import arex
from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.models.settings import NO_ENDPOINT
from redraft_core.settings.presets import merge
from redraft_core.settings.yaml_files import read_yaml
from redraft_tasks.family import Family
from redraft_tasks.noise.settings import NoiseSettings
from redraft_tasks.registry import TRACKS
from redraft_tasks.settings import RunSettings
from redraft_tasks.track_defaults import over_track_defaults, refuse_unfit
from redraft_tasks.tracks import by_kind, family_of_track, takes_noise

Plan = dict[str, RunSettings]
"""By track."""
_NO_NOISE = NoiseSettings().model_dump()


def plan_tracks(
    names: Sequence[str], given: Mapping[str, Any], config: Path | None, is_evaluation: bool = True
) -> Plan:
    if not names:
        raise UsageError(f"Name a track ({', '.join(TRACKS)}) or a folder of tasks.")
    file, origin = read_yaml(config) if config else {}, config or "Settings"
    if is_evaluation:
        refuse_unfit(names, merge(file, given), origin, given.get("roles", ()))
    tracks = [str(name) for typed in names for name in by_kind(arex.track_name(typed))]
    families = {name: family_of_track(name) for name in tracks}
    noisy = list(filter(takes_noise, tracks))
    # Beside tool tasks, noise is meant for those alone, since a harness takes other faults.
    noisy = [name for name in noisy if name not in TRACKS] or noisy
    spared = [name for name in tracks if noisy and name not in noisy]
    flags = {name: {**given, **(_NO_NOISE if name in spared else {})} for name in tracks}
    plan = {name: track_settings(name, flags[name], file, origin, is_evaluation) for name in tracks}
    plan |= {name: plan[name].without_tool_settings() for name in spared}
    if any(plan[name].noise or plan[name].user_noise for name in noisy):
        for name in filter(takes_noise, spared):
            notify(f"Note: beside tool tasks, {name} runs without noise. Run it alone to add some.")
    with_data = [name for name in plan if name in TRACKS and families[name].reads("data_path")]
    if any(each.data_path for each in plan.values()) and len(with_data) != 1:
        raise UsageError(f"--data-path is for exactly one of the tracks {', '.join(TRACKS)}.")
    return plan


def track_settings(
    track: str | Family[Any],
    flags: Mapping[str, Any],
    file: Mapping[str, Any],
    origin: object,
    is_evaluation: bool = True,
) -> RunSettings:
    file = merge(file, arex.from_environment())
    roles = {role: _replaced_by(own) for role, own in flags.get("roles", {}).items()}
    flags = merge({"roles": roles}, flags) if roles else flags
    return over_track_defaults(
        track, resolve(RunSettings, flags, file, origin), origin, is_evaluation
    )


def _replaced_by(role: object) -> Mapping[str, Any]:
    """A checkpoint among the flags replaces the endpoint from elsewhere, and the reverse."""
    given = role if isinstance(role, dict) else {}
    if given.get("checkpoint"):
        return NO_ENDPOINT
    return {"checkpoint": None, "serve": None} if given.get("base_url") else {}
