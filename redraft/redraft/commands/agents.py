"""`eval` and `synth rollouts`: one loop, one record and one set of flags."""

import asyncio
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from redraft.agents import raise_for_failures, track_workloads
from redraft.commands.flags import arex as arex_flags
from redraft.commands.flags.run import RunFlags
from redraft.commands.output import AsFlags, DryRun, Json, SavePath, output_folder, print_json
from redraft.commands.reporting import show_report
from redraft.plans import Plan, plan_tracks, run_plans
from redraft.teachers import Teacher, for_rollouts, overrides, read_teachers
from redraft.track_defaults import warn_of_missing_harnesses
from redraft.wiring.environment import resolve
from redraft.wiring.own_server import SERVED, RecipeServe
from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.chat.roles import JUDGE
from redraft_core.settings.base import Settings
from redraft_core.settings.presets import merge
from redraft_core.settings.traits import defining
from redraft_tasks.settings import RunSettings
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
    _check_one_source(given, bool(checkpoint), serve)
    if not checkpoint:
        _run({"": plan_tracks(tracks, given, config)}, save_path, dry_run, json)
        return
    plan = plan_tracks(tracks, given | SERVED, config)
    serving = _serving(serve)
    if dry_run:
        shown = serving.model_dump(mode="json") | {"tracks": _shown(plan.items())}
        print_json({"checkpoints": checkpoint, **shown})
        return
    from redraft.wiring.checkpoints import evaluate_checkpoints

    with output_folder(save_path, _command(plan.items()), checkpoint) as folder:
        evaluate_checkpoints(checkpoint, track_workloads(plan, folder), serving.serve, folder)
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
    _check_one_source(given, bool(checkpoint), serve)
    if checkpoint and teachers:
        raise UsageError("Give --checkpoint or --teachers, whose file may name checkpoints.")
    own = Teacher(checkpoint=checkpoint, serve=_serving(serve).serve) if checkpoint else Teacher()
    pool = read_teachers(teachers) if teachers else {"": own}
    for folder, teacher in pool.items():
        plans[folder] = {
            name: for_rollouts(settings, kind_of_track(name) == "research")
            for name, settings in plan_tracks(
                tracks, given | overrides(teacher, folder), config, False
            ).items()
        }
    _run(plans, save_path, dry_run, json, pool)


def _check_one_source(given: Mapping[str, Any], is_served: bool, serve: RecipeServe | None) -> None:
    if serve and not is_served:
        raise UsageError("The --serve flags go with --checkpoint.")
    for key in sorted(given.keys() & SERVED.keys()) if is_served else ():
        raise UsageError(
            f"--{key.replace('_', '-')} is for an endpoint that already runs, and --checkpoint "
            "starts its own. Give one of them."
        )


def _serving(flags: RecipeServe | None) -> _Serving:
    return resolve(_Serving, {"serve": flags.model_dump(exclude_unset=True) if flags else {}})


def _given(flags: RunFlags, roles: Roles) -> dict[str, Any]:
    return merge(
        arex_flags.from_flags(roles), flags.model_dump(exclude_unset=True) if flags else {}
    )


def _run(
    plans: Mapping[str, Plan],
    save_path: Path | None,
    dry_run: bool,
    json: bool,
    teachers: Mapping[str, Teacher] | None = None,
) -> None:
    """`plans` and `teachers` are by subfolder."""
    runs = [pair for plan in plans.values() for pair in plan.items()]
    if dry_run:
        shown = [
            each | (teachers[name].model_dump(include={"checkpoint", "serve"}) if teachers else {})
            for name, plan in plans.items()
            for each in _shown(plan.items())
        ]
        print_json(shown if len(shown) > 1 else shown[0])
        return
    with output_folder(save_path, _command(runs)) as folder:
        asyncio.run(run_plans(plans, folder, teachers))
        _report(folder, json)


def _shown(runs: Iterable[tuple[str, RunSettings]]) -> list[dict[str, Any]]:
    return [{"track": name, **each.model_dump(mode="json")} for name, each in runs]


def _command(runs: Iterable[tuple[str, RunSettings]]) -> object:
    """Without the judge, so that a run that was regraded is still found."""
    judging: Any = {"roles": {JUDGE}, "judge_prompt_file": True}
    return [(n, defining(s.model_dump(exclude=judging)), s.data_path) for n, s in runs]


def _report(folder: Path, json: bool) -> None:
    notify(f"The run is in {folder}.")
    raise_for_failures(show_report([folder], folder, json))
