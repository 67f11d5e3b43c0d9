"""The arithmetic that a training does, and how fast a GPU could do it."""

import re
from collections.abc import Callable
from typing import Any

from redraft_train.plan.architecture import read_architecture

PEAK_TFLOPS = {
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H100": 989,
    "H200 NVL": 835,
    "H200": 989,
    "GH200": 989,
    "B200": 2250,
    "A100": 312,
    "L40S": 362,
}
"""NVIDIA's figures for dense bf16. A variant comes before its family."""


def peak_flops(gpu_name: str) -> float | None:
    words = set(re.findall(r"[a-z0-9]+", gpu_name.lower()))
    known = (peak for name, peak in PEAK_TFLOPS.items() if words >= set(name.lower().split()))
    return next((peak * 1e12 for peak in known), None)


def training_flops(config: dict[str, Any], lora_rank: int) -> Callable[[int], float]:
    """Forward and backward FLOPs of one sequence, by its length. Recomputation is not counted."""
    model = read_architecture(config)
    # A product costs 2 forward, 2 for its input's gradient and, unless frozen, 2 for its weight's.
    per_token = 6 * model.multiplied
    if lora_rank:
        per_token = 4 * model.multiplied + 6 * sum(model.trained(lora_rank))
    if delta := model.delta:
        # A token reads the state with its key, writes it, and reads it with its query.
        state = delta.value_heads * delta.key_size * delta.value_size
        per_token += model.delta_layers * 3 * 6 * state
    # Scores and their weighted sum, over the causal half of the pairs.
    per_pair = model.attention_layers * 6 * model.queries
    return lambda length: float(per_token * length + per_pair * length**2)
