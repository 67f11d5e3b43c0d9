"""`train export`."""

from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from redraft.commands.output import DryRun, Json, SavePath, output_folder, print_json, print_result
from redraft_core.base.errors import UsageError
from redraft_core.store.weights import stored_tensors
from redraft_train.export.configs import describe_loss
from redraft_train.export.folder import Scheme, check_export, export_quantized, export_source
from redraft_train.export.sample import NoRows, find_rows
from redraft_train.export.source import Source, find_source, find_unquantized
from redraft_train.job import ADAPTER, JOB, STEPS


def export(
    source: Annotated[
        Path,
        Parameter(
            help="A training's folder, one of its steps, an adapter, or an export to quantise."
        ),
    ],
    /,
    *,
    step: Annotated[
        int | None, Parameter(help="The saved step to export. Default: the newest.")
    ] = None,
    adapter: Annotated[
        bool,
        Parameter(
            help="Write only the LoRA adapter, without merging it into the base model.",
            show_default=False,
        ),
    ] = False,
    base_model: Annotated[
        str | None, Parameter(help="Where the training's base model is now, if it has moved.")
    ] = None,
    quantize: Annotated[
        Scheme | None,
        Parameter(
            help="Quantise the weights to 8 bits (`fp8`) or 4 bits (`w4a16`), and measure what "
            "that loses."
        ),
    ] = None,
    dataset: Annotated[
        Path | None,
        Parameter(
            help="With `--quantize`, the dataset or file of rows to measure on. Default: the "
            "training's."
        ),
    ] = None,
    measure_tokens: Annotated[
        int | None,
        Parameter(
            help="With `--quantize`, the most tokens to measure on. 0 measures nothing. Default: "
            "262144 with a GPU, and otherwise 32768."
        ),
    ] = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    _check_flags(adapter, quantize, dataset, measure_tokens)
    found = (find_unquantized if quantize else find_source)(source.expanduser(), step, base_model)
    check_export(found, adapter)
    dataset = dataset and dataset.expanduser()
    if save_path:
        _keep_clear_of_trainings(save_path.resolve())
    if dry_run:
        resolved = {"source": found.folder, "base_model": found.base, "adapter": adapter}
        if quantize:
            rows = None if measure_tokens == 0 else _rows(found, dataset)
            resolved |= {"quantize": quantize, "rows": rows, "measure_tokens": measure_tokens}
        print_json({**resolved, "save_path": save_path, "training": found.info.training})
        return
    with output_folder(save_path, "export", source.resolve(), step, quantize or adapter) as folder:
        if quantize:
            info, unmeasured = export_quantized(found, folder, quantize, dataset, measure_tokens)
        else:
            info = export_source(found, folder, adapter)
    training = info.training
    text = (
        f"The {'adapter' if adapter else 'model'} of step {training['steps']} "
        f"of {training['planned_steps']} is in {folder}."
    )
    if "update_kept" in training:
        text += f" The merge kept {training['update_kept']:.1%} of the LoRA update."
    if quantize:
        size = sum(tensor.size for tensor in stored_tensors(folder).values())
        text += f"\nIts weights are quantised to {quantize}, and take {size / 2**30:.3g} GiB.\n"
        text += (lost := describe_loss(info))
        if unmeasured and not lost:
            text += (
                f"What that lost was not measured. {unmeasured} To measure it, run this again "
                f"with --save-path {folder} and {unmeasured.remedy}."
            )
    text += f"\nNote: {info.stand_in}." if info.stand_in else ""
    print_result(json, {"path": folder, **msgspec.structs.asdict(info)}, text)


def _rows(source: Source, dataset: Path | None) -> Path | None:
    try:
        return find_rows(source, dataset)[0]
    except NoRows as reason:
        reason.warn_or_raise(dataset)
        return None


def _check_flags(
    adapter: bool, quantize: Scheme | None, dataset: Path | None, tokens: int | None
) -> None:
    if quantize and adapter:
        raise UsageError("Only a whole model is quantised. Drop --adapter or --quantize.")
    if not quantize and (dataset or tokens is not None):
        raise UsageError("--dataset and --measure-tokens are for --quantize.")
    if tokens and not 1024 <= tokens <= 2**24:
        raise UsageError(
            "--measure-tokens must be from 1,024 to 16,777,216, or 0 to measure nothing."
        )


def _keep_clear_of_trainings(path: Path) -> None:
    """An export where a training writes would be taken for its result, or removed with a step."""
    for training in (path, *path.parents):
        below = path.relative_to(training).parts
        if (training / JOB).exists() and (not below or below[0] in (STEPS, ADAPTER)):
            raise UsageError(f"{path} is where a training writes. Use another --save-path.")
