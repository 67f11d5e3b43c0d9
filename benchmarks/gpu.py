"""LoRA steps on a randomly initialised Qwen3.8-27B: speed, MFU, and peak memory against the plan.

    python benchmarks/gpu.py [--length TOKENS] [--steps N] [--set KEY=VALUE ...]

It needs one 80 GB GPU, and no network or weights. Without a GPU it runs the tiny model instead.
"""

import argparse
import json
import sys
import tempfile
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
import transformers

from redraft.settings.environment import resolve
from redraft_core.base.allocator import resist_gpu_fragmentation
from redraft_core.settings.presets import assignments, load_preset
from redraft_core.store.model_config import text_config
from redraft_train.base_models import RANDOM_MODEL, base_config
from redraft_train.data.batches import training_steps
from redraft_train.data.tokens import Split, write_split
from redraft_train.plan.estimate import make_plan
from redraft_train.plan.hardware import this_machine
from redraft_train.ranks import kernels
from redraft_train.ranks.arguments import training_arguments
from redraft_train.ranks.step_log import StepLog
from redraft_train.ranks.trainer import Trainer
from redraft_train.settings import SftSettings

HAS_GPU = torch.cuda.is_available()
DTYPE = "bfloat16" if HAS_GPU else "float32"
WARM_UP_STEPS = 1


def random_splits(settings: SftSettings, steps: int, folder: Path) -> dict[str, Split]:
    """Full-length sequences with loss on every token, which takes the most memory."""
    vocabulary = text_config(base_config(settings.base_model))["vocab_size"]
    shape = steps * settings.batch_size, settings.max_length
    sequences = np.random.default_rng(0).integers(vocabulary, size=shape, dtype=np.int32)
    write_split(folder / "train", iter([(list(sequences), {})]))
    write_split(folder / "validation", iter(()))
    return {split: Split.read(folder / split) for split in ("train", "validation")}


def random_model(config: dict[str, Any]) -> Any:
    with torch.device("cuda" if HAS_GPU else "cpu"):
        return transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**text_config(config)),
            dtype=DTYPE,
            attn_implementation=kernels.attention_kernel(),
        )


def peak_gib() -> float:
    """On a GPU, the allocator's peak and all that lies outside it. On a CPU, memory in use now."""
    if not HAS_GPU:
        return psutil.Process().memory_info().rss / 2**30
    free, total = torch.cuda.mem_get_info()
    outside = total - free - torch.cuda.memory_reserved()
    return (torch.cuda.max_memory_reserved() + outside) / 2**30


def measure(settings: SftSettings, timed_steps: int, folder: Path) -> dict[str, Any]:
    config = base_config(settings.base_model)
    splits = random_splits(settings, WARM_UP_STEPS + timed_steps, folder)
    plan = make_plan(settings, this_machine(1, 1, folder), splits["train"].lengths)
    warnings = kernels.check_kernels(settings)
    print(*warnings, f"Planned: {plan.memory_per_gpu_gib:.1f} GiB", sep="\n")
    steps = training_steps(splits["train"].lengths, settings)
    arguments = training_arguments(settings, len(steps), 1, DTYPE, folder)
    with ExitStack() as stack:
        model = random_model(config)
        trainer = Trainer(model, arguments, settings, splits, steps)
        trainer.add_callback(StepLog(stack))
        trainer.train()
    timed, peak = trainer.state.log_history[WARM_UP_STEPS:], peak_gib()
    seconds = sum(step["seconds"] for step in timed)
    has_mfu = "mfu" in timed[0]
    return {
        "device": torch.cuda.get_device_name() if HAS_GPU else "CPU",
        "model": f"{settings.base_model}, with random weights",
        "parameters": plan.parameters,
        "length": settings.max_length,
        "attention": kernels.attention_kernel(),
        "warnings": warnings,
        "tokens_per_second": sum(step["tokens"] for step in timed) / seconds,
        "mfu": sum(step["mfu"] * step["seconds"] for step in timed) / seconds if has_mfu else None,
        "peak_memory_gib": peak,
        "planned_memory_gib": plan.memory_per_gpu_gib,
        "plan_error": plan.memory_per_gpu_gib / peak - 1 if HAS_GPU else None,
        "peak_tensors_gib": timed[-1].get("peak_memory_gib"),
        "planned_tensors_gib": plan.tensors_per_gpu_gib,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=8192 if HAS_GPU else 512)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--set", action="append", default=[], dest="overrides")
    given = parser.parse_args()
    resist_gpu_fragmentation()
    transformers.logging.set_verbosity_error()
    flags = {"max_length": given.length, "batch_size": 1, "micro_batch_size": 1, "epochs": 1}
    flags |= {"zero_stage": 0, "offload_optimizer": False}
    flags |= {} if HAS_GPU else {"base_model": RANDOM_MODEL}
    preset = load_preset("sft", "qwen3.8-27b-lora")
    settings = resolve(SftSettings, flags | assignments(given.overrides), preset)
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        result = measure(settings, given.steps, Path(folder))
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
