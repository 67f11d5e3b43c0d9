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
from redraft_core.checkpoint import require_train_extra
from redraft_core.console import say
from redraft_core.errors import UsageError
from redraft_train.job import definition
from redraft_train.launch import Ranks, is_under_launcher
from redraft_train.preview import show_row
from redraft_train.settings import SftSettings
from redraft_train.sft import fine_tune, follow
from redraft_train.tokens import make_renderer


def sft(
    preset: Annotated[str, Parameter(help="A preset's name from `redraft list`, or a YAML file.")],
    /,
    *,
    dataset: Annotated[Path | None, Parameter(help="A folder with train.jsonl.")] = None,
    base_model: Annotated[str | None, Parameter(help="A Hugging Face model or a folder.")] = None,
    max_length: Annotated[int | None, Parameter(help="Tokens in one sequence.")] = None,
    overrides: Assignments = (),
    gpus: Annotated[
        int | None, Parameter(help="GPUs on each node, or else CPU ranks. Default: all GPUs.")
    ] = None,
    nodes: Annotated[int, Parameter(help="Machines, on each of which you run this command.")] = 1,
    node_rank: Annotated[int, Parameter(help="This machine's number, from 0.")] = 0,
    main_address: Annotated[
        str | None, Parameter(help="HOST:PORT at which the other nodes reach node 0.")
    ] = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    row: Annotated[int, Parameter(help="The row whose loss mask --dry-run shows.")] = 1,
    json: Json = False,
) -> None:
    named = {"base_model": base_model, "max_length": max_length}
    flags = assignments(overrides) | {key: v for key, v in named.items() if v is not None}
    settings = resolve(SftSettings, flags, load_preset("sft", preset), preset)
    if dry_run:
        print_json({"dataset": dataset, "gpus": gpus, "nodes": nodes, **settings.model_dump()})
        _preview(dataset, row, settings)
        return
    if not dataset:
        raise UsageError("Give --dataset, a folder with train.jsonl.")
    if not save_path and (nodes > 1 or is_under_launcher()):
        raise UsageError("Give --save-path, a folder that all ranks share.")
    ranks = Ranks(gpus, nodes, node_rank, main_address)
    with output_folder(save_path, dataset, definition(settings, "")) as folder:
        if not ranks.is_lead:
            follow(dataset, settings, folder, ranks)
            return
        info = fine_tune(dataset, settings, folder, ranks)
    text = (
        "The checkpoint is in {folder}. Steps: {steps}. Supervised tokens in an epoch: "
        "{supervised_tokens:,}.\nLoss: {first_loss:.3f} on the first batch, {last_loss:.3f} on the "
        "last" + ", {validation_loss:.3f} on validation" * ("validation_loss" in info.training)
    ).format(folder=folder, **info.training)
    text += f".\nServe it with: redraft serve {folder}"
    text += f"\nNote: {info.stand_in}." if info.stand_in else ""
    print_result(json, {"path": folder, **msgspec.structs.asdict(info)}, text)


def _preview(dataset: Path | None, row: int, settings: SftSettings) -> None:
    if not dataset:
        say("Give --dataset to see a row with its loss mask.")
        return
    try:
        require_train_extra()
        renderer = make_renderer(settings, offline=True)
    except UsageError as error:
        say(f"No row is shown: {error} `redraft train plan --dataset` fetches a tokenizer.")
        return
    show_row(dataset, row, renderer)
