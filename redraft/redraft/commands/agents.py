"""`eval` and `synth rollouts`: one loop, one record and one set of flags."""

import asyncio
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from redraft.commands.flags import arex as arex_flags
from redraft.commands.flags.run import Config, RunFlags
from redraft.commands.flags.serving import (
    Checkpoint,
    ServeFlags,
    check_serve_flags,
    refuse_an_endpoint_too,
    serving_from,
    teacher_from,
)
from redraft.commands.output import DryRun, Json, SavePath, output_folder, print_json
from redraft.commands.report import raise_for_failures, show_report
from redraft.settings.environment import values_of
from redraft.settings.tracks import Plan, plan_tracks
from redraft.wiring.evaluation import evaluate_tracks
from redraft.wiring.own_server import OwnServeSettings
from redraft.wiring.sources import HIDDEN_LOGS, CommandWiring
from redraft.wiring.teachers import Teacher, for_rollouts, overrides, read_teachers
from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.chat.roles import JUDGE
from redraft_core.models.settings import NO_ENDPOINT
from redraft_core.settings.presets import merge
from redraft_core.settings.traits import defining
from redraft_tasks.planning import track_plans
from redraft_tasks.settings import RunSettings
from redraft_tasks.track_defaults import warn_of_missing_harnesses
from redraft_tasks.tracks import family_of_track

Tracks = Annotated[
    str,
    Parameter(help="Benchmarks from `redraft list`, or folders that hold tasks."),
]
Roles = Annotated[arex_flags.RoleFlags | None, Parameter(name="*", group="Judge and summariser")]


def evaluate(
    *tracks: Tracks,
    checkpoint: Annotated[
        tuple[str, ...],
        Parameter(
            consume_multiple=1,
            show_default=False,
            help="Checkpoint folders, adapters or Hugging Face models, in place of an endpoint. "
            "Redraft serves and evaluates each in turn.",
        ),
    ] = (),
    flags: RunFlags = None,
    role_flags: Roles = None,
    serve: ServeFlags = None,
    config: Config = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    given = _given(role_flags, flags)
    if dry_run:
        warn_of_missing_harnesses(tracks)
    refuse_an_endpoint_too(bool(checkpoint), given)
    plan = plan_tracks(tracks, given | (NO_ENDPOINT if checkpoint else {}), config)
    check_serve_flags(serve, bool(checkpoint), plan.values())
    serving = serving_from(serve)
    if dry_run:
        shown = _shown(plan.items())
        served = {"checkpoints": checkpoint, "serve": serving.model_dump(mode="json")}
        print_json(served | {"tracks": shown} if checkpoint else _one_or_all(shown))
        return
    with output_folder(save_path, _command(plan.items()), *filter(None, [checkpoint])) as folder:
        asyncio.run(evaluate_tracks(track_plans(plan, folder), folder, checkpoint, serving))
        _report(folder, json)


def rollouts(
    *tracks: Tracks,
    checkpoint: Checkpoint = None,
    flags: RunFlags = None,
    role_flags: Roles = None,
    serve: ServeFlags = None,
    teachers: Annotated[
        Path | None,
        Parameter(
            help="A YAML file that names several teachers, each an endpoint or a checkpoint."
        ),
    ] = None,
    config: Config = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    given = _given(role_flags, flags)
    if checkpoint and teachers:
        raise UsageError("Give --checkpoint or --teachers, whose file may name checkpoints.")
    own = teacher_from(checkpoint, serve, given)
    pool = read_teachers(teachers) if teachers else {"": own}
    plans = {}
    for subfolder, teacher in pool.items():
        plan = plan_tracks(tracks, given | overrides(teacher, subfolder), config, False)
        plans[subfolder] = {
            name: for_rollouts(settings, family_of_track(name).wants_baseline)
            for name, settings in plan.items()
        }
    runs = [pair for plan in plans.values() for pair in plan.items()]
    check_serve_flags(serve, bool(checkpoint), (settings for _, settings in runs))
    if dry_run:
        shown = [
            each | teacher.how_served()
            for name, teacher in pool.items()
            for each in _shown(plans[name].items())
        ]
        print_json(_one_or_all(shown))
        return
    with output_folder(save_path, _command(runs)) as folder:
        asyncio.run(_roll_out(plans, pool, folder, serving_from(serve)))
        _report(folder, json)


async def _roll_out(
    plans: Mapping[str, Plan], pool: Mapping[str, Teacher], folder: Path, serving: OwnServeSettings
) -> None:
    from redraft_synth.rollouts.run import roll_out

    found = {name: track_plans(plan, folder) for name, plan in plans.items()}
    async with CommandWiring(folder / HIDDEN_LOGS, serving) as wiring:
        models = {name: own[0].settings.model for name, own in found.items()}
        served = {name: wiring.teacher(pool[name], models[name], folder / name) for name in pool}
        await roll_out(found, served, folder, wiring)


def _given(role_flags: Roles, flags: RunFlags) -> dict[str, Any]:
    short, full = arex_flags.from_flags(role_flags), values_of(flags)
    for role, own in short.get("roles", {}).items():
        for key, value in own.items():
            if (other := full.get("roles", {}).get(role, {}).get(key, value)) != value:
                raise UsageError(
                    f"The flags give the {role} two values of {key}: {value}, {other}."
                )
    return merge(short, full)


def _one_or_all(shown: list[dict[str, Any]]) -> object:
    return shown if len(shown) > 1 else shown[0]


def _shown(runs: Iterable[tuple[str, RunSettings]]) -> list[dict[str, Any]]:
    return [{"track": name, **each.model_dump(mode="json")} for name, each in runs]


def _command(runs: Iterable[tuple[str, RunSettings]]) -> object:
    """Without the judge, so that a run that was regraded is still found."""
    judging: Any = {"roles": {JUDGE}, "judge_prompt_file": True}
    return [(n, defining(s, exclude=judging), s.data_path) for n, s in runs]


def _report(folder: Path, json: bool) -> None:
    notify(f"The run is in {folder}.")
    raise_for_failures(show_report([folder], folder, json))
