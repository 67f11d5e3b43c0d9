"""`run` and `demo`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from redraft.agents import raise_for_failures
from redraft.commands.dataset import show_dataset
from redraft.commands.report import show_report
from redraft.output import (
    RUNS,
    Assignments,
    DryRun,
    Json,
    SavePath,
    output_folder,
    print_json,
    print_result,
)
from redraft.presets import assignments, load_preset, resolve
from redraft.recipe import Recipe, Stage
from redraft.workloads import track_plan
from redraft_core.console import say
from redraft_core.dataset import read_card
from redraft_core.errors import UsageError
from redraft_core.files import write_json
from redraft_core.settings import Backend, defining

if TYPE_CHECKING:
    from redraft.pipeline import Pipeline

BackendFlag = Annotated[
    Backend | None, Parameter(help="The sandbox. `none` runs model-written code unconfined.")
]


def run(
    recipe: Annotated[str, Parameter(help="A recipe's name from `redraft list`, or a YAML file.")],
    /,
    *,
    overrides: Assignments = (),
    pilot: Annotated[
        bool,
        Parameter(
            help="Run a small sample of each stage, in pilot/, and project the full run's tokens, "
            "money and hours.",
            show_default=False,
        ),
    ] = False,
    until: Annotated[
        Stage | None,
        Parameter(
            help="Stop after this stage. Those up to `dataset` need no GPU, and `checks` tries out "
            "all that the later ones need."
        ),
    ] = None,
    backend: BackendFlag = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    flags = assignments(overrides) | ({"backend": backend} if backend else {})
    resolved = resolve(Recipe, flags, load_preset("recipes", recipe), recipe)
    if until not in (None, *resolved.stages()):
        raise UsageError(f"{recipe} has no {until}. Its stages are {', '.join(resolved.stages())}.")
    if dry_run:
        print_json(_resolved_settings(resolved))
        return
    if until not in (None, "checks") and not save_path:
        raise UsageError("--until needs --save-path, by which a later command carries on.")
    from redraft.pipeline import Pipeline

    if until == "checks":
        Pipeline(resolved, save_path or RUNS / "new", pilot).run(until)
        print_result(json, {"stage": until, "path": save_path}, "All checks passed.")
        return
    settings = resolved.model_dump(exclude={"pilot", "max_lost_rollouts"})
    command = defining(settings), pilot and resolved.pilot.tasks
    with output_folder(save_path, *command) as folder:
        pipeline = Pipeline(resolved, folder, pilot)
        pipeline.run(until)
        _show(pipeline, resolved.stages(until), json)


def _resolved_settings(recipe: Recipe) -> dict[str, Any]:
    tracks = {
        name: settings.model_dump(mode="json")
        | section.model_dump(mode="json", include={"controls", "serve"})
        for name, (settings, section) in track_plan(recipe).items()
    }
    teachers = {name: s.model_dump(mode="json") for name, s in recipe.rollout_settings().items()}
    rollouts = {"teachers": teachers} if recipe.teachers else {"rollouts": teachers[""]}
    return recipe.model_dump(mode="json") | rollouts | {"tracks": tracks}


def _show(pipeline: "Pipeline", stages: Sequence[Stage], json: bool) -> None:
    folder, last = pipeline.folder, stages[-1]
    if last != pipeline.recipe.stages()[-1]:
        say(f"Stopped after the {last}. Without --until, the same command carries on.")
    if pipeline.is_pilot and "rollouts" in stages:
        _show_projection(pipeline, stages, json)
    elif last == "evaluation":
        raise_for_failures(show_report(pipeline.eval_runs, folder, json))
    elif last == "dataset" and (card := read_card(folder / "dataset")):
        show_dataset(card, folder / "dataset", json)
    else:
        print_result(
            json, {"stage": last, "path": pipeline.root}, f"{last}: done in {pipeline.root}"
        )


def _show_projection(pilot: "Pipeline", stages: Sequence[Stage], json: bool) -> None:
    from redraft.projection import project
    from redraft.projection_text import print_projection

    projection = project(pilot, stages)
    write_json(pilot.folder / "projection.json", projection)
    (print_json if json else print_projection)(projection)
    if pilot.eval_runs:
        say(f"The pilot's own scores: redraft report {pilot.folder}")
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
