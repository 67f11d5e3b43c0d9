"""`train sft`."""

from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from redraft.output import (
    Assignments,
    DryRun,
    Json,
    SavePath,
    output_folder,
    print_json,
    print_result,
)
from redraft.presets import assignments, load_preset, resolve
from redraft_core.settings import defining
from redraft_train.settings import SftSettings
from redraft_train.sft import fine_tune


def sft(
    preset: Annotated[str, Parameter(help="A preset's name from `redraft list`, or a YAML file.")],
    /,
    *,
    dataset: Annotated[Path, Parameter(help="A folder with train.jsonl.")],
    base_model: Annotated[str | None, Parameter(help="A Hugging Face model or a folder.")] = None,
    overrides: Assignments = (),
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    flags = assignments(overrides) | ({"base_model": base_model} if base_model else {})
    settings = resolve(SftSettings, flags, load_preset("sft", preset), preset)
    if dry_run:
        print_json({"dataset": dataset, **settings.model_dump(mode="json")})
        return
    with output_folder(save_path, dataset, defining(settings.model_dump())) as folder:
        info = fine_tune(dataset, settings, folder)
    text = (
        "The checkpoint is in {folder}. Over {steps} steps and {supervised_tokens} supervised "
        "tokens, the loss went from {first_loss:.3f} to {last_loss:.3f}."
    ).format(folder=folder, **info.training)
    text += f"\nNote: {info.stand_in}." if info.stand_in else ""
    print_result(json, {"path": folder, **msgspec.structs.asdict(info)}, text)
