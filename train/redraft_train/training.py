"""Any training: checks the inputs, plans, trains or resumes, and exports."""

import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from redraft_core.base.allocator import resist_gpu_fragmentation
from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError, require_extra
from redraft_core.base.files import claim, differences, refuse_changes, write_json
from redraft_core.base.processes import in_child
from redraft_core.base.tracking import require_wandb
from redraft_core.store.checkpoint import CheckpointInfo, read_info, require_train_extra
from redraft_core.store.model_config import read_object, text_config
from redraft_core.store.weights import fingerprint
from redraft_train.base_models import base_config, base_label, find_base
from redraft_train.export.configs import copied_files
from redraft_train.export.folder import export_step
from redraft_train.export.names import match_weights
from redraft_train.installed import visible_gpus
from redraft_train.job import (
    ADAPTER,
    JOB,
    LOGS,
    TOKENS,
    Contents,
    Job,
    Precision,
    definition,
    read_job,
    saved_steps,
)
from redraft_train.orpo_settings import OrpoSettings
from redraft_train.plan.architecture import empty_model
from redraft_train.plan.estimate import make_plan
from redraft_train.plan.hardware import this_machine
from redraft_train.plan.text import describe
from redraft_train.ranks.launch import (
    ONE_NODE,
    Ranks,
    forget_failure,
    is_under_launcher,
    launch,
    record_failure,
)
from redraft_train.settings import SftSettings, TrainSettings


class TrainingData(Protocol):
    """What a training learns from."""

    scratch: str
    """The folder of files derived from the data. A training that starts afresh removes it."""

    @property
    def settings(self) -> TrainSettings: ...

    @property
    def checksum(self) -> str: ...

    def prepare(self, folder: Path, begun: Job | None) -> Contents: ...


def train(data: TrainingData, folder: Path, ranks: Ranks = ONE_NODE) -> CheckpointInfo:
    """Run by the lead process. Raises KeyboardInterrupt once a termination has saved its step."""
    resist_gpu_fragmentation()
    settings = data.settings
    _begun_job(folder, settings, data.checksum)
    if info := read_info(folder):
        return info
    check_settings(settings)
    ranks, is_new = ranks.resolved(settings), not folder.exists()
    try:
        with claim(folder):
            # Other nodes may have begun their logs.
            if not read_job(folder) and set(folder.glob("[!.]*")) - {folder / LOGS}:
                raise UsageError(f"{folder} already holds other files. Use another --save-path.")
            if not _is_trained(folder):
                forget_failure(folder)
                try:
                    _prepare(data, folder, ranks)
                except (Exception, KeyboardInterrupt) as error:
                    if ranks.nodes > 1:  # The others are waiting.
                        record_failure(folder, error)
                    raise
                _train(folder, settings, ranks)
            return _export(folder, settings)
    except UsageError:
        _remove_leftovers(folder, is_new)
        raise


def follow(data: TrainingData, folder: Path, ranks: Ranks) -> None:
    """Run by every other node, or by every other rank under the user's launcher."""
    resist_gpu_fragmentation()
    settings = data.settings
    _begun_job(folder, settings, data.checksum)
    if not (read_info(folder) or _is_trained(folder)):
        check_settings(settings)
        ranks = ranks.resolved(settings)
        if not is_under_launcher():
            notify("Waiting for node 0, which prepares the job and shows its progress.")
        _train(folder, settings, ranks)


def check_settings(settings: TrainSettings) -> None:
    require_train_extra()
    if settings.zero_stage:
        require_extra("train", "ZeRO's stages, which run on Linux,", "deepspeed")
    if isinstance(settings, OrpoSettings) and visible_gpus():
        require_extra("serve", "Episodes on a GPU", "vllm")
    if settings.is_qlora:
        require_extra("train", "Bases in four bits", "bitsandbytes")
    if settings.wandb_project:
        require_wandb()
    config = base_config(settings.base_model)
    if "quantization_config" in config:
        raise UsageError(f"{settings.base_model} is quantised. Train the model that it came from.")
    most = text_config(config).get("max_position_embeddings")
    if most and settings.max_length > most:
        raise UsageError(
            f"max_length is above the {most} tokens that {settings.base_model} takes. Lower it."
        )


def check_gpus(settings: TrainSettings) -> None:
    """Before the weights are fetched, and in a child, whose GPU memory is then free again."""
    if visible_gpus():
        from redraft_train.ranks.kernels import check_kernels

        for warning in in_child("kernel check", partial(check_kernels, settings)):
            notify(f"Warning: {warning}", "bold red")


