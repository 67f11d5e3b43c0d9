"""The settings of the tracks that a user names, from flags, the environment and a file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from redraft.settings.environment import resolve
from redraft.wiring import arex
from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.chat.roles import USER
from redraft_core.models.settings import NO_ENDPOINT
from redraft_core.settings.presets import merge
from redraft_core.settings.yaml_files import read_yaml
from redraft_tasks.family import Family
from redraft_tasks.noise.settings import NoiseSettings
from redraft_tasks.registry import TRACKS, spec_named
from redraft_tasks.settings import RunSettings
from redraft_tasks.track_defaults import over_track_defaults, refuse_unfit
from redraft_tasks.tracks import by_kind, family_of_track, takes_noise

Plan = dict[str, RunSettings]
"""By track."""
FOR_MANY_QUESTIONS = "data_path", "tasks", "n", "start_index", "shuffle", "judge_prompt_file"
"""The keys that `ask` refuses."""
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
    tools = [name for name in tracks if takes_noise(name) and name not in TRACKS]
    # Beside tool tasks, noise is meant for those alone, since a harness takes other faults.
    noisy = tools or list(filter(takes_noise, tracks))
    harnesses = [name for name in tracks if (spec := spec_named(name)) and spec.is_tool_benchmark]
    plan = {}
    for name in tracks:
        flags = {**given, **(_NO_NOISE if noisy and name not in noisy else {})}
        shares_user = name in tools and bool(harnesses)
        own = track_settings(name, flags, file, origin, is_evaluation, shares_user)
        plan[name] = own.without_tool_settings() if tools and name not in tools else own
    if tools:
        _tell_what_harnesses_lack(harnesses, plan[tools[0]])
    with_data = [name for name in plan if name in TRACKS and families[name].reads("data_path")]
    if any(each.data_path for each in plan.values()) and len(with_data) != 1:
        raise UsageError(f"--data-path is for exactly one of the tracks {', '.join(TRACKS)}.")
    return plan


def _tell_what_harnesses_lack(harnesses: Sequence[str], tools: RunSettings) -> None:
    aids = [f"--{key}" for key in ("skills", "experience") if getattr(tools, key)]
    for name in harnesses:
        if takes_noise(name) and (tools.noise or tools.user_noise):
            notify(f"Note: beside tool tasks, {name} runs without noise. Run it alone to add some.")
        if aids:
            notify(f"Note: {name} runs without {' and '.join(aids)}, which no harness takes.")


def track_settings(
    track: str | Family[Any],
    flags: Mapping[str, Any],
    file: Mapping[str, Any],
    origin: object,
    is_evaluation: bool = True,
    shares_user: bool = False,
) -> RunSettings:
    """With `shares_user`, the role `user` is another track's, unless this one has --user-noise."""
    file = merge(file, arex.from_environment())
    roles = {role: _replaced_by(own) for role, own in flags.get("roles", {}).items()}
    flags = merge({"roles": roles}, flags) if roles else flags
    given = resolve(RunSettings, flags, file, origin)
    if shares_user and USER in given.roles and not given.user_noise:
        others = {role: own for role, own in given.roles.items() if role != USER}
        given = given.model_copy(update={"roles": others})
    return over_track_defaults(track, given, origin, is_evaluation)


def _replaced_by(role: object) -> Mapping[str, Any]:
    """A checkpoint among the flags replaces the endpoint from elsewhere, and the reverse."""
    given = role if isinstance(role, dict) else {}
    if given.get("checkpoint"):
        return NO_ENDPOINT
    return {"checkpoint": None, "serve": None} if given.get("base_url") else {}
