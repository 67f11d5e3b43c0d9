"""Our settings, as transformers' trainer and DeepSpeed take them."""

from pathlib import Path
from typing import Any

import torch
from transformers import TrainingArguments

from redraft_train.job import Precision
from redraft_train.orpo_settings import OrpoSettings
from redraft_train.settings import TrainSettings
from redraft_train.zero import deepspeed_config

_MAX_GRAD_NORM = 1.0


def training_arguments(
    settings: TrainSettings, steps: int, ranks: int, dtype: Precision, output: Path
) -> Any:
    """Make them before the model, which ZeRO-3 then shards as it loads."""
    has_gpu, is_half = torch.cuda.is_available(), dtype == "bfloat16"
    shared: dict[str, Any] = {
        "output_dir": str(output),
        "max_steps": steps,
        "learning_rate": settings.learning_rate,
        "lr_scheduler_type": settings.schedule.replace("constant", "constant_with_warmup"),
        # Rounded up, a lone step would have rate 0.
        "warmup_steps": int(settings.warmup_share * steps),
        "weight_decay": settings.weight_decay,
        "max_grad_norm": _MAX_GRAD_NORM,
        "per_device_train_batch_size": settings.micro_batch_size,
        "gradient_accumulation_steps": settings.accumulation(ranks),
        "activation_checkpointing": settings.activation_checkpointing,
        "activation_checkpointing_kwargs": {
            "use_reentrant": False,
            "offload": settings.offload_activations and has_gpu,
        },
        "deepspeed": deepspeed_config(settings, has_gpu, is_half) if settings.zero_stage else None,
        "use_cpu": not has_gpu,
        "bf16": is_half,
        "ddp_find_unused_parameters": False,
        "seed": settings.seed,
        "save_strategy": "no",  # A callback decides, so that a resumed training obeys new settings.
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "report_to": "none",
        "disable_tqdm": True,
    }
    if isinstance(settings, OrpoSettings):
        from redraft_train.orpo.trainer import grpo_arguments  # Importing TRL's takes seconds.

        arguments = grpo_arguments(settings, shared)
    else:
        arguments = TrainingArguments(**shared)
    arguments._n_gpu = min(arguments.n_gpu, 1)  # Or one process would spread over all it can see.
    return arguments
