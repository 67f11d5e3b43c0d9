"""Builds the offloaded optimizer as a training does, and takes steps with it."""

import os
from typing import Any

import torch

from redraft_core.base.errors import UsageError
from redraft_train.zero import build_offloaded_optimizer


def check() -> str:
    os.environ["DS_ACCELERATOR"] = "cuda" if torch.cuda.is_available() else "cpu"
    build_offloaded_optimizer()
    from deepspeed.ops.adam import DeepSpeedCPUAdam

    # A build for another CPU can load, and crash only here.
    if not torch.allclose(_stepped(DeepSpeedCPUAdam), _stepped(torch.optim.AdamW), atol=1e-5):
        raise UsageError(
            "DeepSpeed's CPUAdam builds, but its steps differ from PyTorch's AdamW. Reinstall "
            "DeepSpeed, or set offload_optimizer=false."
        )
    return "DeepSpeed's CPUAdam is built, and steps as PyTorch's AdamW does."


def _stepped(kind: Any) -> torch.Tensor:
    torch.manual_seed(0)
    weights = torch.nn.Parameter(torch.randn(10_001))
    optimizer = kind([weights], lr=0.01, weight_decay=0.1)
    for _ in range(3):
        weights.grad = torch.randn_like(weights)
        optimizer.step()
    return weights.detach()
