"""`run` and `demo`."""

from typing import Annotated

from cyclopts import Parameter

from redraft.agents import raise_for_failures
from redraft.commands.dataset import show_dataset
from redraft.commands.report import show_report
from redraft.output import Assignments, DryRun, Json, SavePath, output_folder, print_json
from redraft.presets import assignments, load_preset, resolve
from redraft.recipe import Recipe
from redraft.teachers import for_rollouts
from redraft_core.settings import Backend, defining

BackendFlag = Annotated[
    Backend | None, Parameter(help="The sandbox. `none` runs model-written code unconfined.")
]


def run(
    recipe: Annotated[str, Parameter(help="A recipe's name from `redraft list`, or a YAML file.")],
    /,
    *,
    overrides: Assignments = (),
    backend: BackendFlag = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    flags = assignments(overrides) | ({"backend": backend} if backend else {})
    resolved = resolve(Recipe, flags, load_preset("recipes", recipe), recipe)
    resolved = resolved.model_copy(update={"rollouts": for_rollouts(resolved.rollouts)})
    if dry_run:
        print_json(resolved.model_dump(mode="json"))
        return
    from redraft.pipeline import run_recipe

    with output_folder(save_path, defining(resolved.model_dump())) as folder:
        card, runs = run_recipe(resolved, folder)
        if runs:
            raise_for_failures(show_report(runs, folder, json))
        else:
            show_dataset(card, folder / "dataset", json)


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
