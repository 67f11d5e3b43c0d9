"""Supervised fine-tuning: checks the inputs, plans, trains or resumes, and exports."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from redraft_core.checkpoint import CheckpointInfo, read_info, require_train_extra
from redraft_core.children import in_child
from redraft_core.console import say
from redraft_core.dataset import Row, read_card
from redraft_core.errors import UsageError, require_extra
from redraft_core.files import (
    checksum_files,
    claim,
    differences,
    filling,
    refuse_changes,
    write_json,
)
from redraft_core.messages import Message, ToolCall, text_tool
from redraft_core.model_config import read_object, text_config
from redraft_core.tracking import require_wandb
from redraft_core.weights import fingerprint
from redraft_train.base_models import base_config, base_label, find_base
from redraft_train.batches import count_steps
from redraft_train.export.folder import export_step
from redraft_train.export.names import match_weights
from redraft_train.job import (
    ADAPTER,
    JOB,
    LOGS,
    TOKENS,
    Job,
    Precision,
    definition,
    read_job,
    saved_steps,
)
from redraft_train.launch import (
    Ranks,
    forget_failure,
    is_under_launcher,
    launch,
    record_failure,
    visible_gpus,
)
from redraft_train.plan.architecture import empty_model
from redraft_train.plan.estimate import make_plan
from redraft_train.plan.hardware import this_machine
from redraft_train.plan.text import describe
from redraft_train.settings import SftSettings
from redraft_train.tokens import Split, dataset_files, make_renderer, tokenise, trained_lengths


def check_base_model(settings: SftSettings, with_tools: bool, with_reasoning: bool) -> None:
    """Refuse a model that could not be trained on a run's data, before the run is paid for."""
    _check_settings(settings)
    _check_gpus(settings)
    calls = (ToolCall("call_0", "submit", '{"code": "pass"}'),) if with_tools else ()
    tools = [text_tool("submit", "Submit.", "code").to_openai()] if with_tools else []
    chat = [
        Message("system", "Solve."),
        Message("user", "Go."),
        Message("assistant", "", "Some thought." if with_reasoning else "", calls),
    ]
    list(make_renderer(settings).examples(Row(chat, tools, [2], "The teacher's data")))


def fine_tune(
    dataset: Path, settings: SftSettings, folder: Path, ranks: Ranks | None = None
) -> CheckpointInfo:
    """The lead's part. Raises KeyboardInterrupt once a termination has saved its step."""
    data_checksum = checksum_files(dataset_files(dataset).values())
    _begun_job(folder, settings, data_checksum)
    if info := read_info(folder):
        return info
    _check_settings(settings)
    ranks, is_new = (ranks or Ranks()).resolved(settings), not folder.exists()
    try:
        with claim(folder):
            # Other nodes may have begun their logs.
            if not read_job(folder) and set(folder.glob("[!.]*")) - {folder / LOGS}:
                raise UsageError(f"{folder} already holds other files. Use another --save-path.")
            if not _is_trained(folder):
                with _telling_other_nodes(folder, ranks):
                    _prepare(dataset, data_checksum, settings, folder, ranks)
                _train(folder, settings, ranks)
            return _export(folder, settings)
    except UsageError:
        _leave_no_trace(folder, is_new)
        raise


def follow(dataset: Path, settings: SftSettings, folder: Path, ranks: Ranks) -> None:
    """The part of every other node, or of every other rank under the user's launcher."""
    _begun_job(folder, settings, checksum_files(dataset_files(dataset).values()))
    if not (read_info(folder) or _is_trained(folder)):
        _check_settings(settings)
        ranks = ranks.resolved(settings)
        if not is_under_launcher():
            say("Waiting for node 0, which prepares the job and shows its progress.")
        _train(folder, settings, ranks)


@contextmanager
def _telling_other_nodes(folder: Path, ranks: Ranks) -> Iterator[None]:
    forget_failure(folder)
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if ranks.nodes > 1:
            record_failure(folder, error)
        raise


def _check_settings(settings: SftSettings) -> None:
    require_train_extra()
    if settings.zero_stage:
        require_extra("train", "ZeRO's stages, which run on Linux,", "deepspeed")
    if settings.wandb_project:
        require_wandb()
    config = base_config(settings.base_model)
    if "quantization_config" in config:
        raise UsageError(f"{settings.base_model} is quantised. Train the model that it came from.")
    most = text_config(config).get("max_position_embeddings", sys.maxsize)
    if settings.max_length > most:
        raise UsageError(f"max_length is above the {most} tokens that {settings.base_model} takes.")