def _begun_job(folder: Path, settings: TrainSettings, data_checksum: str) -> Job | None:
    """The job to resume, if its settings match. Until a step is saved, any may change."""
    job, is_finished = read_job(folder), read_info(folder) is not None
    if is_finished and not job:
        raise UsageError(
            f"{folder} holds a checkpoint, and no {JOB} to show that it is this training's. "
            "Use another --save-path."
        )
    if not job or not (saved_steps(folder) or is_finished):
        return None
    refuse_changes(folder, differences(job.definition, definition(settings, data_checksum)))
    if (base := Path(settings.base_model).expanduser()).is_dir():  # Its weights may have changed.
        now = {"base_weights": fingerprint(base)}
        refuse_changes(folder, differences({"base_weights": job.base_weights}, now))
    return job


def _is_trained(folder: Path) -> bool:
    job = read_job(folder)
    return job is not None and job.steps in saved_steps(folder)


def _prepare(data: TrainingData, folder: Path, ranks: Ranks) -> None:
    settings = data.settings
    begun = _begun_job(folder, settings, data.checksum)
    check_gpus(settings)
    dtype: Precision = "bfloat16" if visible_gpus() else "float32"
    if begun:
        # ZeRO's shards fit only the ranks that wrote them.
        ranks_before = begun.ranks if settings.zero_stage else ranks.total
        before = {"dtype": begun.dtype, "ranks": ranks_before}
        refuse_changes(folder, differences(before, {"dtype": dtype, "ranks": ranks.total}))
    else:
        shutil.rmtree(folder / data.scratch, ignore_errors=True)
    contents = data.prepare(folder, begun)
    settings = _as_planned(settings, contents, folder, ranks)
    base = begun.base() if begun else find_base(settings.base_model)
    # Or a base that cannot be written back would fail only once it is trained.
    tensors = empty_model(read_object(base / "config.json")).state_dict()
    match_weights(base, {name: tuple(tensor.shape) for name, tensor in tensors.items()})
    copied_files(base)  # Refuses a base without its tokenizer.
    earlier = read_info(base)  # What the base has seen is not held out either.
    stand_ins = filter(None, [base_label(settings.base_model), contents.stand_in])
    job = Job(
        method="orpo" if isinstance(settings, OrpoSettings) else "sft",
        settings=settings.model_dump(mode="json"),
        data_checksum=data.checksum,
        base_folder=str(base),
        base_weights=fingerprint(base),
        ranks=ranks.total,
        dtype=dtype,
        steps=contents.steps,
        stand_in="; ".join(stand_ins) or None,
        trained_on=tuple(sorted({*contents.trained_on, *(earlier.trained_on if earlier else ())})),
        counts=contents.counts,
        tracks=contents.tracks,
        skills=contents.skills,
        dataset=contents.dataset,
        decontamination=contents.decontamination,
        left_out=contents.left_out,
    )
    write_json(folder / JOB, job)


def _as_planned(
    settings: TrainSettings, contents: Contents, folder: Path, ranks: Ranks
) -> TrainSettings:
    """With what the plan chose, if it lets the training start."""
    hardware = this_machine(ranks.gpus or 1, ranks.nodes, folder)
    plan = make_plan(settings, hardware, contents.lengths, contents.validation_lengths)
    notify(describe(plan))
    if plan.refusals:
        raise UsageError(" ".join(plan.refusals))
    if not plan.fits and settings.check_memory:
        raise UsageError(
            "By the plan above, this training does not fit. Make a change that it suggests, "
            "or try anyway with --set check_memory=false."
        )
    if isinstance(settings, SftSettings):
        return settings.model_copy(update={"context_parallel": plan.context_parallel})
    assert isinstance(settings, OrpoSettings)
    if planned := plan.generation:
        return settings.generating(planned.share, planned.concurrency)
    return settings.generating(None, settings.concurrency)


def _train(folder: Path, settings: TrainSettings, ranks: Ranks) -> None:
    if is_under_launcher() or (ranks.total == 1 and not settings.zero_stage):
        from redraft_train.ranks.rank import run_rank

        run_rank(folder, is_distributed=is_under_launcher())
    else:
        launch(folder, ranks)
    if ranks.is_lead and not _is_trained(folder):  # A signal reached only the ranks.
        raise KeyboardInterrupt


def _export(folder: Path, settings: TrainSettings) -> CheckpointInfo:
    last = max(saved_steps(folder))
    if settings.lora_rank:
        export_step(folder, last, folder / ADAPTER, adapter=True)
    info = export_step(folder, last, folder)
    shutil.rmtree(folder / TOKENS, ignore_errors=True)
    return info


def _remove_leftovers(folder: Path, is_new: bool) -> None:
    """Of a training that was refused before it began."""
    with suppress(UsageError, OSError), claim(folder):
        if not (folder / JOB).exists():
            shutil.rmtree(folder / TOKENS, ignore_errors=True)
            (folder / ".lock").unlink()
            if is_new:
                folder.rmdir()
