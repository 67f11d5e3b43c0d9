"""How DeepSpeed is set up."""

import os
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

from redraft_core.base.errors import UsageError
from redraft_train.settings import TrainSettings

BUCKET, LIVE_PARAMETERS, SUB_GROUP = 2 * 10**8, 10**9, 10**9
"""In elements. The plan counts with them too."""


def deepspeed_config(settings: TrainSettings, has_gpu: bool, is_half: bool) -> dict[str, Any]:
    bucket = BUCKET if has_gpu else BUCKET // 100  # Each is allocated whole, whatever the model.
    zero: dict[str, Any] = {
        "stage": settings.zero_stage,
        "overlap_comm": has_gpu,
        "reduce_bucket_size": bucket,
        "allgather_bucket_size": bucket,
        "stage3_prefetch_bucket_size": bucket,
        "stage3_param_persistence_threshold": bucket // 2000,
        "stage3_max_live_parameters": LIVE_PARAMETERS,
        "stage3_max_reuse_distance": LIVE_PARAMETERS,
        "sub_group_size": SUB_GROUP,
    }
    if settings.offload_optimizer:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": has_gpu}
    return {
        "zero_optimization": zero,
        "bf16": {"enabled": is_half},
        # Sums of many small gradients lose their tail in bfloat16.
        "data_types": {"grad_accum_dtype": "fp32"},
        "communication_data_type": "fp32",
        "gradient_clipping": "auto",
        # DeepSpeed counts each rank's stretch of a sequence as a sequence.
        "train_batch_size": settings.batch_size * settings.gpus_per_sequence,
        "train_micro_batch_size_per_gpu": settings.micro_batch_size,
        "gradient_accumulation_steps": "auto",
    }


def start_deepspeed(backend: str, timeout: timedelta) -> None:
    deepspeed = _import_deepspeed()
    if backend == "gloo":  # It would spend minutes compiling an operator that only inference uses.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.init_distributed(backend, auto_mpi_discovery=False)
    # ZeRO talks through a copy of our group, which would give up after NCCL's ten minutes.
    deepspeed.utils.groups._clone_world_group().set_timeout(timeout)


def build_offloaded_optimizer() -> None:
    try:
        _import_deepspeed().ops.op_builder.CPUAdamBuilder().load(verbose=False)
    except Exception as error:
        raise UsageError(
            f"DeepSpeed cannot build the offloaded optimizer: {str(error)[:500]} It needs g++. "
            "Install that, or add --set offload_optimizer=false."
        ) from None


def _import_deepspeed() -> Any:
    # It compiles with ninja, which lies beside an interpreter that may not be activated.
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    import deepspeed

    return deepspeed
