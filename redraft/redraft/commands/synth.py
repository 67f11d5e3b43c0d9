"""`synth tasks` and `synth dataset`."""

from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from redraft.output import AsFlags, Json, SavePath, output_folder, print_result
from redraft.presets import resolve
from redraft_core.errors import UsageError
from redraft_synth.settings import DatasetSettings, TaskSettings


def tasks(
    *,
    builtin: Annotated[
        bool, Parameter(help="Use the tables of scikit-learn and statsmodels.", show_default=False)
    ] = False,
    flags: Annotated[TaskSettings | None, AsFlags] = None,
    save_path: SavePath = None,
    json: Json = False,
) -> None:
    if not builtin:
        raise UsageError("Say what to make tasks from: --builtin.")
    settings = resolve(TaskSettings, flags)
    from redraft_synth.tables.tasks import make_tasks

    with output_folder(save_path, settings) as folder:
        made = make_tasks(settings, folder)
    result = {"path": folder, "tasks": [path.name for path in made]}
    others = len(list(folder.glob("[!.]*/"))) - len(made)
    beside = f", beside {others} others. --n and --start-index count all in name order"
    print_result(json, result, f"{len(made)} tasks are in {folder}{beside if others else ''}.")


def dataset(
    *runs: Annotated[Path, Parameter(help="Run folders, as `synth rollouts` writes them.")],
    flags: Annotated[DatasetSettings | None, AsFlags] = None,
    save_path: SavePath = None,
    json: Json = False,
) -> None:
    if not runs:
        raise UsageError("Name a run: `redraft synth dataset RUN`.")
    settings = resolve(DatasetSettings, flags)
    from redraft_synth.dataset.build import make_dataset

    with output_folder(save_path, runs, settings) as folder:
        card = make_dataset(runs, settings, folder)
    lines = [
        f"{card.rows.get('train', 0)} training and {card.rows.get('validation', 0)} "
        f"validation rows are in {folder}.",
        "Trajectories: " + ", ".join(f"{n} {fate}" for fate, n in card.trajectories.items()) + ".",
        *([f"Includes data from a {card.stand_in}."] if card.stand_in else []),
    ]
    print_result(json, {"path": folder, **msgspec.structs.asdict(card)}, "\n".join(lines))
