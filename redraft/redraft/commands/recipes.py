"""`run` and `demo`."""

from collections.abc import Sequence
from itertools import dropwhile
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter
from msgspec import structs

from redraft.commands.flags.common import AsFlags, Assignments, BackendFlag, only_given
from redraft.commands.output import (
    RUNS,
    DryRun,
    Json,
    SavePath,
    output_folder,
    print_json,
    print_result,
)
from redraft.commands.report import raise_for_failures, show_report
from redraft.commands.synth.dataset import show_dataset
from redraft.recipes.iterations import describe, read_summary
from redraft.recipes.plans import track_plan
from redraft.recipes.recipe import Recipe
from redraft.settings.environment import resolve
from redraft.stage_names import TRAINING_STAGES, Stage
from redraft_core.base.console import counted, notify
from redraft_core.base.errors import UsageError
from redraft_core.base.files import write_json
from redraft_core.settings.presets import assignments, load_preset
from redraft_core.settings.traits import defining
from redraft_core.store.dataset import read_card
from redraft_tasks.track_defaults import warn_of_missing_harnesses
from redraft_train.ranks.launch import ONE_NODE, Ranks, is_under_launcher

if TYPE_CHECKING:
    from redraft.recipes.pipeline import Pipeline


def run(
    recipe: Annotated[str, Parameter(help="A recipe's name from `redraft list`, or a YAML file.")],
    /,
    *,
    overrides: Assignments = (),
    pilot: Annotated[
        bool,
        Parameter(
            help="Run a small sample of each stage, and project the full run's tokens, money and "
            "hours.",
            show_default=False,
        ),
    ] = False,
    until: Annotated[
        Stage | None,
        Parameter(
            help="Stop after this stage. `checks` only tries out what the other stages need. Up to "
            "`dataset`, only a teacher that Redraft serves needs a GPU."
        ),
    ] = None,
    stage: Annotated[
        Stage | None, Parameter(help="Run only this stage. The stages before it must be done.")
    ] = None,
    slurm: Annotated[
        bool,
        Parameter(
            help="Submit the stages as Slurm jobs, as the recipe's `slurm` section says.",
            show_default=False,
        ),
    ] = False,
    ranks: Annotated[Ranks, AsFlags] = ONE_NODE,
    backend: BackendFlag = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    flags = assignments(overrides) | only_given(backend=backend)
    preset = load_preset("recipes", recipe)
    resolved = resolve(Recipe, flags, preset, recipe)
    if stage and until:
        raise UsageError("Give --stage or --until, and not both.")
    if (last := stage or until) not in (None, *resolved.stages()):
        raise UsageError(
            f"{recipe} has no stage {last}. Its stages are {', '.join(resolved.stages())}."
        )
    if dry_run or slurm:
        warn_of_missing_harnesses(resolved.tracks)
    if dry_run:
        print_json(_resolved_settings(resolved))
        return
    if not save_path and (slurm or last not in (None, "checks")):
        flag = "--slurm" if slurm else "--stage" if stage else "--until"
        raise UsageError(f"{flag} needs --save-path, by which a later command carries on.")
    from redraft.recipes.pipeline import Pipeline

    stages = (last,) if last and (stage or last == "checks") else resolved.stages(until)[1:]
    if slurm and save_path:
        if ranks != ONE_NODE:
            raise UsageError("With --slurm, the recipe's slurm.gpus and slurm.nodes set the ranks.")
        words = [f"--set={each}" for each in overrides]
        words += ["--pilot"] if pilot else []
        words += [f"--backend={backend}"] if backend else []
        _submit(Pipeline(resolved, save_path, pilot), stages, preset, words, json)
        return
    if last == "checks":
        Pipeline(resolved, save_path or RUNS / "new", pilot, ranks).check(resolved.stages(), True)
        print_result(json, {"stage": last, "path": save_path}, "All checks passed.")
        return
    if (ranks.nodes > 1 or ranks.node_rank) and stage not in TRAINING_STAGES:
        raise UsageError("Several nodes share one training. Add --stage train or --stage orpo.")
    if not is_under_launcher():
        ranks.check_flags()  # Now, and not once the data is made.
    settings = defining(resolved, exclude={"pilot", "max_lost_share", "slurm"})
    command = settings, pilot and resolved.pilot.train_tasks
    with output_folder(save_path, *command) as folder:
        pipeline = Pipeline(resolved, folder, pilot, ranks)
        if resolved.expected_minutes and not pilot:
            notify(_expected_time(pipeline, stages, bool(overrides)))
        pipeline.run(stages)
        if not ranks.node_rank:
            _show(pipeline, resolved.stages(last), bool(stage), json)


def _expected_time(pipeline: "Pipeline", stages: Sequence[Stage], is_changed: bool) -> str:
    known, is_done = pipeline.recipe.expected_minutes, pipeline.status.is_done
    left = {stage: known[stage] for stage in dropwhile(is_done, stages) if stage in known}
    parts = ", ".join(f"{stage} {minutes}" for stage, minutes in left.items()) or "all is done"
    caveat = " without your --set" if is_changed else ""
    return (
        f"Expected time: about {counted(sum(left.values()), 'minute')} ({parts}), as measured on "
        f"two CPU cores{caveat}. Downloads are extra. If it is stopped, the same command resumes."
    )


def _submit(
    pipeline: "Pipeline",
    stages: Sequence[Stage],
    preset: dict[str, Any],
    words: Sequence[str],
    json: bool,
) -> None:
    from redraft.cluster import slurm
    from redraft.recipes.preflight import check_before_queueing

    slurm.require_slurm()
    slurm.refuse_twice(pipeline.root)
    pipeline.require_all_before(stages[0])
    left = list(dropwhile(pipeline.status.is_done, stages)) or stages[-1:]
    check_before_queueing(pipeline.recipe, left)
    with pipeline.claimed():
        jobs = slurm.submit(preset, words, left, pipeline.recipe.slurm, pipeline.root)
    lines = [f"{job.stage:<12}job {job.id:<10}{job.log}" for job in jobs]
    print_result(json, {"path": pipeline.root, "jobs": jobs}, "\n".join(lines))
    notify(
        "Each job waits for the one above. If one fails, the same command carries on from there."
    )


def _resolved_settings(recipe: Recipe) -> dict[str, Any]:
    tracks = {
        name: settings.model_dump(mode="json")
        | {"controls": section.fitting_controls}
        | section.model_dump(mode="json", include={"serve"})
        for name, (settings, section) in track_plan(recipe).items()
    }
    teachers = {name: s.model_dump(mode="json") for name, s in recipe.rollout_settings().items()}
    for name, teacher in recipe.every_teacher().items():
        teachers[name] |= teacher.model_dump(mode="json", include={"checkpoint", "serve"})
    rollouts = {"teachers": teachers} if recipe.teachers else {"rollouts": teachers[""]}
    given = recipe.model_dump(mode="json")
    if recipe.iterations:
        given["student"] = recipe.student_settings().model_dump(mode="json")
    given["eval"]["controls"] = recipe.eval.fitting_controls
    return given | rollouts | {"tracks": tracks}


def _show(pipeline: "Pipeline", stages: Sequence[Stage], is_in_jobs: bool, json: bool) -> None:
    folder, last = pipeline.folder, stages[-1]
    if last != pipeline.recipe.stages()[-1]:
        notify(f"Stopped after {last}. Without --until or --stage, the same command carries on.")
    if pipeline.is_pilot and "rollouts" in stages:
        _show_projection(pipeline, stages, is_in_jobs, json)
    elif last == "eval":
        failed = show_report(pipeline.eval_runs, folder, json)
        if pipeline.recipe.iterations:
            notify(describe(read_summary(folder), folder))
        raise_for_failures(failed)
    elif last == "improve":
        summary = read_summary(folder)
        result = {"stage": last, "path": folder, **structs.asdict(summary)}
        print_result(json, result, describe(summary, folder))
    elif last == "dataset" and (card := read_card(folder / "dataset")):
        show_dataset(card, folder / "dataset", json)
    else:
        root = pipeline.root
        print_result(json, {"stage": last, "path": root}, f"{last}: done in {root}")


def _show_projection(
    pilot: "Pipeline", stages: Sequence[Stage], is_in_jobs: bool, json: bool
) -> None:
    from redraft.recipes.projection import project
    from redraft.recipes.projection_text import print_projection

    projection = project(pilot, stages, is_in_jobs)
    write_json(pilot.folder / "projection.json", projection)
    (print_json if json else print_projection)(projection)
    if pilot.eval_runs:
        notify(f"The pilot's own scores: redraft report {pilot.folder}")
    raise_for_failures(projection.failed)


def demo(
    *,
    overrides: Assignments = (),
    backend: BackendFlag = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    run(
        "demo",
        overrides=overrides,
        backend=backend,
        save_path=save_path,
        dry_run=dry_run,
        json=json,
    )
