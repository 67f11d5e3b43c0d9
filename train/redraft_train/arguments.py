"""Our settings, as transformers' trainer and DeepSpeed take them."""

from pathlib import Path
from typing import Any

import torch
from transformers import TrainingArguments

from redraft_train.settings import SftSettings

_MAX_GRAD_NORM = 1.0
_BUCKET = 200_000_000


def training_arguments(settings: SftSettings, steps: int, ranks: int, output: Path) -> Any:
    """Make them before the model, which ZeRO-3 then shards as it loads."""
    has_gpu = torch.cuda.is_available()
    arguments = TrainingArguments(
        output_dir=str(output),
        max_steps=steps,
        learning_rate=settings.learning_rate,
        lr_scheduler_type=settings.schedule.replace("constant", "constant_with_warmup"),
        warmup_steps=settings.warmup,
        weight_decay=settings.weight_decay,
        max_grad_norm=_MAX_GRAD_NORM,
        per_device_train_batch_size=settings.micro_batch_size,
        gradient_accumulation_steps=settings.accumulation(ranks),
        activation_checkpointing=settings.activation_checkpointing,
        activation_checkpointing_kwargs={
            "use_reentrant": False,
            "offload": settings.offload_activations and has_gpu,
        },
        deepspeed=_deepspeed(settings, has_gpu) if settings.zero_stage else None,
        use_cpu=not has_gpu,
        bf16=has_gpu,
        ddp_find_unused_parameters=False,
        seed=settings.seed,
        save_strategy="no",  # A callback decides, so that a resumed training obeys new settings.
        logging_steps=1,
        logging_nan_inf_filter=False,
        report_to="none",
        disable_tqdm=True,
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # Or one process would spread over all it can see.
    return arguments


def _deepspeed(settings: SftSettings, has_gpu: bool) -> dict[str, Any]:
    """The plan's memory estimate relies on these sizes."""
    zero: dict[str, Any] = {
        "stage": settings.zero_stage,
        "overlap_comm": has_gpu,
        "reduce_bucket_size": _BUCKET if has_gpu else _BUCKET // 100,
        "allgather_bucket_size": _BUCKET,
        "stage3_prefetch_bucket_size": _BUCKET,
        "stage3_param_persistence_threshold": 100_000 if has_gpu else 0,
        "stage3_max_live_parameters": 10**9,
        "stage3_max_reuse_distance": 10**9,
        "sub_group_size": 10**9,
    }
    if settings.offload_optimizer:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": has_gpu}
    return {
        "zero_optimization": zero,
        "bf16": {"enabled": has_gpu},
        # Sums of many small gradients lose their tail in bfloat16.
        "data_types": {"grad_accum_dtype": "fp32"},
        "communication_data_type": "fp32",
        "gradient_clipping": _MAX_GRAD_NORM,
        "train_batch_size": settings.batch_size,
        "train_micro_batch_size_per_gpu": settings.micro_batch_size,
        "gradient_accumulation_steps": "auto",
    }
