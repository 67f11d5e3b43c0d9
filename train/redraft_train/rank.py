"""One rank of a training: joins the others, loads the model, and trains from the last save."""

import os
import shutil
import sys
import threading
from contextlib import ExitStack, redirect_stdout
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import transformers

from redraft_core.allocator import reuse_freed_memory
from redraft_core.console import say
from redraft_core.dataset import SPLITS
from redraft_core.errors import Failure, UsageError
from redraft_train import kernels
from redraft_train.arguments import training_arguments
from redraft_train.batches import training_steps
from redraft_train.job import JOB, TOKENS, Job, read_job, saved_steps
from redraft_train.launch import WAIT_FOR_LEAD_SECONDS
from redraft_train.saving import Saver, unfinished_saves
from redraft_train.settings import SftSettings
from redraft_train.step_log import StepLog, wandb_run
from redraft_train.stopping import NOTICE, on_termination
from redraft_train.tokens import Split
from redraft_train.trainer import Trainer


def run_rank(folder: Path, is_distributed: bool) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    reuse_freed_memory()
    with redirect_stdout(sys.stderr):  # DeepSpeed prints where results belong.
        device = _join_ranks() if is_distributed else _device(0)
        if not (job := read_job(folder)):
            raise UsageError(f"This node has no {folder / JOB}. All nodes must share --save-path.")
        try:
            _train(job, folder, device, not is_distributed or os.environ["RANK"] == "0")
        except torch.OutOfMemoryError as error:
            raise Failure(
                "training",
                f"{str(error).partition(' If reserved')[0]} Lower micro_batch_size or max_length, "
                "or see `redraft train plan` for other ways.",
            ) from None
    if is_distributed:
        torch.distributed.destroy_process_group()


def _train(job: Job, folder: Path, device: torch.device, is_lead: bool) -> None:
    settings, base = job.sft, Path(job.base_folder)
    tell = say if is_lead else lambda *_: None
    config = transformers.AutoConfig.from_pretrained(base)
    for warning in kernels.kernel_warnings(config.to_dict()):
        tell(f"WARNING: {warning}", "bold red")
    if settings.packing:
        kernels.refuse_leaky_packing(config, device)
    if settings.zero_stage:
        _start_deepspeed(device)
    splits = {split: Split.read(folder / TOKENS / split) for split in SPLITS}
    steps = training_steps(splits["train"].lengths, settings)
    if is_lead:
        shutil.rmtree(unfinished_saves(folder), ignore_errors=True)
    arguments = training_arguments(settings, len(steps), job.ranks, unfinished_saves(folder))
    *_, resume = None, *saved_steps(folder).values()
    tell(f"Resuming from {resume.name}." if resume else "Loading the model.")
    with ExitStack() as stack:
        logs_to_wandb = is_lead and settings.wandb_project
        send = stack.enter_context(wandb_run(job, folder)) if logs_to_wandb else None
        stop = threading.Event()
        callbacks = Saver(folder, settings, stop), StepLog(stack, send)
        trainer = Trainer(_load(base, settings), arguments, settings, splits, steps, callbacks)
        with on_termination(lambda: (stop.set(), tell(NOTICE))):
            trainer.train(resume_from_checkpoint=str(resume) if resume else None)
        if stop.is_set() or trainer.state.global_step < len(steps):
            tell(f"Saved step {trainer.state.global_step} of {len(steps)}.")
            raise KeyboardInterrupt


def _device(local_rank: int) -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank)


def _join_ranks() -> torch.device:
    """The lead may prepare for hours, but once it has come, a long silence is a fault."""
    distributed, patience = torch.distributed, timedelta(seconds=WAIT_FOR_LEAD_SECONDS)
    device = _device(int(os.environ.get("LOCAL_RANK", 0)))
    store, rank, ranks = next(distributed.rendezvous("env://", timeout=patience))
    store = distributed.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
    if rank == 0:
        store.set("prepared", "1")
    store.wait(["prepared"], patience)
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=ranks, timeout=timedelta(minutes=30)
    )
    return device


def _start_deepspeed(device: torch.device) -> None:
    os.environ["DS_ACCELERATOR"] = device.type
    # It compiles its operators with ninja, which lies beside an interpreter that is not activated.
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    import deepspeed

    deepspeed.init_distributed(torch.distributed.get_backend(), auto_mpi_discovery=False)


def _load(base: Path, settings: SftSettings) -> Any:
    # Weights that the optimizer updates in place need float32. ZeRO keeps its own such copy.
    is_half = torch.cuda.is_available() and (settings.lora_rank or settings.zero_stage)
    try:
        model, loaded = transformers.AutoModelForCausalLM.from_pretrained(
            base,
            dtype=torch.bfloat16 if is_half else torch.float32,
            attn_implementation=kernels.attention_kernel(),
            output_loading_info=True,
        )
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot load the base model: {error}") from None
    if missing := sorted(loaded["missing_keys"]):  # They would be drawn at random.
        raise UsageError(f"The base model lacks {len(missing)} tensors, such as {missing[0]}.")
    return model