def _check_gpus(settings: SftSettings) -> None:
    """Before the weights are fetched, and in a child, whose GPU memory is then free again."""
    if visible_gpus():
        from redraft_train.kernels import check_kernels

        in_child("kernel check", partial(check_kernels, settings))


def _begun_job(folder: Path, settings: SftSettings, data_checksum: str) -> Job | None:
    """Refuses another job. Until a step is saved there is nothing to lose, and all may change."""
    if not (job := read_job(folder)) or not (saved_steps(folder) or read_info(folder)):
        return None
    refuse_changes(folder, differences(job.definition, definition(settings, data_checksum)))
    return job


def _is_trained(folder: Path) -> bool:
    job = read_job(folder)
    return job is not None and job.steps in saved_steps(folder)


def _prepare(
    dataset: Path, data_checksum: str, settings: SftSettings, folder: Path, ranks: Ranks
) -> None:
    begun = _begun_job(folder, settings, data_checksum)
    _check_gpus(settings)
    dtype: Precision = "bfloat16" if visible_gpus() else "float32"
    if begun:
        # ZeRO's shards fit only the ranks that wrote them.
        before = {
            "dtype": begun.dtype,
            "ranks": begun.ranks if settings.zero_stage else ranks.total,
        }
        refuse_changes(folder, differences(before, {"dtype": dtype, "ranks": ranks.total}))
    else:
        shutil.rmtree(folder / TOKENS, ignore_errors=True)
    if not (folder / TOKENS).exists():
        for cut_off in folder.glob(".partial-*"):
            shutil.rmtree(cut_off)
        with filling(folder / TOKENS) as scratch:
            tokenise(dataset, settings, scratch)
    split = Split.read(folder / TOKENS / "train")
    if begun:
        refuse_changes(folder, differences(begun.counts, split.counts))
    lengths = trained_lengths(split, settings)
    _check_plan(settings, lengths, folder, ranks)
    base = begun.base() if begun else find_base(settings.base_model)
    # Or a base that cannot be written back would fail only once it is trained.
    tensors = empty_model(read_object(base / "config.json")).state_dict()
    match_weights(base, {name: tuple(tensor.shape) for name, tensor in tensors.items()})
    card = read_card(dataset)
    teacher = f"taught by a {card.stand_in}" if card and card.stand_in else None
    job = Job(
        settings=settings.model_dump(mode="json"),
        data_checksum=data_checksum,
        base_folder=str(base),
        base_weights=fingerprint(base),
        ranks=ranks.total,
        dtype=dtype,
        steps=count_steps(len(lengths), settings),
        stand_in="; ".join(filter(None, [base_label(settings.base_model), teacher])) or None,
        trained_on=tuple(card.training_sources if card else ()),
        counts=split.counts,
    )
    write_json(folder / JOB, job)


def _check_plan(settings: SftSettings, lengths: list[int], folder: Path, ranks: Ranks) -> None:
    plan = make_plan(settings, this_machine(ranks.gpus or 1, ranks.nodes, folder), lengths)
    say(describe(plan))
    if not plan.fits and settings.check_memory:
        raise UsageError(
            "By the plan above, this training does not fit. Make a change that it suggests, "
            "or try anyway with --set check_memory=false."
        )


def _train(folder: Path, settings: SftSettings, ranks: Ranks) -> None:
    if is_under_launcher() or (ranks.total == 1 and not settings.zero_stage):
        from redraft_train.rank import run_rank  # Importing torch takes seconds.

        run_rank(folder, is_distributed=is_under_launcher())
    else:
        launch(folder, ranks)
    if ranks.is_lead and not _is_trained(folder):  # A signal reached only the ranks.
        raise KeyboardInterrupt


def _export(folder: Path, settings: SftSettings) -> CheckpointInfo:
    last = max(saved_steps(folder))
    if settings.lora_rank:
        export_step(folder, last, folder / ADAPTER, adapter=True)
    info = export_step(folder, last, folder)
    shutil.rmtree(folder / TOKENS, ignore_errors=True)
    return info


def _leave_no_trace(folder: Path, is_new: bool) -> None:
    """Of a training that was refused before it began."""
    with suppress(UsageError, OSError), claim(folder):
        if not (folder / JOB).exists():
            shutil.rmtree(folder / TOKENS, ignore_errors=True)
            (folder / ".lock").unlink()
            if is_new:
                folder.rmdir()
