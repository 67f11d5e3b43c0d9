"""`train sft` and `train orpo`."""

from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from redraft.commands.flags.common import AsFlags, Assignments, BaseModel, MaxLength, Preset
from redraft.commands.output import DryRun, Json, SavePath, output_folder, print_json, print_result
from redraft.commands.train.presets import training_settings
from redraft.wiring.training import train_or_follow
from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.store.checkpoint import require_train_extra
from redraft_train.data.preview import show_row
from redraft_train.data.tokens import make_renderer
from redraft_train.job import definition
from redraft_train.orpo_settings import OrpoSettings
from redraft_train.ranks.launch import ONE_NODE, Ranks, is_under_launcher
from redraft_train.settings import SftSettings
from redraft_train.sft import Rows
from redraft_train.training import TrainingData

_SFT_FIGURES = (
    "Supervised tokens in an epoch: {supervised_tokens:,}.\n"
    "Loss: {first_loss:.3f} on the first batch, {last_loss:.3f} on the last"
)
_ORPO_FIGURES = (
    "Mean reward: {first_reward:.3f} on the first batch, {last_reward:.3f} on the last. "
    "Those are different training tasks, so measure the gain with `redraft eval`"
)


def sft(
    preset: Preset,
    /,
    *,
    dataset: Annotated[
        Path | None, Parameter(help="The dataset: a folder with `train.jsonl`.")
    ] = None,
    base_model: BaseModel = None,
    max_length: MaxLength = None,
    overrides: Assignments = (),
    ranks: Annotated[Ranks, AsFlags] = ONE_NODE,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    row: Annotated[
        int,
        Parameter(
            help="With `--dry-run`, the dataset's row to show, with the tokens that are trained on "
            "marked."
        ),
    ] = 1,
    json: Json = False,
) -> None:
    settings = training_settings(preset, overrides, base_model, max_length)
    if not isinstance(settings, SftSettings):
        raise UsageError(f"{preset} is for `redraft train orpo`.")
    if dry_run:
        given = {"dataset": dataset, "gpus": ranks.gpus, "nodes": ranks.nodes}
        print_json(given | settings.model_dump())
        _preview(dataset, row, settings)
        return
    if not dataset:
        raise UsageError("Give --dataset, a folder with train.jsonl.")
    _train(Rows(dataset, settings), dataset, ranks, save_path, json)


def orpo(
    preset: Preset,
    /,
    *,
    train_tasks: Annotated[
        tuple[Path, ...],
        Parameter(help="Folders of training tasks.", consume_multiple=True, show_default=False),
    ] = (),
    skills: Annotated[
        Path | None,
        Parameter(
            help="The skill library from `redraft synth skills`. The model learns to act as if it "
            "had read it."
        ),
    ] = None,
    base_model: BaseModel = None,
    max_length: MaxLength = None,
    overrides: Assignments = (),
    ranks: Annotated[Ranks, AsFlags] = ONE_NODE,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    from redraft_train.orpo.tasks import tasks_for

    settings = training_settings(preset, overrides, base_model, max_length, is_orpo=True)
    assert isinstance(settings, OrpoSettings)
    data = tasks_for(train_tasks, skills, settings)
    if dry_run:
        played = {name: each.model_dump(mode="json") for name, each in data.tracks.items()}
        given = {"tracks": played, "skills": skills, "gpus": ranks.gpus, "nodes": ranks.nodes}
        print_json(given | data.settings.model_dump(mode="json", exclude={"rollouts"}))
        return
    if not train_tasks:
        raise UsageError("Give --train-tasks, one or more folders from `redraft synth tasks`.")
    _train(data, (train_tasks, skills), ranks, save_path, json)


def _train(
    data: TrainingData, inputs: object, ranks: Ranks, save_path: Path | None, json: bool
) -> None:
    if not save_path and (ranks.nodes > 1 or is_under_launcher()):
        raise UsageError("Give --save-path, a folder that all ranks share.")
    with output_folder(save_path, inputs, definition(data.settings, "")) as folder:
        info = train_or_follow(data, folder, ranks)
    if not info:
        return
    training = info.training
    figures = _ORPO_FIGURES if "first_reward" in training else _SFT_FIGURES
    if "validation_loss" in training:
        figures += ", {validation_loss:.3f} on validation"
    if data.settings.is_qlora:
        figures += ", with the base in four bits"
    text = f"The checkpoint is in {folder}. Steps: {training['steps']}. "
    text += f"{figures.format(**training)}.\nServe it with: redraft serve {folder}"
    text += f"\nNote: {info.stand_in}." if info.stand_in else ""
    print_result(json, {"path": folder, **msgspec.structs.asdict(info)}, text)


def _preview(dataset: Path | None, row: int, settings: SftSettings) -> None:
    if not dataset:
        notify("Give --dataset to see a row with its loss mask.")
        return
    try:
        require_train_extra()
        renderer = make_renderer(settings, offline=True)
    except UsageError as error:
        notify(f"No row is shown: {error} `redraft train plan --dataset` fetches a tokenizer.")
        return
    show_row(dataset, row, renderer)
