"""Holds the plan against what DeepSpeed holds and saves on two CPU ranks, in bf16.

.venv/bin/python benchmarks/memory_zero.py
"""

import gc
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers.initialization
from plan_cases import LLAMA, report

from redraft_serving.server import free_port
from redraft_train.plan.architecture import read_architecture
from redraft_train.plan.hardware import Hardware
from redraft_train.plan.needs import Needs
from redraft_train.settings import SftSettings


def zero():
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"  # DeepSpeed builds with ninja.
    environment = os.environ | {"DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": "1", "PATH": path}
    environment["PYTHONWARNINGS"] = "ignore"
    with tempfile.TemporaryDirectory() as folder:
        command = [*launch, "--master-addr=127.0.0.1", f"--master-port={free_port(0)}"]
        command += [__file__, folder]
        subprocess.run(command, env=environment, check=True)


def held_bytes():
    gc.collect()
    tensors = [o for o in gc.get_objects() if type(o) in (torch.Tensor, torch.nn.Parameter)]
    storages = {tensor.untyped_storage() for tensor in tensors if not tensor.is_meta}
    return sum(storage.nbytes() for storage in storages)


def zero_rank(folder):
    import deepspeed

    deepspeed.init_distributed("gloo")
    config = LLAMA | {"num_hidden_layers": 4, "vocab_size": 4096}
    two = Hardware(gpus=2, gpu_memory_gib=79.2, host_memory_gib=1024)
    for stage in (2, 3):
        settings = SftSettings(base_model="llama", lora_rank=0, zero_stage=stage)
        before = held_bytes()
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**config), dtype=torch.bfloat16
        )
        engine, *_ = deepspeed.initialize(
            model=model,
            optimizer=torch.optim.AdamW(model.parameters()),
            config={
                "train_micro_batch_size_per_gpu": 1,
                "gradient_accumulation_steps": 2,
                "bf16": {"enabled": True},
                "data_types": {"grad_accum_dtype": "fp32"},
                "communication_data_type": "fp32",
                # Buffers this small leave only what grows with the model.
                "zero_optimization": {"stage": stage, "reduce_bucket_size": 1000},
            },
        )
        ids = torch.zeros(1, 8, dtype=torch.long)
        for _ in range(4):
            engine.backward(engine(input_ids=ids, labels=ids).loss)
            held = held_bytes() - before
            engine.step()
        engine.save_checkpoint(step := folder / str(stage))
        if engine.global_rank == 0:
            needs = Needs(read_architecture(config), settings, two, 8, 0)
            planned = sum(needs.tensors[part] for part in ("weights", "gradients", "optimizer"))
            report(f"ZeRO-{stage}: weights, gradients and optimizer a rank", planned, held, "MiB")
            saved = sum(file.stat().st_size for file in step.rglob("*.pt"))
            report(f"ZeRO-{stage}: a saved step", needs.saved_step, saved, "MiB")


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    if "LOCAL_RANK" in os.environ:
        zero_rank(Path(sys.argv[1]))
    else:
        zero()
