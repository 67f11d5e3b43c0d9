"""`eval` and `synth rollouts`: one loop, one record and one set of flags."""

import asyncio
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from redraft.commands.flags import arex as arex_flags
from redraft.commands.flags.run import RunFlags
from redraft.commands.output import AsFlags, DryRun, Json, SavePath, output_folder, print_json
from redraft.commands.reporting import raise_for_failures, show_report
from redraft.wiring.environment import resolve
from redraft.wiring.own_server import RecipeServe
from redraft.wiring.sources import HIDDEN_LOGS, CommandWiring, evaluate_endpoint
from redraft.wiring.teachers import Teacher, for_rollouts, overrides, read_teachers
from redraft.wiring.tracks import Plan, plan_tracks
from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.chat.roles import JUDGE
from redraft_core.models.settings import NO_ENDPOINT
from redraft_core.settings.base import Settings
from redraft_core.settings.presets import merge
from redraft_core.settings.traits import defining
from redraft_tasks.planning import track_plans
from redraft_tasks.settings import RunSettings
from redraft_tasks.track_defaults import warn_of_missing_harnesses
from redraft_tasks.tracks import kind_of_track

Tracks = Annotated[
    str,
    Parameter(
        help="Tracks from `redraft list`, or folders that each hold a task or tasks. Most "
        "have other defaults than those below: see --dry-run."
    ),
]
Config = Annotated[
    Path | None, Parameter(help="A YAML file of these settings, which flags override.")
]


Roles = Annotated[arex_flags.RoleFlags | None, AsFlags]


class _Serving(Settings):
    """Under the name that a recipe gives it, as several of its keys are also a run's."""

    serve: RecipeServe = RecipeServe()


def evaluate(
    *tracks: Tracks,
    checkpoint: Annotated[
        tuple[str, ...],
        Parameter(
            consume_multiple=True,
            show_default=False,
            help="Checkpoints, adapters or Hugging Face models, in place of an endpoint. Each is "
            "served in turn, evaluated and stopped.",
        ),
    ] = (),
    flags: RunFlags = None,
    role_flags: Roles = None,
    serve: Annotated[RecipeServe | None, Parameter(group="With --checkpoint")] = None,
    config: Config = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    given = _given(flags, role_flags)
    if dry_run:
        warn_of_missing_harnesses(tracks)
    _check_one_source(given, bool(checkpoint))
    plan = plan_tracks(tracks, given | (NO_ENDPOINT if checkpoint else {}), config)
    serving = _serving(serve, bool(checkpoint), plan.values())
    if dry_run:
        shown = _shown(plan.items())
        served = {"checkpoints": checkpoint, **serving.model_dump(mode="json"), "tracks": shown}
        print_json(served if checkpoint else _one_or_all(shown))
        return
    with output_folder(save_path, _command(plan.items()), *filter(None, [checkpoint])) as folder:
        plans = track_plans(plan, folder)
        if checkpoint:
            from redraft.wiring.comparison import evaluate_checkpoints

            evaluate_checkpoints(checkpoint, plans, serving.serve, folder)
        else:
            asyncio.run(evaluate_endpoint(plans, folder, serving.serve))
        _report(folder, json)


def rollouts(
    *tracks: Tracks,
    checkpoint: Annotated[
        str | None,
        Parameter(
            help="A checkpoint, GGUF file or Hugging Face model, in place of an endpoint. It is "
            "served while the rollouts last."
        ),
    ] = None,
    flags: RunFlags = None,
    role_flags: Roles = None,
    serve: Annotated[RecipeServe | None, Parameter(group="With --checkpoint")] = None,
    teachers: Annotated[
        Path | None, Parameter(help="A YAML file of several endpoints or checkpoints, by name.")
    ] = None,
    config: Config = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    plans, given = {}, _given(flags, role_flags)
    _check_one_source(given, bool(checkpoint))
    if checkpoint and teachers:
        raise UsageError("Give --checkpoint or --teachers, whose file may name checkpoints.")
    serving = _serving(serve, True).serve
    own = Teacher(checkpoint=checkpoint, serve=serving) if checkpoint else Teacher()
    pool = read_teachers(teachers) if teachers else {"": own}
    for subfolder, teacher in pool.items():
        plans[subfolder] = {
            name: for_rollouts(settings, kind_of_track(name) == "research")
            for name, settings in plan_tracks(
                tracks, given | overrides(teacher, subfolder), config, False
            ).items()
        }
    runs = [pair for plan in plans.values() for pair in plan.items()]
    _serving(serve, bool(checkpoint), (settings for _, settings in runs))
    if dry_run:
        served = {n: each.model_dump(include={"checkpoint", "serve"}) for n, each in pool.items()}
        shown = [each | served[name] for name in pool for each in _shown(plans[name].items())]
        print_json(_one_or_all(shown))
        return
    with output_folder(save_path, _command(runs)) as folder:
        asyncio.run(_roll_out(plans, pool, folder, serving))
        _report(folder, json)


async def _roll_out(
    plans: Mapping[str, Plan], pool: Mapping[str, Teacher], folder: Path, serving: RecipeServe
) -> None:
    from redraft_synth.rollouts.run import roll_out

    found = {name: track_plans(plan, folder) for name, plan in plans.items()}
    async with CommandWiring(folder / HIDDEN_LOGS, serving) as wiring:
        models = {name: own[0].settings.model for name, own in found.items()}
        served = {name: wiring.teacher(pool[name], models[name], folder / name) for name in pool}
        await roll_out(found, served, folder, wiring)


def _check_one_source(given: Mapping[str, Any], is_served: bool) -> None:
    for key in sorted(given.keys() & NO_ENDPOINT.keys()) if is_served else ():
        raise UsageError(
            f"--{key.replace('_', '-')} is for an endpoint that already runs, and --checkpoint "
            "starts its own. Give one of them."
        )


def _serving(
    flags: RecipeServe | None, is_served: bool, runs: Iterable[RunSettings] = ()
) -> _Serving:
    if flags and not (is_served or any(r.checkpoint for run in runs for r in run.roles.values())):
        raise UsageError("The --serve flags go with --checkpoint.")
    return resolve(_Serving, {"serve": flags.model_dump(exclude_unset=True) if flags else {}})


def _given(flags: RunFlags, roles: Roles) -> dict[str, Any]:
    return merge(
        arex_flags.from_flags(roles), flags.model_dump(exclude_unset=True) if flags else {}
    )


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
