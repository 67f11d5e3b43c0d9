"""`train export`."""

from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from redraft.commands.output import DryRun, Json, SavePath, output_folder, print_json, print_result
from redraft_core.base.errors import UsageError
from redraft_train.export.folder import check_export, export_source
from redraft_train.export.source import find_source
from redraft_train.job import ADAPTER, JOB, STEPS


def export(
    source: Annotated[
        Path, Parameter(help="A training's folder, one of its steps, or an adapter to merge.")
    ],
    /,
    *,
    step: Annotated[int | None, Parameter(help="Which saved step. Default: the newest.")] = None,
    adapter: Annotated[
        bool, Parameter(help="Write the LoRA adapter alone, unmerged.", show_default=False)
    ] = False,
    base_model: Annotated[
        str | None, Parameter(help="Where the training's base is now, if it has moved.")
    ] = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    found = find_source(source.expanduser(), step, base_model)
    check_export(found, adapter)
    if save_path:
        _keep_clear_of_trainings(save_path.resolve())
    if dry_run:
        resolved = {"source": found.folder, "base_model": found.base, "adapter": adapter}
        print_json({**resolved, "save_path": save_path, "training": found.info.training})
        return
    with output_folder(save_path, "export", source.resolve(), step, adapter) as folder:
        info = export_source(found, folder, adapter)
    training = info.training
    text = (
        f"The {'adapter' if adapter else 'model'} of step {training['steps']} "
        f"of {training['planned_steps']} is in {folder}."
    )
    if "update_kept" in training:
        text += f" The merge kept {training['update_kept']:.1%} of the LoRA update."
    text += f"\nNote: {info.stand_in}." if info.stand_in else ""
    print_result(json, {"path": folder, **msgspec.structs.asdict(info)}, text)


def _keep_clear_of_trainings(path: Path) -> None:
    """An export where a training writes would be taken for its result, or removed with a step."""
    for training in (path, *path.parents):
        below = path.relative_to(training).parts
        if (training / JOB).exists() and (not below or below[0] in (STEPS, ADAPTER)):
            raise UsageError(f"{path} is where a training writes. Use another --save-path.")
