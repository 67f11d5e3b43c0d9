"""`eval` and `synth rollouts`: one loop, one record and one set of flags."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from redraft import arex
from redraft.agents import plan_batch, raise_for_failures, run_batches, track_workloads
from redraft.commands.report import show_report
from redraft.output import AsFlags, DryRun, Json, SavePath, output_folder, print_json
from redraft.presets import merge, resolve
from redraft.recipe import SERVED, RecipeServe
from redraft.teachers import for_rollouts, overrides, read_teachers
from redraft.track_defaults import track_settings
from redraft_core.config import Settings, read_yaml
from redraft_core.console import say
from redraft_core.errors import UsageError
from redraft_core.run import MANIFEST, read_manifest
from redraft_core.settings import JUDGE, Endpoint, RunSettings, defining
from redraft_tasks.harness.catalogue import HARNESSES
from redraft_tasks.harness.settings import refuse_unfit, refuse_unused_roles
from redraft_tasks.tools.conditions import without_tool_settings
from redraft_tasks.tracks import TRACKS, Track, by_kind, kind_of_track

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
    flags: Flags = None,
    role_flags: Roles = None,
    serve: Annotated[RecipeServe | None, Parameter(group="With --checkpoint")] = None,
    config: Config = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    given = _given(flags, role_flags)
    if not checkpoint:
        if serve:
            raise UsageError("The --serve flags go with --checkpoint.")
        _run({"": _plan(tracks, given, config)}, save_path, dry_run, json)
        return
    for key in sorted(given.keys() & SERVED.keys()):
        raise UsageError(
            f"--{key.replace('_', '-')} is for an endpoint that already runs, and --checkpoint "
            "starts its own. Give one of them."
        )
    plan = _plan(tracks, given | SERVED, config)
    serving = resolve(_Serving, {"serve": serve.model_dump(exclude_unset=True) if serve else {}})
    if dry_run:
        shown = serving.model_dump(mode="json") | {"tracks": _shown(plan.items())}
        print_json({"checkpoints": checkpoint, **shown})
        return
    from redraft.checkpoints import evaluate_checkpoints

    with output_folder(save_path, _command(plan.items()), checkpoint) as folder:
        evaluate_checkpoints(checkpoint, track_workloads(plan), serving.serve, folder)
        _report(folder, json)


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
    plans, given = {}, _given(flags, role_flags)
    for teacher, endpoint in (read_teachers(teachers) if teachers else {"": Endpoint()}).items():
        plans[teacher] = {
            name: for_rollouts(settings, kind_of_track(name) == "research")
            for name, settings in _plan(tracks, given | overrides(endpoint), config, False).items()
        }
    _run(plans, save_path, dry_run, json)


def _given(flags: Flags, roles: Roles) -> dict[str, Any]:
    return merge(arex.from_flags(roles), flags.model_dump(exclude_unset=True) if flags else {})


def _plan(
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


def _run(plans: Mapping[str, Plan], save_path: Path | None, dry_run: bool, json: bool) -> None:
    """`plans` is by subfolder."""
    runs = [pair for plan in plans.values() for pair in plan.items()]
    if dry_run:
        print_json(_shown(runs) if len(runs) > 1 else _shown(runs)[0])
        return
    with output_folder(save_path, _command(runs)) as folder:
        asyncio.run(_run_cases(plans, folder))
        _report(folder, json)


def _shown(runs: Iterable[tuple[str, RunSettings]]) -> list[dict[str, Any]]:
    return [{"track": name, **each.model_dump(mode="json")} for name, each in runs]


def _command(runs: Iterable[tuple[str, RunSettings]]) -> object:
    """Without the judge, so that a run that was regraded is still found."""
    judging: Any = {"roles": {JUDGE}, "judge_prompt_file": True}
    return [(n, defining(s.model_dump(exclude=judging)), s.data_path) for n, s in runs]


def _report(folder: Path, json: bool) -> None:
    say(f"The run is in {folder}.")
    raise_for_failures(show_report([folder], folder, json))


async def _run_cases(plans: Mapping[str, Plan], folder: Path) -> None:
    """Each teacher and track makes a run of its own. All are checked before any runs."""
    async with AsyncExitStack() as stack:
        batches = []
        for teacher, plan in plans.items():
            home = folder / teacher
            for work in track_workloads(plan):
                track, place = _place(work.tracks[0], home, len(plan) > 1)
                if taken := [p for p in {folder, home} - {place} if (p / MANIFEST).exists()]:
                    raise UsageError(
                        f"{taken[0]} holds the run of one teacher on one track. To extend it, name "
                        "only those, with FOLDER:KIND for a folder that has gained a kind of task. "
                        "Give the others another --save-path."
                    )
                tasks = await replace(work, tracks=[track]).open(stack)
                batches.append(plan_batch(tasks, work.settings, place, location=work.location))
        await run_batches(batches)


def _place(track: Track, home: Path, is_one_of_several: bool) -> tuple[Track, Path]:
    if is_one_of_several or (home / track.name / MANIFEST).exists():
        return track, home / track.name
    if (home / MANIFEST).exists():
        earlier = read_manifest(home).tasks[0].track
        if track.name == f"{earlier}-{track.kind}":  # Its folder has since gained another kind.
            return replace(track, name=earlier), home
    return track, home
